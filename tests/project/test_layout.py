"""Imports point one way, and a fit of arrays loads nothing but NumPy."""

import ast
import subprocess
import sys
from pathlib import Path

import gramfit

LAYERS = ["errors", "_core", "support", "sources", "design", "sums", "estimators"]
LAYERS += [
    "models",
    "inference",
    "many",
    "report",
    "fitting",
    "linalg",
    "sklearn",
    "__init__",
    "cli",
    "__main__",
]
PACKAGE = Path(gramfit.__file__).parent


def test_no_module_imports_a_later_layer_as_it_loads():
    backwards = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gramfit"):
                imported = [*node.module.split("."), "__init__"][1]
                if LAYERS.index(imported) > LAYERS.index(layer):
                    backwards.append((path.name, node.module))
    assert backwards == []


def test_the_import_and_a_fit_of_arrays_load_no_other_package():
    program = """if True:
        import sys, numpy
        before = set(sys.modules)
        import gramfit
        gramfit.fit(numpy.arange(3), numpy.arange(3)).predict(numpy.arange(3))
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*(name for name in loaded - sys.stdlib_module_names if "cython" not in name))
    """
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert set(loaded) - {"numpy"} == {"gramfit"}
