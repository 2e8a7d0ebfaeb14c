"""Columns in memory, and how a run of their rows becomes numbers or level codes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.errors import GramfitError, RowError
from gramfit.sources.protocol import Field, Kind
from gramfit.support.dtypes import FLOAT64, REAL_KINDS

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.levels import Levels

    # Reads a run of rows. It is made once for a scan and called from many threads.
    Reader = Callable[[slice], NDArray[Any]]
    # Values, and which of them are missing if any may be.
    Masked = tuple[NDArray[Any], NDArray[np.bool_] | None]

KIND_OF_DTYPE: dict[str, Kind] = {
    **dict.fromkeys(REAL_KINDS + "m", "number"),
    **dict.fromkeys("UST", "text"),
    "M": "date",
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
    def numbers(self) -> Reader:
        """A reader of real numbers, with NaN for missing."""

    @abstractmethod
    def labels(self, levels: Levels) -> Reader:
        """A reader of codes in `levels`, with -1 for missing."""


class ArrayColumn(Column):
    """A 1-D NumPy array of any dtype, with an optional mask of the missing rows."""

    def __init__(self, name: str, values: NDArray[Any], mask: NDArray[Any] | None = None) -> None:
        self.values, self.mask, self.n_rows = values, mask, len(values)
        real = values.dtype.kind in REAL_KINDS
        self.field = Field(name, self._kind(), values.dtype if real else FLOAT64)

    @property
    def is_view(self) -> bool:
        # A guess from the first rows: reading a whole mask here would keep the threads waiting.
        is_full = self.mask is None or not self.mask[:ROWS_PER_PROBE].any()
        return is_full and self.values.dtype.kind in REAL_KINDS

    def _kind(self) -> Kind:
        if self.values.dtype.kind == "O":
            return _kind_of_objects(self.values, self.mask)
        kind = KIND_OF_DTYPE[self.values.dtype.kind]
        if self.mask is None and self.n_rows and (first := self.values[0]) == first:
            return kind
        return kind if has_values(self._read, self.n_rows) else "empty"

    def _read(self, rows: slice) -> Masked:
        return self.values[rows], None if self.mask is None else self.mask[rows]

    def numbers(self) -> Reader:
        if self.mask is None and self.is_view:
            return self.values.__getitem__
        return lambda rows: as_numbers(self.field.name, *self._read(rows))

    def labels(self, levels: Levels) -> Reader:
        return lambda rows: as_codes(levels, *self._read(rows))


class CodedColumn(Column):
    """Positions in a column of categories, or -1 for missing."""

    def __init__(self, name: str, positions: NDArray[Any], categories: Column) -> None:
        self.positions, self.categories, self.n_rows = positions, categories, len(positions)
        self.field = Field(name, "text" if categories.n_rows else "empty")

    def numbers(self) -> Reader:
        if self.categories.field.kind == "text":
            raise not_numbers(self.field.name, "text")
        table = np.append(self.categories.numbers()(slice(0, self.categories.n_rows)), np.nan)
        return lambda rows: table.take(self.positions[rows])

    def labels(self, levels: Levels) -> Reader:
        recode = recoder(self.categories.labels(levels)(slice(0, self.categories.n_rows)))
        return lambda rows: recode(self.positions[rows])


class ConvertedColumn(Column):
    """A column that its own library must convert: only if it is used, and a block at a time."""

    def __init__(self, field: Field, n_rows: int, convert: Callable[[slice], Column]) -> None:
        self.field, self.n_rows, self.convert = field, n_rows, convert

    def numbers(self) -> Reader:
        return lambda rows: self.convert(rows).numbers()(slice(0, rows.stop - rows.start))

    def labels(self, levels: Levels) -> Reader:
        return lambda rows: self.convert(rows).labels(levels)(slice(0, rows.stop - rows.start))


class UnreadableColumn(Column):
    """A column of a type with no meaning in a regression. It is an error only when used."""

    def __init__(self, name: str, n_rows: int, type_name: object) -> None:
        self.field, self.n_rows = Field(name, "other"), n_rows
        self.holds = f"values of type {type_name}"

    def numbers(self) -> Reader:
        raise not_numbers(self.field.name, self.holds)

    def labels(self, levels: Levels) -> Reader:
        raise GramfitError(
            f"column {self.field.name!r} holds {self.holds}; convert it to text or numbers"
        )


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
        from gramfit.sources.cells import days

        values = days(values)
    elif values.dtype.kind not in REAL_KINDS:
        objects = values.astype(object, copy=False)
        return _objects_as_numbers(
            name, objects if mask is None else np.where(mask, np.nan, objects)
        )
    elif mask is not None:
        values = values.astype(values.dtype if values.dtype.kind == "f" else FLOAT64)
    if mask is not None:
        np.copyto(values, np.nan, where=mask)
    return values


def as_codes(levels: Levels, values: NDArray[Any], mask: NDArray[Any] | None) -> NDArray[np.int32]:
    """A block of any dtype as codes in `levels`."""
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


def _kind_of_objects(values: NDArray[Any], mask: NDArray[Any] | None) -> Kind:
    """The commonest kind among the first values, so that a stray cell is an error, not a level."""
    from itertools import compress, islice

    from gramfit.sources.cells import kind_of

    present = values if mask is None else compress(values, ~mask)
    kinds: list[Kind] = list(
        islice((k for k in map(kind_of, present) if k != "empty"), OBJECTS_SAMPLED)
    )
    return max(sorted(set(kinds)), key=kinds.count, default="empty")


def _objects_as_numbers(name: str, values: NDArray[Any]) -> NDArray[np.float64]:
    from gramfit.sources.cells import number_of

    cells = values.tolist()
    if not set(map(type, cells)) <= {float, bool, type(None), np.float64}:
        cells = [cell if type(cell) is float else number_of(cell) for cell in cells]
        if None in cells:
            row = cells.index(None)
            what = "the text " if isinstance(values[row], str) else ""
            problem = f"column {name!r} holds {what}{values[row]!r:.60}, not a real number"
            raise RowError(row, f"{problem}; correct it, or make it None or NaN if it is missing")
    return np.array(cells, FLOAT64)
