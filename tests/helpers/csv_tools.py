"""Reading whole CSV sources, for the tests of the reader."""

import io
from contextlib import contextmanager
from unittest import mock

import numpy as np

import gramfit
from gramfit.sources.csv import inputs, layout, scan
from gramfit.sources.levels import Levels
from gramfit.sources.protocol import Request


def opened(text, /, **options):
    return gramfit.csv(io.BytesIO(text.encode() if isinstance(text, str) else text), **options)


def read(source, numbers=None, labels=(), threads=2, as_text=False):
    """Columns by name as lists, with None for missing; by default, all numeric ones."""
    names = [field.name for field in source.fields]
    if numbers is None:
        numbers = [field.name for field in source.fields if field.kind == "number" and field.name]
    levels = [Levels(as_text=as_text) for _ in labels]
    request = Request(
        [names.index(name) for name in numbers],
        [(names.index(name), found) for name, found in zip(labels, levels, strict=True)],
    )

    def copy(block):
        return [*np.array(block.numbers[0].T if numbers else []), *block.labels]

    blocks = list(source.scan(request, copy, threads))
    columns = [np.concatenate(parts).tolist() for parts in zip(*blocks, strict=True)]
    columns = columns or [[] for _ in (*numbers, *labels)]
    table = {
        name: [None if value != value else value for value in column]
        for name, column in zip(numbers, columns, strict=False)
    }
    for name, found, codes in zip(labels, levels, columns[len(numbers) :], strict=True):
        table[name] = [found.values[code] if code >= 0 else None for code in codes]
    return table


@contextmanager
def tiny_buffers(piece=64, last=60, head=512, look_behind=16):
    """Makes a small file cross many boundaries."""
    with (
        mock.patch.multiple(inputs, PIECE_BYTES=piece, LAST_CHUNK_BYTES=last),
        mock.patch.multiple(layout, HEAD_BYTES=head, WIDE_HEAD_BYTES=head),
        mock.patch.multiple(scan, LOOK_BEHIND_BYTES=look_behind),
    ):
        yield
