"""The fits of groups."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from gramfit.design.names import listed
from gramfit.errors import GramfitError
from gramfit.inference.stacked import record_of_group
from gramfit.inference.statistics import Statistics
from gramfit.results.model import Model
from gramfit.results.stacked import StackedFit
from gramfit.sources.arguments import as_keys
from gramfit.support.frozen import json_ready

if TYPE_CHECKING:
    import os

    from matplotlib.figure import Figure

    from gramfit.inference.instruments import InstrumentTests
    from gramfit.sources.keys import Key
    from gramfit.support.array_types import Floats
    from gramfit.support.tables import Report


class UnknownKey(GramfitError, KeyError):
    __str__ = GramfitError.__str__


class ByKey:
    """What has an entry for each group."""

    record: Any

    @property
    def by(self) -> list[str]:
        """The names of the key columns."""
        return list(self.record.design.by)

    @property
    def keys(self) -> list[Key]:
        """In sorted order; tuples if there are several key columns."""
        return self.record.design.groups.keys

    def __len__(self) -> int:
        return len(self.record.design.groups)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys)

    def __contains__(self, key: Key) -> bool:
        return self.record.design.groups.find(key) is not None

    def _position(self, key: Key) -> int:
        if (at := self.record.design.groups.find(key)) is None:
            raise UnknownKey(f"there is no group {key!r}; the keys are {listed(self.keys)}")
        return at


class GroupedFit(ByKey, StackedFit, Statistics):
    """One fit for each group, in the order of `keys`. `fits[key]` is that group's `Model`."""

    def __getitem__(self, key: Key) -> Model:
        if not self.n[at := self._position(key)]:
            raise GramfitError(f"group {key!r} has no usable rows, so it has no model")
        return Model(record_of_group(self.record, at))

    def predict(self, data: Any, by: Any = None, *, absorb: Any = None) -> Floats:
        """Each row's fitted value in its own group; NaN as for a model, or if the key is missing.

        `by` names or holds the keys, if the data lack the columns that the fit was grouped by.
        """
        from gramfit.inference.prediction import predict

        return predict(self.record, data, by=by, absorb=absorb)

    def residuals(self, data: Any, y: Any = None, *, by: Any = None, absorb: Any = None) -> Floats:
        """Each row's response less its `predict`. `y` holds the responses, if the data do not."""
        from gramfit.inference.prediction import residuals

        return residuals(self.record, data, y, by, absorb)

    @property
    def iv_tests(self) -> InstrumentTests | None:
        """Those of a `Model`, with a first axis for the groups."""
        from gramfit.inference.instruments import instrument_tests

        return instrument_tests(self.record)

    def summary(self, max_rows: int = 40) -> Report:
        """`table()`, to print or to show in a notebook. Past `max_rows`, its middle is left out."""
        from gramfit.report.summary import summarise_groups

        return summarise_groups(self, self.table(), max(max_rows, 2))

    def plot(
        self,
        data: Any = None,
        y: Any = None,
        *,
        by: Any = None,
        kind: str = "fit",
        ax: Any = None,
        level: float = 0.95,
        weights: Any = None,
        response: str | None = None,
        terms: Any = None,
        threads: int | None = None,
    ) -> Figure:
        """`Model.plot`, with a line, colour or panel for each of the largest groups.

        `by` names or holds the keys, if the data lack the columns that the fit was grouped by.
        """
        from gramfit.report.plots import draw
        from gramfit.report.plots.subject import Subject

        given = {"y": y, "weights": weights, "by": as_keys(by, data)}
        return draw(Subject(self, data, given, level, response, threads, terms), kind, ax)

    def to_dict(self) -> dict[str, Any]:
        columns = [list(map(json_ready, column)) for column in self._labels().values()]
        keys = columns[0] if len(columns) == 1 else list(map(list, zip(*columns, strict=True)))
        return {"by": self.by, "keys": keys, **super().to_dict()}

    def save(self, path: str | os.PathLike[str] | IO[Any]) -> None:
        """Write the fits as JSON, from which `gramfit.load` restores them bit for bit."""
        from gramfit.saving.files import save

        save(self.record, path)

    def _labels(self) -> dict[str, Any]:
        return dict(zip(self.by, map(list, self.record.design.groups.columns), strict=True))
