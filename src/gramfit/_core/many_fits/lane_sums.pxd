# Summing one group of staged rows in each lane, in compensated arithmetic.

from libc.stdint cimport int64_t

from gramfit._core.common.arrays cimport CACHE_LINE, DOUBLES_PER_LINE
from gramfit._core.common.vector_math cimport dd, two_sum
from gramfit._core.many_fits.lanes cimport Reading, column_at, gather, record_size
from gramfit._core.many_fits.staging cimport Stager
from gramfit._core.vector cimport *

cdef extern from *:
    enum:
        TILE "(REGISTERS == 32 ? 4 : 3)"

cdef enum:
    CHUNK_ROWS = 64  # with the shifts below, this also bounds what centring can cancel

cdef struct Summer:
    Py_ssize_t width
    Py_ssize_t record_size
    const Stager* stager
    Py_ssize_t stride  # odd, so that a column's rows do not compete for the same cache sets
    vec* values  # CHUNK_ROWS × stride
    vec* low_parts
    vec* shift
    vec* bounds  # a power of two above each column's norm
    dd* work
    vec* total  # a record, as is `chunk`
    vec* chunk

cdef int open_summer(Summer* summer, const Stager* stager, list keep_alive) except -1
cdef void sum_lanes(
    Summer* summer, const double* rows, const int64_t* edges, int n_lanes, double* records
) noexcept nogil


cdef inline vec bound_of(vec squares) noexcept nogil:
    return vsplat(2) * vpower_of_two(vsqrt(squares))


cdef inline vec add_product(vec* total, vec a, vec b) noexcept nogil:
    """total += a * b, and return what rounding left out.

    The total must stay within a factor of two of where it was, so start it above any partial sum.
    """
    cdef vec before = total[0], product = a * b
    total[0] = vfma(a, b, before)
    if HAS_FMA:
        return vfma(a, b, before - total[0])
    return (product + (before - total[0])) + vproduct_error(a, b, product)


cdef inline void multiply_tile(
    bint split, int count, const Summer* summer, Py_ssize_t n_rows,
    Py_ssize_t top, Py_ssize_t j, dd* out,
) noexcept nogil:
    """out[i] = column (top + i) · column j, as a compensated sum. `split` adds the low parts."""
    cdef vec[4] starts, sums, errors
    cdef const vec* row = summer.values
    cdef const vec* lows = summer.low_parts
    cdef vec error, a, b
    cdef Py_ssize_t _
    cdef int i
    for i in range(count):
        sums[i] = starts[i] = vsplat(2) * summer.bounds[top + i] * summer.bounds[j]
        errors[i] = vsplat(0)
    for _ in range(n_rows):
        b = row[j]
        for i in range(count):
            a = row[top + i]
            error = add_product(&sums[i], a, b)
            if split:
                error = vfma(a, lows[j], vfma(b, lows[top + i], error))
            errors[i] += error
        row += summer.stride
        lows += summer.stride
    for i in range(count):
        out[i] = two_sum(sums[i] - starts[i], errors[i])


cdef inline void multiply_columns(
    bint split, const Summer* summer, Py_ssize_t n_rows, dd* table
) noexcept nogil:
    cdef Py_ssize_t top, j
    cdef dd* out
    for j in range(summer.width):
        top = 0
        while top <= j:
            out = table + column_at(j) + top
            if j - top + 1 >= TILE: multiply_tile(split, TILE, summer, n_rows, top, j, out)
            elif j - top == 2: multiply_tile(split, 3, summer, n_rows, top, j, out)
            elif j - top == 1: multiply_tile(split, 2, summer, n_rows, top, j, out)
            else: multiply_tile(split, 1, summer, n_rows, top, j, out)
            top += TILE


cdef inline const char* gather_chunk(
    Summer* summer, const double* rows, const int64_t* starts, const int64_t* stops,
    Py_ssize_t n_rows, const char* ahead,
) noexcept nogil:
    """Load each lane's next rows, then zeros. Prefetches as much from `ahead`; returns its end."""
    cdef Py_ssize_t size = summer.stager.row_size, i, _
    cdef Reading[<int> LANES] sources
    cdef int lane
    for i in range(n_rows):
        for lane in range(LANES):
            sources[lane] = summer.stager.zeros
            if starts[lane] + i < stops[lane]:
                sources[lane] = rows + (starts[lane] + i) * size
        gather(sources, 0, size, summer.values + i * summer.stride)
        for _ in range(size * LANES // DOUBLES_PER_LINE):
            prefetch(ahead)
            ahead += CACHE_LINE
    return ahead
