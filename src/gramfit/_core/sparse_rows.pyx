"""Sparse rows: checking their structure, copying some, and applying a fit to them."""

cimport numpy as cnp
from libc.math cimport isfinite, isinf
from libc.stdint cimport int32_t, int64_t, uint32_t

from gramfit._core.common.arrays cimport doubles, integers, new_zeros, round_up, scratch
from gramfit._core.common.compressed cimport *
from gramfit._core.common.vector_math cimport dd, dd_add, dd_of, two_product, two_sum
from gramfit._core.vector cimport *

import numpy as np

cnp.import_array()

cdef enum:
    TILE_ENTRIES = 1 << 15
    ROWS_AHEAD = 2


def is_canonical(cnp.ndarray row_starts, cnp.ndarray entry_columns, uint32_t n_columns):
    """Whether each row's columns ascend strictly. Raises IndexError if any index is out of range.

    Columns may step down only where a row starts, so it is enough to count both kinds of step.
    """
    cdef const int64_t* starts = integers(row_starts)
    cdef const uint32_t* columns = <const uint32_t*> small_integers(entry_columns)
    cdef Py_ssize_t n_rows = len(row_starts) - 1, n_entries = len(entry_columns), n_steps = 0, i
    cdef uint32_t largest = columns[0] if n_entries else 0
    cdef bint is_valid = starts[0] == 0 and starts[n_rows] == n_entries
    with nogil:
        for i in range(1, n_entries):
            largest = max(largest, columns[i])
            n_steps += columns[i] <= columns[i - 1]
        for i in range(n_rows):
            is_valid &= starts[i] <= starts[i + 1]
        for i in range(n_rows if is_valid else 0):
            if 0 < starts[i] < starts[i + 1]:
                n_steps -= columns[starts[i]] <= columns[starts[i] - 1]
    if not is_valid or (n_entries and largest >= n_columns):
        raise IndexError("an index is out of range")
    return n_steps == 0


def take(rows, cnp.ndarray positions):
    """(starts, columns, values) of the rows at these positions."""
    cdef Compressed x = compressed(rows)
    cdef Py_ssize_t n_rows = len(positions), i, at, shift
    cdef const int64_t* chosen = integers(positions)
    if n_rows and not 0 <= positions.min() <= positions.max() < x.n_rows:
        raise IndexError("a position is outside the rows")
    row_starts = np.zeros(n_rows + 1, np.int64)
    cdef int64_t* starts = integers(row_starts)
    for i in range(n_rows):
        starts[i + 1] = starts[i] + x.starts[chosen[i] + 1] - x.starts[chosen[i]]
    taken = row_starts, np.empty(starts[n_rows], np.int32), np.empty(starts[n_rows])
    cdef int32_t* columns = small_integers(taken[1])
    cdef double* values = doubles(taken[2])
    with nogil:
        for i in range(n_rows):
            shift = x.starts[chosen[i]] - starts[i]
            for at in range(starts[i], starts[i + 1]):
                columns[at], values[at] = x.columns[at + shift], x.values[at + shift]
    return taken


cdef inline int64_t first_from(const Compressed* x, Py_ssize_t row, int64_t column) noexcept nogil:
    """The place of the row's first entry in this column or a later one."""
    cdef int64_t low = x.starts[row], high = x.starts[row + 1], middle
    while low < high:
        middle = (low + high) // 2
        if x.columns[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline void prefetch_entries(const Compressed* x, int64_t start) noexcept nogil:
    cdef int line
    for line in range(4):
        prefetch(x.columns + start + 16 * line)
    for line in range(8):
        prefetch(x.values + start + 8 * line)


def transpose(rows, Py_ssize_t first, Py_ssize_t stop):
    """(starts, columns, values) of the columns from `first` up to `stop`, as rows.

    A counting sort. It writes one tile of the result at a time, which then stays in the cache.
    """
    cdef Compressed x = compressed(rows)
    cdef Py_ssize_t n_out = stop - first, i, at, end, tile_rows, tile_stop = first
    row_starts, keep_alive = np.zeros(n_out + 2, np.int64), []
    cdef int64_t* starts = integers(row_starts)
    cdef int64_t* cursors = <int64_t*> scratch(keep_alive, 2 * x.n_rows)
    cdef int64_t* ends = cursors + x.n_rows
    cdef int64_t* free = starts + 1  # the next place in each new row, and finally that row's end
    with nogil:
        for i in range(x.n_rows):
            cursors[i], ends[i] = first_from(&x, i, first), first_from(&x, i, stop)
            for at in range(cursors[i], ends[i]):
                free[x.columns[at] - first + 1] += 1
        for i in range(n_out):
            free[i + 1] += free[i]
    result = row_starts[: n_out + 1], np.empty(free[n_out], np.int32), np.empty(free[n_out])
    cdef int32_t* columns = small_integers(result[1])
    cdef double* values = doubles(result[2])
    cdef int64_t place
    tile_rows = 1 + n_out * max(<Py_ssize_t> TILE_ENTRIES, 16 * x.n_rows) // (1 + free[n_out])
    with nogil:
        while tile_stop < stop:
            tile_stop += tile_rows
            for i in range(x.n_rows):
                at, end = cursors[i], ends[i]
                if i + ROWS_AHEAD < x.n_rows:
                    prefetch_entries(&x, cursors[i + ROWS_AHEAD])
                while at < end and x.columns[at] < tile_stop:
                    place = free[x.columns[at] - first]
                    free[x.columns[at] - first] = place + 1
                    columns[place], values[place] = i, x.values[at]
                    at += 1
                cursors[i] = at
    return result


def select(rows, cnp.ndarray column_places):
    """(starts, columns, values) with column j at `column_places[j]`, unless that is negative."""
    cdef Compressed x = compressed(rows)
    cdef const int64_t* places = integers(column_places)
    if len(column_places) != x.n_columns:
        raise ValueError("the places do not match the columns")
    cdef Py_ssize_t count = x.starts[x.n_rows], i, at, free, place
    kept = np.zeros(x.n_rows + 1, np.int64), np.empty(count, np.int32), np.empty(count)
    cdef int64_t* starts = integers(kept[0])
    cdef int32_t* columns = small_integers(kept[1])
    cdef double* values = doubles(kept[2])
    with nogil:
        count = 0
        for i in range(x.n_rows):
            for at in range(x.starts[i], x.starts[i + 1]):
                place, free = places[x.columns[at]], count
                if place < 0:
                    continue
                while free > starts[i] and columns[free - 1] > place:  # an insertion sort
                    columns[free], values[free] = columns[free - 1], values[free - 1]
                    free -= 1
                columns[free], values[free] = place, x.values[at]
                count += 1
            starts[i + 1] = count
    return kept[0], kept[1][:count], kept[2][:count]


def expand(rows, cnp.ndarray column_places, Py_ssize_t width):
    """A dense array that has column j at `column_places[j]`, or not at all if that is negative."""
    cdef Compressed x = compressed(rows)
    cdef const int64_t* places = integers(column_places)
    if len(column_places) != x.n_columns or column_places.max(initial=-1) >= width:
        raise ValueError("the places do not match the columns")
    dense = new_zeros(2, x.n_rows, width)
    cdef double* out = doubles(dense)
    cdef Py_ssize_t i, at
    with nogil:
        for i in range(x.n_rows):
            for at in range(x.starts[i], x.starts[i + 1]):
                if places[x.columns[at]] >= 0:
                    out[i * width + places[x.columns[at]]] = x.values[at]
    return dense


cdef struct SparseMap:  # out = origin + x @ matrix + addends, with each output in a lane
    const double* matrix  # inputs × outputs
    const double* low_matrix
    double* origin  # padded to whole vectors
    double* low_origin
    const double* addends  # rows × outputs, or NULL
    Py_ssize_t n_outputs


cdef inline dd add_plain(dd total, vec term) noexcept nogil:
    return dd_add(total, dd_of(term, vsplat(0)))


cdef inline dd add_term(
    const SparseMap* map, dd total, double value, Py_ssize_t at, int n_lanes
) noexcept nogil:
    """total + value · matrix[at:], as in Ogita, Rump and Oishi's compensated dot product."""
    cdef dd product = two_product(vsplat(value), vload_first(map.matrix + at, n_lanes))
    cdef dd high = two_sum(total.hi, product.hi)
    product.lo = vfma(vsplat(value), vload_first(map.low_matrix + at, n_lanes), product.lo)
    return dd_of(high.hi, total.lo + (high.lo + product.lo))


cdef bint find_origin(
    SparseMap* map, const double* offset, const double* centre, Py_ssize_t n_inputs
) noexcept nogil:
    """origin = offset - centre @ matrix. Returns whether any input has a centre other than zero."""
    cdef Py_ssize_t m = map.n_outputs, v, first, j
    cdef bint is_centred = False
    cdef int n_lanes
    cdef dd total
    for v in range((m + LANES - 1) // LANES):
        first = v * LANES
        n_lanes = min(m - first, <Py_ssize_t> LANES)
        total.hi = vload_first(offset + first, n_lanes)
        total.lo = vload_first(offset + m + first, n_lanes)
        if map.addends:
            total = add_plain(total, -vload_first(centre + n_inputs + first, n_lanes))
        for j in range(n_inputs):
            if centre[j]:
                total = add_term(map, total, -centre[j], j * m + first, n_lanes)
                total, is_centred = two_sum(total.hi, total.lo), True
        vstore(map.origin + first, total.hi)
        vstore(map.low_origin + first, total.lo)
    return is_centred


cdef inline void map_row_exactly(
    const SparseMap* map, const Compressed* x, Py_ssize_t row, double* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t m = map.n_outputs, v, first, at
    cdef double zero_or_nan = 0  # one missing addend makes the whole row missing
    cdef int n_lanes, lane
    cdef dd total
    for at in range(m if map.addends else 0):
        zero_or_nan += 0 * map.addends[row * m + at]
    for v in range((m + LANES - 1) // LANES):
        first = v * LANES
        n_lanes = min(m - first, <Py_ssize_t> LANES)
        total = dd_of(vload(map.origin + first), vload(map.low_origin + first))
        if map.addends:
            total = add_plain(total, vload_first(map.addends + row * m + first, n_lanes))
        for at in range(x.starts[row], x.starts[row + 1]):
            total = add_term(map, total, x.values[at], x.columns[at] * m + first, n_lanes)
        for lane in range(n_lanes):
            out[(first + lane) * stride] = vlane(total.hi + total.lo, lane) + zero_or_nan


cdef inline double map_row_plainly(
    const SparseMap* map, const Compressed* x, Py_ssize_t row
) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t at
    for at in range(x.starts[row], x.starts[row + 1]):
        total += x.values[at] * map.matrix[x.columns[at]]
    return map.origin[0] + total


cdef bint has_infinity(const double* values, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(start, stop):
        if isinf(values[at]):
            return True
    return False


def apply_map(
    rows, cnp.ndarray addends, cnp.ndarray matrix, cnp.ndarray centre, cnp.ndarray offset,
    bint exact, cnp.ndarray out,
):
    """`rows.AffineMap.apply` for sparse rows, whose extra inputs, if any, are in `addends`.

    Subtracting the centre would fill the rows, so its image is subtracted from the offset instead.
    That can cancel many digits, so any map with a centre is applied in double-double.
    """
    cdef Compressed x = compressed(rows)
    cdef Py_ssize_t m = matrix.shape[2], n_extra = 0 if addends is None else m, row
    if (matrix.shape[1] != x.n_columns or centre.size != x.n_columns + n_extra
            or out.shape[0] != x.n_rows or out.shape[1] != m or out.dtype != np.float64
            or (n_extra and addends.size != x.n_rows * m)):
        raise ValueError("the arrays do not match the map")
    keep_alive = []
    cdef SparseMap map = SparseMap(
        matrix=doubles(matrix), low_matrix=doubles(matrix) + x.n_columns * m,
        origin=scratch(keep_alive, round_up(m, LANES)),
        low_origin=scratch(keep_alive, round_up(m, LANES)),
        addends=NULL, n_outputs=m,
    )
    if n_extra:
        map.addends = doubles(addends)
    cdef bint is_centred = find_origin(&map, doubles(offset), doubles(centre), x.n_columns)
    exact = exact or is_centred or m > 1 or n_extra > 0
    cdef double* first_output
    with nogil:
        for row in range(x.n_rows if m else 0):
            first_output = <double*> (cnp.PyArray_BYTES(out) + row * out.strides[0])
            if exact:
                map_row_exactly(&map, &x, row, first_output, out.strides[1] // 8)
            else:
                first_output[0] = map_row_plainly(&map, &x, row)
            if not isfinite(first_output[0]) and (
                has_infinity(x.values, x.starts[row], x.starts[row + 1])
                or has_infinity(map.addends, row * n_extra, (row + 1) * n_extra)
            ):
                with gil:
                    return range(row, row + 1)
    return None
