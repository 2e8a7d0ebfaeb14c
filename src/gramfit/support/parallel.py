"""Python threads over coarse calls that release the GIL.

Results come back in the order of their tasks, and tasks are cut without regard to the thread
count, so a result has the same bits on any number of threads.
"""

import math
import operator
import os
import sys
from _thread import RLock, allocate_lock
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from gramfit.errors import GramfitError

# queue and threading take longer to import than a small fit to run, so they load when needed.
if TYPE_CHECKING:
    from queue import SimpleQueue

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_THREADS = 1024
TASKS_AHEAD_PER_THREAD = 2
FEW_BLOCKS = 32


def thread_count(threads: int | None = None) -> int:
    """`threads`; or else OMP_NUM_THREADS or the usable CPUs, within threadpoolctl's limit."""
    if threads is None:
        has_affinity = hasattr(os, "sched_getaffinity")
        n_cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
        setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        wanted = (setting.isdecimal() and int(setting)) or min(n_cpus, _cpu_quota())
        # threadpool_limits acts only on libraries that are loaded when it is entered, and ours
        # may not be yet. So the limit is read from NumPy's BLAS.
        limits = [blas.num_threads for blas in _blas()] if "threadpoolctl" in sys.modules else []
        return min(wanted, MAX_THREADS, *(limit for limit in limits if limit and limit < n_cpus))
    if not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise GramfitError(
            f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}"
        )
    return operator.index(threads)


@cache
def _blas() -> Any:
    pools = sys.modules["threadpoolctl"].ThreadpoolController()
    return pools.select(user_api="blas").lib_controllers


@cache
def _cpu_quota(root: str = "") -> int:
    """How many CPUs' time the tightest of this process's control groups allows, rounded up."""
    quota = MAX_THREADS
    for line in _text_of(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2
            top, names = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, names = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        groups = path.rstrip("/").split("/")
        for depth in range(len(groups)):  # a container sees its own group at the top
            folder = f"{root}/sys/fs/cgroup/{top}{'/'.join(groups[: depth + 1])}"
            words = " ".join(_text_of(f"{folder}/{name}") for name in names).split()
            if len(words) == 2 and words[0].isdecimal():  # "max" and -1 mean no limit
                quota = min(quota, math.ceil(int(words[0]) / int(words[1])))
    return quota


def _text_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def count_tasks(n_values: int) -> int:
    """Into how many tasks to cut a pass over values in memory: a power of two, to share out evenly.

    More data get both more tasks, for more threads, and longer ones, for less time in Python.
    """
    per_task = min(max(math.isqrt(n_values << 17), 2**18), 2**23)
    return 1 << max(0, (n_values // per_task).bit_length() - 1)


def count_blocks(n_rows: int, min_rows: int) -> int:
    """A few blocks come in a power of two, which shares out evenly among most thread counts."""
    count = max(1, n_rows // max(min_rows, 1))
    return 1 << (count.bit_length() - 1) if count < FEW_BLOCKS else count


def even_slices(start: int, stop: int, count: int) -> list[slice]:
    """`count` consecutive runs of rows, whose lengths differ by at most one."""
    edges = [start + (stop - start) * i // count for i in range(count + 1)]
    return [slice(*ends) for ends in pairwise(edges)]


def ordered_map(
    work: Callable[[Task], Result], tasks: Iterable[Task], threads: int
) -> Generator[Result, None, None]:
    """Like `map`, on `threads` threads, of which the caller's is one.

    `tasks` is drawn on the caller's thread, a few ahead of the results. An exception from `work`
    or from `tasks` is raised at its place in the order. When the generator ends or is closed, no
    task is still running.
    """
    if threads == 1:
        yield from map(work, tasks)
        return
    import queue

    waiting: SimpleQueue[_Job | None] = queue.SimpleQueue()
    unfinished: deque[_Job] = deque()
    remaining = iter(tasks)
    n_helpers = 0
    try:
        while True:
            while len(unfinished) < threads * TASKS_AHEAD_PER_THREAD:
                job = _next_job(work, remaining)
                if job is None:
                    break
                unfinished.append(job)
                waiting.put(job)
                if n_helpers < min(threads, len(unfinished)) - 1:
                    n_helpers += 1
                    _helpers.serve(waiting)
            if not unfinished:
                return
            while unfinished[0].pending.locked() and (job := _take(waiting)):
                job.run()
            outcome = unfinished[0].outcome
            unfinished[0].wait()
            unfinished.popleft()
            yield outcome()
            del outcome
    finally:
        for job in unfinished:
            job.cancel()
        for _ in range(n_helpers):
            waiting.put(None)
        for job in unfinished:
            job.wait()


def checkpoint() -> None:
    """For compiled code to call during long work, which ends if this raises.

    On the main thread, Python raises for Ctrl-C merely by running it.
    """
    job = _helpers_job.get()
    if job is not None and job.is_cancelled:
        raise InterruptedError("nobody is waiting for this result")


def spread(work: Callable[[Task], object], tasks: Iterable[Task], threads: int | None) -> None:
    """Run tasks that write their own results."""
    for _ in ordered_map(work, tasks, thread_count(threads)):
        pass


def together(work: Callable[[], None], threads: int) -> None:
    """Call `work` on each of some threads at once. The calls share out their tasks themselves."""
    spread(lambda _: work(), range(threads), threads)


class _Job:
    """One task, run by whichever thread claims it first."""

    __slots__ = ("claim", "error", "is_cancelled", "pending", "result", "task", "work")

    def __init__(self, work: Callable[[Any], Any], task: Any) -> None:
        self.work, self.task = work, task
        self.result: Any = None
        self.error: BaseException | None = None
        self.is_cancelled = False
        self.claim = RLock()
        self.pending = allocate_lock()
        self.pending.acquire()

    def run(self) -> None:
        if self.claim.acquire(blocking=False):
            try:
                self.result = self.work(self.task)
            except Exception as error:  # Ctrl-C is not held back until the job's turn
                self.error = error
            finally:
                del self.work, self.task  # a helper thread may hold the job a while longer
                self.pending.release()

    def cancel(self) -> None:
        self.is_cancelled = True
        # The claim may be this thread's own, if Ctrl-C came just as it began to run the job.
        if self.claim.acquire(blocking=False) and self.pending.locked():
            self.pending.release()

    def wait(self) -> None:
        with self.pending:
            pass

    def outcome(self) -> Any:
        result, error, self.result, self.error = self.result, self.error, None, None
        if error is not None:
            raise error
        return result


def _next_job(work: Callable[[Any], Any], tasks: Any) -> _Job | None:
    try:
        return _Job(work, next(tasks))
    except StopIteration:
        return None
    except Exception as error:
        return _Job(_raise, error)


def _raise(error: Exception) -> None:
    raise error


def _take(waiting: "SimpleQueue[_Job | None]") -> _Job | None:
    import queue

    try:
        return waiting.get_nowait()
    except queue.Empty:
        return None


class _Helpers:
    """Threads kept between calls, because starting one costs as much as a small fit."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.idle: deque[SimpleQueue[SimpleQueue[_Job | None]]] = deque()

    def serve(self, waiting: "SimpleQueue[_Job | None]") -> None:
        """Have one thread run the jobs in `waiting` until it draws None."""
        try:
            inbox = self.idle.pop()
        except IndexError:
            import queue
            import threading

            inbox = queue.SimpleQueue()
            threading.Thread(target=self._live, args=(inbox,), name="gramfit", daemon=True).start()
        inbox.put(waiting)

    def _live(self, inbox: "SimpleQueue[SimpleQueue[_Job | None]]") -> None:
        while True:
            waiting = inbox.get()
            while (job := waiting.get()) is not None:
                _helpers_job.set(job)
                job.run()
            _helpers_job.set(None)
            self.idle.append(inbox)


_helpers = _Helpers()
_helpers_job: ContextVar[_Job | None] = ContextVar("job", default=None)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.forget)  # a child has none of these threads
