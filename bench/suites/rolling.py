"""One fit for the window that ends at each row. The answer is the last window's slopes."""

from dataclasses import replace

import numpy as np

from bench.harness import Call, Case, Faster, Table, Within
from bench.problems import coefficients, regression, shape_name

ROWS, COLUMNS = 2_000_000, 5


def case(name, window, targets, data=None, with_peers=True):
    def length(problem):
        return min(window, len(problem.y)) if window else None

    def ours(problem):
        import gramfit

        frame, rows = problem.polars(), length(problem)
        return Call(lambda: gramfit.fit_rolling(frame, "y", window=rows).coef[-1, 1:])

    def polars_ds(problem):
        import polars_ds as pds

        frame, options = problem.polars(), {"target": "y", "add_bias": True}
        fit = pds.rolling_lin_reg(*problem.names, window_size=length(problem), **options)
        return Call(
            lambda: frame.select(fit.alias("fit")),
            lambda found: np.array(found["fit"][-1]["coeffs"])[:-1],
        )

    def polars_ols(problem):
        import polars as pl
        import polars_ols  # noqa: F401  (adds the namespace)

        frame, rolling_ols = problem.polars(), pl.col("y").least_squares.rolling_ols
        options = {"window_size": length(problem), "add_intercept": True, "mode": "coefficients"}
        fits = [rolling_ols(*problem.names, use_woodbury=way, **options) for way in (False, True)]
        return [
            Call(
                lambda fit=fit: frame.select(fit.alias("fit")),
                lambda found: np.array(list(found["fit"][-1].values()))[:-1],
            )
            for fit in fits
        ]

    def expected(problem):
        rows = slice(-window if window else 0, None)
        return coefficients(replace(problem, x=problem.x[rows], y=problem.y[rows]))[1:]

    peers = {"polars-ds": polars_ds, "polars-ols": polars_ols} if with_peers else {}
    return Case(name, data or regression(ROWS, COLUMNS, "F"), ours, peers, expected, targets)


def perfect_fit(store):
    """Every window then needs double-double arithmetic."""
    problem = regression(ROWS, COLUMNS, "F")(store)
    return replace(problem, y=problem.x.sum(axis=1))


USUAL = "window of 250"
LEVEL = [Within(1.5, USUAL)]
CASES = [
    case(USUAL, 250, [Faster(15)]),
    *(case(f"window of {rows:,}", rows, LEVEL, with_peers=False) for rows in (25, 10_000, 500_000)),
    case("expanding", None, LEVEL, with_peers=False),
    case(f"{USUAL}, perfect fit", 250, [Within(4, USUAL)], perfect_fit, with_peers=False),
    case(f"{USUAL}, {shape_name(100_000, 30)}", 250, [Faster(1)], regression(100_000, 30, "F")),
]
TABLES = [Table(f"Rolling fits of {shape_name(ROWS, COLUMNS)}", CASES)]
