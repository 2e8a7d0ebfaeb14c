"""Which values of a category or key column are the same level, their type and their order."""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core import keys, level_lists
from gramfit.errors import GramfitError
from gramfit.sources.cells import DURATIONS, decode_utf8, instant, kind_of, number_of
from gramfit.support.spelling import level_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Times are in UTC. NumPy's type is kept only for those that Python's cannot hold.
Level = str | int | float | bool | datetime.date | np.datetime64

_DATE_NAME = re.compile(r"\d{4}-\d\d-\d\d(T.*)?")
_DATE_CELL = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d.*)?)?")
_NUMBER_CELL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TRUTH = {"True": True, "False": False}


def level_of(value: Any) -> Level | None:
    """The one form of a category or key, so that it matches across sources; None if missing."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str.strip(value)) or None
    if isinstance(value, bytes):
        return level_of(decode_utf8(value))
    kind = kind_of(value)
    if kind == "empty":
        return None
    if kind == "other":
        raise GramfitError(f"a {type(value).__name__} cannot be a category or key: {value!r:.60}")
    if kind == "text":
        return level_of(value.name)
    if kind == "date":
        moment = instant(value)
        for unit in ("M8[D]", "M8[us]"):
            if moment.astype(unit) == moment and not isinstance(moment.astype(unit).item(), int):
                return moment.astype(unit).item()
        return moment
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, DURATIONS):
        value = number_of(value)
    elif isinstance(value, np.float32 | np.float16) and not float(value).is_integer():
        value = float(str(value))  # the decimal that it is written as
    return int(value) if abs(value) != np.inf and value == int(value) else float(value)


def parsed_level_of(value: Any) -> Level | None:
    """Likewise, with text such as "007", "TRUE" or "2024-03" read as a file's cell would be."""
    if isinstance(level := level_of(value), str):
        with suppress(ValueError):
            if _NUMBER_CELL.fullmatch(level):
                return int(level) if level.lstrip("-+").isdecimal() else level_of(float(level))
            if _DATE_CELL.fullmatch(level):
                return level_of(parse_time(level))
        return _TRUTH.get(level.capitalize(), level)
    return level


def parse_time(text: str) -> datetime.datetime:
    """An ISO 8601 month, date or time, written with its hyphens."""
    if not _DATE_CELL.fullmatch(text):
        raise ValueError(text)
    return datetime.datetime.fromisoformat(text + "-01" * (len(text) == len("2024-03")))


def identity_of(level: Level) -> Hashable:
    """Equal for levels of one name: a number, a boolean or a date, and its text."""
    if not isinstance(level, str):
        return level if isinstance(level, int | float) else level_name(level)
    if level[0] in "-0123456789i":
        with suppress(ValueError):
            number = int(level) if level.lstrip("-").isdecimal() else level_of(float(level))
            if str(number) == level:
                return number
    return _TRUTH.get(level, level)


def is_text(levels: Sequence[Level]) -> bool:
    """Whether these levels came from a column that was read as written."""
    return {str} == set(map(type, levels)) and not all(
        level in _TRUTH or _DATE_NAME.fullmatch(str(level)) for level in levels
    )


def hidden_by_number(levels: Sequence[Level]) -> Level | None:
    """A level such as "007" or "1.10", which would be another if it were read as a number."""
    for level in levels:
        with suppress(ValueError):
            if level_name(level_of(float(str(level)))) != level == identity_of(level):
                return level
    return None


class Levels:
    """The dictionary of one column for one scan, shared by the scan's threads.

    Every `of_` method returns int32 positions in `values`, or -1 for missing.
    """

    def __init__(
        self, initial: Iterable[Any] = (), as_text: bool = False, parses: bool = False
    ) -> None:
        # Whether a file's cells are to be read as written, even if they look like numbers or dates;
        # and whether, the other way round, text in memory is to be read as such cells are.
        self.as_text, self.parses = as_text, parses
        # The keys of a fit. In a file, one of them is never a marker of a missing value.
        self.fitted: Sequence[Level] = ()
        self._dictionary = keys.LevelDictionary(
            parsed_level_of if parses else level_of, identity_of
        )
        self._tables: dict[str, keys.HashTable] = {}  # one for each way of storing values
        # In order of discovery, which varies between runs. It may hold levels of no used row.
        self.values: list[Level] = self._dictionary.levels
        # The source that filled it. A second pass over that source can use it as it is.
        self.source: Callable[[], object] = type(None)
        if initial := list(initial):
            self.of_values(initial)

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.values, self.as_text, self.parses)

    def __len__(self) -> int:
        return len(self.values)

    def values_of(self, codes: NDArray[np.integer[Any]]) -> list[Level]:
        """The levels with these codes. Beside times, a date is its midnight."""
        levels = level_lists.pick(self.values, np.ascontiguousarray(codes, np.int64))
        if levels and isinstance(levels[0], datetime.date) and len(set(map(type, levels))) > 1:
            return [
                np.datetime64(v, "us").item() if type(v) is datetime.date else v for v in levels
            ]
        return levels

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
        own = values.dtype.newbyteorder("=")
        dtype = np.dtype(np.float64) if kind == "f" else own
        return self._table(own.str).of_words(
            values.astype(dtype, copy=False), lambda bits: np.int64(bits).view(dtype).astype(own)
        )

    def has_integer(self, value: float) -> bool:
        """Whether `of_numbers` has been given this value in an array of integers."""
        return (
            abs(value) < 2**63 and not value % 1 and self._table("integer").has_integer(int(value))
        )

    def of_spans(
        self,
        buffer: Any,
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        decode: Callable[[bytes], Any] = decode_utf8,
        reserved: Set[str] | None = None,
    ) -> NDArray[np.int32]:
        """The codes of `decode(buffer[start:end])`, for spans that lie within a bytes-like buffer.

        `decode` gives a value or None. Its answers are kept, so it must be the same in each call.
        Given `reserved`, it is not asked about other ASCII names that start with a letter.
        """
        return self._table("span").of_spans(
            np.frombuffer(buffer, np.uint8),
            np.ascontiguousarray(starts, np.int64),
            np.ascontiguousarray(ends, np.int64),
            decode,
            frozenset() if decode is decode_utf8 else reserved,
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

    def _table(self, storage: str) -> keys.HashTable:
        if storage not in self._tables:
            self._tables.setdefault(storage, keys.HashTable(self._dictionary))
        return self._tables[storage]


def sorted_order(levels: Sequence[Level], declared: Sequence[Level] = ()) -> NDArray[np.intp]:
    """Positions in the order declared; otherwise numbers and dates by value, then text."""
    if not declared and (sort_keys := level_lists.sort_keys(list(levels))) is not None:
        order = sort_keys.argsort()
        if np.diff(sort_keys[order]).all():
            return order
        return np.array(sorted(order.tolist(), key=levels.__getitem__), np.intp)
    by: Sequence[Any] = levels
    if declared or len(set(map(type, levels))) > 1:
        ranks = {identity_of(level): rank for rank, level in enumerate(declared)}
        identities = map(identity_of, levels)
        by = [
            (ranks.get(same, len(ranks)), *((1, same) if isinstance(same, str) else (0, same)))
            for same in identities
        ]
    return np.array(sorted(range(len(levels)), key=by.__getitem__), np.intp)
