"""Sums by key, and their one merge: for the cells of categories, for clusters and for groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

import numpy as np

from gramfit._core import by_code
from gramfit.sources.keys import KeyIndex, KeyNumbering, Translation, key_order
from gramfit.support.memory import aligned_zeros

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.levels import Level, Levels
    from gramfit.support.array_types import Codes, Floats, Integers

SMALL_TOTALS = 1 << 23


class Stack(Protocol):
    """An array of sums, such as `Totals` or `SumsStack`."""

    def reserve(self, count: int) -> None: ...
    def take(self, positions: Integers) -> Self: ...
    def merge(self, targets: Any, other: Self, sources: Integers | None = None) -> None: ...


Stacked = TypeVar("Stacked", bound=Stack)


class Totals:
    """Sums that simply add: (keys, 2, columns), as high and low parts."""

    def __init__(self, sums: Floats) -> None:
        self.sums = sums

    def reserve(self, count: int) -> None:
        if count > len(old := self.sums):
            growth = 4 if old.size < SMALL_TOTALS else 2  # room costs nothing until it is used
            self.sums = aligned_zeros(max(count, growth * len(old)), *old.shape[1:])
            self.sums[: len(old)] = old

    def take(self, positions: Integers) -> Totals:
        return Totals(self.sums[positions])

    def merge(self, targets: Codes, other: Totals, sources: Integers | None = None) -> None:
        by_code.merge_into(
            self.sums, targets, other.sums if sources is None else other.sums[sources]
        )


class Keyed(Generic[Stacked]):
    """Sums for distinct keys, in order of first appearance. `stack` may have room for more.

    A key is a code in each of some columns. Codes that depend on the scan come with their `Levels`,
    by which the parts of different scans are matched; the others have None.
    """

    def __init__(self, levels: Sequence[Levels | None], codes: Codes, stack: Stacked) -> None:
        self.levels, self._codes, self.stack = levels, codes, stack
        self._numbering: KeyNumbering | None = None  # made only for those that others merge into

    @staticmethod
    def summed(
        levels: Sequence[Levels | None],
        codes: Sequence[Codes],
        sum_cells: Callable[[Codes, int], Floats],
    ) -> Keyed[Totals]:
        """`sum_cells` is given each row's cell, or -1 where a code is, and the count of cells."""
        cells, firsts = by_code.number_cells(list(codes))
        distinct = np.array([column[firsts] for column in codes], np.int32)
        return Keyed(levels, distinct, Totals(sum_cells(cells, len(firsts))))

    def __reduce__(self) -> tuple[Any, ...]:
        return Keyed, (self.levels, self.codes, self.trimmed())

    def __len__(self) -> int:
        return self._codes.shape[1] if self._numbering is None else len(self._numbering)

    @property
    def codes(self) -> Codes:
        """(columns, keys)."""
        return self._codes if self._numbering is None else self._numbering.codes

    @property
    def numbering(self) -> KeyNumbering:
        if self._numbering is None:
            self._numbering = KeyNumbering(self.levels, self._codes)
        return self._numbering

    def trimmed(self) -> Stacked:
        """A copy of the sums, without the spare room."""
        return self.stack.take(np.arange(len(self)))

    def merge(self, later: Keyed[Stacked]) -> Codes:
        """Gives the slot of each of the later keys."""
        slots = self.slots_of(later)
        has_room = later._numbering is not None
        self.stack.merge(slots, later.stack, np.arange(len(later)) if has_room else None)
        return slots

    def slots_of_rows(self, codes: Sequence[Codes]) -> Codes:
        """Where each row's key stands here. Those that are new get empty sums."""
        slots = self.numbering.add(codes)
        self.stack.reserve(len(self))
        return slots

    def slots_of(self, other: Keyed[Any]) -> Codes:
        codes = other.codes
        for at, (ours, theirs) in enumerate(zip(self.levels, other.levels, strict=True)):
            if ours is not theirs and ours is not None and theirs is not None:
                codes = codes.copy()
                codes[at] = Translation(theirs, ours)(codes[at])
        return self.slots_of_rows(list(codes))

    def sorted(self, declared: Sequence[Sequence[Level]]) -> tuple[KeyIndex, NDArray[np.intp]]:
        """The keys in their final order, and the slot of each."""
        levels = [each for each in self.levels if each is not None]
        order = key_order(levels, list(self.codes), declared)
        pairs = zip(levels, self.codes, strict=True)
        return KeyIndex([known.values_of(codes[order]) for known, codes in pairs]), order


def as_doubles(values: NDArray[Any]) -> Floats:
    """As `by_code` takes its values."""
    return np.require(values, np.float64, ["C", "A"])
