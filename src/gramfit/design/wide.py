"""The short way for wide arrays and frames: to describe each column would outlast the fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design.arrays import Unlisted, design_of_arrays, named_term
from gramfit.design.choosing import NO_NAME
from gramfit.design.terms import Design, Factor, suits_dual
from gramfit.sources.arguments import own_columns
from gramfit.sources.frames import is_pandas
from gramfit.sources.polars import is_polars_frame
from gramfit.support.dtypes import FLOAT64

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Arrays = tuple[Design, NDArray[Any], NDArray[Any]]

POLARS_NUMBERS = {"Float32", "Float64"} | {f"{u}Int{n}" for u in ("", "U") for n in (8, 16, 32, 64)}


def wide_arrays(data: Any, y: Any, weights: Any, intercept: bool) -> Arrays | None:
    """The design that `choose` would work out, then x and y. None leaves the rest to `choose`."""
    is_frame = is_pandas(data) or is_polars_frame(data)
    if y is None or not (is_frame or type(data) is np.ndarray):
        return None
    if len(data.shape) != 2 or not suits_dual(*data.shape):
        return None
    if is_frame:
        return _of_frame(data, own_columns(data, y) or y, weights, intercept)
    design = design_of_arrays(data, y, weights, intercept, is_wide=True)
    return (design, data, y) if design else None


def _of_frame(frame: Any, y: Any, weights: Any, intercept: bool) -> Arrays | None:
    names = list(map(str, frame.columns.tolist() if is_pandas(frame) else frame.columns))
    if not _holds_numbers(frame) or any(map(NO_NAME.fullmatch, names)):
        return None
    x, response = frame.to_numpy(), "y"
    if isinstance(y, str) and y in names:
        response, at = y, names.index(y)
        x, y = x[:, :-1] if at == len(names) - 1 else np.delete(x, at, axis=1), x[:, at]
        del names[at]
    elif type(y).__name__ == "Series" and _holds_numbers(y) and _is_aligned(y, frame):
        response, y = y.name or "y", y.to_numpy()
    design = design_of_arrays(x, y, weights, intercept, is_wide=True)
    if design is None or type(response) is not str or own_columns(frame, weights):
        return None
    responses = (Factor(response, response),) if design.flat else design.responses
    others = [factor.name for factor in responses] + ["weights"] * (weights is not None)
    if len({*names, *others}) < len(names) + len(others) or not suits_dual(*x.shape):
        return None
    terms: Any = Unlisted(named_term, names, FLOAT64)
    return design._replace(terms=terms, responses=responses, unnamed_width=None), x, y


def _holds_numbers(data: Any) -> bool:
    dtypes = data.dtypes if len(data.shape) == 2 else [data.dtype]
    if is_pandas(data):
        return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(dtypes))
    return all(kind.__name__ in POLARS_NUMBERS for kind in set(map(type, dtypes)))


def _is_aligned(series: Any, frame: Any) -> bool:
    return not (is_pandas(series) and is_pandas(frame)) or series.index.equals(frame.index)
