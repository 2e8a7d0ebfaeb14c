"""Grouped fits as the content of a saved file."""

from __future__ import annotations

import math
import os

import numpy as np

from gramfit.estimators.stacked import StackedSolution, empty_values
from gramfit.many.grouped import GroupedFit
from gramfit.many.grouping import GroupedSums
from gramfit.models.saving import (
    Json,
    decode_array,
    decode_design,
    decode_remarks,
    decode_sums,
    encode_array,
    encode_design,
    encode_sums,
    require,
    write,
)
from gramfit.sums.stacked import N_USED, SumsStack, record_size


def save(fits: GroupedFit, path: str | os.PathLike[str]) -> None:
    sums = fits._sums
    content = {
        "design": encode_design(sums.design),
        # JSON has no infinity, so that key is written as a list of its name.
        "keys": [
            [name, [[str(key)] if key in (math.inf, -math.inf) else key for key in column]]
            for name, column in sums.keys.items()
        ],
        "notes": sums.notes,
        "cautions": fits.notes[len(sums.notes) :],
        "n_dropped": sums.n_dropped,
        "missing": list(sums.missing.items()),
        "lacking": sums.lacking,
        "drops": encode_array(sums.drops),
        "records": encode_array(sums.stack.records),
        "apart": [[at, encode_sums(part)] for at, part in sorted(sums.stack.unpacked.items())],
        "figures": encode_array(fits._figures.values),
    }
    write(path, "groups", content)


def decode(saved: Json) -> GroupedFit:
    design = decode_design(saved["design"])
    p, m = len(design.columns), len(design.responses)
    keys = {
        str(name): [float(*key) if isinstance(key, list) else key for key in column]
        for name, column in saved["keys"]
    }
    [count] = {len(column) for column in keys.values()}
    apart = {int(at): decode_sums(part, p, m, square=True) for at, part in saved["apart"]}
    require(all(0 <= at < count for at in apart), "a group is unknown")
    records = decode_array(saved["records"], (count, record_size(1 + p + m)))
    n_used = records[:, N_USED]
    require(((n_used >= 0) & (n_used < 2**53)).all(), "a count of rows is invalid")
    lacking = tuple(map(str, saved["lacking"]))
    drops = decode_array(saved["drops"], (count, 0), (count, 1 + len(lacking)), dtype=np.int64)
    stack, n_dropped = SumsStack(1 + p + m, records, apart), int(saved["n_dropped"])
    sums = GroupedSums(design, keys, stack, drops, lacking, n_dropped, *decode_remarks(saved))
    shape = empty_values(count, stack.width, m, design.intercept).shape
    values = decode_array(saved["figures"], shape)
    figures = StackedSolution(values, m, design.intercept, 0.0, design.dtypes, stack)
    return GroupedFit(sums, figures, [*sums.notes, *map(str, saved["cautions"])])
