"""The correlation matrix of a tall array."""

import numpy as np

from bench.harness import Call, Case, Faster, Table
from bench.problems import LAYOUTS, regression, shape_name

ROWS, COLUMNS = 2_000_000, 5


def corr(problem):
    import gramfit

    return Call(lambda: gramfit.moments(problem.x).corr)


def corrcoef(problem):
    return Call(lambda: np.corrcoef(problem.x, rowvar=False))


def correlations(problem):
    scores = (problem.x - problem.x.mean(axis=0)) / problem.x.std(axis=0)
    return scores.T @ scores / len(scores)


CASES = [
    Case(
        shape_name(ROWS, COLUMNS, order),
        data=regression(ROWS, COLUMNS, order),
        ours=corr,
        peers={"numpy.corrcoef": corrcoef},
        expected=correlations,
        targets=[Faster(10)],
    )
    for order in LAYOUTS
]
TABLES = [Table("Correlation matrix", CASES)]
