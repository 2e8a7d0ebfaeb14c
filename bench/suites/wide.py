"""Ridge and least-norm fits with more columns than rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from bench.harness import Call, Case, Faster, Table
from bench.problems import regression, shape_name

RIDGE = 1.0
# scikit-learn's other solvers take many times as long, or stop far from the answer.
SOLVERS = [
    {"solver": "cholesky"},
    {"solver": "sparse_cg", "tol": 1e-9},
    {"solver": "lsqr", "tol": 1e-9},
]
SHAPES = [(50, 100), (500, 501), (200, 5000), (200, 50_000), (2000, 3000), (1000, 20_000)]


def as_array(problem):
    return problem.x


def as_pandas(problem):
    import pandas as pd

    return pd.DataFrame(problem.x, columns=problem.names)


def as_polars(problem):
    import polars as pl

    return pl.DataFrame(problem.x, schema=problem.names, orient="row")


def with_shared_factor(load):
    """Rows that are much alike, as spectra are, so that the fit must be refined."""

    def changed(store):
        problem = load(store)
        return replace(problem, x=problem.x + 100 * np.outer(problem.x[:, 0], problem.x[0]))

    return changed


def ours(convert, problem):
    import gramfit

    x = convert(problem)
    return Call(lambda: gramfit.fit(x, problem.y, ridge=RIDGE).coef)


def scikit_learn(convert, problem):
    from sklearn.linear_model import Ridge

    def fit(options):
        fitted = Ridge(RIDGE, **options).fit(x, problem.y)
        return np.append(fitted.intercept_, fitted.coef_)

    x = convert(problem)
    return [Call(partial(fit, options)) for options in SOLVERS]


def dual_solution(problem):
    means, y = problem.x.mean(axis=0), problem.y - problem.y.mean()
    z = problem.x - means
    slopes = np.linalg.solve(z @ z.T + RIDGE * np.eye(len(z)), y) @ z
    return np.append(problem.y.mean() - means @ slopes, slopes)


def ridge_case(name, data, convert=as_array):
    peers = {"scikit-learn": partial(scikit_learn, convert)}
    return Case(name, data, partial(ours, convert), peers, dual_solution, [Faster(1)])


def our_lstsq(problem):
    import gramfit

    return Call(lambda: gramfit.lstsq(problem.x, problem.y)[0])


def least_norm(problem):
    return np.linalg.lstsq(problem.x, problem.y, rcond=None)[0]


def lstsq_case(shape):
    peers = {"lstsq": lambda problem: Call(partial(least_norm, problem))}
    return Case(shape_name(*shape), regression(*shape), our_lstsq, peers, least_norm, [Faster(1)])


RIDGE_CASES = [
    *(ridge_case(shape_name(*shape), regression(*shape)) for shape in SHAPES),
    ridge_case(shape_name(200, 50_000, "F"), regression(200, 50_000, "F")),
    ridge_case("200 × 5000, alike rows", with_shared_factor(regression(200, 5000))),
    *(
        ridge_case(f"{shape_name(200, columns)}, {name}", regression(200, columns), convert)
        for name, convert in [("pandas", as_pandas), ("polars", as_polars)]
        for columns in (5000, 50_000)
    ),
]
TABLES = [
    Table("Ridge with more columns than rows", RIDGE_CASES),
    Table("gramfit.lstsq with more columns than rows", list(map(lstsq_case, SHAPES[:3]))),
]
