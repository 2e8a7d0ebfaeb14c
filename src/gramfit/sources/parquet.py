"""Parquet files, decoded by pyarrow a row group at a time, and only in the columns used."""

from __future__ import annotations

import binascii
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from gramfit.errors import GramfitError, import_extra
from gramfit.sources.arrow import arrow_table
from gramfit.sources.orders import DeclaredOrder, declarations_of
from gramfit.sources.protocol import Block, Field, Request, Result, Source
from gramfit.sources.streams import ColumnMatcher, OpenEnded
from gramfit.support.parallel import ordered_map

if TYPE_CHECKING:
    from gramfit.sources.orders import Declaration

# Decoded at a time, whatever the size of a row group. Smaller groups go several to a task.
BATCH_VALUES = 1 << 19
MIN_BATCH_ROWS = 1 << 12
READ_BUFFER_BYTES = 1 << 16


class ParquetSource(Source):
    """One or more files as one table, with their columns matched by name."""

    def __init__(self, files: list[Any]) -> None:
        self._first, self._others = _File(files[0]), files[1:]
        self._kinds = OpenEnded(self._fields_of(self._first))
        self.fields = self._kinds.fields if self._others else self._fields_of(self._first)

    def look_for_values(self, positions: Iterable[int]) -> None:
        self._kinds.settle(positions, map(self._fields_of, map(_File, self._others)))

    def _fields_of(self, file: _File) -> list[Field]:
        """A file's fields, with the categories that all the files declare."""
        first, others = self._first, self._others

        def declarations(name: str) -> Iterator[Declaration]:
            for each in chain([first], map(_File, others)):
                yield from each.declarations(name)

        return [
            field._replace(order=DeclaredOrder(partial(declarations, field.name)))
            if isinstance(field.order, DeclaredOrder)
            else field
            for field in file.fields
        ]

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        def tasks() -> Iterator[Callable[[], list[Result]]]:
            matcher = ColumnMatcher(request, self.fields)
            for number in range(1 + len(self._others)):
                file = _File(self._others[number - 1]) if number else self._first
                own = matcher.request_for(file.fields, file.name)
                spans = list(file.spans(own))
                by_column = len(spans) * (1 + len(self._others)) < threads
                for groups, first_row in spans:
                    yield partial(file.read, groups, first_row, own, work, by_column)

        for results in ordered_map(lambda task: task(), tasks(), threads):
            yield from results


class _File:
    def __init__(self, file: Any) -> None:
        pyarrow = import_extra("pyarrow", "parquet")
        is_path = isinstance(file, str | os.PathLike)
        self.name = os.fspath(file) if is_path else str(getattr(file, "name", "the file"))
        # Each task opens a path for itself. An open file has one position, which pyarrow guards.
        self._shared = None if is_path else pyarrow.PythonFile(file, mode="r")
        self._metadata: Any = None
        with self._open() as reader:
            self._metadata, schema = reader.metadata, reader.schema_arrow
            self.fields = list(arrow_table(pyarrow.Table.from_batches([], schema), None).fields)
            leaves = {path[0]: leaf for leaf, path in enumerate(reader.reader.column_paths)}
            # Parquet gives categories that are not text back as plain values.
            written = schema
            if stored := (self._metadata.metadata or {}).get(b"ARROW:schema"):
                written = pyarrow.ipc.read_schema(pyarrow.py_buffer(binascii.a2b_base64(stored)))
        categorical = {f.name for f in written if pyarrow.types.is_dictionary(f.type)}
        self._groups = [self._metadata.row_group(i) for i in range(self._metadata.num_row_groups)]
        # The leaf of each column that declares an order.
        self.ordered = {
            f.name: leaves[f.name] for f in self.fields if isinstance(f.order, DeclaredOrder)
        }
        for position, field in enumerate(self.fields):
            if field.kind != "other" and self._is_all_null(leaves[field.name]):
                self.fields[position] = field._replace(kind="empty")
            elif field.name in categorical:
                self.fields[position] = field._replace(kind="text", order=DeclaredOrder(tuple))

    def declarations(self, name: str) -> Iterator[Declaration]:
        """A column's categories in each row group. They come whole with its first row."""
        if name not in self.ordered:
            return
        with self._open(buffer_size=READ_BUFFER_BYTES, pre_buffer=False) as reader:
            for number, group in enumerate(self._groups):
                if group.column(self.ordered[name]).has_dictionary_page:
                    for batch in islice(reader.iter_batches(1, [number], [name], False), 1):
                        yield from declarations_of(arrow_table(batch, None).fields[0])

    def _is_all_null(self, leaf: int) -> bool:
        return self._metadata.num_rows > 0 and all(
            getattr(group.column(leaf).statistics, "null_count", None) == group.num_rows
            for group in self._groups
        )

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        pyarrow = import_extra("pyarrow", "parquet")
        parquet = import_extra("pyarrow.parquet", "parquet")
        try:
            with ExitStack() as stack:
                path = os.path.expanduser(self.name)
                # OSFile, because pyarrow would take a bare name like s3://... for an address.
                handle = self._shared or stack.enter_context(pyarrow.OSFile(path))
                yield parquet.ParquetFile(handle, metadata=self._metadata, **options)
        except (OSError, pyarrow.ArrowException) as error:
            raise GramfitError(f"{self.name} cannot be read as Parquet: {error}") from None

    def spans(self, request: Request) -> Iterator[tuple[range, int]]:
        """The row groups of each task, and the row at which they start."""
        start = first_row = n_rows = 0
        for end, group in enumerate(self._groups, 1):
            n_rows += group.num_rows
            if n_rows >= _batch_rows(request) or end == len(self._groups):
                yield range(start, end), first_row
                start, first_row, n_rows = end, first_row + n_rows, 0

    def read(
        self,
        groups: range,
        first_row: int,
        request: Request,
        work: Callable[[Block], Result],
        threads_by_column: bool,
    ) -> list[Result]:
        labels = [position for position, _ in request.labels]
        names = list(dict.fromkeys(self.fields[p].name for p in [*request.numbers, *labels]))
        # Text is mostly stored as a dictionary, and is far quicker to read as one.
        text = [self.fields[p].name for p in labels if self.fields[p].kind == "text"]
        matcher = ColumnMatcher(request, self.fields)
        results: list[Result] = []
        with self._open(
            read_dictionary=text, buffer_size=READ_BUFFER_BYTES, pre_buffer=False
        ) as reader:
            for batch in reader.iter_batches(
                _batch_rows(request), groups, names, threads_by_column
            ):
                table = arrow_table(batch, None)
                own = matcher.request_for(table.fields, self.name)
                try:
                    results += table.scan_from(first_row, own, work, 1)
                except GramfitError as error:
                    raise GramfitError(f"{self.name}, {error}") from None
                first_row += table.n_rows
        return results


def _batch_rows(request: Request) -> int:
    return max(BATCH_VALUES // request.width, MIN_BATCH_ROWS)
