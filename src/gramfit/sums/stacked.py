"""The moments of many fits over the same columns: summing and merging them together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import by_code, groups
from gramfit.sums.dense import BadValue, Sums, accumulate
from gramfit.support.memory import aligned_zeros
from gramfit.support.parallel import checkpoint, spread

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.support.array_types import Codes, Floats, Integers


# Past this width a vector of tables falls out of the cache, and one fit is work enough by itself.
MAX_LANE_WIDTH = 104
# A group with this many values in a block is worth a call of its own into the main kernel.
MANY_VALUES = 1 << 15
# Gigabytes of records are copied this many values at a time, so that Ctrl-C is heard.
RUN_VALUES = 1 << 22
# Merging this many values is worth waking a thread for.
SHARE_VALUES = 1 << 17
# A stack of this many values grows and is reordered in place. That is slower, but needs no copy.
LARGE_VALUES = 1 << 27

# Positions in a record, as in _core/many_fits/lanes.pxd.
N_USED, LOG_WEIGHTS, TABLE = range(3)


class Addend(NamedTuple):
    """Sums that are to be added to another stack: those at `sources`, to its `targets`."""

    targets: Integers
    stack: SumsStack
    sources: Integers

    @classmethod
    def of(cls, targets: NDArray[Any], stack: SumsStack, sources: NDArray[Any]) -> Addend:
        targets, sources = (np.ascontiguousarray(at, np.int64) for at in (targets, sources))
        return cls(targets, stack, sources)


class SumsStack:
    """A sequence of `Sums`, which do not count missing values.

    Most are rows of `records`, packed for the lanes. Moments that need scaling, or are too wide,
    are kept in `unpacked`; the rows of a fit may be divided between the two. Those that are too
    wide may lack the responses' products with each other.
    """

    def __init__(self, width: int, records: Floats, unpacked: dict[int, Sums]) -> None:
        self.width, self.records, self.unpacked = width, records, unpacked
        self._memory: Any = None  # behind `records`, once `reserve` has made it large

    def __reduce__(self) -> tuple[Any, ...]:
        return SumsStack, (self.width, self.records, self.unpacked)

    @classmethod
    def zeros(cls, width: int, count: int) -> SumsStack:
        """`width` is 1 + the number of columns."""
        return cls(width, aligned_zeros(count, record_size(width)), {})

    @classmethod
    def of(cls, each: Sequence[Sums]) -> SumsStack:
        stack = cls.zeros(len(each[0].exponents), len(each))
        for at, sums in enumerate(each):
            stack.put(at, sums)
        return stack

    def __iter__(self) -> Iterator[Sums]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, at: int) -> Sums:
        record, width = self.records[at], self.width
        if width > MAX_LANE_WIDTH and at in self.unpacked:
            return self.unpacked[at].copy()
        table, counts = np.zeros((2, width, width)), np.zeros(2 + width, np.int64)
        if width <= MAX_LANE_WIDTH:
            places = _packed_places(width)
            table.ravel()[places] = record[TABLE : TABLE + len(places)]
        counts[0] = record[N_USED]
        sums = Sums(table, np.zeros(width, np.int64), counts, record.item(LOG_WEIGHTS))
        if at in self.unpacked:
            sums.merge(self.unpacked[at])
        return sums

    @property
    def log_weights(self) -> Floats:
        totals = self.records[:, LOG_WEIGHTS].copy()
        totals[list(self.unpacked)] += [sums.log_weights for sums in self.unpacked.values()]
        return totals

    def means_of(self, fits: Codes) -> Floats:
        """(fits, columns)."""
        means = np.zeros((len(fits), self.width - 1))
        if self.width <= MAX_LANE_WIDTH:  # a mean opens each column of the packed table
            columns = np.arange(1, self.width)
            means = self.records[fits[:, None], TABLE + columns * (columns + 1)]
        for at in self.unpacked.keys() & set(fits.tolist()):
            means[fits == at] = self[at].mean
        return means

    def put(self, at: int, sums: Sums) -> None:
        self.records[at] = 0
        self.unpacked.pop(at, None)
        if self.width > MAX_LANE_WIDTH or sums.exponents.any():
            self.unpacked[at] = sums
        else:
            entries = sums.table.take(_packed_places(self.width))
            self.records[at, :TABLE] = sums.n, sums.log_weights
            self.records[at, TABLE : TABLE + len(entries)] = entries

    def take(self, positions: Integers) -> SumsStack:
        records = aligned_zeros(len(positions), self.records.shape[1])
        for run in self._runs(len(positions)):  # "clip" spares NumPy a buffer
            self.records.take(positions[run], axis=0, out=records[run], mode="clip")
        unpacked = {at: self.unpacked[old] for at, old in self._find_unpacked(positions)}
        return SumsStack(self.width, records, unpacked)

    def in_order(self, order: NDArray[np.intp]) -> SumsStack:
        """`take` for a permutation of the sums in use, which uses this stack up."""
        if self._memory is None:
            return self.take(order)
        groups.permute(self.records, order)
        unpacked = {at: self.unpacked[old] for at, old in self._find_unpacked(order)}
        return SumsStack(self.width, self.records[: len(order)], unpacked)

    def select(self, columns: Sequence[int]) -> SumsStack:
        """`Sums.select` for every fit."""
        stack = SumsStack.zeros(1 + len(columns), len(self))
        if max(self.width, stack.width) > MAX_LANE_WIDTH:
            for at in range(len(self)):
                stack.put(at, self[at].select(columns))
            return stack
        old = np.array([-1, *columns]) + 1
        larger, smaller = np.tril_indices(stack.width)
        present = np.flatnonzero((old[larger] > 0) & ((old[smaller] > 0) | (smaller == 0)))
        low, high = np.sort([old[smaller[present]], old[larger[present]]], axis=0)
        stack.records[:, : TABLE + 2] = self.records[:, : TABLE + 2]  # up to the total weight
        for part in (TABLE, TABLE + 1):
            stack.records[:, part + 2 * present] = self.records[
                :, part + high * (high + 1) + 2 * low
            ]
        stack.unpacked = {at: sums.select(columns) for at, sums in self.unpacked.items()}
        return stack

    def merge(self, targets: Integers, other: SumsStack, sources: Integers | None = None) -> None:
        """Add the rows behind other[sources] (by default, all of it) to `targets`, in order."""
        sources = np.arange(len(other)) if sources is None else sources
        self.merge_all([Addend.of(targets, other, sources)], 1)

    def merge_all(self, addends: Sequence[Addend], threads: int) -> None:
        """`merge` each in turn. A thread takes a share of the targets, through all the addends."""
        if self.width <= MAX_LANE_WIDTH:
            n_values = sum(len(addend.targets) for addend in addends) * self.records.shape[1]
            n_shares = 1 << min(threads, 1 + n_values // SHARE_VALUES).bit_length() - 1
            work = partial(groups.merge, self.records, addends, self.width, checkpoint, n_shares)
            spread(work, range(n_shares), n_shares)
        for targets, other, sources in addends:
            for at, source in other._find_unpacked(sources):
                target, part = targets.item(at), other.unpacked[source]
                self.unpacked[target] = (
                    self.unpacked[target] + part if target in self.unpacked else part
                )

    def reserve(self, count: int) -> None:
        """Grow to at least this length, with room to spare. Nobody else may hold the records."""
        if count <= len(self):
            return
        size = self.records.shape[1]
        if self._memory is None:
            count = max(count, 2 * len(self))
            records = aligned_zeros(count, size)
            if records.size >= LARGE_VALUES:
                self._memory = records.base
            for run in self._runs(len(self)):
                records[run] = self.records[run]
        else:
            count = max(count, len(self) + len(self) // 16)
            skip = (self.records.ctypes.data - self._memory.ctypes.data) // 8
            self._memory.resize(skip + count * size, refcheck=False)
            records = self._memory[skip:].reshape(count, size)
        self.records = records

    def _runs(self, count: int) -> Iterator[slice]:
        step = RUN_VALUES // self.records.shape[1]
        return (slice(start, min(start + step, count)) for start in range(0, count, step))

    def _find_unpacked(self, positions: Integers) -> list[tuple[int, int]]:
        """Each (i, positions[i]) that is in `unpacked`."""
        if not self.unpacked:
            return []
        found = np.flatnonzero(np.isin(positions, list(self.unpacked)))
        return list(zip(found.tolist(), positions[found].tolist(), strict=True))


def record_size(width: int) -> int:
    return groups.size_of_record(width if width <= MAX_LANE_WIDTH else 0)


def bytes_per_fit(width: int, n_responses: int | None) -> int:
    """Of the sums that `sum_by_code` gives."""
    height = width if n_responses is None else width - n_responses + 1
    return 8 * (record_size(width) if width <= MAX_LANE_WIDTH else (2 * height + 2) * width)


def width_of(columns: list[NDArray[Any]]) -> int:
    return 1 + sum(piece.shape[1] if piece.ndim == 2 else 1 for piece in columns)


def sum_by_code(
    columns: list[NDArray[Any]],
    weights: NDArray[Any] | None,
    codes: Codes,
    space: list[Floats],
    n_responses: int | None = None,
    exact: bool = False,
) -> tuple[Integers, SumsStack, bool]:
    """The codes that occur other than -1, the sums of each, and whether any value is missing.

    `space` starts empty, and keeps working memory from one of a thread's calls to the next.
    Given `n_responses`, sums too wide for lanes leave out their products with each other.
    """
    width = width_of(columns)
    many_rows = 1 if exact or width > MAX_LANE_WIDTH else MANY_VALUES // width
    codes = np.ascontiguousarray(codes)
    result = groups.sum_by_code(columns, weights, codes, many_rows, space, checkpoint)
    if result is None:
        raise BadValue.within(range(len(codes)), columns, weights)
    found, edges, rows, records, has_missing = result
    left = np.flatnonzero(np.isnan(records[:, TABLE])).tolist()  # those with extreme values
    stack = SumsStack(width, records, {})
    if len(records) < len(found):
        left += range(len(records), len(found))
        stack = SumsStack.zeros(width, len(found))
        if len(records):
            stack.records[: len(records)] = records
    is_square = n_responses is None or width <= MAX_LANE_WIDTH
    for at in left:
        checkpoint()
        own = rows[edges[at] : edges[at + 1]]
        own_weights = np.abs(own[:, 0]) if has_missing or weights is not None else None
        judged = 1 if is_square else n_responses or 0
        stack.put(
            at,
            accumulate(
                [own[:, 1:width]], own_weights, judged, exact=exact, cross_responses=is_square
            ),
        )
    return found, stack, has_missing


def sum_runs(
    columns: list[NDArray[Any]], weights: NDArray[Any] | None, length: int, out: SumsStack
) -> bool:
    """Set `out` to the sums of each run of `length` rows; return whether any value is missing."""
    has_missing: bool | None = False
    left: Iterable[int] = range(len(out))
    if out.width <= MAX_LANE_WIDTH:
        has_missing = groups.sum_runs(columns, weights, length, out.records)
        left = np.flatnonzero(np.isnan(out.records[:, TABLE])).tolist()
    if has_missing is None:
        raise BadValue.within(range(len(columns[0])), columns, weights)
    for at in left:
        rows = sliced(columns, weights, at * length, (at + 1) * length)
        sums = accumulate(*rows, cross_responses=True)
        has_missing |= sums.n_dropped > 0
        out.put(at, sums)
    return has_missing


def products_by_cell(cells: Codes, n_cells: int, rows: Floats, multiplier: Floats | None) -> Floats:
    """Each cell's sum of multiplier² z zᵀ over its `rows` z; a cell of -1 skips the row.

    The result is (cells, 2, k (k + 1) / 2): the lower triangle, in high and low parts.
    """
    scales = None if multiplier is None else np.ascontiguousarray(multiplier, np.float64)
    cells, rows = np.ascontiguousarray(cells), np.asfortranarray(rows, np.float64)
    return by_code.products_by_cell(cells, n_cells, rows, scales)


def roots_of_products(sums: Floats, k: int) -> Floats:
    """(cells, k, k): the lower Cholesky factors of such sums, which may be singular."""
    roots = groups.cholesky(np.ascontiguousarray(sums), k, lifted=False).T
    if (is_singular := ~roots.diagonal(axis1=1, axis2=2).all(axis=1)).any():
        roots[is_singular] = groups.cholesky(sums[is_singular], k, lifted=True).T
    return roots


def sliced(
    columns: list[NDArray[Any]], weights: NDArray[Any] | None, start: int, stop: int
) -> tuple[list[NDArray[Any]], NDArray[Any] | None]:
    rows = slice(max(start, 0), max(stop, 0))
    return [piece[rows] for piece in columns], None if weights is None else weights[rows]


@cache
def _packed_places(width: int) -> NDArray[np.intp]:
    """Where each number of a record's table lies in the table of a `Sums`."""
    columns, rows = np.tril_indices(width)
    return ((rows * width + columns)[:, None] + (0, width * width)).ravel()
