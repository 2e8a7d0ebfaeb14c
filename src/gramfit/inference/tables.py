"""The results of inference, which are named statistics that print as tables."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any

import numpy as np

from gramfit.inference.record import FitRecord
from gramfit.support.array_types import Floats
from gramfit.support.frozen import Frozen, json_ready, read_only
from gramfit.support.tables import Part, Report


class Result(Frozen, ABC):
    """A subclass declares its statistics as annotations, and is given them as keywords."""

    def __init__(self, **statistics: Any) -> None:
        for name, value in statistics.items():
            self.__dict__[name] = read_only(value) if isinstance(value, np.ndarray) else value

    def to_dict(self) -> dict[str, Any]:
        """Every statistic under its name, ready for strict JSON: None where it is not finite."""
        return {name: json_ready(getattr(self, name)) for name in type(self).__annotations__}

    def __repr__(self) -> str:
        return str(Report(*self.parts()))

    def _repr_html_(self) -> str:
        return Report(*self.parts())._repr_html_()

    @abstractmethod
    def parts(self) -> list[Part]: ...


class ResultByResponse(Result):
    """It prints once for each response. Statistics in `by_response` have a last axis for them."""

    responses: list[str]

    def __init__(self, record: FitRecord, by_response: dict[str, Floats], **shared: Any) -> None:
        shaped = {name: record.shaped(values) for name, values in by_response.items()}
        responses = [factor.name for factor in record.design.responses]
        super().__init__(responses=responses, **shaped, **shared)
        self.__dict__["_with_response_axis"] = [] if record.design.flat else list(by_response)

    def parts(self) -> list[Part]:
        parts = []
        for at, response in enumerate(self.responses):
            one = copy(self)
            for name in self.__dict__["_with_response_axis"]:
                one.__dict__[name] = getattr(self, name).take(at, axis=-1)
            parts += one._parts_of(response)
        return parts

    @abstractmethod
    def _parts_of(self, response: str) -> list[Part]:
        """Called on a copy that holds only this response's statistics."""
