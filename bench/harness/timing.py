"""The three things a contender can hand back to be measured, and the rule for repeating them."""

import ctypes
import gc
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

MIN_BATCH_SECONDS = 1e-3
PATIENCE = 4  # how many budgets a slow contender gets for its first three runs


class Effort(NamedTuple):
    budget: float  # seconds to spend on repeats
    cold: bool  # the first run may pay for imports and compilation, so it cannot be the only one


class Measurement(NamedTuple):
    value: float
    megabytes: float | None
    calls: int
    answer: Any


def _unchanged(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Call:
    """A function to time. `answer`, untimed, turns its result into the numbers to check."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any] = _unchanged

    def measure(self, effort: Effort) -> Measurement:
        before = _reset_peak_memory()
        start = time.perf_counter()
        result = self.run()
        first = time.perf_counter() - start
        megabytes = None if before is None else max(0.0, _status("VmHWM") - before)
        answer = self.answer(result)
        del result
        seconds, calls = _median_of(self._time_batch, first, effort)
        return Measurement(seconds, megabytes, calls, answer)

    def _time_batch(self, size: int) -> float:
        run = self.run
        start = time.perf_counter()
        for _ in range(size):
            run()
        return (time.perf_counter() - start) / size


# A child's peak memory starts from its parent's, so commands are started by this tiny one.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
if status == 0:
    print(f"\\n{time.perf_counter() - start} {kilobytes * 1024 / 1e6}", file=sys.stderr)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Command:
    """A whole program to time, start-up included. `answer` gets its standard output as text."""

    argv: Sequence[str | Path]
    answer: Callable[[str], Any] = _unchanged

    def measure(self, effort: Effort) -> Measurement:
        first, megabytes, output = self._launch()
        answer = self.answer(output)
        seconds, calls = _median_of(lambda _: self._launch()[0], first, effort)
        return Measurement(seconds, megabytes, calls, answer)

    def run(self) -> str:
        return self._launch()[2]

    def _launch(self) -> tuple[float, float, str]:
        argv = [sys.executable, "-I", "-S", "-c", _LAUNCHER, *self.argv]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        last_line = done.stderr.strip().rpartition("\n")[2]
        if done.returncode:
            absent = last_line.startswith(ModuleNotFoundError.__name__)
            raise (ModuleNotFoundError if absent else RuntimeError)(last_line)
        seconds, megabytes = map(float, last_line.split())
        return seconds, megabytes, done.stdout


@dataclass(frozen=True)
class Figure:
    """A value that the contender measured by itself, in the table's unit."""

    value: float
    answer: Any = None

    def measure(self, effort: Effort) -> Measurement:
        return Measurement(float(self.value), None, 1, self.answer)


Trial = Call | Command | Figure


def _median_of(
    time_batch: Callable[[int], float], first: float, effort: Effort
) -> tuple[float, int]:
    """The median time for a call, and the number of calls. Very short ones are timed in batches.

    The first call counts only if it is the only one.
    """
    times, calls = [], 1
    spent = 0.0 if effort.cold else first
    while spent <= effort.budget or (len(times) < 3 and spent < PATIENCE * effort.budget):
        size = max(1, int(MIN_BATCH_SECONDS / (times[-1] if times else first)))
        times.append(time_batch(size))
        calls, spent = calls + size, spent + times[-1] * size
    return statistics.median(times or [first]), calls


def resident_megabytes() -> float:
    """The memory in use once garbage and the allocator's spare pages are given back. Linux only."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return _status("VmRSS")


def _reset_peak_memory() -> float | None:
    try:
        resident = resident_megabytes()
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return resident


def _status(field: str) -> float:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6
