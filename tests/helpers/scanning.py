"""Reads a whole source back into plain arrays, for comparison with what went in."""

import numpy as np

from gramfit.sources.levels import Levels
from gramfit.sources.opening import open_source
from gramfit.sources.protocol import Request


def positions(source, names):
    known = [field.name for field in source.fields]
    return [known.index(name) for name in names]


def read_numbers(data, names=None, min_rows=1000, threads=2):
    source = open_source(data)
    wanted = range(len(source.fields)) if names is None else positions(source, names)

    def copy(block):
        rows = np.column_stack([piece.astype(float) for piece in block.numbers])
        assert rows.shape == (block.n_rows, len(wanted))
        return rows

    blocks = source.scan(Request(wanted, min_rows=min_rows), copy, threads)
    return np.vstack([np.empty((0, len(wanted))), *blocks])


def read_labels(data, name, min_rows=1000, threads=2):
    source, levels = open_source(data), Levels()
    request = Request([], [(positions(source, [name])[0], levels)], min_rows)

    def copy(block):
        assert block.labels[0].dtype == np.int32
        return block.labels[0].tolist()

    codes = [code for block in source.scan(request, copy, threads) for code in block]
    return [None if code == -1 else levels.values[code] for code in codes]


def kinds(data):
    return {field.name: field.kind for field in open_source(data).fields}
