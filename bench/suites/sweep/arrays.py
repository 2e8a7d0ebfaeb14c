"""Arrays of every kind, and the options of a plain fit."""

from dataclasses import replace

import numpy as np

from bench.contenders import estimator_call, fit, intelex, lstsq, normal_equations, one_product
from bench.contenders import solve_normal_equations as solve
from bench.harness import Call
from bench.problems import coefficients
from bench.suites.sweep.feature import Feature, answer_of

NUMPY = {"normal equations": normal_equations, "NumPy, one product": one_product}
FASTEST = {**NUMPY, "scikit-learn-intelex": intelex}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
RIDGE = 2.5
FEW_ROWS = 61


def with_x(change):
    return lambda problem: replace(problem, x=change(problem.x))


def every_other_column(x):
    return np.repeat(x, 2, axis=1)[:, ::2]


def in_float32(problem):
    return replace(problem, x=problem.x.astype(np.float32), y=problem.y.astype(np.float32))


def weighted(problem):
    return replace(problem, weights=np.random.default_rng(0).uniform(0.5, 2, len(problem.y)))


def weighted_equations(problem):
    a, y, weights = problem.design, problem.y, problem.weights

    def run():
        scaled = a.T * weights
        return np.linalg.solve(scaled @ a, scaled @ y)

    return Call(run)


def with_holes(problem):
    x = problem.x.copy()
    rows = np.random.default_rng(0).integers(len(x), size=1 + len(x) // 100)
    x[rows, rows % x.shape[1]] = np.nan
    return replace(problem, x=x)


def equations_on_complete_rows(problem):
    a, y = problem.design, problem.y

    def run():
        complete = ~np.isnan(a @ np.ones(a.shape[1]) + y)
        return solve(a.compress(complete, axis=0), y[complete])

    return Call(run)


def many_responses(problem):
    return replace(problem, y=problem.y[:, None] + np.tile(problem.x, 3) ** 2)


def responses_of_few_rows(problem):
    """As in genomics: one short design, and the problem's length in responses."""
    y = np.resize(problem.y, (FEW_ROWS, len(problem.y) // 20)) ** 2
    return replace(problem, x=problem.x[:FEW_ROWS], y=y)


def nearly_dependent(problem):
    """The first column accounts for all but a thousandth of each other."""
    x = problem.x[:, :1] + 1e-3 * problem.x
    return replace(problem, x=x - x.mean(axis=0))


def near_perfect(problem):
    return replace(problem, y=problem.x.sum(axis=1) + 1e-7 * problem.y)


def with_dummies(problem):
    """The last four columns add up to the intercept's."""
    x = problem.x.copy()
    x[:, -4:] = np.arange(len(x))[:, None] % 4 == np.arange(4)
    return replace(problem, x=x)


def singular_equations(problem):
    a, y = problem.design, problem.y
    return Call(lambda: np.linalg.lstsq(a.T @ a, a.T @ y, rcond=1e-10)[0])


def identified(contender):
    """Only the slopes before the dummies are the same in every solution."""
    return lambda problem: replace(contender(problem), answer=lambda coef: coef[1:-4])


def fit_with(**options):
    def contender(problem):
        import gramfit

        return Call(lambda: gramfit.fit(problem.x, problem.y, **options).coef)

    return contender


def ridge_equations(problem):
    a, y = problem.design, problem.y
    penalty = np.diag([0] + [RIDGE] * problem.x.shape[1])
    return Call(lambda: np.linalg.solve(a.T @ a + penalty, a.T @ y))


def equations_through_origin(problem):
    return Call(lambda: solve(problem.x, problem.y))


def fit_lists(problem):
    import gramfit

    x, y = problem.x.tolist(), problem.y.tolist()
    return Call(lambda: gramfit.fit(x, y).coef)


def lstsq_of_lists(problem):
    a, y = problem.design.tolist(), problem.y.tolist()
    return Call(lambda: np.linalg.lstsq(a, y, rcond=None)[0])


def drop_in(problem):
    import gramfit

    a, y = problem.design, problem.y
    return Call(lambda: gramfit.lstsq(a, y)[0])


def estimator(problem):
    from gramfit.sklearn import LinearRegression

    return estimator_call(LinearRegression, problem)


def against(name, ours, peer, **options):
    """A feature whose only peer, in plain NumPy, also gives the right answer."""
    return Feature(name, ours, {"normal equations": peer}, expected=answer_of(peer), **options)


FEATURES = [
    *(Feature("array", fit, FASTEST, columns=columns) for columns in (3, 7, 13, 37, 131)),
    Feature("array, float32", fit, FASTEST, in_float32, tolerance=1e-2),  # peers sum in float32
    Feature("array, int32", fit, NUMPY, with_x(lambda x: (x * 100).astype(np.int32))),
    Feature("array, column-major", fit, FASTEST, with_x(np.asfortranarray)),
    Feature("array, big-endian", fit, NUMPY, with_x(lambda x: x.astype(">f8"))),
    Feature("array, every other column", fit, NUMPY, with_x(every_other_column)),
    Feature("array, one thread", fit, NUMPY, env=ONE_THREAD),
    Feature("array, near-perfect fit", fit, FASTEST, near_perfect),
    Feature(
        "array, 21 responses",
        fit,
        {"normal equations": normal_equations},
        many_responses,
        thinning=4,
    ),
    Feature(
        f"array, {FEW_ROWS} rows and a response for each 20 rows of the usual size",
        fit,
        {"normal equations": normal_equations, "lstsq": lstsq},
        responses_of_few_rows,
        thinning=10,
    ),
    # The normal equations keep too few digits here to count.
    Feature(
        "array, ill-conditioned",
        fit,
        {"lstsq": lstsq},
        nearly_dependent,
        answer_of(lstsq),
        columns=601,
        thinning=10,
    ),
    Feature(
        "array, dummies with one aliased",
        identified(fit),
        {"lstsq": identified(lstsq), "normal equations": identified(singular_equations)},
        with_dummies,
        lambda problem: coefficients(replace(problem, x=problem.x[:, :-1]))[1:-3],
    ),
    Feature("array, weights", fit, {"normal equations": weighted_equations}, weighted),
    against("array, 1% of rows missing", fit, equations_on_complete_rows, vary=with_holes),
    against("array, ridge", fit_with(ridge=RIDGE), ridge_equations),
    against("array, no intercept", fit_with(intercept=False), equations_through_origin),
    Feature("nested lists", fit_lists, {"lstsq": lstsq_of_lists}, thinning=10),
    Feature("gramfit.lstsq", drop_in, {"lstsq": lstsq}),
    Feature("gramfit.sklearn", estimator, {"scikit-learn-intelex": intelex}),
]
