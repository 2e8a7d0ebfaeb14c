"""Arrays and levels as JSON, and back."""

from __future__ import annotations

import base64
import math
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.sources.levels import Level, level_of
from gramfit.support.spelling import level_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

Json = dict[str, Any]


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def encode_array(array: Any) -> Json:
    array = np.asarray(array)
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {"shape": array.shape, "type": array.dtype.name, "data": base64.b64encode(data).decode()}


def decode_array(saved: Json, *shapes: tuple[int, ...], dtype: type = np.float64) -> NDArray[Any]:
    """The array, provided that it has this type and one of these shapes."""
    shape = tuple(saved["shape"])
    stored: np.dtype[Any] = np.dtype(dtype).newbyteorder("<")
    require(shape in shapes and saved["type"] == stored.name, "an array does not fit the terms")
    data = base64.b64decode(saved["data"], validate=True)
    return np.frombuffer(data, stored).reshape(shape).astype(dtype)


def encode_levels(levels: Any) -> list[Any]:
    """JSON has neither infinities nor dates, so each is written as a list of its name."""
    return [
        [level_name(level)]
        if isinstance(level, date | np.datetime64) or level in (math.inf, -math.inf)
        else level
        for level in levels
    ]


def decode_levels(saved: list[Any]) -> list[Level]:
    def special(name: str) -> Any:
        if name.endswith("inf"):
            return float(name)
        moment = np.datetime64(name)
        return moment.astype("M8[us]").item() if is_timed else level_of(moment)

    require(set(map(type, saved)) <= {str, int, float, bool, list}, "a level is invalid")
    # Midnight is written as a date, so a time of day on any level makes them all times.
    is_timed = any("T" in level[0] for level in saved if isinstance(level, list))
    return [special(*level) if isinstance(level, list) else level for level in saved]
