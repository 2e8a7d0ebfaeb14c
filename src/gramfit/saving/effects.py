"""Absorbed effects as JSON, and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.estimators.effects import Effects
from gramfit.saving.arrays import (
    Json,
    decode_array,
    decode_levels,
    encode_array,
    encode_levels,
    require,
)
from gramfit.sources.keys import KeyNumbering
from gramfit.sources.levels import Levels
from gramfit.sums.effects import row_width

if TYPE_CHECKING:
    from gramfit.design.terms import Design

_COUNTS = ("n", "n_singletons", "n_levels")


def encode_effects(effects: Effects, design: Design) -> Json:
    """Levels are written once for each column, and only those of the rows that were fitted."""
    width = effects.norms.shape[1] + 1
    codes = [numbering.codes.astype(np.int64) for numbering in effects.levels]
    levels = {}
    for name, known in design.dictionaries.items():
        own = [
            table[factor.index(name) - len(factor)]
            for factor, table in zip(design.absorbed, codes, strict=True)
            if name in factor
        ]
        used, first = np.unique(np.concatenate(own), return_index=True)
        order = np.argsort(first)  # as they appear, which does not vary between runs
        levels[name], positions = encode_levels(known.values_of(used[order])), np.argsort(order)
        for column in own:
            column[:] = positions[np.searchsorted(used, column)]
    return {
        "levels": levels,
        "codes": list(map(encode_array, codes)),
        "values": [encode_array(table[:, :width]) for table in effects.values],
        "means": encode_array(effects.means[:, :width]),
        **{
            name: encode_array(getattr(effects, name))
            for name in ("norms", "noise", "root_tss", *_COUNTS)
        },
    }


def decode_effects(saved: Json, design: Design) -> Effects:
    m, n_groups = len(design.responses), len(design.groups) if design.groups else 1
    k = len(design.columns) + m
    known = {name: Levels(decode_levels(levels)) for name, levels in saved["levels"].items()}

    def padded(array: Json, length: int) -> Any:
        return np.pad(decode_array(array, (length, k + 1)), [(0, 0), (0, row_width(k) - k - 1)])

    numberings, values = [], []
    for factor, array, table in zip(design.absorbed, saved["codes"], saved["values"], strict=True):
        levels = [None] * bool(design.by) + [known[name] for name in factor]
        codes = decode_array(array, (len(levels), int(array["shape"][1])), dtype=np.int64)
        limits = [[n_groups if own is None else len(own)] for own in levels]
        require(((codes >= 0) & (codes < limits)).all(), "an absorbed level is unknown")
        numberings.append(KeyNumbering(levels, codes.astype(np.int32)))
        values.append(padded(table, len(numberings[-1])))
    shapes = {"norms": (k,), "noise": (k,), "root_tss": (m,), "n": (), "n_singletons": ()}
    by_group = {
        name: decode_array(
            saved[name], (n_groups, *shape), dtype=np.int64 if name in _COUNTS else float
        )
        for name, shape in (shapes | {"n_levels": (len(values),)}).items()
    }
    return Effects(numberings, values, padded(saved["means"], n_groups), **by_group)
