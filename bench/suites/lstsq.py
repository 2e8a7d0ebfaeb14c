"""`gramfit.lstsq` beside NumPy's, on single problems and on a stack."""

import numpy as np

from bench.harness import Call, Case, Faster, Table
from bench.problems import regression, shape_name

STACK = 10_000, 50, 4
TIMES = {
    (5_000_000, 4): 20,
    (1_000_000, 10): 20,
    (500_000, 50): 20,
    (200_000, 100): 20,
    (1000, 10): 1,
    (100, 3): 1,
}


def single(rows, columns):
    def load(store):
        problem = regression(rows, columns)(store)
        return problem.x, problem.y

    return load


def stack(store):
    count, rows, columns = STACK
    a, b = single(count * rows, columns)(store)
    return a.reshape(-1, rows, columns), b.reshape(-1, rows)


def ours(data):
    import gramfit

    return Call(lambda: gramfit.lstsq(*data)[0])


def numpy_lstsq(data):
    return Call(lambda: np.linalg.lstsq(*data, rcond=None)[0])


def numpy_loop(data):
    problems = list(zip(*data, strict=True))
    return Call(lambda: [np.linalg.lstsq(a, b, rcond=None)[0] for a, b in problems], np.array)


def normal_equations(data):
    a, b = data
    transposed = a.swapaxes(-1, -2)
    return np.linalg.solve(transposed @ a, transposed @ b[..., None])[..., 0]


def case(name, data, peer, times):
    return Case(name, data, ours, {"lstsq": peer}, normal_equations, [Faster(times)])


CASES = [case(shape_name(*shape), single(*shape), numpy_lstsq, n) for shape, n in TIMES.items()]
CASES.append(case(f"{STACK[0]:,} stacked {shape_name(*STACK[1:])}", stack, numpy_loop, 10))
TABLES = [Table("gramfit.lstsq", CASES)]
