"""Correct digits in the worst coefficient of NIST's linear sets.

The right answer is the exact rational solution of the data as they stand in float64. Each solver
takes the predictors, the response and whether there is an intercept, which it returns first.
"""

import json
import runpy

import numpy as np

from bench.contenders import solve_normal_equations
from bench.harness import AtLeast, Case, Figure, Skip, Table
from bench.harness.runner import CHECKOUT

ORACLE = runpy.run_path(str(CHECKOUT / "tests" / "helpers" / "oracle.py"))
SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Longley", *(f"Wampler{i}" for i in range(1, 6))]
DIGITS_PROMISED = dict.fromkeys(SETS, 14) | {"Filip": 10}


def nist_set(name):
    def load(store):
        folder = store.reference / "nist" / "linear"
        if not folder.is_dir():
            raise Skip(f"NIST's sets are not in {folder}; give their place with --data")
        model = json.loads((folder / "certified.json").read_text())[name]["model"]
        table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
        powers = [table[:, 1:] ** power for power in range(1, model["degree"] + 1)]
        return np.hstack(powers), table[:, 0].copy(), model["intercept"]

    return load


def scored(solver):
    def contender(data):
        x, y, intercept = data
        exact = ORACLE["ExactFit"](x, y, intercept=intercept).coef
        return Figure(ORACLE["digits"](solver(x, y, intercept), exact))

    return contender


def design(x, intercept):
    return np.column_stack([np.ones(len(x)), x]) if intercept else x


def fit(x, y, intercept):
    import gramfit

    return gramfit.fit(x, y, intercept=intercept).coef


def lstsq(x, y, intercept):
    return np.linalg.lstsq(design(x, intercept), y, rcond=None)[0]


def normal_equations(x, y, intercept):
    return solve_normal_equations(design(x, intercept), y)


def scikit_learn(x, y, intercept):
    from sklearn.linear_model import LinearRegression

    return estimated(LinearRegression(fit_intercept=intercept).fit(x, y))


def intelex(x, y, intercept):
    from sklearnex.linear_model import LinearRegression

    return estimated(LinearRegression(fit_intercept=intercept).fit(x, y))


def estimated(model):
    return np.append(model.intercept_, model.coef_) if model.fit_intercept else model.coef_


def statsmodels(x, y, intercept, method="pinv"):
    from statsmodels.regression.linear_model import OLS

    return OLS(y, design(x, intercept)).fit(method=method).params


def polars_ds(x, y, intercept):
    import polars as pl
    import polars_ds as pds

    frame = pl.DataFrame(x, orient="row")
    fit = pds.lin_reg(*frame.columns, target="y", add_bias=intercept, singular_x_tol=0.0)
    return np.roll(frame.with_columns(y=y).select(fit).item().to_numpy(), intercept)


SOLVERS = {
    "lstsq": lstsq,
    "normal equations": normal_equations,
    "scikit-learn": scikit_learn,
    "statsmodels": statsmodels,
    "statsmodels, QR": lambda *data: statsmodels(*data, method="qr"),
    "scikit-learn-intelex": intelex,
    "polars-ds": polars_ds,
}
PEERS = {name: scored(solver) for name, solver in SOLVERS.items()}
CASES = [
    Case(name, nist_set(name), scored(fit), PEERS, targets=[AtLeast(digits)])
    for name, digits in DIGITS_PROMISED.items()
]
TABLES = [Table("Correct digits in the worst coefficient, NIST linear sets", CASES, unit="digits")]
