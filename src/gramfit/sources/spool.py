"""A second pass over data that can be read only once, such as a pipe or an iterator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit.errors import GramfitError, RowError
from gramfit.sources.keys import Translation
from gramfit.sources.protocol import Block, Request, Result, Source, columns_in, read_twice
from gramfit.support.parallel import ordered_map

if TYPE_CHECKING:
    from numpy.typing import NDArray


class SpooledBlock(NamedTuple):
    first_row: int
    n_rows: int
    # Of each column: the numbers, then the labels' codes.
    dtypes: list[np.dtype[Any]]


class Spool(Source):
    """Copies the columns of the first scan to a temporary file, from which later scans read.

    The file is private and has no name, so it goes with the process however that ends.
    """

    is_computed = True

    def __init__(self, source: Source) -> None:
        self._source = source
        self._file: IO[bytes] | None = None
        self.fields, self.notes, self.named = source.fields, source.notes, source.named
        self.sizes_blocks, self.decimal = source.sizes_blocks, source.decimal
        self._stored: Request | None = None
        self._blocks: list[SpooledBlock] = []

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # what a full disk left unwritten is of no use now
                self._file.close()

    def look_for_values(self, positions: Iterable[int]) -> None:
        if not self._file:
            self._source.look_for_values(positions)
            self.fields = self._source.fields

    def explain_absence(self, name: str) -> str:
        return self._source.explain_absence(name)

    def explain_missing(self, name: str) -> str:
        return self._source.explain_missing(name)

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        return (self._replay if self._file else self._record)(request, work, threads)

    def _record(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        def work_and_copy(block: Block) -> tuple[Result, int, list[NDArray[Any]]]:
            columns = [*columns_in(block.numbers), *block.labels]
            return work(block), block.n_rows, [np.array(column) for column in columns]

        first_row = 0
        for result, n_rows, columns in self._source.scan(request, work_and_copy, threads):
            self._write(columns)
            self._blocks.append(SpooledBlock(first_row, n_rows, [c.dtype for c in columns]))
            first_row += n_rows
            yield result
        self._write([])
        self._stored, self.fields, self.notes = request, self._source.fields, self._source.notes

    def _write(self, columns: list[NDArray[Any]]) -> None:
        import tempfile

        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(column.data for column in columns)
            self._file.flush()
        except OSError as error:
            raise GramfitError(
                f"the rows of a stream are kept for a second pass, but {tempfile.tempdir} cannot "
                f"take them ({error.strerror}); set TMPDIR to a folder with room, or fit a file"
            ) from None

    def _replay(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        stored, file = self._stored, self._file
        if not stored or not file or not set(request.numbers) <= set(stored.numbers):
            raise read_twice()
        column_of = {position: column for column, position in enumerate(stored.numbers)}
        labels = []
        for position, levels in request.labels:
            # A column may have been read both as written and as numbers.
            choices = {
                known.as_text: (column, Translation(known, levels))
                for column, (at, known) in enumerate(stored.labels, len(stored.numbers))
                if at == position
            }
            if not choices:
                raise read_twice()
            labels.append(choices.get(levels.as_text) or choices[not levels.as_text])

        def read(place: SpooledBlock) -> tuple[SpooledBlock, list[NDArray[Any]]]:
            sizes = (place.n_rows * dtype.itemsize for dtype in place.dtypes)
            return place, list(map(np.frombuffer, map(file.read, sizes), place.dtypes))

        def run(task: tuple[SpooledBlock, list[NDArray[Any]]]) -> Result:
            place, columns = task
            numbers = [columns[column_of[position]] for position in request.numbers]
            codes = [translate(columns[column]) for column, translate in labels]
            try:
                return work(Block(place.n_rows, numbers, codes))
            except RowError as error:
                raise error.at(f"row {place.first_row + error.row}") from None

        file.seek(0)
        return ordered_map(run, map(read, self._blocks), threads)
