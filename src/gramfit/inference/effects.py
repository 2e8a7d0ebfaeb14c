"""The absorbed effects of one fit, by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.sources.keys import key_order

if TYPE_CHECKING:
    from gramfit.inference.record import FitRecord


def named_effects(record: FitRecord) -> dict[str, dict[Any, Any]]:
    """The effects on the responses, less those on the regressors times their slopes."""
    if (effects := record.effects) is None:
        return {}
    design = record.design
    combination = np.vstack([-np.nan_to_num(record.solution.coef), np.eye(len(design.responses))])
    keys, values = [], []
    for names, numbering, table in zip(
        design.absorbed, effects.levels, effects.values, strict=True
    ):
        kept = np.flatnonzero(~np.isnan(table[:, 0]))
        levels = [design.dictionaries[name] for name in names]
        declared = [design.orders.get(name, ()) for name in names]
        kept = kept[key_order(levels, list(numbering.codes[:, kept]), declared)]
        columns = [
            own.values_of(codes)
            for own, codes in zip(levels, numbering.codes[:, kept], strict=True)
        ]
        keys.append(columns[0] if len(columns) == 1 else list(zip(*columns, strict=True)))
        values.append(table[kept, : len(combination)] @ combination)
    values[0] += effects.means[0, : len(combination)] @ combination
    for later in values[1:]:
        values[0] += later[0]
        later -= later[0].copy()
    return {
        name: dict(zip(own, found[:, 0].tolist() if design.flat else found, strict=True))
        for name, own, found in zip(design.absorbed_names, keys, values, strict=True)
    }
