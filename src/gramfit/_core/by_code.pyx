"""Double-double sums by cell, where a cell is a combination of level codes.

A row adds to its own cell alone, so it costs the same however many cells there are. Cells are
numbered as they appear and rows are added in order, so the sums owe nothing to the codes.
"""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport (
    DOUBLES_PER_LINE, doubles, integers, new_zeros, round_up, scratch,
)
from gramfit._core.common.vector_math cimport (
    dd, dd_add, dd_add_product, dd_div, dd_of, dd_sub_product, two_product, two_sum,
)
from gramfit._core.many_fits.lanes cimport load_pair, store_pair
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    PARTS_AHEAD = 12  # of the part whose total is prefetched
    MAX_LINES_AHEAD = 16

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15


cdef const void* vector_of(cnp.ndarray array, int type_number, Py_ssize_t length) except? NULL:
    """The memory of a contiguous vector; NULL for None."""
    if array is None:
        return NULL
    if cnp.PyArray_TYPE(array) != type_number or not cnp.PyArray_ISCARRAY_RO(array):
        raise TypeError("expected a contiguous array of another type")
    if array.ndim != 1 or array.shape[0] != length:
        raise ValueError("the arrays differ in length")
    return cnp.PyArray_DATA(array)


def number_cells(list codes):
    """Number the distinct rows of some int32 columns, in order of appearance.

    Returns each row's cell, or -1 where a code is negative, and the first row of each cell.
    """
    cells = first_rows = None
    for column in codes:
        n_cells = 1 if cells is None else len(first_rows)
        cells, first_rows = subdivide(cells, n_cells, np.require(column, np.int32, ["C", "A"]))
    return cells, first_rows


cdef tuple subdivide(cnp.ndarray old_cells, uint64_t n_old_cells, cnp.ndarray column):
    """Number the distinct pairs of a row's cell so far and its code in one more column."""
    cdef Py_ssize_t n_rows = len(column), row
    cdef const int32_t* old = <const int32_t*> vector_of(old_cells, cnp.NPY_INT32, n_rows)
    cdef const int32_t* codes = <const int32_t*> vector_of(column, cnp.NPY_INT32, n_rows)
    cdef uint64_t n_codes = int(column.max(initial=0)) + 1, n_keys = n_old_cells * n_codes
    # Few possible pairs index a table directly; many are hashed into one that stays half empty.
    cdef int bits = int(2 * n_rows + 1).bit_length()
    cdef uint64_t n_slots = min(n_keys, (<uint64_t> 1) << bits), slot
    cdef bint is_hashed = n_slots < n_keys
    cdef cnp.ndarray slot_array = np.full(n_slots, -1, np.int32)
    cdef cnp.ndarray cell_array = np.empty(n_rows, np.int32)
    cdef cnp.ndarray first_array = np.empty(min(n_slots, <uint64_t> n_rows), np.int64)
    cdef int32_t* slots = <int32_t*> cnp.PyArray_DATA(slot_array)
    cdef int32_t* cells = <int32_t*> cnp.PyArray_DATA(cell_array)
    cdef int64_t* first_rows = integers(first_array)
    cdef int32_t n_cells = 0, old_cell
    cdef int64_t first
    with nogil:
        for row in range(n_rows):
            old_cell = old[row] if old else 0
            if old_cell < 0 or codes[row] < 0:
                cells[row] = -1
                continue
            slot = old_cell * n_codes + codes[row]
            if is_hashed:
                slot = (slot * GOLDEN_RATIO) >> (64 - bits)
                while slots[slot] >= 0:
                    first = first_rows[slots[slot]]
                    if codes[first] == codes[row] and (not old or old[first] == old_cell):
                        break
                    slot = (slot + 1) & (n_slots - 1)
            if slots[slot] < 0:
                slots[slot], first_rows[n_cells] = n_cells, row
                n_cells += 1
            cells[row] = slots[slot]
    return cell_array, first_array[:n_cells]


cdef struct CellRows:
    Py_ssize_t n_rows
    const int32_t* cells
    const double* weights  # NULL stands for ones, here and below
    const double* multiplier
    const double* columns[LANES]
    double* sums  # for each cell, a vector of high parts and one of low parts


cdef inline vec load_or_ones(const double* values, Py_ssize_t start, int count) noexcept nogil:
    if not values:
        return vsplat(1)
    return vload(values + start) if count == LANES else vload_first(values + start, count)


cdef inline void add_tile(
    const CellRows* rows, Py_ssize_t start, int count, bint scaled
) noexcept nogil:
    """Add up to LANES rows, turned so that each vector holds one row."""
    cdef vec[LANES] tile
    cdef dd scales, term
    cdef double* sums
    cdef int i
    for i in range(LANES):
        tile[i] = load_or_ones(rows.columns[i], start, count)
    vtranspose(tile)
    if scaled:
        scales = two_product(
            load_or_ones(rows.weights, start, count), load_or_ones(rows.multiplier, start, count)
        )
    for i in range(count):
        if rows.cells[start + i] < 0:
            continue
        sums = rows.sums + <Py_ssize_t> rows.cells[start + i] * 2 * LANES
        term = dd_of(tile[i], vsplat(-0.0))  # adding -0 costs nothing
        if scaled:
            term = two_product(tile[i], vsplat(vlane(scales.hi, i)))
            term.lo = vfma(tile[i], vsplat(vlane(scales.lo, i)), term.lo)
        term = dd_add(dd_of(vload(sums), vload(sums + LANES)), term)
        vstore(sums, term.hi)
        vstore(sums + LANES, term.lo)


cdef void add_rows(CellRows rows) noexcept nogil:
    cdef Py_ssize_t n_whole = rows.n_rows // LANES, tile
    if rows.weights or rows.multiplier:
        for tile in range(n_whole):
            add_tile(&rows, tile * LANES, LANES, True)
    else:
        for tile in range(n_whole):
            add_tile(&rows, tile * LANES, LANES, False)
    if rows.n_rows % LANES:
        add_tile(&rows, n_whole * LANES, rows.n_rows % LANES, True)


def sum_by_cell(
    cnp.ndarray cells, Py_ssize_t n_cells, list columns, cnp.ndarray multiplier, cnp.ndarray weights
):
    """Each cell's sum of weight × multiplier × column, as (cells, 2, columns): high and low parts.

    `cells` is as `number_cells` gives it. The others are contiguous float64, or None for ones.
    """
    cdef CellRows rows
    cdef Py_ssize_t n_columns = len(columns), first, count, i, part
    rows.n_rows = len(cells)
    rows.cells = <const int32_t*> vector_of(cells, cnp.NPY_INT32, rows.n_rows)
    rows.weights = <const double*> vector_of(weights, cnp.NPY_FLOAT64, rows.n_rows)
    rows.multiplier = <const double*> vector_of(multiplier, cnp.NPY_FLOAT64, rows.n_rows)
    keep_alive = []
    rows.sums = scratch(keep_alive, n_cells * 2 * LANES)
    result = new_zeros(3, n_cells, 2, n_columns)
    cdef double* out = doubles(result)
    for first in range(0, n_columns, LANES):
        count = min(n_columns - first, <Py_ssize_t> LANES)
        for i in range(LANES):
            column = columns[first + i] if i < count else None
            rows.columns[i] = <const double*> vector_of(column, cnp.NPY_FLOAT64, rows.n_rows)
        with nogil:
            memset(rows.sums, 0, n_cells * 2 * LANES * sizeof(double))
            add_rows(rows)
            for part in range(2 * n_cells):
                vstore_first(out + part * n_columns + first, vload(rows.sums + part * LANES), count)
    return result


cdef int check_cells(cnp.ndarray cells, Py_ssize_t n_cells) except -1:
    if cells.max(initial=-1) >= n_cells:
        raise IndexError("there is no such cell")
    return 0


def merge_into(cnp.ndarray totals, cnp.ndarray targets, cnp.ndarray parts):
    """Add parts[i] to totals[targets[i]], in place and in order; a negative target skips its part.

    `totals` and `parts` are as `sum_by_cell` gives them. The int32 targets may repeat.
    """
    if totals.ndim != 3 or (<object> totals).shape[1:] != (<object> parts).shape[1:]:
        raise ValueError("the parts do not match the totals")
    if totals.shape[1] != 2 or not cnp.PyArray_ISWRITEABLE(totals):
        raise ValueError("expected writable totals, in high and low parts")
    cdef Py_ssize_t n_rows = parts.shape[0], width = parts.shape[2], row, left, ahead, line
    cdef Py_ssize_t n_lines = min(2 * width // DOUBLES_PER_LINE + 1, <Py_ssize_t> MAX_LINES_AHEAD)
    cdef const int32_t* cell_of = <const int32_t*> vector_of(targets, cnp.NPY_INT32, n_rows)
    check_cells(targets, totals.shape[0])
    cdef const double* part = doubles(parts)
    cdef double* out = doubles(totals)
    cdef double* total
    cdef dd added
    with nogil:
        for row in range(n_rows):
            ahead = min(row + PARTS_AHEAD, n_rows - 1)
            for line in range(n_lines):
                prefetch(out + <Py_ssize_t> cell_of[ahead] * 2 * width + line * DOUBLES_PER_LINE)
                prefetch(part + ahead * 2 * width + line * DOUBLES_PER_LINE)
            left = width if cell_of[row] >= 0 else 0
            while left > 0:
                total = out + <Py_ssize_t> cell_of[row] * 2 * width + width - left
                added = load_pair(part + row * 2 * width + width - left, width, left)
                store_pair(total, width, dd_add(load_pair(total, width, left), added), left)
                left -= LANES


def merge_by_cell(cnp.ndarray cells, Py_ssize_t n_cells, cnp.ndarray parts):
    """Add up those rows of `parts`, results of `sum_by_cell`, that belong to the same cell."""
    totals = new_zeros(3, n_cells, 2, parts.shape[2])
    merge_into(totals, cells, parts)
    return totals


cdef inline void add_pair_products(
    const vec* columns, Py_ssize_t k, const int32_t* cells, int count, dd* sums, Py_ssize_t size
) noexcept nogil:
    """Add the exact products of `count` rows, one in each lane, to their cells' `size` vectors."""
    cdef vec[LANES] highs, lows
    cdef Py_ssize_t i = 0, j = 0, part
    cdef dd product
    cdef dd* total
    cdef int lane
    for part in range(size):
        for lane in range(LANES):
            product = two_product(columns[i], columns[min(j, k - 1)])  # past the last pair, padding
            highs[lane], lows[lane] = product.hi, product.lo
            i += 1
            if i > min(j, k - 1):
                i, j = 0, j + 1
        vtranspose(highs)
        vtranspose(lows)
        for lane in range(count):
            if cells[lane] >= 0:
                total = sums + cells[lane] * size + part
                total[0] = dd_add(total[0], dd_of(highs[lane], lows[lane]))


def products_by_cell(
    cnp.ndarray cells, Py_ssize_t n_cells, cnp.ndarray rows, cnp.ndarray multiplier
):
    """Each cell's sum of multiplier² z zᵀ, over the rows z of a column-major float64 array.

    The result is as `sum_by_cell` gives it, with the lower triangle packed row by row.
    """
    cdef Py_ssize_t n_rows = rows.shape[0], k = rows.shape[1], n_pairs = k * (k + 1) // 2
    cdef Py_ssize_t size = round_up(n_pairs, LANES) // LANES, start = 0, j, cell
    cdef const int32_t* cell_of = <const int32_t*> vector_of(cells, cnp.NPY_INT32, n_rows)
    cdef const double* scales = <const double*> vector_of(multiplier, cnp.NPY_FLOAT64, n_rows)
    cdef const double* data = doubles(rows.T)
    check_cells(cells, n_cells)
    keep_alive = []
    cdef vec* columns = <vec*> scratch(keep_alive, k * LANES)
    cdef dd* sums = <dd*> scratch(keep_alive, n_cells * size * 2 * LANES)
    result = new_zeros(3, n_cells, 2, n_pairs)
    cdef double* out = doubles(result)
    cdef vec scale
    cdef int count
    with nogil:
        memset(sums, 0, n_cells * size * sizeof(dd))
        while start < n_rows:
            count = min(n_rows - start, <Py_ssize_t> LANES)
            scale = load_or_ones(scales, start, count)
            for j in range(k):
                columns[j] = scale * load_or_ones(data + j * n_rows, start, count)
            add_pair_products(columns, k, cell_of + start, count, sums, size)
            start += LANES
        for cell in range(n_cells):
            for j in range(size):
                store_pair(
                    out + cell * 2 * n_pairs + j * LANES, n_pairs, sums[cell * size + j],
                    n_pairs - j * LANES,
                )
    return result


def centre_from(cnp.ndarray table, Py_ssize_t first):
    """Finish a `Sums` table whose columns from `first` on hold totals and raw products."""
    cdef Py_ssize_t height = table.shape[1], width = table.shape[2], plane = height * width, i, j
    cdef double* hi = doubles(table)
    totals_array = table[:, 0].copy()
    cdef const double* totals = doubles(totals_array)
    cdef dd leading, entry, total  # leading is the total weight in row 0, and mean i in row i
    with nogil:
        for i in range(height):
            if i % 256 == 255:
                with gil:
                    PyErr_CheckSignals()  # thousands of levels take seconds
            leading = dd_of(vsplat(hi[i]), vsplat(hi[plane + i]))
            j = max(i, first)
            while j < width:
                entry = load_pair(hi + i * width + j, plane, width - j)
                total = load_pair(totals + j, width, width - j)
                entry = dd_sub_product(entry, leading, total) if i else dd_div(total, leading)
                store_pair(hi + i * width + j, plane, entry, width - j)
                j += LANES


def move_origin(cnp.ndarray sums, Py_ssize_t totals_at, cnp.ndarray old, cnp.ndarray new):
    """Turn sums of (column - old) into sums of (column - new), in place.

    `sums` is as `sum_by_cell` gives it, with the sums of a column of ones at `totals_at`.
    """
    cdef Py_ssize_t width = sums.shape[2], _, j
    cdef const double* olds = <const double*> vector_of(old, cnp.NPY_FLOAT64, width)
    cdef const double* news = <const double*> vector_of(new, cnp.NPY_FLOAT64, width)
    cdef double* hi = doubles(sums)
    cdef dd total, step, moved
    for _ in range(sums.shape[0]):
        total = dd_of(vsplat(hi[totals_at]), vsplat(hi[width + totals_at]))
        for j in range(width):
            if olds[j] != news[j]:
                step = two_sum(vsplat(olds[j]), vsplat(-news[j]))
                moved = dd_add_product(load_pair(hi + j, width, 1), total, step)
                store_pair(hi + j, width, moved, 1)
        hi += 2 * width
