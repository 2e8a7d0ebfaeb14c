"""The keys of groups: numbering them during a scan, and putting them in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.names import unused_name
from gramfit.sources.arguments import as_keys as as_keys
from gramfit.sources.levels import Level, Levels, sorted_order

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.protocol import Source
    from gramfit.support.array_types import Codes


# One level, or with several key columns a tuple of them.
Key = Any


class KeyCoder:
    """Numbers the combinations of values in some columns, in the order in which it meets them."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.labels = [(position, Levels()) for position in positions]
        # Each further column pairs its codes with those of the columns before it.
        self._pairs = [Levels() for _ in positions[1:]]

    def __len__(self) -> int:
        return len(self._pairs[-1] if self._pairs else self.labels[0][1])

    def codes(self, labels: Sequence[Codes]) -> Codes:
        """Each row's group, from the codes that `self.labels` gave; -1 if a part is missing."""
        codes = labels[0]
        for pairs, more in zip(self._pairs, labels[1:], strict=True):
            both = codes.astype(np.int64) << 32 | more
            if both.min(initial=0) < 0:
                codes = np.full(len(both), -1, np.int32)
                codes[both >= 0] = pairs.of_numbers(both[both >= 0])
            else:
                codes = pairs.of_numbers(both)
        return codes

    def columns(self, codes: NDArray[np.integer[Any]]) -> list[list[Level]]:
        """For each key column, its value in these groups."""
        parts = []
        for pairs in reversed(self._pairs):
            both = np.array([pairs.values[code] for code in codes.tolist()], np.int64)
            parts.append(both & 0xFFFFFFFF)
            codes = both >> 32
        return [
            list(map(levels.values.__getitem__, part.tolist()))
            for (_, levels), part in zip(self.labels, [codes, *reversed(parts)], strict=True)
        ]


def key_names(source: Source, positions: Sequence[int]) -> list[str]:
    """Keys such as `frame.year // 10` lose their column's name, or `predict` would route by it."""
    passed = source.extra_fields.get("by", ())
    taken = {field.name for field in source.fields[: passed[0]]} if passed else set()
    names: list[str] = []
    for position in positions:
        names.append(unused_name(source.fields[position].name, {*taken, *names}))
    return names


def key_order(columns: Sequence[list[Level]]) -> NDArray[np.intp]:
    """The positions of distinct keys in sorted order, by the first column first."""
    if len(columns) == 1:
        return sorted_order(columns[0])
    ranks = []
    for column in reversed(columns):
        levels = Levels()
        codes = levels.of_values(column)
        ranks.append(np.argsort(sorted_order(levels.values))[codes])
    return np.lexsort(ranks)


def keys_of(columns: Sequence[list[Level]]) -> list[Key]:
    return list(columns[0] if len(columns) == 1 else zip(*columns, strict=True))


def spellings(columns: Sequence[list[Level]]) -> list[Key]:
    """Keys as text, by which they match between sources: the text "2" is the number 2."""
    return keys_of([list(map(str, column)) for column in columns])
