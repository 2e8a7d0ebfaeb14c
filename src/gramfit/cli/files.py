"""The files that a command reads and writes."""

from __future__ import annotations

import csv
import datetime
import io
import os
import re
import stat
import sys
from argparse import Namespace
from collections.abc import Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

import gramfit
from gramfit._core.csv_write import format_rows
from gramfit.cli.arguments import READING_OPTIONS, given
from gramfit.errors import GramfitError, import_extra
from gramfit.sources.opening import open_source
from gramfit.sources.protocol import Source
from gramfit.support.files import replacing
from gramfit.support.parallel import ordered_map, thread_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMAGE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
DOTS_PER_INCH = 150
VALUES_PER_TASK = 1 << 16

STANDARD_INPUT, STANDARD_OUTPUT = 0, 1

# What a spreadsheet takes for a formula: = + - or @, then more, unless it is just a signed number.
_FORMULA = re.compile(r"\s*(?![-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)[-=+@－＝＋＠].", re.DOTALL)


def open_data(arguments: Namespace) -> Source:
    options = given(arguments, *READING_OPTIONS)
    if options:
        return gramfit.csv(arguments.files, **options)
    return open_source(arguments.files)


def output(path: str | None) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdout.buffer) if path in (None, "-") else replacing(path)


def refuse_overwriting(inputs: list[str], *outputs: str | None) -> None:
    """A slip of the hand must not replace the data with a model, or one result with another."""
    taken = {_identity(path, STANDARD_INPUT) for path in inputs} - {None}
    if _identity("-", STANDARD_OUTPUT) in taken:
        raise GramfitError("standard output is a file that this command reads; write to another")
    for path in filter(None, outputs):
        identity = _identity(path, STANDARD_OUTPUT)
        if identity and identity in taken:
            raise GramfitError(f"this command already uses {path}; write to another file")
        taken.add(identity)


def _identity(path: str, dash: int) -> Hashable:
    """The same for all names of one file. None for a pipe or a device, which holds no data."""
    path = os.path.expanduser(path)
    try:
        status = os.stat(dash if path == "-" else path)
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def write_table(columns: Mapping[str, Any], path: str | None, threads: int | None) -> None:
    """As CSV, with numbers that read back exactly. Lists of keys come before arrays of numbers."""
    keys = [values for values in columns.values() if isinstance(values, list)]
    numbers = list(columns.values())[len(keys) :]

    def line(cells: Iterable[Any]) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerow(map(as_cell, cells))
        return text.getvalue().removesuffix("\r\n").encode(errors="backslashreplace")

    def text_of(rows: slice) -> bytes:
        values = np.stack([column[rows] for column in numbers], axis=1, dtype=np.float64)
        text = bytes(format_rows(values, ord(","), ord("."), b"", b"\n"))
        if not keys:
            return text
        starts = map(line, zip(*(column[rows] for column in keys), strict=True))
        return b"".join(map(b",".join, zip(starts, text.splitlines(keepends=True), strict=True)))

    step = max(1, VALUES_PER_TASK // len(numbers))
    tasks = (slice(start, start + step) for start in range(0, len(numbers[0]), step))
    with output(path) as out:
        out.write(line(columns) + b"\n")
        out.writelines(ordered_map(text_of, tasks, thread_count(threads)))


def as_cell(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a name or a key as a formula."""
    if isinstance(cell, datetime.date):
        return cell.isoformat()
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def prepare_image(path: str) -> None:
    """Find what would stop a picture before the data are read, and ask for no window."""
    if _image_format(path) not in IMAGE_FORMATS:
        endings = ", ".join(f".{ending}" for ending in IMAGE_FORMATS)
        raise GramfitError(f"--plot needs a file name that ends in one of {endings}, not {path!r}")
    import_extra("matplotlib", "plot").use("agg")


def write_image(figure: Figure, path: str) -> None:
    with replacing(path) as out:
        figure.savefig(out, format=_image_format(path), dpi=DOTS_PER_INCH)


def _image_format(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()
