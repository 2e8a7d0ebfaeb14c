"""The first pass for absorbed effects: beside the moments, sums by level and the cells' weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramfit._core import level_graph, level_rows
from gramfit.passes.reader import Needs, Reader
from gramfit.passes.run import BlockPlan, Reduction
from gramfit.sources.protocol import Block, columns_in
from gramfit.sums.keyed import Keyed, Totals, as_doubles
from gramfit.support.memory import aligned_empty

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gramfit.passes.rows import Rows
    from gramfit.sources.levels import Levels
    from gramfit.support.array_types import Codes, Floats, Integers, Pieces

# Repeated cells are joined once this many wait, and as many again as were left the last time.
MIN_CELLS_TO_JOIN = 1 << 22


def row_width(n_columns: int) -> int:
    """After the columns, a packed row has a place for the weight and one for the count of rows."""
    return -(-(n_columns + 2) // 8) * 8


def packed(columns: list[Any], n_rows: int, width: int) -> Floats:
    """These columns side by side, with ones for None, and then zeros."""
    rows = aligned_empty(n_rows, width)
    level_rows.pack([None if column is None else as_doubles(column) for column in columns], rows)
    return rows


class CellTable(NamedTuple):
    """The distinct combinations of levels, as in _core/common/cell_table.pxd."""

    starts: Integers
    others: Codes
    weights: Floats


class CellRun(NamedTuple):
    """Combinations of levels, which may repeat. Weights are None for ones."""

    levels: list[Codes]
    weights: Floats | None


class UnsummedRows(NamedTuple):
    # For each factor, the codes of its key columns.
    codes: list[list[Codes]]
    values: Floats
    weights: Floats | None


class LevelTotals:
    """For each factor, every level's weighted sums; with several factors, their cells too.

    Most rows of a block may have a level to themselves, so a block only packs its rows. They are
    added up when it is merged.
    """

    def __init__(self, levels: list[list[Levels]], rows: UnsummedRows) -> None:
        self._levels, self._unsummed = levels, [rows]
        self._by_level: list[Keyed[Totals]] = []
        self._cells: list[CellRun] = []
        self._n_joined = self._n_waiting = 0
        self._width, self._is_weighted = rows.values.shape[1], rows.weights is not None

    def __getstate__(self) -> dict[str, Any]:
        self._join_cells()
        return vars(self)

    @property
    def by_level(self) -> list[Keyed[Totals]]:
        if not self._by_level:
            for levels in self._levels:
                none = np.empty((len(levels), 0), np.int32), Totals(np.zeros((0, 2, self._width)))
                self._by_level.append(Keyed(levels, *none))
            self._add(self._unsummed.pop())
        return self._by_level

    def merge(self, later: LevelTotals) -> None:
        by_level = self.by_level
        if later._unsummed:
            self._add(later._unsummed.pop())
        else:
            slots = list(map(Keyed.merge, by_level, later.by_level))
            for levels, weights in later._cells:
                self._add_cells(CellRun(list(map(np.take, slots, levels)), weights))
        if self._n_waiting > max(MIN_CELLS_TO_JOIN, self._n_joined):
            self._join_cells()

    def take_cells(self, first: int, must_join: bool = False) -> CellTable:
        """Sorted by the levels of that factor. They are given away."""
        n_levels, n_parts = len(self.by_level[first]), 1 + self._is_weighted
        return CellTable(*level_graph.sort_cells(self._cells, first, n_levels, n_parts, must_join))

    def _add(self, rows: UnsummedRows) -> None:
        slots = list(map(Keyed.slots_of_rows, self._by_level, rows.codes))
        for keyed, levels in zip(self._by_level, slots, strict=True):
            level_rows.add_to_levels(keyed.stack.sums, levels, rows.values, rows.weights)
        if len(slots) > 1:
            self._add_cells(CellRun(slots, None if rows.weights is None else rows.weights[:, None]))

    def _add_cells(self, run: CellRun) -> None:
        self._cells.append(run)
        self._n_waiting += len(run.levels[0])

    def _join_cells(self) -> None:
        first = int(np.argmax(list(map(len, self.by_level))))
        if self._n_waiting:
            starts, others, weights = self.take_cells(first, must_join=True)
            levels = list(others.T)
            levels.insert(first, np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts)))
            all_ones = len(weights) < len(others)
            self._cells = [CellRun(levels, None if all_ones else weights)]
            self._n_joined, self._n_waiting = len(others), 0


class SumByEffect(Reduction[tuple[Any, LevelTotals]]):
    """Adds `LevelTotals` to a reduction that gives exact moments, of one fit or of each group."""

    needs = Needs(counts=True)

    def __init__(self, moments: Reduction[Any]) -> None:
        self._moments = moments

    def plan(self, reader: Reader) -> BlockPlan:
        return self._moments.plan(reader)

    def of_rows(self, rows: Rows) -> tuple[Any, LevelTotals]:
        moments, reader, design = self._moments.of_rows(rows), rows.reader, rows.design
        pieces: Pieces = [*rows.x, *rows.y, *[rows.weights] * (rows.weights is not None)]  # type: ignore[list-item]
        block = Block(rows.n_rows, pieces, rows.keys)
        if rows.weights is not None or rows.counted is None or rows.counted.dropped:
            block = block.take(np.flatnonzero(rows.used))
        columns: list[NDArray[Any]] = columns_in(block.numbers)
        weights = None if rows.weights is None else np.array(columns.pop(), np.float64)
        # Every value is weighted, so a row counts itself by the reciprocal of its weight.
        counted = None if weights is None else 1 / np.maximum(weights, np.finfo(float).tiny)
        values = packed([*columns, None, counted], block.n_rows, row_width(len(columns)))
        keys = dict(zip(reader.key_names, map(np.array, block.labels), strict=True))
        factors = [(*design.by, *factor) for factor in design.absorbed]
        codes = [[keys[name] for name in names] for names in factors]
        levels = [list(map(reader.levels_of_key, names)) for names in factors]
        return moments, LevelTotals(levels, UnsummedRows(codes, values, weights))

    def merge(
        self, earlier: tuple[Any, LevelTotals], later: tuple[Any, LevelTotals]
    ) -> tuple[Any, LevelTotals]:
        earlier[1].merge(later[1])
        return self._moments.merge(earlier[0], later[0]), earlier[1]
