"""A table in memory, whatever library holds it, cut into blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.errors import GramfitError, RowError
from gramfit.sources.columns import ArrayColumn, Column
from gramfit.sources.protocol import Block, Field, Request, Result, Source
from gramfit.sources.sparse import SparseColumns
from gramfit.support.parallel import count_blocks, even_slices, ordered_map

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.columns import ReadRows

    # A plain array stands for its columns: real numbers, in one or two dimensions.
    Part = Column | NDArray[Any] | SparseColumns

MAX_TABLE_COLUMNS = 250_000
# A batch of this many values is cheaper to read alone than to copy together with others.
LONG_BATCH_VALUES = 1 << 16
COPIED_BLOCK_VALUES = 1 << 18
# With fewer, a block's cross-products would be ill-conditioned, and so slow to sum.
ROWS_PER_COLUMN = 8


class Table(Source):
    """Parts of equal length, side by side."""

    n_rows: int
    # The rows at which the data pass from one run of memory to the next, ending with `n_rows`.
    batch_ends: Sequence[int] = ()
    # The pandas index that the rows came with.
    index: Any = None

    def __init__(self, parts: list[Part], fields: Sequence[Field], n_rows: int) -> None:
        self.parts, self.fields, self.n_rows = parts, fields, n_rows
        self.is_row_major = any(getattr(part, "strides", ())[1:] == (8,) for part in parts[:1])

    @classmethod
    def of_columns(cls, columns: Sequence[Column], n_rows: int) -> Table:
        return cls(list(columns), [column.field for column in columns], n_rows)

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        return self.scan_from(0, request, work, threads)

    def scan_from(
        self, first_row: int, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        """`scan`, for a table that continues others and so does not start at row 0."""
        return self.scan_numbered(request, lambda block, _: work(block), threads, first_row)

    def scan_numbered(
        self,
        request: Request,
        work: Callable[[Block, int], Result],
        threads: int,
        first_row: int = 0,
    ) -> Iterator[Result]:
        read = self.block_reader(request)

        def run(rows: slice) -> Result:
            try:
                return work(read(rows), first_row + rows.start)
            except RowError as error:
                raise error.at(f"row {first_row + rows.start + error.row}") from None

        blocks = self._cut(request)
        return map(run, blocks) if len(blocks) < 2 else ordered_map(run, blocks, threads)

    def is_view(self, request: Request) -> bool:
        return not request.labels and all(
            part.is_view if isinstance(part, Column) else isinstance(part, np.ndarray)
            for part in self._select(request.numbers)
        )

    def block_reader(self, request: Request) -> Callable[[slice], Block]:
        parts = _rejoined(self._select(request.numbers))
        numbers = list(map(_reader_of, parts))
        if request.keeps_sparse and parts and isinstance(parts[0], SparseColumns):
            numbers[0] = parts[0].sparse_rows
        labels = [self.column(position).labels(levels) for position, levels in request.labels]
        return lambda rows: Block(
            rows.stop - rows.start,
            [read(rows) for read in numbers],
            [read(rows) for read in labels],
        )

    def column(self, position: int) -> Column:
        (part,) = self._select([position]) if len(self.fields) > 1 else self.parts
        if isinstance(part, Column):
            return part
        if isinstance(part, SparseColumns):
            part = part.dense_rows(slice(None))
        return ArrayColumn(self.fields[position].name, part if part.ndim == 1 else part[:, 0])

    def _select(self, positions: Sequence[int]) -> list[Part]:
        """The parts that hold these fields, with neighbours in a 2-D array kept together."""
        positions = list(positions)
        if positions == list(range(len(self.fields))):
            return self.parts
        homes = [(part, offset) for part in self.parts for offset in range(_width(part))]
        runs: list[tuple[Part, list[int]]] = []
        for position in positions:
            part, offset = homes[position]
            is_same = runs and runs[-1][0] is part
            if is_same and (runs[-1][1][-1] + 1 == offset or isinstance(part, SparseColumns)):
                runs[-1][1].append(offset)
            else:
                runs.append((part, [offset]))
        return [_columns_at(part, offsets) for part, offsets in runs]

    def _cut(self, request: Request) -> list[slice]:
        min_rows = enough_alone = enough_copied = request.min_rows
        if len(self.batch_ends) < 2:
            return _equal_blocks(0, self.n_rows, min_rows)
        if self.is_view(request):
            # Blocks asked for as views may be very long, but one that spans batches is a copy.
            enough_alone, enough_copied = (
                min(min_rows, max(values // request.width, ROWS_PER_COLUMN * request.width))
                for values in (LONG_BATCH_VALUES, COPIED_BLOCK_VALUES)
            )
        blocks: list[slice] = []
        start = 0
        for batch_start, end in pairwise([0, *self.batch_ends]):
            if end - batch_start >= enough_alone:
                blocks += _equal_blocks(start, batch_start, min_rows)
                start = batch_start
            elif end - start < enough_copied:
                continue
            blocks += _equal_blocks(start, end, min_rows)
            start = end
        return blocks + _equal_blocks(start, self.n_rows, min_rows)


def check_shape(shape: tuple[int, ...], role: str | None) -> None:
    """Refuse a table so wide that merely describing its columns could exhaust the memory."""
    if shape[1:] > (MAX_TABLE_COLUMNS,):
        raise GramfitError(
            f"there are {shape[1]:,} columns in {role or 'the data'}, past the limit of "
            f"{MAX_TABLE_COLUMNS:,}; if each column is an observation, transpose it"
        )


def _width(part: Part) -> int:
    return 1 if isinstance(part, Column) or part.ndim == 1 else part.shape[1]


def _columns_at(part: Part, offsets: list[int]) -> Part:
    """The offsets are consecutive, unless the part is sparse."""
    if isinstance(part, SparseColumns):
        return part.select(offsets)
    if isinstance(part, Column) or _width(part) == 1:
        return part
    return part[:, offsets[0] : offsets[-1] + 1]


def _reader_of(part: Part) -> ReadRows:
    if isinstance(part, Column):
        return part.numbers()
    return part.dense_rows if isinstance(part, SparseColumns) else part.__getitem__


def _rejoined(parts: list[Part]) -> list[Part]:
    """One 2-D array for columns that alternate in memory, as in a frame over a row-major array.

    Read one by one, each of them would pull in the cache lines of all.
    """
    if ArrayColumn not in map(type, parts):
        return parts
    runs: list[list[Part]] = []
    for part in parts:
        if runs and _follows(runs[-1][-1], part):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [run[0] if len(run) == 1 else _side_by_side(run[0], len(run)) for run in runs]


def _follows(left: Part, right: Part) -> bool:
    if not (isinstance(left, ArrayColumn) and isinstance(right, ArrayColumn)):
        return False
    a, b = left.values, right.values
    return (
        not b.flags.c_contiguous
        and (a.dtype, a.strides) == (b.dtype, b.strides)
        and left.mask is right.mask is None
        and right.is_view
        and b.ctypes.data - a.ctypes.data == a.itemsize
    )


def _side_by_side(first: Any, count: int) -> NDArray[Any]:
    values = first.values
    shape, strides = (len(values), count), (values.strides[0], values.itemsize)
    return np.lib.stride_tricks.as_strided(values, shape, strides, writeable=False)


def _equal_blocks(start: int, stop: int, min_rows: int) -> list[slice]:
    if stop - start <= min_rows:
        return [slice(start, stop)] * (stop > start)
    return even_slices(start, stop, count_blocks(stop - start, min_rows))


@lru_cache(maxsize=32)
def numbered_fields(prefix: str, count: int | None, dtype: np.dtype[Any]) -> tuple[Field, ...]:
    """The fields of an array's columns: prefix0, prefix1..., or just `prefix` without a count."""
    names = [prefix] if count is None else [f"{prefix}{i}" for i in range(count)]
    return tuple(Field(name, "number", dtype) for name in names)
