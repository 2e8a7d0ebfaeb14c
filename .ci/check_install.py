"""Checks an installed gramfit as a newcomer meets it. Takes the path of iris.csv."""

import json
import math
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import gramfit
from gramfit._core import KERNELS
from gramfit._core.cpu import supported_kernels

package = Path(gramfit.__file__).parent
assert "site-packages" in package.parts, f"{package} is not an installed copy"
assert (package / "py.typed").exists()
assert (package / "_core" / "gram.pyi").exists()
assert supported_kernels() == KERNELS, f"only {KERNELS} were built"
assert gramfit.fit([1, 2, 3], [5, 7, 9]).coef.tolist() == [3, 2]

iris = sys.argv[1]
for command in ([Path(sys.executable).with_name("gramfit")], [sys.executable, "-m", "gramfit"]):
    arguments = ["fit", iris, "-y", "petal_width", "-x", "petal_length"]
    assert b"petal_length" in subprocess.check_output([*command, *arguments])
    slope = json.loads(subprocess.check_output([*command, *arguments, "--json"]))["coef"][1]
    assert math.isclose(slope, 0.41575541635, rel_tol=1e-9), slope

formula = subprocess.run(
    [*command, "fit", iris, "-f", "petal_width ~ petal_length * species"], capture_output=True
)
if find_spec("formulaic"):
    assert formula.returncode == 0, formula.stderr
else:
    assert formula.returncode == 2
    assert b"[formula]" in formula.stderr, formula.stderr
print("the installed copy works, with the kernels", *KERNELS)
