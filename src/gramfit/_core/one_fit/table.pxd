# The table of moments, as gramfit.sums.dense.Sums describes it: centring one, and merging two.

cimport numpy as cnp
from libc.math cimport ldexp
from libc.stdint cimport int64_t

from gramfit._core.common.arrays cimport doubles, integers
from gramfit._core.common.scalar_math cimport *
from gramfit._core.vector cimport HAS_FMA, vec, vfma, vproduct_error

cdef struct DDMatrix:  # a row-major matrix in double-double
    double* hi
    double* lo  # NULL for one in float64
    int64_t* exponents  # the scale of each column, for a table of moments; otherwise NULL
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t stride


cdef inline DDMatrix table_of(cnp.ndarray entries, cnp.ndarray exponents):
    cdef DDMatrix table
    if entries.ndim != 3 or entries.shape[0] != 2 or exponents.shape[0] != entries.shape[2]:
        raise ValueError("the table and its exponents do not match")
    table.height = entries.shape[1]
    table.width = table.stride = entries.shape[2]
    table.hi = doubles(entries)
    table.lo = table.hi + table.height * table.width
    table.exponents = integers(exponents)
    return table


cdef inline Py_ssize_t full_rows(const DDMatrix* table) noexcept nogil:
    """A table that is not square keeps only the squares of its later columns, in its last row."""
    return table.height if table.height == table.width else table.height - 1


cdef inline Py_ssize_t square_at(const DDMatrix* table, Py_ssize_t column) noexcept nogil:
    return min(column, table.height - 1) * table.stride + column


cdef inline dd get(const DDMatrix* table, Py_ssize_t at) noexcept nogil:
    return dd_of(table.hi[at], table.lo[at])


cdef inline void put(DDMatrix* table, Py_ssize_t at, dd value) noexcept nogil:
    table.hi[at] = value.hi
    table.lo[at] = value.lo


cdef inline dd dd_scale(dd value, double power_of_two) noexcept nogil:
    return dd_of(value.hi * power_of_two, value.lo * power_of_two)


cdef inline vec add_exactly(vec* total, vec term) noexcept nogil:
    """total += term; returns what rounding left out."""
    cdef vec before = total[0]
    total[0] = before + term
    cdef vec share = total[0] - before
    return (before - (total[0] - share)) + (term - share)


cdef inline vec add_product_exactly(vec* total, vec a, vec b) noexcept nogil:
    """total += a * b; returns what rounding left out. The total must stay within a factor of two.

    The size of the step is then exact, and one more FMA gives what the step missed of the product.
    """
    cdef vec before = total[0], product = a * b
    total[0] = vfma(a, b, before)
    if HAS_FMA:
        return vfma(a, b, before - total[0])
    return (product + (before - total[0])) + vproduct_error(a, b, product)


cdef inline void subtract_multiple(
    double* hi, double* lo, dd factor, const double* other_hi, const double* other_lo, Py_ssize_t n
) noexcept nogil:
    """(hi, lo) -= factor * other, over n entries."""
    cdef Py_ssize_t j
    cdef dd entry
    for j in range(n):
        entry = dd_sub_product(dd_of(hi[j], lo[j]), factor, dd_of(other_hi[j], other_lo[j]))
        hi[j], lo[j] = entry.hi, entry.lo


cdef inline void subtract_plain_multiple(
    double* values, double factor, const double* other, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        values[j] -= factor * other[j]


cdef inline void carry(DDMatrix* table, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """In these entries, move all that the high parts can hold out of the low parts, exactly."""
    cdef double* hi = table.hi
    cdef double* lo = table.lo
    cdef Py_ssize_t at
    cdef dd entry
    for at in range(start, stop):
        entry = two_sum(hi[at], lo[at])
        hi[at], lo[at] = entry.hi, entry.lo


cdef inline void subtract_outer(
    DDMatrix* table, dd weight, const double* hi, const double* lo
) noexcept nogil:
    """Subtract weight * v[i] * v[j] from the entries below row 0."""
    cdef Py_ssize_t i, at, n
    for i in range(1, table.width):
        at = square_at(table, i)
        n = table.width - i if i < full_rows(table) else 1
        subtract_multiple(
            table.hi + at, table.lo + at, dd_mul(weight, dd_of(hi[i], lo[i])), hi + i, lo + i, n
        )


cdef inline void centre(DDMatrix* table, const double* shift) noexcept nogil:
    """Turn the cross-products of [1, x - shift] into means and centred cross-products."""
    cdef dd weight = get(table, 0)
    cdef Py_ssize_t j
    if weight.hi == 0:
        return
    for j in range(1, table.width):
        put(table, j, dd_div(get(table, j), weight))
    subtract_outer(table, weight, table.hi, table.lo)
    for j in range(1, table.width):
        put(table, j, dd_add(get(table, j), dd_of(shift[j], 0)))


cdef inline bint is_zero_column(const DDMatrix* table, Py_ssize_t j) noexcept nogil:
    return table.hi[j] == 0 and table.hi[square_at(table, j)] == 0


cdef inline double scale_down(int64_t exponent, int64_t common) noexcept nogil:
    return 1.0 if exponent >= common else ldexp(1, max(exponent - common, -2000))


cdef inline void merge_into(DDMatrix* total, const DDMatrix* part, double* work) noexcept nogil:
    """Add the rows behind `part` to `total`, by Chan's update. `work` holds 4 * width doubles."""
    cdef Py_ssize_t width = total.width, i, j, start, stop, at
    cdef double* total_scale = work
    cdef double* part_scale = work + width
    cdef double* gap_hi = work + 2 * width
    cdef double* gap_lo = work + 3 * width
    cdef double total_row_scale, part_row_scale
    cdef int64_t common
    cdef dd total_weight, part_weight, part_share, mean, gap
    if part.hi[0] == 0:
        return
    for j in range(width):
        if is_zero_column(total, j):
            common = part.exponents[j]
        elif is_zero_column(part, j):
            common = total.exponents[j]
        else:
            common = max(total.exponents[j], part.exponents[j])
        total_scale[j] = scale_down(total.exponents[j], common)
        part_scale[j] = scale_down(part.exponents[j], common)
        total.exponents[j] = common

    for i in range(1, width):
        start = square_at(total, i) - i
        stop = width if i < full_rows(total) else i + 1
        total_row_scale = total_scale[0] * total_scale[0] * total_scale[i]
        part_row_scale = part_scale[0] * part_scale[0] * part_scale[i]
        for j in range(i, stop):
            at = start + j
            put(total, at, dd_add(
                dd_scale(get(total, at), total_row_scale * total_scale[j]),
                dd_scale(get(part, at), part_row_scale * part_scale[j]),
            ))

    total_weight = dd_scale(get(total, 0), total_scale[0] * total_scale[0])
    part_weight = dd_scale(get(part, 0), part_scale[0] * part_scale[0])
    put(total, 0, dd_add(total_weight, part_weight))
    part_share = dd_div(part_weight, get(total, 0))
    for j in range(1, width):
        mean = dd_scale(get(total, j), total_scale[j])
        gap = dd_sub(dd_scale(get(part, j), part_scale[j]), mean)
        gap_hi[j], gap_lo[j] = gap.hi, gap.lo
        put(total, j, dd_add_product(mean, part_share, gap))
    subtract_outer(total, dd_scale(dd_mul(total_weight, part_share), -1), gap_hi, gap_lo)
