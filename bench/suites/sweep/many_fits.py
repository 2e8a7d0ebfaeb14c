"""Groups, windows and stacks. The answer to check is the first slope's sum over all the fits."""

import numpy as np

from bench.harness import Call
from bench.problems import with_groups
from bench.suites.sweep.feature import Feature, answer_of

WINDOW = 31
STACKED_ROWS = 29


def fit_by(problem):
    import gramfit

    frame = problem.polars()
    return Call(lambda: gramfit.fit_by(frame, "y", problem.names, by="g").coef, first_slopes)


def first_slopes(coef):
    return np.nansum(coef[:, 1])


def polars_ds_groups(problem):
    import polars_ds as pds

    frame = problem.polars()
    unchecked = {"null_policy": "ignore", "singular_x_tol": 0.0}
    fit = pds.lin_reg(*problem.names, target="y", add_bias=True, **unchecked).alias("coef")
    return Call(lambda: frame.group_by("g").agg(fit), lambda fits: fits["coef"].list.first().sum())


def groups_of(size):
    return Feature(
        f"fit_by, groups of {size:,} or fewer",
        fit_by,
        {"polars-ds": polars_ds_groups},
        lambda problem: with_groups(problem, -(-len(problem.y) // size)),
        answer_of(polars_ds_groups),
        thinning=4,
    )


def windows(name, window):
    def ours(problem):
        import gramfit

        frame = problem.polars()
        return Call(
            lambda: gramfit.fit_rolling(frame, "y", problem.names, window=window).coef,
            lambda coef: first_slopes(coef[WINDOW:]),
        )

    def polars_ds(problem):
        import polars_ds as pds

        frame, common = problem.polars(), {"target": "y", "add_bias": True}
        if window:
            fit = pds.rolling_lin_reg(*problem.names, window_size=window, **common)
        else:
            fit = pds.recursive_lin_reg(*problem.names, start_with=WINDOW, **common)
        return Call(
            lambda: frame.select(fit.alias("fit")),
            lambda fits: fits.unnest("fit")["coeffs"][WINDOW:].list.first().sum(),
        )

    peers = {"polars-ds": polars_ds}
    return Feature(name, ours, peers, expected=answer_of(polars_ds), tolerance=1e-6, thinning=10)


def stacked(problem):
    rows = len(problem.y) // STACKED_ROWS * STACKED_ROWS
    a = problem.design[:rows].reshape(-1, STACKED_ROWS, problem.design.shape[1])
    return a, problem.y[:rows].reshape(-1, STACKED_ROWS, 1)


def lstsq_stack(stack):
    import gramfit

    return Call(lambda: gramfit.lstsq(*stack)[0])


def stacked_equations(stack):
    a, b = stack
    transposed = a.transpose(0, 2, 1)
    return Call(lambda: np.linalg.solve(transposed @ a, transposed @ b))


FEATURES = [
    groups_of(50),
    groups_of(20_000),
    windows(f"fit_rolling, window of {WINDOW}", WINDOW),
    windows("fit_rolling, expanding", None),
    Feature(
        f"gramfit.lstsq, stacks of {STACKED_ROWS} rows",
        lstsq_stack,
        {"normal equations": stacked_equations},
        stacked,
        answer_of(stacked_equations),
    ),
]
