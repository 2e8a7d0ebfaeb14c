"""What one Python object in a column means, as a number and as a level."""

import datetime
import numbers
import sys
import unicodedata
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.protocol import Kind

Level = str | int | float | bool

_NUMBERS = (float, int, np.bool_, Decimal, numbers.Real)
_DATES = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, np.timedelta64)


def kind_of(value: Any) -> Kind:
    if isinstance(value, str | bytes):
        return "text" if value.strip() else "empty"
    if isinstance(value, _NUMBERS + _DATES + _DURATIONS):
        if value != value:  # NaN or NaT
            return "empty"
        return "date" if isinstance(value, _DATES) else "number"
    if isinstance(value, Enum):
        return "text"
    pandas_missing = getattr(sys.modules.get("pandas"), "NA", None)
    return "empty" if value is None or value is np.ma.masked or value is pandas_missing else "other"


def number_of(value: Any) -> float | None:
    """The number that a cell holds: NaN if it is missing, None if it holds something else."""
    kind = kind_of(value)
    if kind == "empty":
        return np.nan
    if kind == "date":
        return float(days(_instant(value)))
    if kind != "number":
        return None
    if isinstance(value, _DURATIONS):
        return float(days(np.timedelta64(value)))
    try:
        return float(value)
    except OverflowError:
        return np.inf


def level_of(value: Any) -> Level | None:
    """The one spelling of a category or key, so that it matches across sources; None if missing."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str.strip(value)) or None
    if isinstance(value, bytes):
        return level_of(decode_utf8(value))
    kind = kind_of(value)
    if kind == "empty":
        return None
    if kind == "other":
        raise GramfitError(f"a {type(value).__name__} cannot be a category or key: {value!r:.60}")
    if kind == "text":
        return level_of(value.name)
    if kind == "date":
        return str(np.datetime_as_string(_instant(value), unit="auto"))
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, _DURATIONS):
        value = number_of(value)
    return int(value) if abs(value) != np.inf and value == int(value) else float(value)


def decode_utf8(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        raise GramfitError(f"{text!r:.60} is not UTF-8 text; decode the column first") from None


def days(times: Any) -> Any:
    """NumPy times as days since 1970-01-01, or durations as days. NaT becomes NaN."""
    if times.dtype.kind == "M":
        if np.datetime_data(times.dtype)[0] in ("Y", "M"):  # these differ in length
            times = times.astype("M8[D]")
        times = times.view(times.dtype.str.replace("M", "m"))
    return times / np.timedelta64(1, "D")


def _instant(value: Any) -> np.datetime64:
    if hasattr(value, "to_datetime64"):  # keeps a pandas Timestamp's nanoseconds
        return value.to_datetime64()
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)
