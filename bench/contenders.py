"""A plain fit of a `Problem` by gramfit and by each peer, in its fastest usage that we know.

Every answer is the intercept followed by the slopes.
"""

import numpy as np

from bench.harness import Call, machine
from bench.problems import Problem


def fit(problem: Problem) -> Call:
    import gramfit

    x, y = problem.x, problem.y
    return Call(lambda: gramfit.fit(x, y).coef)


def lstsq(problem: Problem) -> Call:
    a, y = problem.design, problem.y
    return Call(lambda: np.linalg.lstsq(a, y, rcond=None)[0])


def solve_normal_equations(a: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(a.T @ a, a.T @ y)


def normal_equations(problem: Problem) -> Call:
    a, y = problem.design, problem.y
    return Call(lambda: solve_normal_equations(a, y))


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


NUMPY_PEERS = {"lstsq": lstsq, "normal equations": normal_equations}
PEERS = {
    **NUMPY_PEERS,
    "scikit-learn": scikit_learn,
    "statsmodels": statsmodels,
    "scikit-learn-intelex": intelex,
    "polars-ds": polars_ds,
}
