"""The kernel is chosen at import, so the other kernels are tested in processes of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gramfit._core import KERNEL, KERNELS


def python_on(kernel, *arguments):
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"GRAMFIT_KERNEL": kernel},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("kernel", [kernel for kernel in KERNELS if kernel != KERNEL])
def test_another_kernel(kernel):
    loaded = python_on(kernel, "-c", "from gramfit._core import gram; print(gram.__file__)")
    assert Path(loaded.stdout).parent.name == kernel
    run = python_on(kernel, "-m", "pytest", "-q", "-m", "kernel", "-p", "no:cacheprovider")
    assert run.returncode == 0, run.stdout[-5000:]


def test_a_kernel_that_cannot_run_is_refused():
    run = python_on("avx1024", "-c", "import gramfit; gramfit.fit([1, 2], [3, 4])")
    assert "GRAMFIT_KERNEL is 'avx1024', but this machine runs only: " in run.stderr
