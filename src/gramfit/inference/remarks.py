"""What the user should know about a fit before reading it: its cautions and notes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from gramfit.design.names import counted, listed

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.design.terms import Design
    from gramfit.inference.record import FitRecord
    from gramfit.support.array_types import Floats

# Past this condition number the accuracy promise no longer holds.
MAX_CONDITION = 1e8
# The sums keep about this many digits, and the solve loses the condition number's twice over.
DIGITS_IN_SUMS = 28
# With fewer levels than this, one for most rows is only a sign of few rows.
MIN_IDENTIFIERS = 5


def cautions_of_model(record: FitRecord) -> list[str]:
    design, solution = record.design, record.solution
    cautions = _describe_levels(design, record.n) if design.levels else []
    if solution.rank < len(solution.coef):
        aliased = design.names_of(np.isnan(solution.coef[:, 0]))
        earlier = "the absorbed effects and earlier terms" if design.absorbed else "earlier terms"
        cautions.append(
            f"{counted(len(aliased), 'term')} aliased (determined by {earlier}, or only "
            f"rounding), "
            f"so left without a coefficient: {listed(aliased)}{_describe_unidentified(record)}"
        )
    if not solution.squares.item(0) and solution.df_resid and len(design.responses) == 1:
        cautions += _describe_copy(design, np.nan_to_num(solution.coef[:, 0]))
    return cautions + cautions_of_condition(solution.condition)


def notes_of_model(record: FitRecord) -> list[str]:
    notes, solution = cautions_of_model(record), record.solution
    for response, r2, log_rss in zip(
        record.design.responses, solution.r2, solution.log_rss, strict=True
    ):
        if np.isnan(r2) and record.effects:
            notes.append(
                f"the absorbed effects explain {response.name!r}, so p-values are undefined"
            )
        elif np.isnan(r2):
            notes.append(f"{response.name!r} does not vary, so R² and p-values are undefined")
        elif log_rss == -np.inf:
            notes.append(f"perfect fit: the residuals of {response.name!r} are zero")
    if not solution.df_resid:
        notes.append("no residual degrees of freedom, so standard errors are undefined")
    return notes


def notes_of_effects(record: FitRecord) -> list[str]:
    count = int(record.effects.n_singletons.sum()) if record.effects else 0
    return [f"left out {counted(count, 'singleton')}, each alone in an absorbed level"] * bool(
        count
    )


def cautions_of_stack(
    record: FitRecord, is_aliased: NDArray[np.bool_] | None = None, which: str = ""
) -> list[str]:
    """`is_aliased` is (fits, terms), and `which` says what fits it marks."""
    noun = "group" if record.design.by else "window"
    n_rows = int(record.solution.n.sum()) if record.design.by else len(record.solution)
    cautions = _describe_levels(record.design, n_rows)
    worst = [
        f"in at least one {noun}, {c}" for c in cautions_of_condition(record.solution.condition)
    ]
    if is_aliased is None or not is_aliased.any():
        return cautions + worst
    aliased = (
        f"in {which} there are terms that the rows cannot tell apart (too few rows, or collinear), "
        f"so left without a coefficient there: {listed(record.design.names_of(is_aliased))}"
    )
    return [*cautions, "; ".join([aliased + _describe_unidentified(record), *worst])]


def _describe_levels(design: Design, n_rows: int) -> list[str]:
    single = [
        f"column {name!r} has only the level {levels[0]!r} in the rows used"
        for name, levels in design.levels.items()
        if len(levels) == 1
    ]
    return single + [
        f"column {name!r} has a level for most rows ({len(levels):,} in {n_rows:,}), so it "
        "explains them trivially; if it is an identifier, leave it out"
        for name, levels in design.levels.items()
        if len(levels) >= MIN_IDENTIFIERS and 2 * len(levels) > n_rows
    ]


def _describe_copy(design: Design, coef: Floats) -> list[str]:
    """Given the coefficients of a perfect fit."""
    at = int(np.abs(coef).argmax())
    if coef[at] != 1 or np.count_nonzero(coef) > 1 or at < design.intercept:
        return []
    return [
        f"the regressor {design.names[at]!r} equals the response, so the fit says nothing; "
        "name the regressors in x"
    ]


def _describe_unidentified(record: FitRecord) -> str:
    if record.unidentified is None:
        return ""
    names = listed(record.design.names_of(record.unidentified))
    cause = "the levels of a category determine them, or its reference level has no rows"
    return f"; not identified, because {cause}: {names}"


def cautions_of_condition(condition: float) -> list[str]:
    if not condition > MAX_CONDITION:
        return []
    digits = max(0, round(DIGITS_IN_SUMS - 2 * math.log10(min(condition, 1e99))))
    return [
        f"the regressors are nearly dependent (condition number {condition:.1e}), so about "
        f"{digits} digits of the coefficients are sure; centre them, or leave some out"
    ]
