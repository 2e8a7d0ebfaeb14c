"""The first step of grouped and rolling fits: from their arguments to a source and a design."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gramfit.design import Design, choose
from gramfit.design.names import listed
from gramfit.errors import GramfitError
from gramfit.sums.gathering import gather

if TYPE_CHECKING:
    from gramfit.sources.protocol import Source


def bind(
    data: Any,
    y: Any,
    x: Any,
    weights: Any,
    intercept: bool,
    threads: int | None,
    labels: Mapping[str, Any] | None = None,
) -> tuple[Source, Design, list[str]]:
    """As `choose`, but every fit must have the same columns, so levels are found beforehand."""
    if y is None:
        raise GramfitError("y is needed: give a column's name, an array of values or a formula")
    source, design, notes = choose(data, y, x, weights=weights, intercept=intercept, labels=labels)
    if not design.responses:
        raise GramfitError(f'the formula {y!r} has no response; write it as "y ~ x"')
    if not design.terms and not design.intercept:
        raise GramfitError("there is nothing to fit: the model has no regressor and no intercept")
    if design.categories:
        if not source.rereadable:
            raise GramfitError(
                f"the levels of {listed(design.categories)} must be found before the fits, but "
                "these data can be read only once; pass a file or a frame, or indicator columns"
            )
        design, sums, _ = gather(source, design, "drop", threads, cross_responses=False)
        if not sums.n:
            raise GramfitError("no usable rows: each lacks a value or has a weight of zero")
    return source, design, notes
