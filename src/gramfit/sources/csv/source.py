"""One or several CSV files as a `Source`."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import IO, Any, Literal, TypeVar

import numpy as np

from gramfit._core.csv_numbers import UNITS
from gramfit.errors import GramfitError
from gramfit.sources.csv.columns import UNDECIDED, CsvColumn, judge_columns
from gramfit.sources.csv.inputs import Input
from gramfit.sources.csv.labels import Labels, refuse_merged
from gramfit.sources.csv.layout import FileLayout, read_layout
from gramfit.sources.csv.options import CsvOptions, option
from gramfit.sources.csv.records import Records, excerpt
from gramfit.sources.csv.scan import Scan, Work, Workspace
from gramfit.sources.csv.values import Values
from gramfit.sources.protocol import Block, Field, Request, Source
from gramfit.support import progress
from gramfit.support.parallel import thread_count
from gramfit.support.spelling import fold

Result = TypeVar("Result")
File = str | os.PathLike[str] | IO[Any]


def csv(
    files: File | Sequence[File],
    *,
    sep: str | None = None,
    quote: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    skip: int | None = None,
    footer: int | None = None,
    rows: int | None = None,
    comment: str | None = None,
    encoding: str = "utf-8",
    na: str | float | Iterable[str | float] = (),
    not_na: str | Iterable[str] = (),
    text: str | Iterable[str] = (),
    numeric: str | Iterable[str] = (),
    date_format: str | None = None,
    totals: Literal["drop", "keep"] | None = None,
) -> "CsvSource":
    """Delimited text with reading options, to pass wherever gramfit takes data.

    Only the head is read here. An option left as None is worked out from it.

    Args:
        files: A path, "-" for standard input, an open file, or a list of them that make one table.
            gzip, bzip2 and xz are unpacked.
        sep: The separator: one character, "tab", or "space" for runs of spaces and tabs.
        quote: The quote character, or "" if quotes are ordinary text.
        decimal: The decimal mark, "." or ",". The other may separate thousands.
        header: Whether the table's first line holds the column names.
        skip: The number of lines above the table.
        footer: The number of lines below the table, not counting blank ones.
        rows: The number of rows in the table. Whatever follows them is not read.
        comment: The mark that starts a line to skip, such as "#"; or "" if there are no comments.
        encoding: The name of one of Python's codecs.
        na: More markers of a missing value. A number matches by value, however it is spelled.
        not_na: Markers such as "NA" that are real levels in a category or key.
        text: Columns to read as categories, whatever their cells look like.
        numeric: Columns to read as numbers, whatever their first cells look like.
        date_format: A `strptime` pattern, such as "%d/%m/%Y", for dates that are not ISO 8601.
        totals: "drop" or "keep" rows of totals, which are otherwise an error.
    """
    given = locals()
    options = CsvOptions(*(given[name] for name in CsvOptions._fields)).checked()
    origins = list(files) if isinstance(files, list | tuple) else [files]
    if not origins:
        raise GramfitError("the list of files is empty")
    return CsvSource([Input(origin, options.encoding) for origin in origins], options)


class CsvSource(Source):
    """The first file gives the columns. The others' are matched to them by name."""

    sizes_blocks = True

    def __init__(self, inputs: list[Input], options: CsvOptions) -> None:
        self.inputs, self.options = inputs, options
        self.layouts = layouts = [read_layout(source, options) for source in inputs]
        for source, layout in zip(inputs, layouts, strict=True):
            width, first_width = len(layout.columns), len(layouts[0].columns)
            if layout.header.cells is None and width != first_width:
                raise GramfitError(
                    f"{source.name} has {width} columns and {inputs[0].name} has {first_width}, "
                    "and there is no header to match them by"
                )
        self.file_of = {layout: file for file, layout in enumerate(layouts)}
        # For each file, where each of the first file's columns is in it.
        self.places = [_places(layouts[0].columns, layout.columns) for layout in layouts]
        _reconcile(layouts, self.places)
        self.fields: list[Field] = list(map(_field, self.layouts[0].columns))
        self.decimal = chr(layouts[0].decimal) if layouts[0].decimal else None
        self._doubt = layouts[0].header.doubt
        self._markers_met: dict[str, set[str]] = {}
        self.rereadable = all(source.rereadable for source in inputs)
        self.named = layouts[0].header.cells is not None
        self._taken_for_empty: set[int] = set()  # in a pipe, where that cannot be checked ahead
        self.notes: list[str] = []
        self._noted: set[str] = set()
        for source, layout in zip(inputs, layouts, strict=True):
            self._note(source, *layout.header.notes)

    def __repr__(self) -> str:
        return f"gramfit.csv({[source.name for source in self.inputs]})"

    def explain_absence(self, name: str) -> str:
        layout = self.layouts[0]
        line = layout.header.other_names.get(fold(name))
        if line is None or self.options.header is False:
            return layout.header.doubt
        advice = option("skip", line - 1) + f" and {option('header', True)}" * (not self.named)
        return (
            f"it stands on line {line} of {self.inputs[0].name}, which was not taken for the "
            f"header; to take the names from that line, pass {advice}"
        )

    def explain_missing(self, name: str) -> str:
        markers = sorted(self._markers_met.get(name, ()))
        if len(markers) == 1:
            advice = f"if it is a level, pass {option('not_na', markers[0])}"
            return f"{markers[0]!r} was read as missing; {advice}"
        advice = "name any that are levels in not_na= (--not-na)"
        return f"{', '.join(map(repr, markers))} were read as missing; {advice}" if markers else ""

    def look_for_values(self, positions: Iterable[int]) -> None:
        positions = list(positions)
        # A header that may be a row stands once a column is picked from it, and not before.
        if self._doubt and len(positions) >= sum(bool(field.name) for field in self.fields):
            raise GramfitError(self._doubt)
        self._doubt = ""
        empty = [field for field in positions if self.fields[field].kind == "empty"]
        if not empty or all(layout.is_whole for layout in self.layouts):
            return
        if not self.rereadable:
            self._taken_for_empty.update(empty)
            return
        judgements = self.scan_text(
            Request([]), lambda _, *text: self._judge(empty, *text), thread_count(), "keep"
        )
        with closing(judgements):
            for found in judgements:
                for field, column in found.items():
                    if self.fields[field].kind == "empty":
                        self._set_column(field, column)
                if all(self.fields[field].kind != "empty" for field in empty):
                    break

    def _judge(self, fields: list[int], records: Records, values: Values) -> dict[int, CsvColumn]:
        """The kinds of some of the `fields` in these rows."""
        places = self.places[self.file_of[values.layout]]
        present = {field: place for field in fields if (place := places[field]) is not None}
        cells = records.cells(list(present.values()))
        found, _ = judge_columns([""] * len(cells), records, cells, self.options.date_format)
        return dict(zip(present, found, strict=True))

    def _set_column(self, field: int, column: CsvColumn) -> None:
        self.fields[field] = _field(column._replace(name=self.fields[field].name))
        for layout, places in zip(self.layouts, self.places, strict=True):
            if (place := places[field]) is not None:
                layout.columns[place] = column._replace(name=layout.columns[place].name)

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        left_out = sorted(self._taken_for_empty.difference(request.numbers))

        def checked(block: Block, records: Records, values: Values) -> Result:
            for field, column in self._judge(left_out, records, values).items() if left_out else ():
                if column.kind == "number":
                    name = self.fields[field].name
                    raise GramfitError(
                        f"column {excerpt(name)} was left out as empty, but has numbers further "
                        f"down; name the columns to use, or pass {option('numeric', name)}"
                    )
            return work(block)

        return self.scan_text(request, checked, threads, self.options.totals)

    def scan_text(
        self, request: Request, work: Work, threads: int, totals: str | None
    ) -> Generator[Any, None, None]:
        """Like `scan`, but `work` is also given the text of the block and its reader."""
        names = [(field, self.fields[field].name, levels) for field, levels in request.labels]
        labels = [(field, Labels(name, levels, self.options)) for field, name, levels in names]
        for _, column in labels:
            column.markers_met = self._markers_met.setdefault(column.name, set())
        readers = [self._values(file, request.numbers, labels) for file in range(len(self.inputs))]
        sizes = [source.size or 0 for source in self.inputs]
        workspace, done = Workspace(), 0
        with progress.reading(sum(sizes) if all(sizes) else None) as show:
            for source, values, size in zip(self.inputs, readers, sizes, strict=True):
                scan = Scan(source, values, work, totals, workspace)
                for result, position in scan.results(request.min_rows, threads):
                    show(done + position)
                    if scan.is_done and values is readers[-1]:
                        refuse_merged(labels)  # before the last rows, which may be the only ones
                    yield result
                done += size
                self._note(source, *scan.notes)
                self.decimal = self.decimal or (chr(values.decimal) if values.decimal else None)
        refuse_merged(labels)

    def _values(self, file: int, fields: Sequence[int], keys: list[tuple[int, Labels]]) -> Values:
        source, layout = self.inputs[file], self.layouts[file]
        numbers = [self.place(file, field) for field in fields]
        labels = [(self.place(file, field), column) for field, column in keys]
        for place in numbers + [place for place, _ in labels]:
            name, form = layout.columns[place].name, layout.columns[place].form
            if "\ufffd" in name:
                problem = f"the column name {excerpt(name)} is {self.options.undecodable}"
                raise GramfitError(f"{source.name}: {problem}")
            if form > 0:
                self._note(source, f"read {excerpt(name)} as written, without its {UNITS[form]}")
        return Values(layout, numbers, labels)

    def place(self, file: int, field: int) -> int:
        """Where one of the `fields` is in a file."""
        place = self.places[file][field]
        if place is None:
            name = excerpt(self.fields[field].name)
            names = ", ".join(excerpt(column.name) for column in self.layouts[file].columns[:10])
            raise GramfitError(
                f"{self.inputs[file].name} must have one column {name}, "
                f"as {self.inputs[0].name} has; its columns start with {names}"
            )
        return place

    def _note(self, source: Input, *notes: str) -> None:
        prefix = f"{source.name}: " * (len(self.inputs) > 1)
        new = [prefix + note for note in notes if prefix + note not in self._noted]
        self.notes += new
        self._noted.update(new)


def _field(column: CsvColumn) -> Field:
    unit = UNITS[column.form] if column.kind == "number" else None
    dtype = np.dtype(bool if column.is_boolean else float)
    return Field(column.name, column.kind, dtype, unit, is_local=column.is_local)


def _places(wanted: list[CsvColumn], columns: list[CsvColumn]) -> list[int | None]:
    if [column.name for column in wanted] == [column.name for column in columns]:
        return list(range(len(wanted)))
    exact: dict[str, list[int]] = {}
    near: dict[str, list[int]] = {}
    for place, column in enumerate(columns):
        exact.setdefault(column.name, []).append(place)
        near.setdefault(fold(column.name), []).append(place)
    found = [exact.get(column.name) or near.get(fold(column.name), []) for column in wanted]
    return [places[0] if len(places) == 1 else None for places in found]


def _reconcile(layouts: list[FileLayout], places: list[list[int | None]]) -> None:
    """Make the files read as one would: a column has the kind that it first shows."""
    for field_places in zip(*places, strict=True):
        pairs = zip(layouts, field_places, strict=True)
        present = [(layout.columns, place) for layout, place in pairs if place is not None]
        first = next((c[p] for c, p in present if c[p].kind != "empty"), None)
        for columns, place in present:
            column = columns[place]
            if first and (column.kind != first.kind or column.kind == "number"):
                columns[place] = first._replace(name=column.name)
    proofs = {(layout.dialect.sep, layout.decimal) for layout in layouts if layout.decimal}
    for layout in layouts:  # commas and semicolons each suggest a country of origin
        sep = layout.dialect.sep
        marks = {mark for other_sep, mark in proofs if other_sep == sep or sep not in b",;"}
        layout.decimal = layout.decimal or (marks.pop() if len(marks) == 1 else UNDECIDED)
