"""A plain fit of a `Problem` by gramfit and by each peer, in its fastest usage that we know.

Every answer is the intercept followed by the slopes.
"""

import numpy as np

from bench.harness import Call, machine
from bench.problems import Problem


def fit(problem: Problem) -> Call:
    import gramfit

    x, y, weights = problem.x, problem.y, problem.weights
    return Call(lambda: gramfit.fit(x, y, weights=weights).coef)


def lstsq(problem: Problem) -> Call:
    a, y = problem.design, problem.y
    return Call(lambda: np.linalg.lstsq(a, y, rcond=None)[0])


def solve_normal_equations(a: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(a.T @ a, a.T @ y)


def normal_equations(problem: Problem) -> Call:
    a, y = problem.design, problem.y
    return Call(lambda: solve_normal_equations(a, y))


def one_product(problem: Problem) -> Call:
    """The normal equations in a single pass, from a ready-made [1, x, y]."""
    a, k = problem.design, problem.design.shape[1]
    table = np.empty_like(a, shape=(len(a), k + 1))
    table[:, :k], table[:, k] = a, problem.y
    return Call(lambda: solve_gram(table.T @ table))


def solve_columns(table, names: list[str]) -> np.ndarray:
    """The same, from any table that gives a column by name; the gathering is part of the job."""
    rows = np.empty((len(names) + 2, len(table["y"])))
    rows[0] = 1
    for row, name in zip(rows[1:], [*names, "y"], strict=True):
        row[:] = np.asarray(table[name], dtype=float)
    return solve_gram(rows @ rows.T)


def solve_gram(gram: np.ndarray) -> np.ndarray:
    return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])


def scikit_learn(problem: Problem) -> Call:
    from sklearn.linear_model import LinearRegression

    return estimator_call(LinearRegression, problem)


def intelex(problem: Problem) -> Call:
    from sklearnex.linear_model import LinearRegression

    return estimator_call(LinearRegression, problem)


def estimator_call(estimator, problem: Problem) -> Call:
    import sklearn

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    x, y, weights = problem.x, problem.y, problem.weights
    return Call(
        lambda: estimator().fit(x, y, sample_weight=weights),
        lambda model: np.concatenate([[model.intercept_], model.coef_.T]),
    )


def statsmodels(problem: Problem) -> Call:
    from statsmodels.regression.linear_model import OLS

    a, y = problem.design, problem.y
    return Call(lambda: OLS(y, a, hasconst=True).fit(method="qr").params)


def polars_ds(problem: Problem) -> list[Call]:
    import polars_ds as pds

    frame = problem.polars()
    unchecked = {"null_policy": "ignore", "singular_x_tol": 0.0}
    fits = [
        pds.lin_reg(*problem.names, target="y", add_bias=True, solver=solver, **unchecked)
        for solver in ("qr", "choleskey")  # sic
    ]
    if len(problem.names) == 1:
        fits.append(pds.simple_lin_reg("x0", target="y", add_bias=True))
    return [Call(lambda fit=fit: frame.select(fit), _bias_first) for fit in fits]


def _bias_first(frame) -> np.ndarray:
    return np.roll(frame.item().to_numpy(), 1)


def read_once(problem: Problem) -> list[Call]:
    """A yardstick: the time to read x and y, from whichever caches hold data of their size."""
    return machine.read_once(problem.store, problem.x, problem.y)


def feols(formula: str, frame, vcov):
    """pyfixest's fit, as a function to time."""
    import pyfixest

    lean = {"lean": True, "copy_data": False, "store_data": False, "fixef_rm": "none"}
    return lambda: pyfixest.feols(formula, frame, vcov=vcov, **lean)


NUMPY_PEERS = {
    "lstsq": lstsq,
    "normal equations": normal_equations,
    "NumPy, one product": one_product,
}
PEERS = {
    **NUMPY_PEERS,
    "scikit-learn": scikit_learn,
    "statsmodels": statsmodels,
    "scikit-learn-intelex": intelex,
    "polars-ds": polars_ds,
}
