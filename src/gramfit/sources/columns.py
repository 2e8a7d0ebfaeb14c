"""Columns in memory, and how a run of their rows becomes numbers or level codes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import compress, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.errors import GramfitError, RowError
from gramfit.sources.cells import days, kind_of, number_of
from gramfit.sources.orders import DeclaredOrder
from gramfit.sources.protocol import Field, Kind
from gramfit.support.dtypes import FLOAT64, REAL_KINDS

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.levels import Levels

    # Reads a run of rows. It is made once for a scan and called from many threads.
    ReadRows = Callable[[slice], NDArray[Any]]
    # Values, and which of them are missing if any may be.
    Masked = tuple[NDArray[Any], NDArray[np.bool_] | None]

KIND_OF_DTYPE: dict[str, Kind] = {
    **dict.fromkeys(REAL_KINDS + "m", "number"),
    **dict.fromkeys("UST", "text"),
    "M": "date",
}
# A column of objects has one of these dtypes if all its values are of the types beside it.
TYPES_OF_OBJECTS: dict[np.dtype[Any], set[type]] = {
    np.dtype(bool): {bool, np.bool_},
    np.dtype(np.float32): {np.float32},
}
OBJECTS_SAMPLED = 100
ROWS_PER_PROBE = 1 << 14


class Column(ABC):
    """One column of a table in memory."""

    field: Field
    n_rows: int

    @property
    def is_view(self) -> bool:
        """Whether its numbers are likely to be read without a copy."""
        return False

    @abstractmethod
    def numbers(self) -> ReadRows:
        """A reader of real numbers, with NaN for missing."""

    @abstractmethod
    def labels(self, levels: Levels) -> ReadRows:
        """A reader of codes in `levels`, with -1 for missing."""

    def codes(self, levels: Levels) -> NDArray[np.int32]:
        """The codes of all the rows, for a column of categories."""
        return self.labels(levels)(slice(0, self.n_rows))

    def number_lookup(self) -> Callable[[NDArray[Any]], NDArray[Any]]:
        """For a column of categories: turns positions in it into numbers, and -1 into NaN."""
        values = self.numbers()(slice(0, self.n_rows))
        return np.append(values, _float_type(values).type(np.nan)).take


class ArrayColumn(Column):
    """A 1-D NumPy array of any dtype, with an optional mask of the missing rows."""

    def __init__(self, name: str, values: NDArray[Any], mask: NDArray[Any] | None = None) -> None:
        self.values, self.mask, self.n_rows = values, mask, len(values)
        if values.dtype.kind == "O":
            self.field = _field_of_objects(name, values, mask)
        else:
            real = values.dtype.kind in REAL_KINDS
            self.field = Field(name, self._kind(), values.dtype if real else FLOAT64)

    @property
    def is_view(self) -> bool:
        # A guess from the first rows: reading a whole mask here would keep the threads waiting.
        is_full = self.mask is None or not self.mask[:ROWS_PER_PROBE].any()
        return is_full and self.values.dtype.kind in REAL_KINDS

    def _kind(self) -> Kind:
        kind = KIND_OF_DTYPE[self.values.dtype.kind]
        if self.mask is None and self.n_rows and (first := self.values[0]) == first:
            return kind
        return kind if has_values(self._read, self.n_rows) else "empty"

    def _read(self, rows: slice) -> Masked:
        return self.values[rows], None if self.mask is None else self.mask[rows]

    def numbers(self) -> ReadRows:
        if self.mask is None and self.values.dtype.kind in REAL_KINDS:
            return self.values.__getitem__
        name, dtype = self.field.name, self.field.dtype
        if self.values.dtype.kind == "O" and dtype.kind == "f":
            return lambda rows: as_numbers(name, *self._read(rows)).astype(dtype, copy=False)
        return lambda rows: as_numbers(name, *self._read(rows))

    def labels(self, levels: Levels) -> ReadRows:
        return lambda rows: as_codes(levels, *self._read(rows))


class CodedColumn(Column):
    """Positions in a column of categories, or -1 for missing."""

    def __init__(self, name: str, positions: NDArray[Any], categories: Column) -> None:
        self.positions, self.categories, self.n_rows = positions, categories, len(positions)
        order = DeclaredOrder(lambda: [categories.codes])
        self.field = Field(name, "text" if categories.n_rows else "empty", order=order)

    def numbers(self) -> ReadRows:
        if self.categories.field.kind == "text":
            raise not_numbers(self.field.name, "text")
        look_up = self.categories.number_lookup()
        return lambda rows: look_up(self.positions[rows])

    def labels(self, levels: Levels) -> ReadRows:
        recode = recoder(self.categories.codes(levels))
        return lambda rows: recode(self.positions[rows])


class ConvertedColumn(Column):
    """A column that its own library must convert: only if it is used, and a block at a time."""

    def __init__(self, field: Field, n_rows: int, convert: Callable[[slice], Column]) -> None:
        self.field, self.n_rows, self.convert = field, n_rows, convert

    def numbers(self) -> ReadRows:
        return lambda rows: self.convert(rows).numbers()(slice(0, rows.stop - rows.start))

    def labels(self, levels: Levels) -> ReadRows:
        return lambda rows: self.convert(rows).codes(levels)


class UnreadableColumn(Column):
    """A column of a type with no meaning in a regression. It is an error only when used."""

    def __init__(self, name: str, n_rows: int, type_name: object) -> None:
        self.field, self.n_rows = Field(name, "other"), n_rows
        self.holds = f"values of type {type_name}"

    def numbers(self) -> ReadRows:
        raise not_numbers(self.field.name, self.holds)

    def labels(self, levels: Levels) -> ReadRows:
        raise GramfitError(
            f"column {self.field.name!r} holds {self.holds}; convert it to text or numbers"
        )


def in_zone(column: Column, zone: str) -> Column:
    column.field = column.field._replace(is_local=zone not in ("UTC", "Etc/UTC", "+00:00"))
    return column


def not_numbers(name: str, holds: str) -> GramfitError:
    return GramfitError(f"column {name!r} holds {holds}, not real numbers; convert it first")


def array_column(name: str, values: NDArray[Any]) -> Column:
    """The column for a 1-D array, which may be masked."""
    if type(values) is np.ndarray and values.dtype.kind in REAL_KINDS:
        return ArrayColumn(name, values)
    kind = values.dtype.kind
    unit = np.datetime_data(values.dtype)[0] if kind in "mM" else None
    has_no_days = unit in ("ps", "fs", "as") or (kind == "m" and unit in ("Y", "M"))
    if has_no_days or (kind not in KIND_OF_DTYPE and kind != "O"):
        return UnreadableColumn(name, len(values), values.dtype)
    return ArrayColumn(name, np.asarray(values), mask_of(values))


def mask_of(values: NDArray[Any]) -> NDArray[np.bool_] | None:
    mask = getattr(values, "mask", None)  # without importing numpy.ma
    return mask if isinstance(mask, np.ndarray) else None


def has_values(read: Callable[[slice], Masked], n_rows: int) -> bool:
    """False if there are rows and all are missing. The first row nearly always settles it."""
    if not n_rows:
        return True
    values, mask = read(slice(0, 1))
    if values[0] == values[0] and (mask is None or not mask[0]):
        return True
    for start in range(1, n_rows, ROWS_PER_PROBE):
        values, mask = read(slice(start, start + ROWS_PER_PROBE))
        if (values == values if mask is None else (values == values) & ~mask).any():
            return True
    return False


def as_numbers(name: str, values: NDArray[Any], mask: NDArray[Any] | None) -> NDArray[Any]:
    """A block of any dtype as real numbers, copied only if it must be."""
    if mask is not None and not mask.any():
        mask = None
    if values.dtype.kind in "Mm":
        infinite = _infinite_dates(values)
        values = days(values)
        values[infinite] *= np.inf
    elif values.dtype.kind not in REAL_KINDS:
        objects = values.astype(object, copy=False)
        return _objects_as_numbers(
            name, objects if mask is None else np.where(mask, np.nan, objects)
        )
    elif mask is not None:
        values = values.astype(_float_type(values))
    if mask is not None:
        np.copyto(values, np.nan, where=mask)
    return values


def _float_type(values: NDArray[Any]) -> np.dtype[Any]:
    """A type that can hold NaN. A narrow float stays narrow, because that shows its precision."""
    return values.dtype if values.dtype.kind == "f" else FLOAT64


def _infinite_dates(times: NDArray[Any]) -> NDArray[np.intp]:
    """The rows that hold the extremes of their type, which databases use for infinity."""
    stored = times.view(np.dtype(np.int64).newbyteorder(times.dtype.byteorder))
    largest = 2**31 - 1 if times.dtype == "M8[D]" else 2**63 - 1  # Arrow's days have 32 bits
    return np.flatnonzero((stored == largest) | (stored == -largest))


def as_codes(levels: Levels, values: NDArray[Any], mask: NDArray[Any] | None) -> NDArray[np.int32]:
    """A block of any dtype as codes in `levels`."""
    if values.dtype.kind == "M":
        for row in _infinite_dates(values).tolist():
            if mask is None or not mask[row]:
                raise RowError(row, "an infinite date cannot be a category or key; make it null")
    if mask is not None and mask.any():  # what lies under a mask must not become a level
        codes = np.full(len(values), -1, np.int32)
        present = ~mask
        codes[present] = as_codes(levels, values[present], None)
        return codes
    if values.dtype.kind in "US":
        return levels.of_strings(values)
    return levels.of_values(values) if values.dtype.kind in "OT" else levels.of_numbers(values)


def recoder(codes: NDArray[np.int32]) -> Callable[[NDArray[Any]], NDArray[np.int32]]:
    """Turns positions among categories that have these codes into codes; -1 stays."""
    if np.array_equal(codes, np.arange(len(codes))):
        return lambda positions: positions.astype(np.int32, copy=False)
    return np.append(codes, np.int32(-1)).take


def _field_of_objects(name: str, values: NDArray[Any], mask: NDArray[Any] | None) -> Field:
    """The commonest kind among the first values, so that a stray cell is an error, not a level."""

    def cells() -> Iterator[Any]:
        return iter(values) if mask is None else compress(values, ~mask)

    kinds: list[Kind] = list(
        islice((k for k in map(kind_of, cells()) if k != "empty"), OBJECTS_SAMPLED)
    )
    kind: Kind = max(sorted(set(kinds)), key=kinds.count, default="empty")
    if kind == "number":
        for dtype, types in TYPES_OF_OBJECTS.items():
            if all(type(cell) in types or kind_of(cell) == "empty" for cell in cells()):
                return Field(name, kind, dtype)
    return Field(name, kind)


def _objects_as_numbers(name: str, values: NDArray[Any]) -> NDArray[np.float64]:
    cells = values.tolist()
    if not set(map(type, cells)) <= {float, bool, type(None), np.float64}:
        cells = [cell if type(cell) is float else number_of(cell) for cell in cells]
        if None in cells:
            row = cells.index(None)
            what = "the text " if isinstance(values[row], str) else ""
            problem = f"column {name!r} holds {what}{values[row]!r:.60}, not a real number"
            raise RowError(row, f"{problem}; correct it, or make it None or NaN if it is missing")
    return np.array(cells, FLOAT64)
