"""Dask frames and arrays. Their rows stay on the workers, and only results travel."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.arrays import open_table, unequal_rows, with_extras
from gramfit.sources.protocol import Block, PartitionedSource, Request, Result, Source

RESULTS_PER_MERGE = 8


class DaskSource(PartitionedSource):
    def __init__(self, data: Any, extras: Mapping[str, Any]) -> None:
        self._is_array = hasattr(type(data), "chunks")
        self._data = data
        self._extras = {role: self._aligned(role, values) for role, values in extras.items()}
        # The columns are settled once, from their types, so that all partitions agree on them.
        sample = _table(list(extras), *map(self._sample, [data, *self._extras.values()]))
        self.fields, self.named = sample.fields, sample.named
        self.extra_fields = sample.extra_fields

    def scan(
        self, request: Request, work: Callable[[Block], Result], threads: int
    ) -> Iterator[Result]:
        raise GramfitError(
            "this needs the rows, and those of Dask data stay on their workers; pass "
            "data.compute(), or use data.map_partitions or data.map_blocks to predict"
        )

    def sum_partitions(self, work: Callable[[Source], Result], columns: Collection[str]) -> Result:
        from dask.delayed import delayed

        task = partial(_attempt, work, list(self._extras))
        results = self._map_blocks(task) if self._is_array else self._map_partitions(task, columns)
        # In a fixed tree, the bits of the total do not depend on which worker finishes first.
        level = list(results.to_delayed())
        level = [delayed(_total_of_attempts)(level[run], run.start) for run in _runs(len(level))]
        while len(level) > 1:
            level = [delayed(_total)(level[run]) for run in _runs(len(level))]
        return level[0].compute()

    def _map_partitions(self, task: Callable[..., Any], columns: Collection[str]) -> Any:
        import pandas as pd

        data = self._data
        if data.ndim == 2:  # lets Dask leave the other columns unread
            data = data[[name for name in data.columns if str(name) in columns]]
        return data.map_partitions(
            task, *self._extras.values(), meta=pd.Series(dtype=object), enforce_metadata=False
        )

    def _map_blocks(self, task: Callable[..., Any]) -> Any:
        from dask.array.blockwise import blockwise

        arguments: list[Any] = []
        for position, array in enumerate([self._data, *self._extras.values()]):
            whole_rows = array if array.ndim == 1 else array.rechunk({1: -1})
            arguments += [whole_rows, ("rows", f"columns {position}")[: array.ndim]]
        return blockwise(partial(_unwrapped, task), ("rows",), *arguments, meta=np.empty(0, object))

    def _aligned(self, role: str, values: Any) -> Any:
        """Values passed beside the data, as a collection of the same kind."""
        if not self._is_array:
            if getattr(values, "npartitions", 0) != self._data.npartitions or hasattr(
                type(values), "chunks"
            ):
                raise GramfitError(
                    f"{role} must name a column of the Dask frame, or be a Dask series or frame "
                    "with the same partitions"
                )
            return values
        from dask.array.core import from_array

        if not hasattr(type(values), "chunks"):
            if hasattr(values, "dask"):
                raise GramfitError(f"{role} must be an array too; convert it with .to_dask_array()")
            values = from_array(np.asanyarray(values), chunks=-1)
        if values.ndim and np.isnan([values.shape[0], self._data.shape[0]]).any():
            if values.numblocks[0] != self._data.numblocks[0]:
                raise GramfitError(
                    f"the chunks of {role} cannot be matched with the data's while their sizes "
                    "are unknown; call .compute_chunk_sizes() first"
                )
        elif values.ndim and len(values) != len(self._data):
            raise unequal_rows(role, len(values), "the data", len(self._data))
        return values

    def _sample(self, data: Any) -> Any:
        if self._is_array:
            shape = (0, *data.shape[1:]) if data.ndim else ()
            if np.isnan(shape).any():
                raise GramfitError("the number of columns is unknown; call .compute_chunk_sizes()")
            return np.empty(shape, float if data.dtype == object else data.dtype)
        from dask.dataframe.utils import meta_nonempty  # type: ignore[attr-defined]

        return meta_nonempty(data._meta).reset_index(drop=True)


def _table(roles: list[str], data: Any, *extras: Any) -> Source:
    return with_extras(open_table(data), dict(zip(roles, extras, strict=True)))


def _unwrapped(task: Callable[..., Any], *blocks: Any) -> Any:
    return task(*(block[0] if isinstance(block, list) else block for block in blocks))


def _attempt(work: Callable[[Source], Any], roles: list[str], *parts: Any) -> Any:
    """A partition's result or its error, which the merge raises, as it knows the number."""
    try:
        return work(_table(roles, *parts))
    except GramfitError as error:
        return error


def _runs(count: int) -> list[slice]:
    return [slice(start, start + RESULTS_PER_MERGE) for start in range(0, count, RESULTS_PER_MERGE)]


def _total_of_attempts(attempts: list[Any], start: int) -> Any:
    for number, attempt in enumerate(attempts, start):
        if isinstance(attempt, GramfitError):
            raise GramfitError(f"partition {number}, {attempt}")
    return _total(attempts)


def _total(results: list[Any]) -> Any:
    return reduce(operator.add, results)
