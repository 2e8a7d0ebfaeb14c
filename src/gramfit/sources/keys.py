"""Keys of one or more columns: numbering them, ordering them, and finding them again."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.sources.levels import Level, Levels, level_of, sorted_order

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Codes

# One level, or with several key columns a tuple of them.
Key = Any


class Translation:
    """Turns the codes of one `Levels`, which may still be growing, into those of another."""

    def __init__(self, source: Levels, target: Levels) -> None:
        self._source, self._target, self._lock = source, target, threading.Lock()
        self._table = np.array([-1], np.int32)  # the last entry answers code -1

    def __call__(self, codes: Codes) -> Codes:
        with self._lock:
            if new := self._source.values[len(self._table) - 1 :]:
                self._table = np.insert(self._table, -1, self._target.of_values(new))
            table = self._table
        return table.take(codes)


class Combinations:
    """Numbers the distinct rows of some columns of codes, in order of first appearance."""

    def __init__(self, n_columns: int) -> None:
        # Each further column pairs its codes with the numbers that the columns before it gave.
        self._pairs = [Levels() for _ in range(n_columns - 1)]

    def number(self, codes: Sequence[Codes]) -> Codes:
        """-1 where any code is. One column is its own numbering."""
        numbers = codes[0]
        for pairs, more in zip(self._pairs, codes[1:], strict=True):
            both = numbers.astype(np.int64) << 32 | more
            present = both >= 0 if both.min(initial=0) < 0 else slice(None)
            numbers = np.full(len(both), -1, np.int32)
            numbers[present] = pairs.of_numbers(both[present])
        return numbers


class KeyIndex:
    """Distinct keys in their final order. `columns` has each key column's value in every key."""

    def __init__(self, columns: Sequence[list[Level]]) -> None:
        self.columns = columns

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyIndex, (self.columns,)

    def __len__(self) -> int:
        return len(self.columns[0])

    @cached_property
    def keys(self) -> list[Key]:
        columns = self.columns
        return list(columns[0] if len(columns) == 1 else zip(*columns, strict=True))

    @property
    def levels(self) -> list[Levels]:
        """For each column, the dictionary whose codes `positions` takes."""
        return self._numbering[0]

    def positions(self, codes: Sequence[Codes]) -> Codes:
        """Where each row's key stands: -1 if it is missing, and past the end if it is unknown."""
        return self._numbering[1].number(codes)

    def find(self, key: Key) -> int | None:
        parts = [level_of(part) for part in (key if isinstance(key, tuple | list) else [key])]
        if len(parts) != len(self.columns):
            return None
        codes = [levels.of_values([part]) for levels, part in zip(self.levels, parts, strict=True)]
        position = self.positions(codes).item()
        return position if 0 <= position < len(self) else None

    @cached_property
    def _numbering(self) -> tuple[list[Levels], Combinations]:
        levels, combinations = [Levels() for _ in self.columns], Combinations(len(self.columns))
        combinations.number(list(map(Levels.of_values, levels, self.columns)))
        return levels, combinations


def key_order(
    levels: Sequence[Levels], codes: Sequence[Codes], declared: Sequence[Sequence[Level]]
) -> NDArray[np.intp]:
    """The positions of distinct keys in sorted order, by the first column first."""
    if len(levels) == 1:
        return sorted_order(levels[0].values_of(codes[0]), declared[0])
    ranks = [
        np.argsort(sorted_order(known.values, order))[column]
        for known, column, order in zip(levels, codes, declared, strict=True)
    ]
    return np.lexsort(ranks[::-1])
