"""Numbers the distinct values of a category or key column as a scan meets them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import keys
from gramfit.sources.cells import Level, decode_utf8, level_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["Level", "Levels", "level_of", "sort_key", "sorted_order"]


class Levels:
    """The dictionary of one column for one scan, shared by the scan's threads.

    A level is text (stripped, in normal form C), a whole number, a float or a bool; a date is its
    ISO 8601 text. Every `of_` method returns int32 positions in `values`, or -1 for missing.
    """

    def __init__(self, initial: Iterable[Any] = (), as_text: bool = False) -> None:
        # Whether a file's cells are to be read as written, even if they look like numbers or dates.
        self.as_text = as_text
        self._dictionary = keys.Dictionary(level_of)
        self._tables: dict[str, keys.Table] = {}  # one for each way of storing values
        # In order of discovery, which varies between runs. It may hold levels of no used row.
        self.values: list[Level] = self._dictionary.levels
        self.of_values(list(initial))

    def __len__(self) -> int:
        return len(self.values)

    def of_values(self, values: Sequence[Any] | NDArray[np.object_]) -> NDArray[np.int32]:
        """The codes of Python objects."""
        if not isinstance(values, np.ndarray):
            values = np.fromiter(values, object, len(values))
        return self._dictionary.of_objects(values.astype(object, copy=False))

    def of_numbers(self, values: NDArray[Any]) -> NDArray[np.int32]:
        """The codes of a 1-D array of real numbers or times."""
        kind = values.dtype.kind
        if kind == "i" or (kind == "u" and values.itemsize < 8):
            return self._table("integer").of_words(values.astype(np.int64, copy=False), None)
        if kind == "b":
            return self._table("bool").of_words(values.astype(np.int64), bool)
        dtype = np.dtype(np.float64) if kind == "f" else values.dtype.newbyteorder("=")
        return self._table(dtype.str).of_words(
            values.astype(dtype, copy=False), lambda bits: np.int64(bits).view(dtype)
        )

    def of_spans(
        self,
        buffer: Any,
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        decode: Callable[[bytes], Any] = decode_utf8,
    ) -> NDArray[np.int32]:
        """The codes of `decode(buffer[start:end])`, for spans that lie within a bytes-like buffer.

        `decode` gives a value or None. Its answers are kept, so it must be the same in each call.
        """
        return self._table("span").of_spans(
            np.frombuffer(buffer, np.uint8),
            np.ascontiguousarray(starts, np.int64),
            np.ascontiguousarray(ends, np.int64),
            decode,
        )

    def of_strings(self, values: NDArray[np.str_ | np.bytes_]) -> NDArray[np.int32]:
        """The codes of a 1-D array of NumPy's fixed-width text."""
        dtype = values.dtype
        edges = np.arange(len(values) + 1, dtype=np.int64) * dtype.itemsize
        return self._table(dtype.str).of_spans(
            np.frombuffer(np.ascontiguousarray(values), np.uint8),
            edges[:-1],
            edges[1:],
            lambda text: np.frombuffer(text, dtype).item(),
        )

    def _table(self, storage: str) -> keys.Table:
        if storage not in self._tables:
            self._tables.setdefault(storage, keys.Table(self._dictionary))
        return self._tables[storage]


def sort_key(level: Level) -> tuple[bool, Level]:
    """The order of levels: numbers by value, then text by code point."""
    return isinstance(level, str), level


def sorted_order(levels: Sequence[Level]) -> NDArray[np.intp]:
    """The positions of `levels` in the order of `sort_key`, found quickly for a million."""
    types = set(map(type, levels))
    if types == {int} and (numbers := np.array(levels)).dtype.kind == "i":
        return np.argsort(numbers)
    by: Sequence[Any] = list(map(sort_key, levels)) if str in types and len(types) > 1 else levels
    return np.array(sorted(range(len(levels)), key=by.__getitem__), np.intp)
