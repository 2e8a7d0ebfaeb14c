"""The order that a categorical type declares for its categories."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.sources.levels import Level, Levels, sorted_order

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.protocol import Field

    # Gives the codes of one table's categories, in their order.
    Declaration = Callable[[Levels], NDArray[np.int32]]


class DeclaredOrder(Sequence[Level]):
    """A `Field.order` that reads the categories, which may be millions, only when asked.

    Each table or batch brings its own list. If all the lists are sorted, as when each was found
    from its own rows, so is their union. Otherwise the longest leads, and the rest follow as met.
    """

    def __init__(self, declarations: Callable[[], Iterable[Declaration]]) -> None:
        self._unread = declarations
        self._levels: Levels | None = None
        self._longest: list[int] = []
        self._all_sorted = True

    def declarations(self) -> Iterable[Declaration]:
        return self._unread() if self._levels is None else [lambda to: to.of_values(self._values)]

    def include(self, other: DeclaredOrder) -> None:
        """Take in a further table's categories, without keeping that table alive."""
        if other is not self:
            self._read(other.declarations())
            vars(self).pop("_values", None)

    def _read(self, more: Iterable[Declaration] = ()) -> Levels:
        levels = self._levels = Levels() if self._levels is None else self._levels
        for declarations in (self._unread(), more):
            for declaration in declarations:
                codes = declaration(levels)
                if (order := codes[codes >= 0].tolist()) == self._longest:
                    continue
                if self._all_sorted:
                    places = sorted_order([levels.values[code] for code in order])
                    self._all_sorted = np.array_equal(places, np.arange(len(places)))
                self._longest = max(self._longest, order, key=len)
        self._unread = tuple
        return levels

    @cached_property
    def _values(self) -> tuple[Level, ...]:
        values = self._read().values
        if self._all_sorted:
            return tuple(map(values.__getitem__, sorted_order(values).tolist()))
        return tuple(map(values.__getitem__, dict.fromkeys([*self._longest, *range(len(values))])))

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, at: Any) -> Any:
        return self._values[at]

    def __iter__(self) -> Iterator[Level]:
        return iter(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._values == tuple(other)

    def __hash__(self) -> int:
        return hash(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._values,)


def declarations_of(field: Field) -> Iterable[Declaration]:
    return field.order.declarations() if isinstance(field.order, DeclaredOrder) else ()


def include_order(fields: list[Field], at: int, later: Field) -> None:
    """Add to a column's order what a later table declares for the same column."""
    if isinstance(later.order, DeclaredOrder):
        if not isinstance(order := fields[at].order, DeclaredOrder):
            fields[at] = fields[at]._replace(order=(order := DeclaredOrder(tuple)))
        order.include(later.order)
