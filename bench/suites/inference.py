"""Robust standard errors, categories and formulas, on five columns."""

import json
import sys
from dataclasses import replace

import numpy as np

from bench.contenders import feols
from bench.harness import AtMost, Call, Case, Command, Faster, Memory, Table, Within
from bench.problems import (
    coefficients,
    csv_file,
    regression,
    rounded,
    slopes_within_groups,
    with_groups,
)

PLAIN = regression(2_000_000, 5, "F")
NAMES = [f"x{i}" for i in range(5)]
FORMULA = f"y ~ {' + '.join(NAMES)}"
SLOPES = slice(1, 1 + len(NAMES))
NO_DEARER = Within(1.05, "gramfit, column list")  # the 5% is the noise between two processes


def clustered(store):
    return with_groups(PLAIN(store), 10_000)


def categorised(store):
    return with_groups(PLAIN(store), 200)


def categorised_file(store):
    problem = rounded(categorised(store))
    return problem, csv_file(problem)


def hc1(problem):
    import gramfit

    frame = problem.polars()
    return Call(lambda: gramfit.fit(frame, "y", NAMES, se="HC1").stderr)


def polars_ds_hc1(problem):
    import polars_ds as pds

    frame = problem.polars()
    report = pds.lin_reg_report(
        *NAMES, target="y", add_bias=True, std_err="hc1", null_policy="ignore"
    )
    return Call(
        lambda: frame.select(report.alias("report")),
        lambda result: np.roll(result.unnest("report")["hc1_se"].to_numpy(), 1),
    )


def clusters(problem):
    import gramfit

    frame = problem.pandas()
    return Call(lambda: gramfit.fit(frame, "y", NAMES, cluster="g").stderr)


def pyfixest_clusters(problem):
    return Call(feols(FORMULA, problem.pandas(), {"CRV1": "g"}), lambda model: model.se())


def sandwich_errors(problem):
    """Clustered errors as R's sandwich gives them; HC1 when each row is a cluster."""
    a = problem.design
    n, k = a.shape
    scores = a * (problem.y - a @ coefficients(problem))[:, None]
    if problem.extra:
        scores = np.column_stack([np.bincount(problem.extra["g"], column) for column in scores.T])
    bread = np.linalg.inv(a.T @ a)
    correction = len(scores) / (len(scores) - 1) * (n - 1) / (n - k)
    return np.sqrt(correction * np.diag(bread @ (scores.T @ scores) @ bread))


def fit_frame(*arguments):
    """gramfit on a pandas frame, whose `g`, if it has one, is a category."""

    def contender(problem):
        import gramfit

        frame = problem.labelled() if problem.extra else problem.pandas()
        return Call(lambda: gramfit.fit(frame, *arguments).coef[SLOPES])

    return contender


def pyfixest_absorbing(problem):
    return [
        Call(feols(f"{FORMULA} | g", frame, "iid"), lambda model: model.coef())
        for frame in (problem.pandas(), problem.labelled())
    ]


def slopes(problem):
    """Within groups, if there are any: the fit of the columns less their groups' means."""
    if not problem.extra:
        return coefficients(problem)[SLOPES]
    codes = problem.extra["g"]
    means = [np.bincount(codes, column) / np.bincount(codes) for column in problem.x.T]
    return coefficients(replace(problem, x=problem.x - np.transpose(means)[codes]))[SLOPES]


def fit_file(data):
    import gramfit

    return Call(lambda: gramfit.fit(data[1], "y", [*NAMES, "g"]).coef[SLOPES])


def polars_then_numpy(data):
    import polars as pl

    schema = dict.fromkeys([*NAMES, "y"], pl.Float64) | {"g": pl.Categorical}

    def run():
        frame = pl.read_csv(data[1], schema=schema)
        codes = frame["g"].to_physical().to_numpy().astype(np.intp)
        return slopes_within_groups(frame.select(NAMES).to_numpy(), frame["y"].to_numpy(), codes)

    return Call(run)


def panel(n_levels):
    """Twenty rows for each level of `g`."""
    return lambda store: with_groups(regression(20 * n_levels, 5, "F")(store), n_levels)


def panel_file(store):
    problem = rounded(panel(4500)(store))
    return problem, csv_file(problem)


def fit_and_summary(problem):
    import gramfit

    frame = problem.pandas()

    def run():
        model = gramfit.fit(frame, f"{FORMULA} + C(g)", cluster="g")
        str(model.summary())
        return model.stderr[SLOPES]

    return Call(run)


FIT_AND_SUMMARY = """
import sys, gramfit
model = gramfit.fit(sys.argv[1], sys.argv[2], cluster="g")
print(model.summary(), model.stderr[1:6].tolist(), sep="\\n")
"""


def whole_process(data):
    command = [sys.executable, "-c", FIT_AND_SUMMARY, data[1], f"{FORMULA} + C(g)"]
    return Command(command, lambda output: json.loads(output.splitlines()[-1]))


def errors_within_clusters(problem):
    """The slopes' errors when each cluster also has a coefficient."""
    codes, columns = problem.extra["g"], np.column_stack([problem.x, problem.y])
    means = np.transpose([np.bincount(codes, column) / np.bincount(codes) for column in columns.T])
    within = columns - means[codes]
    n, k = problem.design.shape
    errors = sandwich_errors(replace(problem, x=within[:, :-1], y=within[:, -1]))
    return errors[SLOPES] * np.sqrt((n - k) / (n - k - (len(means) - 1)))


TABLES = [
    Table(
        "Robust errors and categories, 2,000,000 × 5",
        [
            Case("HC1", PLAIN, hc1, {"polars-ds": polars_ds_hc1}, sandwich_errors, [Faster(5)]),
            Case(
                "10,000 clusters",
                clustered,
                clusters,
                {"pyfixest": pyfixest_clusters},
                sandwich_errors,
                [Faster(15)],
                chart="Clustered errors, 2,000,000 × 5",
            ),
            Case(
                "a category of 200 levels",
                categorised,
                fit_frame("y", [*NAMES, "g"]),
                {"pyfixest": pyfixest_absorbing},
                slopes,
                [Faster(15)],
            ),
            Case(
                "the same from a CSV file",
                categorised_file,
                fit_file,
                {"polars + NumPy": polars_then_numpy},
                lambda data: slopes(data[0]),
                [Faster(3)],
            ),
        ],
    ),
    Table(
        "Formulas, 2,000,000 × 5 in pandas",
        [
            Case(
                name,
                data,
                fit_frame(f"y ~ {' + '.join(columns)}"),
                expected=slopes,
                targets=[NO_DEARER],
                yardsticks={NO_DEARER.of: fit_frame("y", columns)},
            )
            for name, data, columns in [
                ("plain columns", PLAIN, NAMES),
                ("with a category of 200 levels", categorised, [*NAMES, "g"]),
            ]
        ],
    ),
    Table(
        "A coefficient for every level: fit and summary, clustered by level",
        [
            *(
                Case(
                    f"{n_levels:,} levels",
                    panel(n_levels),
                    fit_and_summary,
                    expected=errors_within_clusters,
                    targets=[AtMost(1), *targets],
                )
                for n_levels, targets in [
                    (3800, []),
                    (4200, [Within(1.5, "3,800 levels")]),
                    (4500, []),
                ]
            ),
            Case(
                "4,500 levels from a CSV file, whole process",
                panel_file,
                whole_process,
                expected=lambda data: errors_within_clusters(data[0]),
                targets=[AtMost(1), Memory(400)],
                budget=1,
            ),
        ],
        memory=True,
    ),
]
