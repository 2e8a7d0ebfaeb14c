"""The same 2,000,000 rows of five columns from each kind of frame, beside the fit of an array."""

from bench.contenders import fit, solve_columns
from bench.harness import Call, Case, Table, Within
from bench.problems import coefficients, regression
from bench.suites.sweep.tables import arrow_table


def frame_case(name, make):
    def ours(problem):
        import gramfit

        frame = make(problem)
        return Call(lambda: gramfit.fit(frame, "y").coef)

    def numpy(problem):
        frame = make(problem)
        return Call(lambda: solve_columns(frame, problem.names))

    return Case(
        name,
        data=regression(2_000_000, 5),
        ours=ours,
        peers={"NumPy on its columns": numpy},
        expected=coefficients,
        yardsticks={"gramfit, array": fit},
        targets=[Within(1.3, "gramfit, array")],
    )


TABLES = [
    Table(
        "Frames, 2,000,000 × 5",
        [
            frame_case("pandas", lambda problem: problem.pandas()),
            frame_case("pandas, nullable", lambda problem: problem.pandas().astype("Float64")),
            frame_case("polars", lambda problem: problem.polars()),
            frame_case("pyarrow", arrow_table),
        ],
    )
]
