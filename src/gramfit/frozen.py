"""Results that cannot be changed once they are made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import numpy as np

Array = TypeVar("Array", bound="np.ndarray[Any, Any]")


class Frozen:
    """Refuses assignment. `__init__` and `cached_property` write to `__dict__` directly."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view
