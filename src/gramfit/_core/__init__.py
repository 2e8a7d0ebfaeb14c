"""The compiled core. It knows numbers, bytes and buffers, never names or files.

Every module here is built once per kernel (instruction set), into a folder of that name. The
chosen folder joins this package's path, so `from gramfit._core import gram` finds its build.
The subfolders are namespace packages, so their modules are found in the same way.
"""

import os

from gramfit._core.cpu import supported_kernels
from gramfit.errors import GramfitError

_HERE = os.path.dirname(__file__)

KERNELS = [name for name in supported_kernels() if os.path.isdir(os.path.join(_HERE, name))]
KERNEL = os.environ.get("GRAMFIT_KERNEL") or KERNELS[-1]
if KERNEL not in KERNELS:
    raise GramfitError(
        f"GRAMFIT_KERNEL is {KERNEL!r}, but this machine runs only: {', '.join(KERNELS)}"
    )
__path__.insert(0, os.path.join(_HERE, KERNEL))
