"""What the results of inference have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.support.frozen import json_ready, read_only
from gramfit.support.tables import Report, TextTable

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.inference.statistics import Statistics


class Result(ABC):
    """The base of a frozen dataclass of statistics, which prints as tables."""

    def __post_init__(self) -> None:
        for name, value in self._items():
            if isinstance(value, np.ndarray):
                self.__dict__[name] = read_only(value)

    def to_dict(self) -> dict[str, Any]:
        """Every statistic under its name, ready for strict JSON: None where it is not finite."""
        return {name: json_ready(value) for name, value in self._items()}

    def __repr__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    def _items(self) -> list[tuple[str, Any]]:
        return [(field.name, getattr(self, field.name)) for field in fields(self)]  # type: ignore[arg-type]

    def _report(self) -> Report:
        return Report(*self._parts())

    @abstractmethod
    def _parts(self) -> Sequence[str | list[str] | TextTable]: ...


def of_response(statistic: Any, responses: Sequence[str], at: int, n_axes: int = 0) -> Any:
    """One response's share of a statistic, whether or not it has an axis for responses."""
    shape = np.shape(statistic)[:n_axes]
    return np.reshape(statistic, (*shape, len(responses)))[..., at][()]


def errors_of(se: str) -> str:
    return {"classic": "classical", "cluster": "clustered"}.get(se, se) + " errors"


def shaped(model: Statistics, **statistics: NDArray[np.float64]) -> dict[str, Any]:
    """Statistics without their last axis, if the model's have none for responses."""
    return {name: model.record.shaped(values) for name, values in statistics.items()}
