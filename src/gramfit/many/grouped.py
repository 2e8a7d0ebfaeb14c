"""`fit_by`: one fit for each group of rows."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.design import Reader, Rows, label_positions, open_with
from gramfit.design.names import counted, listed
from gramfit.errors import GramfitError, RowError, warn
from gramfit.estimators.solution import solve
from gramfit.estimators.stacked import StackedSolution, solve_stack
from gramfit.many.grouping import GroupedSums, sum_groups
from gramfit.many.keys import Key, KeyCoder, as_keys, keys_of, spellings
from gramfit.many.results import Fits, describe_aliased, describe_worst_condition
from gramfit.models.model import Model
from gramfit.models.remarks import describe_dropped
from gramfit.sources.levels import level_of
from gramfit.sums.categories import warn_of_case
from gramfit.sums.dense import BadValue
from gramfit.support.frozen import json_ready
from gramfit.support.parallel import thread_count

if TYPE_CHECKING:
    import os

    from matplotlib.figure import Figure
    from numpy.typing import NDArray

    from gramfit.sources.protocol import Block, Source
    from gramfit.support.array_types import Floats
    from gramfit.support.tables import Report


KEYS_NAMED = 5


def fit_by(
    data: Any,
    y: Any,
    x: Any = None,
    *,
    by: Any,
    weights: Any = None,
    intercept: bool = True,
    missing: str = "drop",
    threads: int | None = None,
) -> GroupedFit:
    """Fit each group of rows, in one pass. The rows may come in any order.

    Args:
        by: The key that says which group a row is in: a column's name, a list of names, an
            array of values, or a list of such arrays. A row without a key is dropped as missing.

    The other arguments are those of `fit`.
    """
    sums = sum_groups(
        data, y, x, by=by, weights=weights, intercept=intercept, missing=missing, threads=threads
    )
    return solved_groups(sums, threads)


def solved_groups(sums: GroupedSums, threads: int | None) -> GroupedFit:
    """Solve every group, and warn of what was dropped and what the solve found."""
    design, threads = sums.design, thread_count(threads)
    m = len(design.responses)
    figures = solve_stack(sums.stack, m, design.intercept, 0.0, design.dtypes, threads)
    cautions = [describe_dropped(sums.n_dropped, sums.missing)] if sums.n_dropped else []
    if not figures.n.any():
        cause = "their weights are zero" if len(sums.stack) else "the data have no rows"
        raise GramfitError(f"no usable rows: {cautions[0] if cautions else cause}")
    is_aliased = np.isnan(figures.coef[..., 0])
    found = describe_worst_condition(figures, "group")
    if len(groups := np.flatnonzero(is_aliased.any(axis=1))):
        keys = keys_of(
            [[column[at] for at in groups[:KEYS_NAMED]] for column in sums.keys.values()]
        )
        named = listed(keys) + ", ..." * (len(groups) > KEYS_NAMED)
        found.insert(
            0,
            f"in {len(groups):,} of {counted(len(sums.stack), 'group')} ({named}) "
            f"there are {describe_aliased(sums.design, is_aliased)}",
        )
    cautions += ["; ".join(found)] if found else []
    for name, column in sums.keys.items():
        texts = {key for key in column if type(key) is str} if type(column[-1]) is str else set()
        if len(set(map(str.casefold, texts))) < len(texts):
            warn_of_case(name, sorted(texts))
    for caution in cautions:
        warn(caution)
    return GroupedFit(sums, figures, [*sums.notes, *cautions])


class GroupedFit(Fits):
    """One fit for each group, in the order of `keys`. `fits[key]` is that group's `Model`."""

    _sums: GroupedSums

    def __init__(self, sums: GroupedSums, figures: StackedSolution, notes: list[str]) -> None:
        self.__dict__.update(_sums=sums, _design=sums.design, _figures=figures, notes=notes)
        self.__dict__.update(n_dropped=sums.n_dropped, missing=dict(sums.missing))

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupedFit, (self._sums, self._figures, self.notes)

    def __repr__(self) -> str:
        return self._describe("group")

    @property
    def by(self) -> list[str]:
        """The names of the key columns."""
        return list(self._sums.keys)

    @cached_property
    def keys(self) -> list[Key]:
        """In sorted order; tuples if there are several key columns."""
        return keys_of(list(self._sums.keys.values()))

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys)

    def __contains__(self, key: Key) -> bool:
        return self._position(key) is not None

    def __getitem__(self, key: Key) -> Model:
        at, design = self._position(key), self._design
        if at is None:
            raise UnknownKey(f"there is no group {key!r}; the keys are {listed(self.keys)}")
        sums = self._sums.stack[at]
        if not sums.n:
            raise GramfitError(f"group {key!r} has no usable rows, so it has no model")
        sums.counts[1], *counts = self._sums.drops[at].tolist() or [0]
        missing = {name: n for name, n in zip(self._sums.lacking, counts, strict=False) if n}
        solution = solve(sums, len(design.responses), design.intercept, 0.0, design.dtypes)
        return Model(design, sums, solution, 0.0, missing, self._sums.notes)

    def predict(self, data: Any, by: Any = None) -> Floats:
        """Each row's fitted value in its own group; NaN where a value or the key is missing.

        `by` names or holds the keys, if the data lack the columns that the fit was grouped by.
        """
        by = as_keys(by, data)
        source = open_with(data, {"by": by})
        router = GroupPredictor(self, source, by)
        parts = source.scan(router.request, router, thread_count())
        fit = np.concatenate([np.empty((0, len(self.responses))), *parts])
        return fit[:, 0] if self._design.flat else fit

    def summary(self, max_rows: int = 40) -> Report:
        """`table()`, to print or to show in a notebook. Past `max_rows`, its middle is left out."""
        from gramfit.report.summary import summarise_groups

        return summarise_groups(self, max(max_rows, 2))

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
        threads: int | None = None,
    ) -> Figure:
        """`Model.plot`, with a line, colour or panel for each of the largest groups.

        `by` names or holds the keys, if the data lack the columns that the fit was grouped by.
        """
        from gramfit.report.plots import Subject, draw

        given = {"y": y, "weights": weights, "by": as_keys(by, data)}
        return draw(Subject.of_groups(self, data, given, level, response, threads), kind, ax)

    def to_dict(self) -> dict[str, Any]:
        columns = [list(map(json_ready, column)) for column in self._sums.keys.values()]
        keys = columns[0] if len(columns) == 1 else list(map(list, zip(*columns, strict=True)))
        return {"by": self.by, "keys": keys, **super().to_dict()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fits as JSON, from which `gramfit.load` restores them bit for bit."""
        from gramfit.many.saving import save

        save(self, path)

    def _labels(self) -> dict[str, Any]:
        return {name: list(column) for name, column in self._sums.keys.items()}

    @cached_property
    def _positions(self) -> dict[Key, int]:
        return {key: at for at, key in enumerate(spellings(list(self._sums.keys.values())))}

    def _position(self, key: Key) -> int | None:
        levels = [level_of(part) for part in (key if isinstance(key, tuple | list) else [key])]
        if not levels or None in levels:
            return None
        return self._positions.get(spellings([[level] for level in levels])[0])  # type: ignore[list-item]


class UnknownKey(GramfitError, KeyError):
    __str__ = GramfitError.__str__


class GroupPredictor:
    """Grouped fits bound to a source. On a block of `request` it gives (rows, responses)."""

    def __init__(self, fits: GroupedFit, source: Source, by: Any = None) -> None:
        try:
            positions = label_positions(source, "by", fits.by if by is None else by)
        except GramfitError as error:
            raise GramfitError(f"each row needs its group's key; pass by= ({error})") from None
        if len(positions) != len(fits.by):
            raise GramfitError(f"by must give {counted(len(fits.by), 'column')}")
        self._fits, self._coder = fits, KeyCoder(positions)
        design = replace(fits._design, weights=None)
        self._reader = Reader(design, source, responses=False, labels=self._coder.labels)
        self.request = self._reader.request
        self._lock = threading.Lock()
        # The group of each code so far, or -2 if there is none; then -1, which code -1 finds.
        self._groups = np.array([-1])

    def __call__(self, block: Block) -> Floats:
        return np.concatenate(self._reader.apply(self._predict, block))

    def _predict(self, rows: Rows) -> Floats:
        groups = self._groups_of(self._coder.codes(rows.labels))
        try:
            return self._fits._figures.predict(rows.x, groups.astype(np.int32))
        except BadValue as bad:
            raise rows.fault(bad.row) from None

    def _groups_of(self, codes: NDArray[np.int32]) -> NDArray[np.intp]:
        with self._lock:
            if len(new := np.arange(len(self._groups) - 1, len(self._coder))):
                keys, known = spellings(self._coder.columns(new)), self._fits._positions
                self._groups = np.insert(self._groups, -1, [known.get(key, -2) for key in keys])
            table = self._groups
        groups = table.take(codes)
        if groups.min(initial=0) == -2:
            row = int(groups.argmin())
            [key] = keys_of(self._coder.columns(codes[row : row + 1]))
            raise RowError(
                row,
                f"no group was fitted for the key {key!r}; the keys are {listed(self._fits.keys)}",
            )
        return groups
