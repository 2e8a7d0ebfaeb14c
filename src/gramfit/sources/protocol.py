"""What every kind of input offers: named columns, and its rows a block at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, TypeVar

import numpy as np

from gramfit._core.selection import take_rows
from gramfit.errors import GramfitError, RowError
from gramfit.support.parallel import ordered_map
from gramfit.support.sparse import SparseRows

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.sources.levels import Levels

Result = TypeVar("Result")

# "date" reads as a number too. "empty" has no values. "other" is an error to read.
Kind = Literal["number", "date", "text", "empty", "other"]
CONTENTS = {"number": "numbers", "date": "dates", "text": "text", "other": "values of another type"}


class Field(NamedTuple):
    """One column of a source."""

    name: str
    kind: Kind
    # How numbers were stored, which limits how closely one column can repeat others.
    dtype: np.dtype[Any] = np.dtype(np.float64)
    # The mark that its numbers were written with, such as "%": "" for none, None if not from text.
    unit: str | None = None
    # Its categories in the order that its type declares, if it does.
    order: Sequence[Any] = ()
    # Whether it was a pandas frame's index. It is then read only when it is named.
    is_index: bool = False
    # Whether its times have a zone other than UTC.
    is_local: bool = False
    # Whether it is only taken for numbers, because a stream has shown none of its values yet.
    is_assumed: bool = False


class Request(NamedTuple):
    """The columns to read, by their positions in `Source.fields`."""

    numbers: Sequence[int]
    # Columns to read as categories or keys, each with the dictionary that numbers its values.
    labels: Sequence[tuple[int, Levels]] = ()
    # Blocks should have at least this many rows where the data allow, and may have more.
    min_rows: int = 1
    # Whether the first of a block's numbers may be `SparseRows`. Otherwise they are expanded.
    keeps_sparse: bool = False

    @property
    def width(self) -> int:
        """How many values a row brings, and at least 1."""
        return max(len(self.numbers) + len(self.labels), 1)


class Block(NamedTuple):
    """Consecutive rows. The arrays are read-only, and valid only until `work` returns."""

    n_rows: int
    # 1-D and 2-D arrays of any real dtype and stride whose columns, side by side, are the
    # requested numbers in order. NaN is missing.
    numbers: list[NDArray[Any]]
    # One int32 array for each requested label: positions in its `Levels`, or -1 for missing.
    labels: Sequence[NDArray[np.int32]] = ()

    def take(self, rows: range | NDArray[np.intp]) -> Block:
        """A view of a run of the rows, or a copy of those at ascending positions."""
        if isinstance(rows, range):
            run = slice(rows.start, rows.stop)
            numbers, labels = ([a[run] for a in part] for part in (self.numbers, self.labels))
            return Block(len(range(self.n_rows)[run]), numbers, labels)
        numbers = [
            a[rows] if isinstance(a, SparseRows) else take_rows(a, rows) for a in self.numbers
        ]
        return Block(len(rows), numbers, [take_rows(codes, rows) for codes in self.labels])


class Source(ABC):
    """A table of any size."""

    fields: Sequence[Field]
    # What the reader decided or skipped, for the user. It may grow during a scan.
    notes: Sequence[str] = ()
    # Known without a scan only for data in memory.
    n_rows: int | None = None
    # For a sparse matrix, how many entries it stores in an average row.
    entries_per_row: float | None = None
    # Whether `scan` can be called more than once.
    rereadable: bool = True
    # Whether a scan runs a query or the caller's code, so that even its first rows may be dear.
    is_computed: bool = False
    # Whether the names are the data's own, or x0, x1... made up from positions.
    named: bool = True
    # Whether blocks are large enough to hide the interpreter's time without a `min_rows`.
    sizes_blocks: bool = False
    # Whether they are one array, whose rows each lie together in memory.
    is_row_major: bool = False
    # The decimal mark, if the data are text that shows one.
    decimal: str | None = None
    # The positions in `fields` of each array that was passed beside the data. They come last.
    extra_fields: Mapping[str, range] = MappingProxyType({})

    @property
    def n_own(self) -> int:
        """How many of the fields are the data's own."""
        return len(self.fields) - sum(map(len, self.extra_fields.values()))

    @abstractmethod
    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        """Apply `work` to every block, on up to `threads` threads; yield the results in row order.

        Where blocks are cut does not depend on `threads`. `work` may be called on a block that is
        then discarded, so it must only return its result. A `RowError` that it raises comes out as
        a `GramfitError` that gives the row's place.
        """

    def scan_numbered(
        self, request: Request, work: Callable[[Block, int], Result], threads: int
    ) -> Iterator[Result]:
        """`scan`, which also gives `work` the count of rows before the block.

        That is known only once the earlier blocks are read, so each waits its turn as a copy.
        """

        def copied(block: Block) -> Block:
            return Block(
                block.n_rows, list(map(copy, block.numbers)), list(map(copy, block.labels))
            )

        def numbered(blocks: Iterator[Block]) -> Iterator[tuple[Block, int]]:
            count = 0
            for block in blocks:
                yield block, count
                count += block.n_rows

        def placed(task: tuple[Block, int]) -> Result:
            try:
                return work(*task)
            except RowError as error:
                raise error.at(f"row {task[1] + error.row} of the data, counted from 0") from None

        blocks = self.scan(request, copied, threads)
        try:
            yield from ordered_map(placed, numbered(blocks), max(1, threads // 2))
        finally:
            getattr(blocks, "close", tuple)()

    def look_for_values(self, positions: Iterable[int]) -> None:  # noqa: B027
        """Read on, if possible, to learn the kinds of those fields whose first rows are empty."""

    def explain_absence(self, name: str) -> str:
        """Why no field has this name, if the source can tell."""
        return ""

    def explain_missing(self, name: str) -> str:
        """After a scan: which text in this column was taken for missing but may be a level."""
        return ""

    def is_view(self, request: Request) -> bool:
        """Whether these blocks would only point into the data, so that their size costs nothing."""
        return False


class PartitionedSource(Source):
    """A table whose parts are on other machines. They are read where they lie, never scanned."""

    def scan(self, request: Request, work: Callable[[Block], Result], threads: int) -> NoReturn:
        raise GramfitError("Dask data cannot be one of several tables; join them with Dask first")

    @abstractmethod
    def reduce(
        self,
        work: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        request: Request,
        numbered: bool = False,
    ) -> Result:
        """Merge, in order, the results of `work` on each part. A part has the fields requested.

        If `numbered`, `work` is also given `first_row`, the count of rows before the part.
        The two functions and their results must pickle.
        """

    @abstractmethod
    def map_rows(
        self,
        work: Callable[[Source], NDArray[Any]],
        request: Request,
        shape: tuple[int, ...],
        names: list[str],
    ) -> Any:
        """A lazy collection of the values that `work` gives for each row of each part.

        One row's values have this shape or, side by side in a frame, these names.
        """


def columns_in(pieces: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    return [column for piece in pieces for column in (piece.T if piece.ndim == 2 else [piece])]


def check_units(name: str, first: str | None, second: str | None, places: tuple[str, str]) -> None:
    """A currency sign may be left off, but 20% is not 20, and $ is not €."""
    if first is None or second is None or first == second:
        return
    if "%" in (first, second) or (first and second):
        first, second = (f"with {unit}" if unit else "with no mark" for unit in (first, second))
        raise GramfitError(
            f"column {name!r} was written {first} in {places[0]}, but {second} in {places[1]}; "
            "write both alike"
        )


def read_twice() -> GramfitError:
    return GramfitError(
        "the data are a stream that has been read already; pass a file, a frame or a list of tables"
    )
