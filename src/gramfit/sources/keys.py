"""Keys of one or more columns: numbering them, ordering them, and finding them again."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.numbering import CodeNumbers, PairNumbers
from gramfit.sources.levels import Level, Levels, level_of, parsed_level_of, sorted_order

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
        if self._source is self._target:
            return codes
        with self._lock:
            if new := self._source.values[len(self._table) - 1 :]:
                self._table = np.insert(self._table, -1, self._target.of_values(new))
            table = self._table
        return table.take(codes)


class KeyNumbering:
    """Numbers distinct keys in order of first appearance. A key is a code in each of some columns.

    `levels` are the columns' dictionaries; None for codes that mean the same in every scan.
    """

    def __init__(self, levels: Sequence[Levels | None], codes: Codes | None = None) -> None:
        self.levels, self._codes = levels, [np.empty((len(levels), 0), np.int32)]
        self._single = CodeNumbers()
        # Each further column pairs its codes with the numbers that the columns before it gave.
        self._pairs = [PairNumbers() for _ in levels[1:]]
        if codes is not None:
            self.add(list(np.ascontiguousarray(codes)))

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyNumbering, (self.levels, self.codes)

    def __len__(self) -> int:
        return self._pairs[-1].count if self._pairs else self._single.count

    @property
    def codes(self) -> Codes:
        """(columns, keys)."""
        if len(self._codes) > 1:
            self._codes = [np.concatenate(self._codes, axis=1)]
        return self._codes[0]

    def add(self, codes: Sequence[Codes]) -> Codes:
        """Each row's number, or -1 where a code is."""
        numbers, *others = map(np.ascontiguousarray, codes)
        if not others:
            numbers, new = self._single.add(numbers)
        for pairs, more in zip(self._pairs, others, strict=True):
            numbers, new = pairs.add(numbers, more)
        if len(new):
            self._codes.append(np.array([column[new] for column in codes]))
        return numbers

    def find(self, codes: Sequence[Codes]) -> Codes:
        """Likewise, with -1 for a key that was never added. Threads may share this."""
        numbers, *others = map(np.ascontiguousarray, codes)
        for pairs, more in zip(self._pairs, others, strict=True):
            numbers = pairs.find(numbers, more)
        return numbers if others else self._single.find(numbers)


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

    @cached_property
    def levels(self) -> list[Levels]:
        """For each column, the dictionary whose codes `positions` takes."""
        return list(map(Levels, self.columns))

    def positions(self, codes: Sequence[Codes]) -> Codes:
        """Where each row's key stands: -1 if it is missing, and past the end if it is unknown."""
        if len(codes) == 1:
            return codes[0]
        found = self._numbering.find(codes)
        if found.min(initial=0) < 0:
            found[(found < 0) & (np.min(codes, axis=0) >= 0)] = len(self)
        return found

    def find(self, key: Key) -> int | None:
        parts = key if isinstance(key, tuple | list) else [key]
        if len(parts) != len(self.columns):
            return None
        codes = [
            levels.of_values([level_of(part) if has_text else parsed_level_of(part)])
            for levels, part, has_text in zip(self.levels, parts, self._have_text, strict=True)
        ]
        position = self.positions(codes).item()
        return position if 0 <= position < len(self) else None

    @cached_property
    def _have_text(self) -> list[bool]:
        return [str in map(type, column) for column in self.columns]

    @cached_property
    def _numbering(self) -> KeyNumbering:
        codes = np.array(list(map(Levels.of_values, self.levels, self.columns)), np.int32)
        return KeyNumbering(self.levels, codes)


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
