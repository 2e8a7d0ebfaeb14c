"""One fit for each group of unsorted rows. The answer is every group's slopes, in key order."""

import numpy as np

from bench.harness import Call, Case, Faster, Table, Within
from bench.problems import csv_file, regression, rounded, shape_name, with_groups

ROWS, COLUMNS, GROUPS = 2_000_000, 5, 10_000
UNGROUPED, CLASSICAL = "gramfit, ungrouped", "gramfit, classical"


def grouped(rows, columns, count):
    def load(store):
        problem = regression(rows, columns, "F")(store)
        most = problem.y.size // (4 * problem.x.shape[1])  # binds only in quick mode
        return with_groups(problem, min(count, most))

    return load


def fit_by(problem, data=None):
    import gramfit

    data = problem.polars() if data is None else data
    return Call(lambda: gramfit.fit_by(data, "y", problem.names, by="g").coef[:, 1:])


def polars_ds(problem):
    import polars_ds as pds

    options = {"target": "y", "add_bias": True, "null_policy": "ignore", "singular_x_tol": 0.0}
    solvers = ("qr", "choleskey")  # sic
    fits = [pds.lin_reg(*problem.names, solver=solver, **options) for solver in solvers]
    return by_polars(problem, fits, lambda coef: np.array(coef.to_list()))


def polars_ols(problem):
    import polars as pl
    import polars_ols  # noqa: F401  (adds the namespace)

    options = {"add_intercept": True, "mode": "coefficients", "null_policy": "ignore"}
    ols = pl.col("y").least_squares.ols
    fits = [ols(*problem.names, solve_method=method, **options) for method in ("qr", "chol")]
    return by_polars(problem, fits, lambda coef: coef.struct.unnest().to_numpy())


def by_polars(problem, fits, as_array):
    frame = problem.polars()
    return [
        Call(
            lambda fit=fit: frame.group_by("g").agg(fit.alias("coef")),
            lambda found: as_array(found.sort("g")["coef"])[:, :-1],  # the intercept comes last
        )
        for fit in fits
    ]


def slopes(problem):
    codes = problem.extra["g"]
    values = np.column_stack([problem.x, problem.y])[np.argsort(codes)]
    parts = np.split(values, np.cumsum(np.bincount(codes))[:-1])
    products = np.array([np.cov(part, rowvar=False) for part in parts])
    return np.linalg.solve(products[:, :-1, :-1], products[:, :-1, -1:])[..., 0]


def robust_errors(problem):
    import gramfit

    frame = problem.polars()
    return Call(lambda: gramfit.fit_by(frame, "y", problem.names, by="g", se="HC1").stderr[:, 1:])


def polars_ds_errors(problem):
    import polars as pl
    import polars_ds as pds

    options = {"target": "y", "add_bias": True, "null_policy": "ignore", "std_err": "hc1"}
    report, frame = pds.lin_reg_report(*problem.names, **options).alias("report"), problem.polars()

    def errors(found):
        by_group = found.sort("g", maintain_order=True).unnest("report")["hc1_se"].to_numpy()
        return by_group.reshape(-1, 1 + len(problem.names))[:, :-1]

    # In `agg` this report fails, as its robust errors do not have the name that it declares.
    def of_group(rows):
        return rows.select(pl.col("g").first(), report)

    return Call(lambda: frame.group_by("g").map_groups(of_group), errors)


def hc1_errors(problem):
    codes = problem.extra["g"]
    values = np.column_stack([problem.design, problem.y])[np.argsort(codes)]

    def of_group(rows):
        a, y = rows[:, :-1], rows[:, -1]
        inverse = np.linalg.pinv(a)
        variances = np.square(inverse) @ np.square(y - a @ (inverse @ y))
        return np.sqrt(variances * len(a) / (len(a) - a.shape[1]))[1:]

    return np.array(list(map(of_group, np.split(values, np.cumsum(np.bincount(codes))[:-1]))))


def ungrouped_csv(problem):
    import gramfit

    path = csv_file(problem)
    return Call(lambda: gramfit.fit(path, "y", problem.names).coef)


def in_memory(rows, columns, count, times):
    return Case(
        f"{shape_name(rows, columns)}, {count:,} groups",
        data=grouped(rows, columns, count),
        ours=fit_by,
        peers={"polars-ds": polars_ds, "polars-ols": polars_ols},
        expected=slopes,
        targets=[Faster(times)],
    )


def from_csv(count):
    return Case(
        f"{shape_name(ROWS, COLUMNS)}, {count:,} text keys",
        data=grouped(ROWS, COLUMNS, count),
        ours=lambda problem: fit_by(problem, csv_file(problem)),
        yardsticks={UNGROUPED: ungrouped_csv},
        expected=lambda problem: slopes(rounded(problem)),
        targets=[Within(2, UNGROUPED)],
    )


FRAMES = [
    in_memory(ROWS, COLUMNS, GROUPS, times=5),
    in_memory(ROWS, COLUMNS, 10, times=1),
    in_memory(ROWS, COLUMNS, 100_000, times=1),
    in_memory(200_000, 50, 500, times=1),
]
ROBUST = Case(
    f"{shape_name(ROWS, COLUMNS)}, {GROUPS:,} groups",
    data=grouped(ROWS, COLUMNS, GROUPS),
    ours=robust_errors,
    peers={"polars-ds": polars_ds_errors},
    yardsticks={CLASSICAL: fit_by},
    expected=hc1_errors,
    targets=[Faster(5), Within(2.5, CLASSICAL)],
)
TABLES = [
    Table("Grouped fits of a polars frame", FRAMES),
    Table("HC1 errors by group", [ROBUST]),
    Table("Grouped fits of a CSV file", [from_csv(100), from_csv(GROUPS)]),
]
