"""Dask frames and arrays. Their rows stay on the workers, and only results travel.

Work and results travel pickled: Dask's own messages leave arrays unaligned, merging uses results
up, and Dask may run a task again.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import accumulate
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.errors import GramfitError
from gramfit.sources.arrays import open_table, unequal_rows, with_extras
from gramfit.sources.protocol import PartitionedSource, Request, Result, Source

if TYPE_CHECKING:
    from numpy.typing import NDArray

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

    def reduce(
        self,
        work: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        request: Request,
        numbered: bool = False,
    ) -> Result:
        from dask.delayed import delayed

        task = partial(_attempt, pickle.dumps(work), list(self._extras))
        first_step = _together if numbered else task
        if self._is_array:
            results = self._map_blocks(first_step, (), object)
        else:
            meta = self._data._meta.index[:0].to_series()
            results = self._map_partitions(first_step, request, meta)
        level = list(results.to_delayed())
        if numbered:  # each partition is computed once, and waits for the lengths of earlier ones
            starts = accumulate((delayed(_length)(parts) for parts in level[:-1]), initial=0)
            level = [delayed(_from_row)(task, *pair) for pair in zip(level, starts, strict=True)]
        # In a fixed tree, the bits of the total do not depend on which worker finishes first.
        level = [delayed(_total)(merge, level[run], run.start) for run in _runs(len(level))]
        while len(level) > 1:
            level = [delayed(_total)(merge, level[run], 0) for run in _runs(len(level))]
        return pickle.loads(level[0].compute())

    def map_rows(
        self,
        work: Callable[[Source], NDArray[Any]],
        request: Request,
        shape: tuple[int, ...],
        names: list[str],
    ) -> Any:
        task = partial(_values_of_rows, pickle.dumps(work), list(self._extras))
        if self._is_array:
            return self._map_blocks(task, shape, float)
        meta = _labelled(lambda *_: np.empty((0, *shape)), names, self._data._meta)
        return self._map_partitions(partial(_labelled, task, names), request, meta)

    def _map_partitions(self, task: Callable[..., Any], request: Request, meta: Any) -> Any:
        positions = [*request.numbers, *(position for position, _ in request.labels)]
        data, columns = self._data, {self.fields[position].name for position in positions}
        if data.ndim == 2 and self.named:  # lets Dask leave the other columns unread
            data = data[[name for name in data.columns if str(name) in columns]]
        return data.map_partitions(task, *self._extras.values(), meta=meta, enforce_metadata=False)

    def _map_blocks(self, task: Callable[..., Any], shape: tuple[int, ...], dtype: type) -> Any:
        from dask.array.blockwise import blockwise

        arguments: list[Any] = []
        for position, array in enumerate([self._data, *self._extras.values()]):
            whole_rows = array if array.ndim == 1 else array.rechunk({1: -1})
            arguments += [whole_rows, ("rows", f"columns {position}")[: array.ndim]]
        axes = {f"values {axis}": size for axis, size in enumerate(shape)}
        meta: Any = np.empty((0, *shape), dtype)
        work = partial(_unwrapped, task)
        return blockwise(work, ("rows", *axes), *arguments, new_axes=axes, meta=meta)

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
            if isinstance(values, Mapping):  # several keys, each of its own type
                columns = {name: np.asarray(column) for name, column in values.items()}
                types = [(name, column.dtype) for name, column in columns.items()]
                values = np.rec.fromarrays(list(columns.values()), types)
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

        sample = meta_nonempty(data._meta).reset_index(drop=True)
        if data.ndim == 1:
            return self._objects_of(data) if data.dtype == object else sample
        for name in data.columns[data.dtypes == "O"]:
            sample[name] = self._objects_of(data[name])
        return sample

    def _objects_of(self, column: Any) -> Any:
        """Two values like the column's, because the type "object" does not say what it holds."""
        for partition in column.partitions:
            if len(found := partition.dropna().map_partitions(methodcaller("head")).compute()):
                return found.iloc[[0, -1]].reset_index(drop=True)
        return column._meta.reindex([0, 1])


def _table(roles: list[str], data: Any, *extras: Any) -> Source:
    return with_extras(open_table(data), dict(zip(roles, extras, strict=True)))


def _unwrapped(task: Callable[..., Any], *blocks: Any) -> Any:
    return task(*(block[0] if isinstance(block, list) else block for block in blocks))


def _together(*parts: Any) -> tuple[Any, ...]:
    return parts


def _length(parts: tuple[Any, ...]) -> int:
    return len(parts[0])


def _from_row(task: Callable[..., Any], parts: tuple[Any, ...], first_row: int) -> Any:
    return task(*parts, first_row=first_row)


def _attempt(work: bytes, roles: list[str], *parts: Any, **place: int) -> Any:
    """A partition's result or its error, which the merge raises, as it knows the number."""
    try:
        return pickle.dumps(pickle.loads(work)(_table(roles, *parts), **place))
    except GramfitError as error:
        return error


def _values_of_rows(work: bytes, roles: list[str], *parts: Any) -> Any:
    try:
        return pickle.loads(work)(_table(roles, *parts))
    except GramfitError as error:
        raise GramfitError(f"in a partition, {error}") from None


def _labelled(task: Callable[..., Any], names: list[str], part: Any, *extras: Any) -> Any:
    """The task's values as a series or frame with the partition's index."""
    import pandas as pd

    values = task(part, *extras)
    if values.ndim == 1:
        return pd.Series(values, part.index, name=names[0])
    return pd.DataFrame(values.reshape(len(values), len(names)), part.index, names)


def _runs(count: int) -> list[slice]:
    return [slice(start, start + RESULTS_PER_MERGE) for start in range(0, count, RESULTS_PER_MERGE)]


def _total(merge: Callable[[Any, Any], Any], attempts: list[Any], start: int) -> bytes:
    for number, attempt in enumerate(attempts, start):
        if isinstance(attempt, GramfitError):
            raise GramfitError(f"partition {number}, {attempt}")
    return pickle.dumps(reduce(merge, map(pickle.loads, attempts)))
