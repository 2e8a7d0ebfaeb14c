"""The hardware, the versions, and the measured limits that no kernel can pass."""

import functools
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import numpy as np

from bench.harness.store import Store
from bench.harness.timing import Call, Effort

HERE = Path(__file__).resolve().parent
CORE = HERE.parents[1] / "src" / "gramfit" / "_core"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
READ_MEGABYTES = (16, 40, 160, 1000)
READ_STREAMS = (1, 2, 4)
KERNEL_FLAGS = {"baseline": "", "avx2": "-mavx2 -mfma", "avx512": "-mavx512f -mavx512dq -mfma"}
PACKAGES = (
    "numpy scipy scikit-learn scikit-learn-intelex statsmodels pandas polars polars-ds polars-ols "
    "pyarrow duckdb pyfixest within-py adelie formulaic matplotlib"
)


def describe(store: Store) -> dict[str, str]:
    import gramfit
    from gramfit._core import KERNEL

    machine = {
        "Processor": f"{_processor()}, {CORES} cores",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "gramfit": f"{gramfit.__version__}, {KERNEL} kernel",
    }
    try:
        machine |= _limits(store)
    except subprocess.CalledProcessError:
        machine["Limits"] = "not measured: the probe needs Cython, setuptools and a C compiler"
    machine |= {name: _version(name) for name in PACKAGES.split()}
    if store.quick:
        machine["Quick mode"] = "small data and few repeats: times and verdicts mean nothing"
    return machine


def read_once(store: Store, *arrays: np.ndarray) -> list[Call]:
    """Ways to read contiguous float64 arrays once, on all cores, and do nothing else."""
    probe = compiled("probe", store)
    shares = [np.array_split(array.ravel(order="K"), CORES) for array in arrays]

    def read(core: int, streams: int) -> float:
        parts = (share[core] for share in shares)
        return sum(probe.read(part.ctypes.data, part.size, streams) for part in parts)

    return [
        Call(functools.partial(_on_all_cores, functools.partial(read, streams=streams)), sum)
        for streams in READ_STREAMS
    ]


def multiply_adds(store: Store, n_steps: int) -> Call:
    """Arithmetic alone, on all cores. Its answer is the number of floating-point operations."""
    probe = compiled("probe", store)
    return Call(lambda: _on_all_cores(lambda _: probe.multiply_add(n_steps, 0.5)[0]), sum)


def _limits(store: Store) -> dict[str, str]:
    effort = Effort(0 if store.quick else 0.1, cold=True)
    rates = []
    for megabytes in READ_MEGABYTES[:1] if store.quick else READ_MEGABYTES:
        calls = read_once(store, np.ones(megabytes * 125_000))
        seconds = min(call.measure(effort).value for call in calls)
        rates.append(f"{megabytes / seconds / 1e3:.0f} GB/s over {megabytes:,} MB")
    measured = multiply_adds(store, 5_000_000).measure(effort)
    return {
        "Read bandwidth, all cores": "; ".join(rates),
        "FMA peak, all cores": f"{measured.answer / measured.value / 1e9:.0f} GFLOP/s",
    }


_pool = ThreadPoolExecutor(CORES)


def _on_all_cores(work) -> list:
    others = [_pool.submit(work, core) for core in range(1, CORES)]
    return [work(0), *(other.result() for other in others)]


@functools.cache
def compiled(name: str, store: Store) -> ModuleType:
    """One of this folder's Cython modules, built with the instructions of the kernel in use."""
    from gramfit._core import KERNEL

    build = functools.partial(_build, name, KERNEL_FLAGS[KERNEL])
    library = store.file(f"{name}-{KERNEL}{sysconfig.get_config_var('EXT_SUFFIX')}", build)
    spec = importlib.util.spec_from_file_location(name, library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _build(name: str, flags: str, target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for source in (HERE / f"{name}.pyx", CORE / "vector.pxd", CORE / "vector.h"):
            shutil.copy(source, folder)
        subprocess.run(
            [sys.executable, "-m", "Cython.Build.Cythonize", "--inplace", f"{name}.pyx"],
            cwd=folder,
            env={**os.environ, "CFLAGS": f"-O3 -g0 {flags}"},
            capture_output=True,
            check=True,
        )
        [library] = Path(folder).glob(f"{name}*.so")
        shutil.copy(library, target)


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    text = details.read_text() if details.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", text, re.MULTILINE))
    if len(fields) < 3:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
