"""How near a whole fit comes to what the processor allows, on shapes drawn from `--seed`.

The limit is the time to read the input once, plus that of the triangle's n (p + 2)(p + 3)
operations at the FMA peak of the kernel in use. A ratio's two sides are timed in turns, in one
process, and their medians are compared.
"""

import os
import time
from dataclasses import replace

import numpy as np

from bench.contenders import NUMPY_PEERS, fit, read_once
from bench.harness import AtMost, Case, Faster, Figure, Table, machine
from bench.problems import LAYOUTS, Problem, coefficients, shape_name
from bench.suites.avx2 import AVX2_ONLY, where_avx2_runs
from bench.suites.ill_conditioned import GAP, exact_coefficients

SEED = int(os.environ.get("BENCH_SEED", "0"))
# One width is drawn from each range.
WIDTH_EDGES = [1, 3, 8, 24, 64, 160, 400, 1001]
PEER_WIDTH_EDGES = [1000, 2000, 4001]
ROUNDS = 5
KERNELS = {"": {}, ", with AVX2 only": AVX2_ONLY}


def draw_shapes(edges):
    """(rows, columns, order), with 10 to 20 million values and at least four rows a column."""
    random = np.random.default_rng([SEED, edges[0]])
    widths = np.exp(random.uniform(np.log(edges[:-1]), np.log(edges[1:]))).astype(int).tolist()
    return [
        (max(int(random.uniform(1e7, 2e7)) // p, 4 * p), p, str(random.choice(list(LAYOUTS))))
        for p in widths
    ]


def correlated(rows, columns, order):
    """Columns that share a factor, which gives each pair a correlation of 0.5."""

    def load(store):
        n, p = store.rows(rows), store.columns(columns)
        random = np.random.default_rng([SEED, p])
        x = store.normals(n * p).reshape((n, p), order=order) + random.uniform(-2, 2, p)
        x += random.normal(size=(n, 1))
        signal = np.einsum("ij,j->i", x, random.normal(size=p))  # leaves no BLAS thread spinning
        return Problem(store, x, signal + random.normal(0, signal.std() / 3, n))

    return load


def median_times(calls, store):
    times = [[] for _ in calls]
    for _ in range(1 if store.quick else ROUNDS):
        for call, own in zip(calls, times, strict=True):
            deadline = time.perf_counter() + (0 if store.quick else 0.008)
            while True:
                start = time.perf_counter()
                call.run()
                own.append(time.perf_counter() - start)
                if start + own[-1] > deadline:
                    break
    return [float(np.median(own)) for own in times]


def share_of_limit(problem):
    ours, arithmetic = fit(problem), machine.multiply_adds(problem.store, 1_000_000)
    answer, n_operations = ours.run(), sum(arithmetic.run())
    seconds, peak_seconds, *reads = median_times(
        [ours, arithmetic, *read_once(problem)], problem.store
    )
    n, p = problem.x.shape
    limit = min(reads) + n * (p + 2) * (p + 3) * peak_seconds / n_operations
    return Figure(100 * seconds / limit, answer)


def weighted(problem):
    return replace(problem, weights=np.random.default_rng(0).uniform(0.5, 2, len(problem.y)))


def with_missing(problem):
    x, random = problem.x.copy(order="K"), np.random.default_rng(0)
    rows = np.flatnonzero(random.random(len(x)) < 0.01)
    x[rows, random.integers(x.shape[1], size=len(rows))] = np.nan
    return replace(problem, x=x)


def in_float32(problem):
    return replace(problem, x=problem.x.astype(np.float32), y=problem.y.astype(np.float32))


def with_noise(size):
    def change(problem):
        return replace(problem, y=problem.x.sum(axis=1) + size * problem.y)

    return change


def nearly_dependent(problem):
    x = problem.x.copy(order="K")
    x[:, -1] = x[:, 0] + GAP * x[:, -1]
    return replace(problem, x=x)


def complete_coefficients(problem):
    used = ~np.isnan(problem.x).any(axis=1)
    return coefficients(replace(problem, x=problem.x[used], y=problem.y[used]))


# Each with its right answer, and its target in percent of the plain fit's time.
VARIANTS = {
    "weights": (weighted, coefficients, 125),
    "1% of rows missing": (with_missing, complete_coefficients, 125),
    "float32": (in_float32, coefficients, 125),
    "a close fit": (with_noise(1e-6), coefficients, 150),
    "a perfect fit": (with_noise(0), coefficients, 150),
    "compensated": (nearly_dependent, exact_coefficients, 250),
}


def load_for(shape, env):
    return where_avx2_runs(correlated(*shape)) if env else correlated(*shape)


def limit_case(shape, env):
    load = load_for(shape, env)
    return Case(shape_name(*shape), load, share_of_limit, {}, coefficients, [AtMost(120)], env=env)


def variant_case(name, shape, env):
    change, right_answer, target = VARIANTS[name]

    def share_of_plain(problem):
        ours = fit(change(problem))
        answer = ours.run()
        seconds, plain_seconds = median_times([ours, fit(problem)], problem.store)
        return Figure(100 * seconds / plain_seconds, answer)

    return Case(
        f"{name}, {shape_name(*shape)}",
        load_for(shape, env),
        share_of_plain,
        expected=lambda problem: right_answer(change(problem)),
        targets=[AtMost(target)],
        env=env,
    )


def peer_case(shape, env):
    peers = {name: peer for name, peer in NUMPY_PEERS.items() if name != "lstsq"}  # the slowest
    load = load_for(shape, env)
    return Case(shape_name(*shape), load, fit, peers, coefficients, [Faster(1)], env=env)


def tables(suffix, env):
    shapes = draw_shapes(WIDTH_EDGES)
    variants = [
        variant_case(name, shape, env)
        for name in VARIANTS
        for shape in shapes
        if shape[1] > 1 or name != "compensated"  # one column has nothing to depend on
    ]
    wide = [shapes[-1], *draw_shapes(PEER_WIDTH_EDGES)]
    return [
        Table(f"A fit beside the limit{suffix}", [limit_case(s, env) for s in shapes], unit="%"),
        Table(f"Harder data beside the plain fit{suffix}", variants, unit="%"),
        Table(f"Wide fits beside NumPy{suffix}", [peer_case(s, env) for s in wide]),
    ]


TABLES = [table for suffix, env in KERNELS.items() for table in tables(suffix, env)]
