# Many small fits side by side, one in each lane of a vector: their tables of moments, and merging.
#
# A table is that of gramfit.sums.dense.Sums without the scaling, and packed: column j starts at
# column_at(j) and holds its mean, its cross-products with the columns before it, and its square.
# Column 0 is the total weight. In memory, a fit's table is part of its record.

cimport numpy as cnp
from libc.math cimport NAN

from gramfit._core.common.arrays cimport DOUBLES_PER_LINE, doubles, round_up, scratch
from gramfit._core.common.vector_math cimport (
    dd, dd_add, dd_add_product, dd_div, dd_mul, dd_of, dd_sub,
)
from gramfit._core.vector cimport *

ctypedef const double* Reading
ctypedef double* Writing

cdef enum:
    # Positions in a record. The table's entries follow, each a high and a low part.
    N_USED = 0
    LOG_WEIGHTS = 1
    TABLE = 2


cdef inline Py_ssize_t column_at(Py_ssize_t j) noexcept nogil:
    return j * (j + 1) >> 1


cdef inline Py_ssize_t record_size(Py_ssize_t width) noexcept nogil:
    """Whole cache lines, and so the same for every kernel."""
    return round_up(TABLE + 2 * column_at(width), DOUBLES_PER_LINE)


cdef inline dd* table_in(const vec* record) noexcept nogil:
    return <dd*> (record + TABLE)


cdef inline vec* vector_scratch(list keep_alive, Py_ssize_t count) except NULL:
    return <vec*> scratch(keep_alive, count * LANES)


cdef inline double* records_of(cnp.ndarray records, Py_ssize_t width) except NULL:
    if records.ndim != 2 or records.shape[1] != record_size(width):
        raise ValueError("the records do not have this width")
    return doubles(records)


cdef inline vec at_most(vec a, vec b) noexcept nogil:
    return vor(vless(a, b), vequal(a, b))


cdef inline dd dd_from(vec value) noexcept nogil:
    return dd_of(value, vsplat(0))


cdef inline dd dd_where(vec mask, dd value) noexcept nogil:
    return dd_of(vand(mask, value.hi), vand(mask, value.lo))


cdef inline dd divisor_of(dd weight) noexcept nogil:
    """1 in place of 0, so that a lane without rows stays all zeros."""
    return dd_of(vselect(vequal(weight.hi, vsplat(0)), vsplat(1), weight.hi), weight.lo)


cdef inline void gather(
    const double** sources, Py_ssize_t offset, Py_ssize_t size, vec* out
) noexcept nogil:
    """Lane l of out[i] = sources[l][offset + i]. `size` is a multiple of LANES."""
    cdef vec[<int> LANES] square
    cdef Py_ssize_t part
    cdef int lane
    for part in range(size // LANES):
        for lane in range(LANES):
            square[lane] = vload(sources[lane] + offset + part * LANES)
        vtranspose(square)
        for lane in range(LANES):
            out[part * LANES + lane] = square[lane]


cdef inline void scatter(
    const vec* values, Py_ssize_t size, double** targets, int n_lanes
) noexcept nogil:
    """The reverse of `gather`, for the first n_lanes."""
    cdef vec[<int> LANES] square
    cdef Py_ssize_t part
    cdef int lane
    for part in range(size // LANES):
        for lane in range(LANES):
            square[lane] = values[part * LANES + lane]
        vtranspose(square)
        for lane in range(LANES):
            if lane < n_lanes:
                vstore(targets[lane] + part * LANES, square[lane])


cdef inline void gather_run(
    const double* records, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t size, vec* out
) noexcept nogil:
    """The records from `first` on. Lanes past `stop` repeat the last one."""
    cdef Reading[<int> LANES] sources
    cdef int lane
    for lane in range(LANES):
        sources[lane] = records + min(first + lane, stop - 1) * size
    gather(sources, 0, size, out)


cdef inline void scatter_run(
    const vec* values, Py_ssize_t size, double* records, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    """The reverse of `gather_run`."""
    cdef Writing[<int> LANES] targets
    cdef int lane
    for lane in range(LANES):
        targets[lane] = records + min(first + lane, stop - 1) * size
    scatter(values, size, targets, min(stop - first, <Py_ssize_t> LANES))


cdef inline void add_outer(
    dd* out, const dd* table, Py_ssize_t width, dd weight, const dd* v
) noexcept nogil:
    """out = table + weight * v[i] * v[j], in the cross-products."""
    cdef Py_ssize_t i, j, at
    cdef dd multiple
    for j in range(1, width):
        at = column_at(j)
        multiple = dd_mul(weight, v[j])
        for i in range(1, j + 1):
            out[at + i] = dd_add_product(table[at + i], multiple, v[i])


cdef inline void add_point(dd* out, const dd* table, Py_ssize_t width, dd* point) noexcept nogil:
    """out = table and one more row, by Chan's update. `point` is its weight, then its values.

    `point` is overwritten; `out` may be `table`.
    """
    cdef dd weight = table[0], total = dd_add(weight, point[0])
    cdef dd share = dd_div(point[0], divisor_of(total)), mean
    cdef Py_ssize_t j
    out[0] = total
    for j in range(1, width):
        mean = table[column_at(j)]
        point[j] = dd_sub(point[j], mean)
        out[column_at(j)] = dd_add_product(mean, share, point[j])
    add_outer(out, table, width, dd_mul(weight, share), point)


cdef inline void merge_records(
    vec* total, const vec* part, Py_ssize_t width, dd* work
) noexcept nogil:
    """Add the rows behind `part` to `total`. `work` holds `width` numbers."""
    cdef dd* table = table_in(total)
    cdef const dd* other = table_in(part)
    cdef Py_ssize_t i, j, at
    total[N_USED] += part[N_USED]
    total[LOG_WEIGHTS] += part[LOG_WEIGHTS]
    for j in range(width):
        at = column_at(j)
        work[j] = other[at]
        for i in range(1, j + 1):
            table[at + i] = dd_add(table[at + i], other[at + i])
    add_point(table, table, width, work)


cdef inline vec or_nan(vec mask, vec value) noexcept nogil:
    return vselect(mask, vsplat(NAN), value)


cdef inline double largest_lane(vec values) noexcept nogil:
    cdef double largest = 0
    cdef int lane
    for lane in range(LANES):
        if vlane(values, lane) > largest:
            largest = vlane(values, lane)
    return largest


cdef inline dd load_pair(const double* hi, Py_ssize_t to_low, Py_ssize_t left) noexcept nogil:
    """One vector of double-doubles, or as many as are `left`."""
    cdef int count = min(left, <Py_ssize_t> LANES)
    return dd_of(vload_first(hi, count), vload_first(hi + to_low, count))


cdef inline void store_pair(
    double* hi, Py_ssize_t to_low, dd value, Py_ssize_t left
) noexcept nogil:
    cdef int count = min(left, <Py_ssize_t> LANES)
    vstore_first(hi, value.hi, count)
    vstore_first(hi + to_low, value.lo, count)


cdef inline vec has_moderate_size(vec size, double limit) noexcept nogil:
    """Where the size is 0, or between 1 / limit and limit."""
    return vand(
        vless(size, vsplat(limit)), vor(vless(vsplat(1 / limit), size), vequal(size, vsplat(0)))
    )
