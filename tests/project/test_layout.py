"""Imports point one way, wherever they stand, and a fit of arrays loads nothing but NumPy."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import pytest

import gramfit

LAYERS = ["errors", "_core", "support", "sources", "design", "passes", "sums", "estimators"]
LAYERS += ["inference", "saving", "report", "results", "pipeline", "fitting", "tuning", "linalg"]
LAYERS += ["sklearn", "cli", "__main__"]
# The command loads the rest only once it can handle Ctrl-C.
MAY_LOAD_LATE = ("gramfit.results.", "gramfit.cli.__init__")
PACKAGE = Path(gramfit.__file__).parent
CORE_SOURCES = Path(__file__).parents[2] / "src" / "gramfit" / "_core"
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
}


class Import(NamedTuple):
    importer: str
    module: str
    names: list
    in_function: bool
    only_for_types: bool


def imports_in(importer, node, in_function=False, only_for_types=False):
    if isinstance(node, ast.ImportFrom):
        assert not node.level, f"{importer} has a relative import"
        for name in (alias.name for alias in node.names):
            module = f"{node.module}.{name}" if f"{node.module}.{name}" in TREES else node.module
            yield Import(importer, module, [name], in_function, only_for_types)
    elif isinstance(node, ast.Import):
        yield from (Import(importer, a.name, [], in_function, only_for_types) for a in node.names)
    in_function |= isinstance(node, ast.FunctionDef)
    only_for_types |= isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in ast.iter_child_nodes(node):
        yield from imports_in(importer, child, in_function, only_for_types)


IMPORTS = [
    found
    for module, tree in TREES.items()
    for found in imports_in(module, tree)
    if found.module.partition(".")[0] == "gramfit" and module != "gramfit.__init__"
]


def layer_of(module):
    """The top module reaches all that the pipeline does."""
    return LAYERS.index([*module.split("."), "fitting"][1])


def test_the_search_sees_imports_in_functions():
    tree = ast.parse("class A:\n def f():\n  if x:\n   from gramfit.cli import main")
    assert list(imports_in("m", tree)) == [Import("m", "gramfit.cli", ["main"], True, False)]


def test_no_module_imports_a_later_layer():
    assert [i for i in IMPORTS if layer_of(i.module) > layer_of(i.importer)] == []


def test_imports_make_no_circle():
    order = TopologicalSorter()
    for found in IMPORTS:
        if not found.only_for_types:
            order.add(found.importer, found.module)
    order.prepare()  # raises with the circle


def test_only_result_classes_load_modules_late():
    assert [i for i in IMPORTS if i.in_function and not i.importer.startswith(MAY_LOAD_LATE)] == []


@pytest.mark.parametrize("module", TREES)
def test_no_module_uses_the_private_names_of_another(module):
    foreign = {"_replace", "_asdict", "_fields", "_make", "_getframe"}  # Python's own
    foreign |= {"_meta", "_data", "_mask", "_mgr"}  # Dask's and pandas'
    nodes = list(ast.walk(TREES[module]))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = {a.attr for a in attributes if ast.unparse(a.value) != "self"}
    used |= {name for found in IMPORTS if found.importer == module for name in found.names}
    own = {a.attr for a in attributes if ast.unparse(a.value) == "self"}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    assert {name for name in used - own - foreign if re.match("_[^_]", name)} == set()


def test_the_compiled_core_imports_nothing_above_it():
    sources = [path.read_text("utf-8") for path in CORE_SOURCES.rglob("*.p[xy][xdi]")]
    found = re.findall(r"^\s*(?:from|c?import) gramfit\.?(\w*)", "\n".join(sources), re.MULTILINE)
    assert sources
    assert set(found) <= {"_core"}


def test_one_name_is_one_class():
    classes = [n for tree in TREES.values() for n in ast.walk(tree) if isinstance(n, ast.ClassDef)]
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []
