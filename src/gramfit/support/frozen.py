"""What results share: they cannot be changed, and their statistics convert to strict JSON."""

import pickle
from datetime import date
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from gramfit.support.spelling import level_name

Array = TypeVar("Array", bound="np.ndarray[Any, Any]")


class Frozen:
    """Refuses assignment. `__init__` and `cached_property` write to `__dict__` directly."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Protocol 5 lets Dask send arrays beside the pickle, where they arrive unaligned."""
        if int(protocol) < 5:
            return super().__reduce_ex__(protocol)
        return pickle.loads, (pickle.dumps(self, 4),)


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view


def json_ready(value: Any) -> Any:
    """Arrays as lists, with None for numbers that are not finite; dates as text."""
    if isinstance(value, np.ndarray | float):
        return np.where(np.isfinite(value), np.asarray(value, object), None).tolist()  # type: ignore[call-overload]
    if isinstance(value, dict):
        return {name: json_ready(part) for name, part in value.items()}
    return level_name(value) if isinstance(value, date | np.datetime64) else value
