"""The record of each lane's rows: a chunk at a time is shifted, multiplied, centred and merged."""

from libc.math cimport INFINITY, M_LN2, log
from libc.stdint cimport int64_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport DOUBLES_PER_LINE
from gramfit._core.common.vector_math cimport dd, dd_add, dd_div, dd_mul, dd_of, dd_sqrt, two_sum
from gramfit._core.many_fits.lanes cimport (
    LOG_WEIGHTS, N_USED, TABLE, Writing, add_outer, column_at, dd_from, divisor_of, merge_records,
    record_size, scatter, table_in, vector_scratch,
)
from gramfit._core.many_fits.staging cimport Stager, mark_underflow, weight_of
from gramfit._core.vector cimport *


cdef int open_summer(Summer* summer, const Stager* stager, list keep_alive) except -1:
    cdef Py_ssize_t width = stager.width, size = record_size(width)
    cdef Py_ssize_t chunk_size = CHUNK_ROWS * (stager.row_size + 1)
    summer.width, summer.stride, summer.record_size = width, stager.row_size + 1, size
    summer.stager = stager
    summer.values = vector_scratch(keep_alive, 2 * chunk_size + 4 * width + 2 * size)
    summer.low_parts = summer.values + chunk_size
    summer.shift = summer.low_parts + chunk_size
    summer.bounds = summer.shift + width
    summer.work = <dd*> (summer.bounds + width)
    summer.total = <vec*> (summer.work + width)
    summer.chunk = summer.total + size
    memset(summer.total, 0, size * sizeof(vec))
    return 0


cdef void shift_rows(Summer* summer, Py_ssize_t n_rows, vec* record) noexcept nogil:
    """Turn unweighted rows into [1, x - shift], count them, and bound their norms.

    As in scaling.pxd, a column is shifted to mid-range only where that subtraction is exact.
    """
    cdef Py_ssize_t size = summer.stride, i, j
    cdef vec* values = summer.values
    cdef vec* is_unused = summer.low_parts
    cdef vec n_used = vsplat(0), least, most, value, shift, squares
    for i in range(n_rows):
        values[i * size] = weight_of(values + i * size)
        is_unused[i] = vequal(values[i * size], vsplat(0))
        n_used += values[i * size]
    record[N_USED], record[LOG_WEIGHTS], summer.bounds[0] = n_used, vsplat(0), bound_of(n_used)
    for j in range(1, summer.width):
        least, most, squares = vsplat(INFINITY), vsplat(-INFINITY), vsplat(0)
        for i in range(n_rows):
            value = vor(values[i * size + j], is_unused[i])  # NaN, which vmin and vmax pass over
            least, most = vmin(value, least), vmax(value, most)
        shift = vand(
            vand(
                vless(vsplat(0), n_used),
                vless(most - least, vsplat(1.9) * vmin(vabs(least), vabs(most))),
            ),
            least + vsplat(0.5) * (most - least),
        )
        for i in range(n_rows):
            value = values[i * size + j] = values[i * size + j] - vand(shift, vnot(is_unused[i]))
            squares = vfma(value, value, squares)
        summer.shift[j], summer.bounds[j] = shift, bound_of(squares)


cdef void shift_weighted_rows(Summer* summer, Py_ssize_t n_rows, vec* record) noexcept nogil:
    """As `shift_rows`, to √w·[1, x - shift] with low parts. The shift is the heaviest row."""
    cdef Py_ssize_t size = summer.stride, i, j
    cdef vec* values = summer.values
    cdef vec* lows = summer.low_parts
    cdef vec one = vsplat(1), n_used = vsplat(0), exponents = vsplat(0), mantissas = one
    cdef vec squares = vsplat(0), heaviest = vsplat(0), weight, is_used, is_heavier
    cdef double[<int> LANES] logarithms
    cdef dd value
    memset(summer.shift, 0, summer.width * sizeof(vec))
    for i in range(n_rows):
        weight = weight_of(values + i * size)
        is_used, is_heavier = vless(vsplat(0), weight), vless(heaviest, weight)
        heaviest = vmax(weight, heaviest)
        for j in range(1, summer.width):
            summer.shift[j] = vselect(is_heavier, values[i * size + j], summer.shift[j])
        n_used += vand(is_used, one)
        squares += weight
        value = dd_sqrt(dd_from(weight))
        values[i * size] = vselect(is_used, value.hi, weight)
        lows[i * size] = vand(is_used, value.lo)
        weight = vselect(is_used, weight, one)
        exponents += vexponent(weight)
        mantissas *= vmantissa(weight)
    for i in range(LANES):
        logarithms[i] = log(vlane(mantissas, i))
    record[N_USED], record[LOG_WEIGHTS] = n_used, vload(logarithms) + vsplat(M_LN2) * exponents
    summer.bounds[0] = bound_of(squares)
    for j in range(1, summer.width):
        squares = vsplat(0)
        for i in range(n_rows):
            value = two_sum(values[i * size + j], -summer.shift[j])
            value = dd_mul(value, dd_of(values[i * size], lows[i * size]))
            values[i * size + j], lows[i * size + j] = value.hi, value.lo
            squares = vfma(value.hi, value.hi, squares)
        summer.bounds[j] = bound_of(squares)


cdef void sum_chunk(Summer* summer, Py_ssize_t n_rows, vec* record) noexcept nogil:
    """The record of the rows in `summer.values`."""
    cdef dd* table = table_in(record)
    cdef dd divisor
    cdef Py_ssize_t j
    if summer.stager.weights:
        shift_weighted_rows(summer, n_rows, record)
        multiply_columns(True, summer, n_rows, table)
    else:
        shift_rows(summer, n_rows, record)
        multiply_columns(False, summer, n_rows, table)
    divisor = divisor_of(table[0])
    for j in range(1, summer.width):
        summer.work[j] = dd_div(table[column_at(j)], divisor)
        table[column_at(j)] = dd_add(summer.work[j], dd_from(summer.shift[j]))
    add_outer(table, table, summer.width, dd_of(-table[0].hi, -table[0].lo), summer.work)


cdef void sum_lanes(
    Summer* summer, const double* rows, const int64_t* edges, int n_lanes, double* records
) noexcept nogil:
    """Sum rows[edges[l]:edges[l + 1]] into records[l]."""
    cdef Py_ssize_t size = summer.stager.row_size, longest = 0, start = 0, n_rows, i
    cdef int64_t[<int> LANES] starts, stops
    cdef const char* ahead = <const char*> (rows + edges[n_lanes] * size)
    cdef vec is_empty
    cdef vec* total = summer.total
    cdef vec* chunk = summer.chunk
    cdef Writing[<int> LANES] targets
    cdef int lane
    for lane in range(n_lanes):
        longest = max(longest, edges[lane + 1] - edges[lane])
        targets[lane] = records + lane * summer.record_size
    for i in range(n_lanes * summer.record_size // DOUBLES_PER_LINE):
        prefetch(records + i * DOUBLES_PER_LINE)
    while start < longest:
        n_rows = min(longest - start, <Py_ssize_t> CHUNK_ROWS)
        for lane in range(LANES):
            starts[lane] = edges[min(lane, n_lanes)] + start
            stops[lane] = edges[min(lane + 1, n_lanes)]
        ahead = gather_chunk(summer, rows, starts, stops, n_rows, ahead)
        sum_chunk(summer, n_rows, chunk if start else total)
        if start:
            is_empty = vequal(chunk[TABLE], vsplat(0))
            merge_records(chunk, total, summer.width, summer.work)
            for i in range(TABLE + 2 * column_at(summer.width)):  # adding nothing may move a bit
                total[i] = vselect(is_empty, total[i], chunk[i])
        start += n_rows
    if summer.stager.saw_tiny:
        mark_underflow(summer.stager, table_in(total))
    scatter(total, summer.record_size, targets, n_lanes)
