"""Whole fits and predictions on NumPy arrays, the import, and the memory that a fit adds."""

import subprocess
import sys
from functools import partial

import numpy as np

from bench.contenders import PEERS, fit, read_once
from bench.harness import AtMost, Call, Case, Faster, Figure, Memory, Skip, Table, Within
from bench.harness.machine import CORES
from bench.problems import LAYOUTS, Problem, coefficients, regression, shape_name

NARROW = [Faster(4), Faster(30, "lstsq")]
MIDDLING = [Faster(3), Faster(30, "lstsq")]
FIT_TARGETS = {
    (10_000_000, 1): [Within(1.5, "read once")],
    (2_500_000, 2): NARROW,
    (5_000_000, 4): NARROW,
    (1_000_000, 10): NARROW,
    (250_000, 20): NARROW,
    (500_000, 50): NARROW,
    (100_000, 51): MIDDLING,
    (200_000, 100): MIDDLING,
    (50_000, 500): [Faster(1.7)],
    (10_000, 2000): [Faster(1.2)],
    (10_000, 10): [Faster(3)],
    (100, 3): [Faster(1, "lstsq")],
}
# These two copy their input and take seconds whatever its layout, so they run on one layout only.
QUICKER_PEERS = {k: v for k, v in PEERS.items() if k not in ("scikit-learn", "statsmodels")}
CHARTED = [(1_000_000, 10, "C"), (200_000, 100, "C")]
PREDICT_SHAPES = [(10_000_000, 1), (5_000_000, 4), (1_000_000, 10), (500_000, 50), (200_000, 100)]
RESAMPLED_ROWS = 300_000
MEMORY_SHAPES = [(5_000_000, 4), (200_000, 100), (50_000, 500)]


def fit_case(rows, columns, order):
    charted = (rows, columns, order) in CHARTED
    return Case(
        shape_name(rows, columns, order),
        regression(rows, columns, order),
        fit,
        PEERS if order == "C" else QUICKER_PEERS,
        coefficients,
        FIT_TARGETS[rows, columns],
        yardsticks={"read once": read_once} if rows * columns >= 5_000_000 else {},
        chart=f"Fit an array, {shape_name(rows, columns)}" if charted else "",
    )


def scikit_learn_data(name, store):
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")(return_X_y=True)


def manhattan_rents(store):
    path = store.reference / "real" / "manhattan.csv"
    if not path.exists():
        raise Skip(f"{path} is absent")
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 16))
    return table[:, 1:], table[:, 0]


def resampled_case(name, read):
    """Real columns are correlated and repeat their values, which must not cost the plain path."""

    def load(store):
        x, y = read(store)
        rows = np.random.default_rng(0).integers(len(y), size=store.rows(RESAMPLED_ROWS))
        return Problem(store, x[rows], y[rows].astype(float))

    def gaussian(problem):
        return fit(regression(*problem.x.shape)(problem.store))

    targets = [Within(1.25, "Gaussian")]
    return Case(name, load, fit, {}, coefficients, targets, yardsticks={"Gaussian": gaussian})


def with_coefficients(rows, columns, order):
    """A problem and its solution, worked out beforehand so as to leave no BLAS thread spinning."""

    def load(store):
        problem = regression(rows, columns, order)(store)
        return problem, store.array(f"coef-{rows}-{columns}-{order}", lambda: coefficients(problem))

    return load


def predict(data):
    import gramfit

    problem, _ = data
    model = gramfit.fit(problem.x, problem.y)
    return Call(lambda: model.predict(problem.x), sampled)


def matrix_product(data):
    problem, coef = data
    x, b, c = problem.x, coef[1:], float(coef[0])
    return Call(lambda: x @ b + c, sampled)


def sampled(predictions):
    return np.append(predictions[::997], predictions[-1])


def predictions(data):
    problem, coef = data
    return sampled(coef[0] + np.einsum("ij,j->i", problem.x, coef[1:]))


def predict_case(rows, columns, order):
    return Case(
        shape_name(rows, columns, order),
        with_coefficients(rows, columns, order),
        predict,
        {"X @ b + c": matrix_product},
        predictions,
        [Faster(1.5 if columns <= 10 else 1)],
    )


IMPORT_SCRIPT = """
import sys, time, numpy
before, start = set(sys.modules), time.perf_counter()
exec(sys.argv[1])
seconds = time.perf_counter() - start
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
others = loaded - sys.stdlib_module_names - {"gramfit", "numpy", "cython_runtime"}
print(seconds, sum(not name.startswith("_cython_") for name in others))
"""


def import_case(name, code, targets):
    """The answer to check is the number of other packages that the code loads."""

    def ours(store):
        command = [sys.executable, "-c", IMPORT_SCRIPT, code]
        runs = [subprocess.check_output(command).split() for _ in range(1 if store.quick else 7)]
        seconds, n_other_packages = np.array(runs, float).T
        return Figure(np.median(seconds), int(n_other_packages.max()))

    return Case(name, lambda store: store, ours, expected=lambda _: 0, targets=targets)


def memory_case(rows, columns):
    matrices = 8 * CORES * columns**2 * 8 / 1e6  # eight of columns² doubles for each thread
    return Case(
        shape_name(rows, columns),
        regression(rows, columns),
        fit,
        {name: PEERS[name] for name in ("lstsq", "normal equations")},
        coefficients,
        [Memory(8 + matrices)],
        isolated=True,
    )


TABLES = [
    Table("Fitting arrays", [fit_case(*shape, o) for shape in FIT_TARGETS for o in LAYOUTS]),
    Table(
        f"Fitting real data, resampled to {RESAMPLED_ROWS:,} rows",
        [
            resampled_case("diabetes", partial(scikit_learn_data, "diabetes")),
            resampled_case("wine", partial(scikit_learn_data, "wine")),
            resampled_case("Manhattan rents", manhattan_rents),
        ],
    ),
    Table("Predicting", [predict_case(*shape, o) for shape in PREDICT_SHAPES for o in LAYOUTS]),
    Table("Memory that a fit adds", [memory_case(*shape) for shape in MEMORY_SHAPES], memory=True),
    Table(
        "Importing, on top of NumPy and loading no other package",
        [
            import_case("the import", "import gramfit", [AtMost(0.005)]),
            import_case(
                "with a first fit", "import gramfit; gramfit.fit([1, 2, 3], [5, 7, 9])", []
            ),
            import_case(
                "with a first fit of named columns",
                "import gramfit; gramfit.fit({'x': [1, 2, 3], 'y': [5, 7, 9]}, 'y')",
                [],
            ),
        ],
    ),
]
