"""Sums with the design that names their columns: merging by name, and choosing columns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

from gramfit.design.names import listed
from gramfit.design.terms import (
    Design,
    Factor,
    ModelColumn,
    Term,
    check_size,
    coarsest,
)
from gramfit.errors import GramfitError
from gramfit.passes.counts import NOTHING_DROPPED, RowCounts
from gramfit.sources.levels import Level, Levels, hidden_by_number, is_text, sorted_order
from gramfit.sources.protocol import check_units

if TYPE_CHECKING:
    from gramfit.sums.dense import Sums


class NamedSums(NamedTuple):
    # With its levels.
    design: Design
    # Of `design.all_columns`, then of the responses.
    sums: Sums
    counts: RowCounts = NOTHING_DROPPED

    def __add__(self, other: NamedSums) -> NamedSums:  # type: ignore[override]
        first, second = (self, other) if self.sums.n or not other.sums.n else (other, self)
        design, ours, theirs = first.design, first.sums, second.sums
        if design is not second.design and design != second.design:
            design = joined(design, second.design, has_rows=theirs.n > 0)
            ours = select(ours, first.design, design, design.all_columns)
            theirs = select(theirs, second.design, design, design.all_columns)
        return NamedSums(design, ours + theirs, self.counts + other.counts)

    def without_absent_levels(self) -> NamedSums:
        """As if only these rows had been read, and not those of other groups too."""
        whole, sums = self.design, self.sums
        if not whole.levels or not sums.n:
            return self
        has_rows = (sums.mean != 0) | (sums.std > 0)
        present = {
            level
            for column in compress(whole.all_columns, has_rows)
            for level in zip(column.term.categories, column.cell, strict=True)
        }
        levels = {
            name: tuple(v for code, v in enumerate(found) if (name, code) in present) or found
            for name, found in whole.levels.items()
        }
        design = whole._replace(levels=levels)
        return NamedSums(design, select(sums, whole, design, design.all_columns), self.counts)


def coded(sums: Any, whole: Design, design: Design) -> Any:
    """From the sums of `whole.all_columns`, or a stack of them, those that `design` solves."""
    if design.terms is whole.terms and design.responses is whole.responses and not whole.categories:
        return sums
    return select(sums, whole, design, design.columns)


def select(sums: Any, whole: Design, design: Design, columns: Sequence[ModelColumn]) -> Any:
    """The sums of these columns and the responses of `design`; zeros where `whole` lacks one."""
    position = {key: at for at, key in enumerate(whole.keys(whole.all_columns))}
    wanted = [position.get(key, -1) for key in design.keys(columns)]
    return sums if wanted == list(range(len(position))) else sums.select(wanted)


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
    if compare_kinds and first.dates is not None and second.dates is not None:
        for name in sorted({*first.dates} ^ {*second.dates}):
            raise refuse(f"{name!r} holds dates in one and numbers in the other")
    if (first.weights is None) != (second.weights is None):
        raise refuse("only one has weights")
    if first.by != second.by:
        raise refuse(f"their key columns differ: {listed(first.by)} against {listed(second.by)}")
    if first.intercept != second.intercept:
        raise refuse("only one has an intercept")


def _check_read_alike(name: str, *parts: Sequence[Level]) -> None:
    """The key 7 of one part may have been written 007, as a key of the other part is."""
    for text, other in (parts, parts[::-1]):
        has_numbers = other and isinstance(other[0], int | float)
        if has_numbers and is_text(text) and (example := hidden_by_number(text)):
            raise GramfitError(
                f"these moments cannot be added: column {name!r} has numbers as keys in one, "
                f"and text such as {example!r} in the other; read it as text in both"
            )


def joined(first: Design, second: Design, has_rows: bool) -> Design:
    """The first design, with the levels of both and the coarser type of each factor."""
    _check_alike(first, second, compare_kinds=has_rows)
    if not has_rows:
        return first
    theirs = {f.name: f.dtype for term in (*second.terms, second.responses) for f in term}

    def coarser(factors: Sequence[Factor]) -> Term:
        return Term(f._replace(dtype=coarsest([f.dtype, theirs[f.name]])) for f in factors)

    units = dict(second.units)
    for name, unit in first.units.items():
        check_units(name, unit, units.get(name), ("one part", "the other"))
        units[name] = unit or units.get(name, unit)
    if first.groups and second.groups:
        for keys in zip(first.by, first.groups.columns, second.groups.columns, strict=True):
            _check_read_alike(*keys)
    orders, levels = {**second.orders, **first.orders}, {}
    for name, found in first.levels.items():
        _check_read_alike(name, found, second.levels[name])
        both = Levels([*found, *second.levels[name]])
        order = sorted_order(both.values, orders.get(name, ()))
        levels[name] = tuple(both.values_of(order))
    check_size(first.terms, {name: len(found) for name, found in levels.items()})
    return first._replace(
        terms=tuple(map(coarser, first.terms)),
        responses=tuple(coarser(first.responses)),
        levels=levels,
        orders=orders,
        units=units,
        where=first.where if first.where == second.where else None,
    )
