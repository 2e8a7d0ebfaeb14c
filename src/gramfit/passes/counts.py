"""What a pass found out about the data, beyond the sums: above all, what it left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from gramfit.design.names import counted, listed


class RowCounts(NamedTuple):
    # The rows left out for missing values, and how many values each data column lacked.
    dropped: int = 0
    missing: Mapping[str, int] = {}
    # The rows that did not meet `where`. They are not missing.
    filtered: int = 0
    # What the source has to say of the text that it took for missing.
    hints: tuple[str, ...] = ()
    # What was skipped or decided in reading the data and choosing their columns.
    notes: tuple[str, ...] = ()
    # The data columns that hold values rounded to less than float64, with the coarsest such type.
    rounded: Mapping[str, Any] = {}
    # Warnings that `where` may not mean what was intended. Of parts, only those that all share.
    doubts: tuple[str, ...] = ()

    def __add__(self, other: RowCounts) -> RowCounts:  # type: ignore[override]
        if not (
            other.dropped
            or other.missing
            or other.hints
            or other.notes
            or other.rounded
            or self.doubts
        ):
            return (
                self._replace(filtered=self.filtered + other.filtered) if other.filtered else self
            )
        finest_first = sorted([*self.rounded.items(), *other.rounded.items()], key=_precision)
        return RowCounts(
            self.dropped + other.dropped,
            dict(Counter(self.missing) + Counter(other.missing)),
            self.filtered + other.filtered,
            tuple(dict.fromkeys(self.hints + other.hints)),
            tuple(dict.fromkeys(self.notes + other.notes)),
            dict(finest_first),
            tuple(doubt for doubt in self.doubts if doubt in other.doubts),
        )

    @property
    def left_out(self) -> list[str]:
        filtered = f"left out {counted(self.filtered, 'row')} that did not meet the condition"
        return [filtered] * bool(self.filtered) + self.cautions

    @property
    def cautions(self) -> list[str]:
        if not self.dropped:
            return []
        columns = listed([f"{count:,} in {name!r}" for name, count in self.missing.items()], str)
        dropped = f"dropped {counted(self.dropped, 'row')} with missing values: {columns}"
        return ["; ".join([dropped, *self.hints])]


NOTHING_DROPPED = RowCounts()


def _precision(entry: tuple[str, Any]) -> int:
    return -entry[1].itemsize
