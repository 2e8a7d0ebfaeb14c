"""Threads: the same bits on any number, and safe beside fork, other threads and Ctrl-C."""

import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gramfit
from gramfit.sums.dense import accumulate
from gramfit.support import parallel
from gramfit.support.parallel import _Job, ordered_map, thread_count


def problem(n, p, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, p)), random.normal(size=n)


@pytest.mark.kernel
@pytest.mark.parametrize(("n", "p"), [(700_000, 3), (60_000, 70), (3_000, 450)])
@pytest.mark.parametrize("collinear", [False, True])
def test_the_same_bits_on_any_number_of_threads(n, p, collinear):
    x, y = problem(n, p)
    x[n // 2 :, 1] += 1e5 * collinear * x[n // 2 :, 0]
    first, *others = (gramfit.fit(x, y, threads=threads) for threads in (1, 2, 7))
    for other in others:
        assert (other.coef.tobytes(), other.rss) == (first.coef.tobytes(), first.rss)


def test_fits_from_several_python_threads():
    problems = [problem(90_000, 20 + seed, seed) for seed in range(4)]
    expected = [gramfit.fit(*data).coef.tolist() for data in problems]
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda data: gramfit.fit(*data, threads=3).coef.tolist(), problems * 4)
        assert list(found) == expected * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_can_fit():
    program = """if True:
        import os, signal, numpy as np, gramfit
        x = np.random.default_rng(0).normal(size=(900_000, 3))
        fit = lambda: gramfit.fit(x[:, :2], x[:, 2], threads=2).coef.tolist()
        expected = fit()
        if os.fork() == 0:
            signal.alarm(100)
            os._exit(7 if fit() == expected else 1)
        raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", program]).returncode == 7


@pytest.mark.parametrize("p", [2, 400])
def test_ctrl_c_stops_a_fit_that_would_take_hours(p):
    # In a process of its own: Python drops an interrupt that lands in another test's finaliser.
    program = f"""if True:
        import os, signal, threading, numpy as np
        from gramfit import fit
        x, y = np.broadcast_to(1.0, (10**10, {p})), np.broadcast_to(2.0, 10**10)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            fit(x, y, threads=2)
        except KeyboardInterrupt:
            print(fit([1, 2, 3], [5, 7, 9]).coef.tolist())
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120) == b"[3.0, 2.0]\n"


@pytest.mark.parametrize("exact", [False, True])
def test_one_long_sum_stops_when_its_result_is_no_longer_wanted(exact):
    hours_of_rows, started = np.broadcast_to(1.0, (10**11, 200)), threading.Event()

    def tasks():
        yield from range(2)
        started.wait()  # a helper is about to sum, so only a checkpoint can stop it
        raise KeyboardInterrupt

    def work(task):
        started.set()
        return accumulate([hours_of_rows], exact=exact)

    with pytest.raises(KeyboardInterrupt):
        list(ordered_map(work, tasks(), 2))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_and_errors_keep_their_order(threads):
    def tasks():
        yield from range(40)
        raise KeyError("from the tasks")

    results = ordered_map(lambda task: 1 / (30 - task), tasks(), threads)
    assert [next(results) for _ in range(30)] == [1 / (30 - task) for task in range(30)]
    with pytest.raises(ZeroDivisionError):
        next(results)

    results = ordered_map(abs, tasks(), threads)
    assert list(itertools.islice(results, 40)) == list(range(40))
    with pytest.raises(KeyError):
        next(results)


def test_tasks_are_drawn_only_a_little_ahead():
    tasks = itertools.count()
    results = ordered_map(abs, tasks, 3)
    assert next(results) == 0
    results.close()
    assert next(tasks) <= 7


def test_thread_count(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert (thread_count(), thread_count(3)) == (5, 3)
    for bad in (0, -1, 2.5, "2", 10**6):
        with pytest.raises(gramfit.GramfitError, match="threads must be"):
            thread_count(bad)


@pytest.mark.skipif(
    not any(pool["user_api"] == "blas" and pool["num_threads"] > 1 for pool in threadpool_info()),
    reason="NumPy's BLAS has no threads to limit",
)
@pytest.mark.parametrize("user_api", [None, "blas"])
def test_threadpoolctl_limits_the_default(user_api, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(1, user_api):
        assert (thread_count(), thread_count(3)) == (1, 3)
    assert thread_count() == 2


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "250000 100000"}, 3),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/job\n", {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "400000 100000"}, 1),
        ("0::/job\n", {"job/cpu.max": "9900000 100000"}, 64),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/\n",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"},
            4,
        ),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("", {}, 64),
    ],
)
def test_a_quota_of_cpu_time_limits_the_default(groups, files, expected, tmp_path, monkeypatch):
    texts = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delitem(sys.modules, "threadpoolctl")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(parallel, "_cpu_quota", partial(parallel._cpu_quota, str(tmp_path)))
    assert thread_count() == expected


@pytest.mark.kernel
def test_a_wide_exact_solve_aliases_and_inverts_across_its_blocks():
    x, y = problem(1500, 530)
    aliased = [31, 32, 200, 529]
    for column in aliased:
        x[:, column] = x[:, :column].sum(axis=1) / 8
    a = np.column_stack([np.ones(len(y)), np.delete(x, aliased, axis=1)])
    coef, [rss], *_ = np.linalg.lstsq(a, y, rcond=None)
    stderr = np.sqrt(rss / (len(y) - a.shape[1]) * np.linalg.inv(a.T @ a).diagonal())
    with pytest.warns(gramfit.GramfitWarning, match="4 terms aliased"):
        model, other = (gramfit.fit(x, y, threads=threads) for threads in (1, 3))
    assert model.aliased == [f"x{column}" for column in aliased]
    assert model.coef.tobytes() == other.coef.tobytes()
    kept = ~np.isnan(model.coef)
    np.testing.assert_allclose(model.coef[kept], coef, rtol=0, atol=1e-13)
    np.testing.assert_allclose(model.stderr[kept], stderr, rtol=1e-12)


def test_a_small_fit_loads_neither_threads_nor_sources():
    program = """if True:
        import sys, numpy as np
        before = set(sys.modules)
        import gramfit
        gramfit.fit(np.arange(5.0), np.arange(5.0) ** 2)
        gramfit.fit([1, 2, 3], [5, 7, 9.5])
        assert not {"queue", "threading", "gramfit.sources"} & (set(sys.modules) - before)
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_job_that_ctrl_c_left_claimed_can_be_cancelled():
    job = _Job(abs, 1)
    job.claim.acquire()  # as `run` does, an instant before it can clean up
    job.cancel()
    assert not job.pending.locked()
