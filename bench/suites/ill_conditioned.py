"""Fits that need the compensated kernel: the last column all but repeats the first."""

from dataclasses import replace

from bench.contenders import NUMPY_PEERS, fit
from bench.harness import Case, Faster, Table, Within
from bench.problems import LAYOUTS, coefficients, regression, shape_name

SHAPES = [(2_500_000, 2), (5_000_000, 4), (1_000_000, 10), (500_000, 50), (200_000, 100)]
GAP = 2.0**-20
YARDSTICK = "gramfit, well-conditioned"


def exact_coefficients(problem):
    """The two columns subtract without cancellation error, which leaves an easy problem."""
    x = problem.x.copy(order="K")
    x[:, -1] = (x[:, -1] - x[:, 0]) / GAP
    coef = coefficients(replace(problem, x=x))
    coef[-1] /= GAP
    coef[1] -= coef[-1]
    return coef


def case(rows, columns, order):
    well_conditioned = regression(rows, columns, order)

    def ill_conditioned(store):
        problem = well_conditioned(store)
        problem.x[:, -1] = problem.x[:, 0] + GAP * problem.x[:, -1]
        return problem

    return Case(
        shape_name(rows, columns, order),
        ill_conditioned,
        fit,
        NUMPY_PEERS,
        exact_coefficients,
        [Faster(8, "lstsq"), Within(2.5, YARDSTICK)],
        yardsticks={YARDSTICK: lambda problem: fit(well_conditioned(problem.store))},
    )


CASES = [case(*shape, order) for shape in SHAPES for order in LAYOUTS]
TABLES = [Table("Ill-conditioned arrays (condition number about 1e6)", CASES)]
