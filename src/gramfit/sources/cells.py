"""What one Python object in a column is, and the number that it holds."""

import datetime
import numbers
import sys
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.protocol import Kind

_NUMBERS = (float, int, np.bool_, Decimal, numbers.Real)
_DATES = (datetime.date, np.datetime64)
DURATIONS = (datetime.timedelta, np.timedelta64)


def kind_of(value: Any) -> Kind:
    if isinstance(value, str | bytes):
        return "text" if value.strip() else "empty"
    if isinstance(value, _NUMBERS + _DATES + DURATIONS):
        if value != value:  # NaN or NaT
            return "empty"
        return "date" if isinstance(value, _DATES) else "number"
    if isinstance(value, Enum):
        return "text"
    pandas = sys.modules.get("pandas")
    if isinstance(value, getattr(pandas, "Period", ())):
        return "date"
    pandas_missing = getattr(pandas, "NA", None)
    return "empty" if value is None or value is np.ma.masked or value is pandas_missing else "other"


def number_of(value: Any) -> float | None:
    """The number that a cell holds: NaN if it is missing, None if it holds something else."""
    kind = kind_of(value)
    if kind == "empty":
        return np.nan
    if kind == "date":
        return float(days(instant(value)))
    if kind != "number":
        return None
    if isinstance(value, DURATIONS):
        return float(days(np.timedelta64(value)))
    try:
        return float(value)
    except OverflowError:
        return np.inf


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


def instant(value: Any) -> np.datetime64:
    value = getattr(value, "start_time", value)  # of a pandas Period
    if hasattr(value, "to_datetime64"):  # keeps a pandas Timestamp's nanoseconds
        return value.to_datetime64()
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)
