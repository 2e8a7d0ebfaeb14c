"""SciPy sparse matrices, against scikit-learn's iterative and direct solvers and SciPy's product.

The columns of a full one-hot set add up to the intercept's, so slopes are compared in the form of
least norm, which is the one that iterative solvers reach.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.harness import Call, Case, Faster, Table

# Each iterative solver gets all of these, and the quickest with a right answer counts.
TOLERANCES = (1e-4, 1e-6, 1e-7, 1e-8, 1e-10)
ALPHA = 1.0


@dataclass(frozen=True)
class SparseProblem:
    x: object
    y: np.ndarray
    n_sets: int  # of indicators, all of one size; 0 for real values
    alpha: float

    def least_norm(self, slopes):
        if not self.n_sets or self.alpha:
            return slopes
        by_set = np.nan_to_num(slopes).reshape(self.n_sets, -1)
        return (by_set - by_set.mean(axis=1, keepdims=True)).ravel()


def matrix(rows, columns, per_row, values="one-hot", layout="csr", alpha=0.0):
    """`values` are "one-hot", "skewed" (one-hot, with levels by Zipf's law) or "real"."""

    def load(store):
        from scipy.sparse import csr_array

        n, p = store.rows(rows), store.columns(columns)
        random, k = np.random.default_rng(p), min(per_row, p // 6)
        if values == "real":
            places = (random.integers(0, size, n * k, np.int32) for size in (n, p))
            x = csr_array((random.normal(size=n * k), tuple(places)), (n, p))
        else:
            odds = np.arange(1.0, 1 + p // k) ** -float(values == "skewed")
            levels = random.choice(len(odds), (n, k), p=odds / odds.sum())
            indices = (levels + len(odds) * np.arange(k)).astype(np.int32).ravel()
            x = csr_array((np.ones(n * k), indices, k * np.arange(n + 1, dtype=np.int32)))
        y = x @ random.normal(size=x.shape[1]) + random.normal(size=n)
        return SparseProblem(x.asformat(layout), y, k * (values != "real"), alpha)

    return load


def ours(problem):
    import gramfit

    fit = partial(gramfit.fit, problem.x, problem.y, ridge=problem.alpha)
    return Call(fit, lambda model: problem.least_norm(model.coef[1:]))


def _fit_of(estimator, problem):
    return Call(lambda: estimator.fit(problem.x, problem.y), lambda e: problem.least_norm(e.coef_))


def linear_regression(problem):
    from sklearn.linear_model import LinearRegression

    return [_fit_of(LinearRegression(tol=tol), problem) for tol in TOLERANCES]


def ridge(solver):
    """For sparse data with an intercept, "sag" runs "sparse_cg", and "lbfgs" needs positive=True.

    The other solvers refuse such data.
    """

    def contender(problem):
        from sklearn.linear_model import Ridge

        estimators = (Ridge(problem.alpha, solver=solver, tol=tol) for tol in TOLERANCES)
        return [_fit_of(estimator, problem) for estimator in estimators]

    return contender


def solve_products(problem):
    """The normal equations. Adding each set's outer product makes them regular."""
    import scipy.linalg

    x, y = problem.x, problem.y
    means = np.asarray(x.sum(axis=0)) / len(y)
    gram = (x.T @ x).toarray() - len(y) * np.outer(means, means)
    gram[np.diag_indices_from(gram)] += problem.alpha
    if problem.n_sets and not problem.alpha:
        sets = np.arange(len(gram)) // (len(gram) // problem.n_sets)
        gram += gram.diagonal().mean() * (sets[:, None] == sets)
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), x.T @ (y - y.mean()))


def scipy_products(problem):
    return Call(partial(solve_products, problem))


def case(name, *shape, targets=(), **options):
    peers = {f"Ridge, {solver}": ridge(solver) for solver in ("lsqr", "sparse_cg")}
    if not options.get("alpha"):
        peers["LinearRegression"] = linear_regression
    return Case(
        f"{shape[0]:,} × {shape[1]:,}, {shape[2]} a row, {name}",
        data=matrix(*shape, **options),
        ours=ours,
        peers=peers | {"X.T @ X": scipy_products},
        expected=solve_products,
        targets=targets,
    )


CASES = [
    case("one-hot", 1_000_000, 500, 10, targets=[Faster(3)]),
    case("one-hot, ridge", 1_000_000, 500, 10, alpha=ALPHA, targets=[Faster(3)]),
    case("skewed one-hot", 1_000_000, 500, 10, values="skewed"),
    case("one-hot, CSC", 1_000_000, 500, 10, layout="csc"),
    case("real", 1_000_000, 500, 10, values="real"),
    case("real", 1_000_000, 5000, 10, values="real"),
    case("real", 100_000, 1000, 100, values="real"),
    case("one-hot", 20_000, 500, 10),
    case("one-hot", 1000, 50, 5),
]
TABLES = [Table("Sparse matrices", CASES)]
