"""The record of one fit whose design may have categories."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gramfit.estimators.arrowhead import solve_arrowhead
from gramfit.estimators.identification import unidentified_in_one
from gramfit.inference.record import FitRecord, solved
from gramfit.passes.counts import NOTHING_DROPPED, RowCounts
from gramfit.sums.arrowhead import ArrowheadSums

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.estimators.penalty import Penalty
    from gramfit.sums.dense import Sums


def solved_with_levels(
    design: Design,
    sums: Sums,
    penalty: Penalty,
    counts: RowCounts = NOTHING_DROPPED,
    threads: int | None = None,
    excluded: NDArray[np.bool_] | None = None,
) -> FitRecord:
    """`solved`, with a large category eliminated first and the unidentified terms marked."""
    solution = None
    if isinstance(sums, ArrowheadSums) and sums.n and not penalty.ridge:
        solution = solve_arrowhead(sums, len(design.responses), design.intercept, design.dtypes)
    if solution:
        record = FitRecord(design, sums, solution, penalty=penalty, counts=counts)
    else:
        record = solved(design, sums, penalty, counts, threads, excluded)
    if not design.levels:
        return record
    return record._replace(unidentified=unidentified_in_one(design, record.solution))
