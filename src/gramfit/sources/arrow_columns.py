"""What the columns of each Arrow type mean. Types are known by their C interface format strings."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._core.arrow import Chunks
from gramfit.sources.columns import (
    KIND_OF_DTYPE,
    ArrayColumn,
    Column,
    ConvertedColumn,
    UnreadableColumn,
    as_codes,
    as_numbers,
    has_values,
    in_zone,
    not_numbers,
    recoder,
)
from gramfit.sources.orders import DeclaredOrder
from gramfit.sources.protocol import Field, Kind
from gramfit.support.dtypes import FLOAT64, REAL_KINDS

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit._core.arrow import Schema
    from gramfit.sources.columns import Masked, ReadRows
    from gramfit.sources.levels import Levels
    from gramfit.sources.orders import Declaration

TIME_UNITS = {"s": "s", "m": "ms", "u": "us", "n": "ns"}
NUMPY_TYPES = {
    "c": "i1",
    "s": "i2",
    "i": "i4",
    "l": "i8",
    "C": "u1",
    "S": "u2",
    "I": "u4",
    "L": "u8",
    "e": "f2",
    "f": "f4",
    "g": "f8",
    "tdm": "M8[ms]",
    **{f"ts{code}": f"M8[{unit}]" for code, unit in TIME_UNITS.items()},  # always in UTC
    **{f"tD{code}": f"m8[{unit}]" for code, unit in TIME_UNITS.items()},
}
DTYPES = {code: np.dtype(name) for code, name in NUMPY_TYPES.items()}
TEXT_ENTRY_BYTES = {"u": 4, "z": 4, "U": 8, "Z": 8, "vu": 16, "vz": 16}
TYPE_NAMES = {"+s": "struct", "+m": "map", "+r": "run-end encoded", "tt": "time of day"}
TYPE_NAMES |= dict.fromkeys(["+l", "+L", "+w", "+v"], "list")
EXTENSION_NAME, EXTENSION_SETTINGS = b"ARROW:extension:name", b"ARROW:extension:metadata"
INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
DAYS_PER_MONTH = 30  # as DuckDB counts when it makes a timedelta
MICROSECONDS_PER_DAY = 86_400e6


def arrow_column(name: str, schema: Schema, chunks: Chunks, is_ordered: bool = False) -> Column:
    """`is_ordered` says that a dictionary's order has a meaning, even if it is not flagged so."""
    code, _, parameters = schema.format.partition(":")
    if EXTENSION_NAME in schema.metadata and code not in ("u", "U", "vu"):  # text stays text
        return _extension(name, schema, chunks)
    if schema.dictionary is not None:
        dtype = DTYPES[code]
        return _Dictionary(name, chunks, dtype, schema.dictionary, is_ordered or schema.is_ordered)
    if code in DTYPES:
        dtype = DTYPES[code]
        column: Column
        if len(chunks.run_ends()) == 1 and not chunks.may_hold_nulls():
            column = ArrayColumn(name, chunks.values(dtype))
        else:
            is_real = dtype.kind in REAL_KINDS
            column = _FixedWidth(name, chunks, dtype, lambda run: run.values(dtype), is_real)
        return in_zone(column, parameters) if parameters else column
    if code in TEXT_ENTRY_BYTES:
        return _Text(name, chunks, TEXT_ENTRY_BYTES[code])
    if code == "b":
        return _FixedWidth(name, chunks, np.dtype(bool), Chunks.bools)
    if code == "tdD":
        return _FixedWidth(name, chunks, np.dtype("M8[D]"), _dates)
    if code == "tin":
        return _FixedWidth(name, chunks, FLOAT64, _interval_days)
    if code == "d":
        _, scale, bits, *_ = map(int, f"{parameters},128".split(","))
        return _FixedWidth(name, chunks, FLOAT64, partial(_decimals, scale, bits))
    if code == "_pli128":  # polars' own 128-bit integers
        return _FixedWidth(name, chunks, FLOAT64, partial(_decimals, 0, 128))
    if code == "n":
        column = ArrayColumn(name, np.broadcast_to(np.nan, chunks.n_rows))
        column.field = Field(name, "empty")  # even in a schema, which has no rows to show it
        return column
    return UnreadableColumn(name, chunks.n_rows, TYPE_NAMES.get(code[:2], repr(schema.format)))


def _extension(name: str, schema: Schema, chunks: Chunks) -> Column:
    """What an extension type stores is not what it means, so an unknown one cannot be read."""
    extension = schema.metadata[EXTENSION_NAME].decode(errors="replace")
    if (extension, schema.format) == ("arrow.bool8", "c"):
        return _FixedWidth(
            name, chunks, np.dtype(bool), lambda run: run.values(np.dtype("i1")) != 0
        )
    if (extension, schema.format) == ("pandas.period", "l") and find_spec("pandas"):

        def starts(rows: slice) -> Column:
            periods = _periods(schema, chunks.rows(rows.start, rows.stop))
            return ArrayColumn(name, np.asarray(periods.to_timestamp()))

        return ConvertedColumn(_field(name, "date", chunks), chunks.n_rows, starts)
    return UnreadableColumn(name, chunks.n_rows, extension)


def _periods(schema: Schema, run: Chunks) -> Any:
    import pandas as pd

    ordinals = run.values(np.dtype(np.int64))
    if (nulls := run.nulls()) is not None:
        ordinals = np.where(nulls, pd.NaT.value, ordinals)
    frequency = json.loads(schema.metadata[EXTENSION_SETTINGS])["freq"]
    return pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(frequency))


def _categories(name: str, schema: Schema, chunks: Chunks) -> Column:
    """Periods and the bins of `pandas.cut` are spelled as they are in a frame."""
    extension = schema.metadata.get(EXTENSION_NAME)
    if extension == b"pandas.period" and find_spec("pandas"):
        return ArrayColumn(name, np.array([*map(str, _periods(schema, chunks))], object))
    if extension == b"pandas.interval" and (code := schema.children[0].format) in ("l", "g", "f"):
        closed = json.loads(schema.metadata[EXTENSION_SETTINGS])["closed"]
        start = "[" if closed in ("left", "both") else "("
        end = "]" if closed in ("right", "both") else ")"
        edges = (chunks.child(side).values(DTYPES[code]) for side in (0, 1))
        bins = [f"{start}{left}, {right}{end}" for left, right in zip(*edges, strict=True)]
        return ArrayColumn(name, np.array(bins, object))
    return arrow_column(name, schema, chunks)


class _FixedWidth(Column):
    """Numbers or times, which `convert` makes into a NumPy array of `dtype`."""

    def __init__(
        self,
        name: str,
        chunks: Chunks,
        dtype: np.dtype[Any],
        convert: Callable[[Chunks], NDArray[Any]],
        converts_to_view: bool = False,
    ) -> None:
        self.chunks, self.convert, self.n_rows = chunks, convert, chunks.n_rows
        self.converts_to_view = converts_to_view
        kind = KIND_OF_DTYPE[dtype.kind] if has_values(self._read, self.n_rows) else "empty"
        self.field = Field(name, kind, dtype if dtype.kind in REAL_KINDS else FLOAT64)

    @property
    def is_view(self) -> bool:
        return self.converts_to_view and not self.chunks.may_hold_nulls()

    def _read(self, rows: slice) -> Masked:
        run = self.chunks.rows(rows.start, rows.stop)
        return self.convert(run), run.nulls()

    def numbers(self) -> ReadRows:
        return lambda rows: as_numbers(self.field.name, *self._read(rows))

    def labels(self, levels: Levels) -> ReadRows:
        return lambda rows: as_codes(levels, *self._read(rows))


class _Text(Column):
    def __init__(self, name: str, chunks: Chunks, entry_bytes: int) -> None:
        self.chunks, self.entry_bytes, self.n_rows = chunks, entry_bytes, chunks.n_rows
        self.field = _field(name, "text", chunks)

    def numbers(self) -> ReadRows:
        raise not_numbers(self.field.name, "text")

    def labels(self, levels: Levels) -> ReadRows:
        def read(rows: slice) -> NDArray[np.int32]:
            run = self.chunks.rows(rows.start, rows.stop)
            text, edges = run.text(self.entry_bytes)
            starts, ends = edges[:-1], edges[1:]
            if (nulls := run.nulls()) is not None:
                ends = np.where(nulls, starts, ends)  # blank text is missing
            return levels.of_spans(text, starts, ends)

        return read


class _Dictionary(Column):
    """Positions in a column of categories, which each batch may bring anew."""

    def __init__(
        self, name: str, chunks: Chunks, dtype: np.dtype[Any], categories: Schema, is_ordered: bool
    ) -> None:
        self.chunks, self.dtype, self.n_rows = chunks, dtype, chunks.n_rows
        self.categories = column_of = partial(_categories, name, categories)
        self.field = _field(name, "text", chunks)

        def declarations() -> Iterator[Declaration]:
            return (column_of(dictionary).codes for _, _, dictionary in chunks.dictionaries())

        if is_ordered:
            self.field = self.field._replace(order=DeclaredOrder(declarations))

    def numbers(self) -> ReadRows:
        return self._reader(Column.number_lookup)

    def labels(self, levels: Levels) -> ReadRows:
        return self._reader(lambda column: recoder(column.codes(levels)))

    def _reader(
        self, lookup: Callable[[Column], Callable[[NDArray[Any]], NDArray[Any]]]
    ) -> ReadRows:
        latest: list[tuple[Hashable, Any]] = [(None, None)]  # blocks mostly share a dictionary

        def read(rows: slice) -> NDArray[Any]:
            run = self.chunks.rows(rows.start, rows.stop)
            positions = run.values(self.dtype)
            if (nulls := run.nulls()) is not None:
                positions = np.where(nulls, np.int32(-1), positions.astype(np.int32, copy=False))
            pieces = []
            for stretch, identity, dictionary in run.dictionaries():
                known, look_up = latest[0]
                if known != identity:
                    look_up = lookup(self.categories(dictionary))
                    latest[0] = identity, look_up
                pieces.append(look_up(positions[stretch].astype(np.int32, copy=False)))
            return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

        return read


def _field(name: str, kind: Kind, chunks: Chunks) -> Field:
    def read(rows: slice) -> Masked:
        run = chunks.rows(rows.start, rows.stop)
        return np.zeros(run.n_rows, bool), run.nulls()

    is_empty = chunks.may_hold_nulls() and not has_values(read, chunks.n_rows)
    return Field(name, "empty" if is_empty else kind)


def _dates(run: Chunks) -> NDArray[np.datetime64]:
    return run.values(np.dtype(np.int32)).astype("M8[D]")


def _interval_days(run: Chunks) -> NDArray[np.float64]:
    stored = run.values(INTERVAL)
    whole_days = stored["months"] * float(DAYS_PER_MONTH) + stored["days"]
    return (whole_days * MICROSECONDS_PER_DAY + stored["nanoseconds"] / 1e3) / MICROSECONDS_PER_DAY


def _decimals(scale: int, bits: int, run: Chunks) -> NDArray[Any]:
    """The nearest floats; but integers where a float would merge keys."""
    stored = run.values(np.dtype(f"V{bits // 8}"))
    words = stored.view(np.int32 if bits == 32 else np.int64).reshape(
        run.n_rows, max(bits // 64, 1)
    )
    digits: NDArray[Any] = words[:, 0]
    too_long = (words[:, 1:] != (digits >> (8 * digits.itemsize - 1))[:, None]).any(axis=1)
    if scale == 0 and not too_long.any():
        return digits
    # One division rounds correctly only if both its operands are exact.
    too_long |= (digits > 2**53) | (digits < -(2**53)) | (not 0 <= scale <= 22)
    values = digits / 10.0**scale
    up, down = 10 ** max(-scale, 0), 10 ** max(scale, 0)
    values[too_long] = [
        int.from_bytes(cell, "little", signed=True) * up / down
        for cell in stored[too_long].tolist()
    ]
    if len(rows := np.flatnonzero(np.abs(values) >= 2**53)):
        values = values.astype(object)
        for row in rows.tolist():
            whole, rest = divmod(int.from_bytes(stored[row], "little", signed=True) * up, down)
            values[row] = values[row] if rest else whole
    return values
