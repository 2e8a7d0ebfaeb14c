"""Sums with the design that names their columns: merging by name, and choosing columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gramfit.design.names import listed
from gramfit.design.terms import Column, Design, Term, check_size, coarsest
from gramfit.errors import GramfitError

if TYPE_CHECKING:
    from gramfit.sums.dense import Sums


class NamedSums(NamedTuple):
    # With its levels.
    design: Design
    # Of `design.all_columns`, then of the responses.
    sums: Sums
    # How many values were missing, for each data column that lacked any.
    missing: Mapping[str, int]

    def __add__(self, other: NamedSums) -> NamedSums:  # type: ignore[override]
        first, second = (self, other) if self.sums.n or not other.sums.n else (other, self)
        design, ours, theirs = first.design, first.sums, second.sums
        if design != second.design:
            _check_alike(design, second.design, compare_kinds=theirs.n > 0)
            design = _joined(design, second.design) if theirs.n else design
            ours = _select(ours, first.design, design, design.all_columns)
            theirs = _select(theirs, second.design, design, design.all_columns)
        missing = dict(self.missing)
        for name, count in other.missing.items():
            missing[name] = missing.get(name, 0) + count
        return NamedSums(design, ours + theirs, missing)


def coded(sums: Sums, whole: Design, design: Design) -> Sums:
    """From the sums of `whole.all_columns`, those that a fit of `design` solves."""
    if design is whole and not design.categories:
        return sums
    return _select(sums, whole, design, design.columns)


def _select(sums: Sums, whole: Design, design: Design, columns: Sequence[Column]) -> Sums:
    """The sums of these columns and the responses of `design`; zeros where `whole` lacks one."""
    position = {key: at for at, key in enumerate(whole.keys(whole.all_columns))}
    wanted = [position.get(key, -1) for key in design.keys(columns)]
    return sums if wanted == list(range(len(position))) else sums.take(wanted)


def _check_alike(first: Design, second: Design, compare_kinds: bool) -> None:
    """In a part with no rows, a column may have had no values to show whether it is text."""

    def refuse(difference: str) -> GramfitError:
        return GramfitError(f"these moments cannot be added: {difference}")

    for role, left, right in [
        ("responses", first.response_terms, second.response_terms),
        ("columns", first.terms, second.terms),
    ]:
        ours, theirs = ({frozenset(f.name for f in t): t for t in side} for side in (left, right))
        if odd := [
            term.name for key, term in (ours | theirs).items() if (key in ours) != (key in theirs)
        ]:
            raise refuse(f"their {role} differ, for only one has {listed(odd)}")
        for key, term in ours.items():
            if compare_kinds and term.key != theirs[key].key:
                raise refuse(f"{term.name!r} holds text in one and numbers in the other")
    if (first.weights is None) != (second.weights is None):
        raise refuse("only one has weights")
    if first.intercept != second.intercept:
        raise refuse("only one has an intercept")


def _joined(first: Design, second: Design) -> Design:
    """The first design, with the levels of both and the coarser type of each factor."""
    theirs = {f.name: f for term in (*second.terms, second.responses) for f in term}

    def joined(factors: Sequence[Any]) -> Term:
        return Term(f._replace(dtype=coarsest([f, theirs[f.name]])) for f in factors)

    levels = {}
    for name, found in first.levels.items():
        from gramfit.sums.categories import distinct_levels

        levels[name] = distinct_levels([*found, *second.levels[name]])
    check_size(first.terms, {name: len(found) for name, found in levels.items()})
    terms, responses = tuple(map(joined, first.terms)), tuple(joined(first.responses))
    return replace(first, terms=terms, responses=responses, levels=levels)
