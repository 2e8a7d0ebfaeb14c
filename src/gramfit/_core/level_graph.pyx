"""How the levels of several factors meet in rows: their cells, singletons and connected groups."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from gramfit._core.common.cell_table cimport Cells, cells_of
from gramfit._core.common.arrays cimport doubles, integers
from gramfit._core.common.codes cimport codes_in
from gramfit._core.common.scalar_math cimport dd, dd_add, dd_of
from gramfit._core.vector cimport prefetch

cnp.import_array()

cdef enum:
    ROWS_AHEAD = 16
    SAMPLED_LEVELS = 256

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15


def sort_cells(list parts, Py_ssize_t first, Py_ssize_t n_levels, int n_parts, bint must_join):
    """The fields of a `CellTable`, by a counting sort on factor `first`. Empties `parts`.

    A part is (levels, weights): an int32 column for each factor, and (rows, 1 or 2) weights or None
    for ones. Rows with the same levels become one cell, whose weight has `n_parts` parts.
    If every cell is one row without a weight, the table has a single weight of 1.
    Without `must_join`, rows stay apart if a sample of them has no repeats.
    """
    places = np.zeros(n_levels + 2, np.int64)
    for levels, _ in parts:
        count_levels(levels[first], integers(places) + 2)
    np.cumsum(places, out=places)
    others = np.empty((places[n_levels + 1], len(parts[0][0]) - 1), np.int32)
    weights = np.empty((len(others), n_parts))
    cdef bint all_ones = all([part[1] is None for part in parts])
    while parts:
        levels, own = parts.pop(0)
        written = None if all_ones else weights
        scatter(list(levels), first, own, integers(places) + 1, others, written)
    starts = places[: n_levels + 1]
    n_cells = len(others)
    if must_join or has_repeats(starts[: SAMPLED_LEVELS + 1].copy(), others):
        n_cells = join_repeats(starts, others, weights, all_ones)
    if all_ones and n_cells == len(others):
        return starts, others, np.ones((1, 1))
    others.resize((n_cells, others.shape[1]), refcheck=False)
    weights.resize((n_cells, n_parts), refcheck=False)
    return starts, others, weights


cdef bint has_repeats(starts, others) except -1:
    sample = others[: starts[len(starts) - 1]].copy()
    return join_repeats(starts, sample, np.empty((len(sample), 1)), True) < len(sample)


cdef count_levels(cnp.ndarray column, int64_t* counts):
    cdef const int32_t* levels = codes_in(column)
    cdef Py_ssize_t row
    with nogil:
        for row in range(column.shape[0]):
            counts[levels[row]] += 1


cdef scatter(
    list columns, Py_ssize_t first, cnp.ndarray own_weights, int64_t* next_place,
    cnp.ndarray sorted_others, cnp.ndarray sorted_weights,
):
    first_levels = columns.pop(first)
    rest = np.stack(columns, axis=1) if len(columns) > 1 else columns[0]
    cdef const int32_t* levels = codes_in(first_levels)
    cdef const int32_t* others = codes_in(rest)
    cdef int32_t* out = codes_in(sorted_others)
    cdef const double* own = NULL if own_weights is None else doubles(own_weights)
    cdef double* weights = NULL if sorted_weights is None else doubles(sorted_weights)
    cdef Py_ssize_t n_own = own_weights.shape[1] if own else 0
    cdef Py_ssize_t n_parts = sorted_weights.shape[1] if weights else 0
    cdef Py_ssize_t n_rows = len(first_levels), width = sorted_others.shape[1], row, place, j
    with nogil:
        for row in range(n_rows):
            prefetch(out + next_place[levels[min(row + ROWS_AHEAD, n_rows - 1)]] * width)
            place = next_place[levels[row]]
            next_place[levels[row]] += 1
            for j in range(width):
                out[place * width + j] = others[row * width + j]
            for j in range(n_parts):
                weights[place * n_parts + j] = own[row * n_own + j] if j < n_own else j == 0


cdef Py_ssize_t join_repeats(
    cnp.ndarray level_starts, cnp.ndarray all_others, cnp.ndarray all_weights, bint all_ones
) except -1:
    """Joins each level's equal rows, in place, and gives the count of cells.

    The hash table holds cells. It is never cleared: those of earlier levels count as vacant.
    With `all_ones`, no weight is written until some row repeats.
    """
    cdef int bits = int(2 * np.diff(level_starts).max(initial=0) + 255).bit_length()
    slots = np.full(1 << bits, -1, np.int64)
    cdef int64_t* table = integers(slots)
    cdef int64_t* starts = integers(level_starts)
    cdef int32_t* others = codes_in(all_others)
    cdef double* weights = doubles(all_weights)
    cdef Py_ssize_t width = all_others.shape[1], n_parts = all_weights.shape[1]
    cdef Py_ssize_t level, row = 0, stop, n_cells = 0, cell, j
    cdef uint64_t slot
    cdef dd weight
    with nogil:
        for level in range(level_starts.shape[0] - 1):
            stop, starts[level] = starts[level + 1], n_cells
            while row < stop:
                slot = 0
                for j in range(width):
                    others[n_cells * width + j] = others[row * width + j]
                    slot = (slot + others[row * width + j]) * GOLDEN_RATIO
                slot >>= 64 - bits
                while table[slot] >= starts[level] and differ(others, width, table[slot], n_cells):
                    slot = (slot + 1) & ((<uint64_t> 1 << bits) - 1)
                if all_ones and row == n_cells:
                    if table[slot] < starts[level]:
                        table[slot] = n_cells
                        n_cells = row = row + 1
                        continue
                    for cell in range(n_cells):
                        weights[cell] = 1
                weight = dd_of(1, 0) if all_ones else weight_at(weights, n_parts, row)
                if table[slot] < starts[level]:
                    table[slot] = cell = n_cells
                    n_cells += 1
                else:
                    cell = table[slot]
                    weight = dd_add(weight_at(weights, n_parts, cell), weight)
                weights[cell * n_parts + n_parts - 1] = weight.lo
                weights[cell * n_parts] = weight.hi
                row += 1
        starts[level_starts.shape[0] - 1] = n_cells
    return n_cells


cdef inline dd weight_at(const double* weights, Py_ssize_t n_parts, Py_ssize_t cell) noexcept nogil:
    return dd_of(weights[cell * n_parts], weights[cell * 2 + 1] if n_parts == 2 else 0)


cdef inline bint differ(
    const int32_t* others, Py_ssize_t width, Py_ssize_t one, Py_ssize_t another
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(width):
        if others[one * width + j] != others[another * width + j]:
            return True
    return False


def remove_singletons(table, cnp.ndarray row_counts):
    """Remove rows that are alone in a level, until none is. Gives their cells and first levels.

    `row_counts` has an entry for each level, the first factor's before the others', and is updated.
    Each level keeps the exclusive or of its cells, which is its last cell once the rest are gone.
    """
    cdef Cells cells = cells_of(table)
    cdef Py_ssize_t n_nodes = len(row_counts), level, cell, j, node, n_removed = 0
    memory = np.zeros((5, n_nodes), np.int64)
    cdef int64_t* counts = integers(row_counts)
    cdef int64_t* cell_of = integers(memory)
    cdef int64_t* level_of = cell_of + n_nodes
    cdef int64_t* waiting = level_of + n_nodes
    cdef int64_t* removed_cells = waiting + n_nodes
    cdef int64_t* removed_levels = removed_cells + n_nodes
    cdef Py_ssize_t n_waiting = 0
    with nogil:
        for level in range(cells.n_levels):
            for cell in range(cells.starts[level], cells.starts[level + 1]):
                for j in range(-1, cells.n_others):
                    node = node_of(&cells, level, cell, j)
                    cell_of[node] ^= cell
                    level_of[node] ^= level
        for node in range(n_nodes):
            waiting[n_waiting] = node
            n_waiting += counts[node] == 1
        while n_waiting:
            n_waiting -= 1
            if counts[waiting[n_waiting]] != 1:
                continue
            cell, level = cell_of[waiting[n_waiting]], level_of[waiting[n_waiting]]
            removed_cells[n_removed], removed_levels[n_removed] = cell, level
            n_removed += 1
            for j in range(-1, cells.n_others):
                node = node_of(&cells, level, cell, j)
                cell_of[node] ^= cell
                level_of[node] ^= level
                counts[node] -= 1
                if counts[node] == 1:
                    waiting[n_waiting] = node
                    n_waiting += 1
    return memory[3, :n_removed].copy(), memory[4, :n_removed].copy()


cdef inline Py_ssize_t node_of(
    const Cells* cells, Py_ssize_t level, Py_ssize_t cell, Py_ssize_t factor
) noexcept nogil:
    """A cell's level in one of the other factors, or with -1 in the first, among all the levels."""
    return level if factor < 0 else cells.n_levels + cells.others[cell * cells.n_others + factor]


def connected_groups(table, Py_ssize_t one, Py_ssize_t another, Py_ssize_t n_rest, Py_ssize_t size):
    """A label for each of the `n_rest` levels of the other factors, by union and find.

    Two of those factors, with `size` levels between them, are joined by the cells that they share.
    If `one` is -1, the `size` levels of `another` are joined by the first factor's levels.
    """
    cdef Cells cells = cells_of(table)
    labels = np.arange(n_rest, dtype=np.int32)
    cdef int32_t* parents = codes_in(labels)
    cdef Py_ssize_t level, cell, linked, node
    cdef int32_t root, other_root
    with nogil:
        for level in range(cells.n_levels):
            if size == 1:
                break
            for cell in range(cells.starts[level], cells.starts[level + 1]):
                linked = cells.starts[level] * cells.n_others + another
                if one >= 0:
                    linked = cell * cells.n_others + one
                root = root_of(parents, cells.others[cell * cells.n_others + another])
                other_root = root_of(parents, cells.others[linked])
                if root != other_root:
                    parents[max(root, other_root)] = min(root, other_root)
                    size -= 1
        for node in range(n_rest):
            parents[node] = parents[parents[node]]  # a parent comes first, so it is already a root
    return labels


cdef inline int32_t root_of(int32_t* parents, int32_t node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
