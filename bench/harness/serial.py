"""How much of a job only one thread can do, measured on any number of cores.

The job is planned for `CORES` threads, but the caller's thread runs every task. A timer samples it
meanwhile. Time is serial if it lies outside the tasks, or inside one with the GIL held.
"""

import math
import os
import signal
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from bench.harness.machine import compiled
from bench.harness.store import Store

CORES = 16
SAMPLE_SECONDS = 197e-6


class Scaling(NamedTuple):
    serial_percent: float
    # By Amdahl's law, with each set of tasks run in rounds of CORES. Memory bandwidth is ignored.
    speed_up: float


def scaling_of(job: Callable[[], object], store: Store) -> Scaling:
    from gramfit.support import parallel

    sampler, run_task = compiled("sampler", store), parallel._Job.run
    n_tasks, n_free = Counter(), Counter()  # by set of tasks; free samples are without the GIL
    depth = 0

    def sampled(task) -> None:
        nonlocal depth
        depth += 1
        tasks = task.work, repeat  # a task forgets its work once it has run
        samples, holding = sampler.counts()
        run_task(task)
        samples_after, holding_after = sampler.counts()
        depth -= 1
        if not depth:
            n_tasks[tasks] += 1
            n_free[tasks] += (samples_after - samples) - (holding_after - holding)

    with (
        mock.patch.dict(os.environ, OMP_NUM_THREADS=str(CORES)),
        mock.patch.object(parallel._helpers, "serve", lambda _: None),
    ):
        job()  # pays for imports and buffers
        sampler.install()
        start, repeat = sampler.counts()[0], 0
        deadline = time.perf_counter() + (0.02 if store.quick else 1.5)
        signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
        try:
            with mock.patch.object(parallel._Job, "run", sampled):
                while time.perf_counter() < deadline:
                    job()
                    repeat += 1
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    total = sampler.counts()[0] - start
    serial = total - n_free.total()
    shared = sum(n_free[key] / count * math.ceil(count / CORES) for key, count in n_tasks.items())
    return Scaling(100 * serial / total, total / (serial + shared))
