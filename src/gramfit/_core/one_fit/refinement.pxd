# Iterative refinement of slopes b that a float64 factor R gave:  b += (RᵀR)⁻¹ (Xᵀy - XᵀX b),
# with the difference taken in double-double.

from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.cholesky cimport PlainFactor, back_substitute, dot, forward_substitute
from gramfit._core.one_fit.table cimport *
from gramfit._core.vector cimport *


cdef inline dd exact_dot(
    const double* hi, const double* lo, const double* x, Py_ssize_t n
) noexcept nogil:
    """(hi + lo) · x."""
    cdef vec sums = vsplat(0), errors = vsplat(0), entries, factors, products
    cdef dd total = dd_of(0, 0)
    cdef Py_ssize_t i
    for i in range(n // LANES):
        entries, factors = vload(hi + i * LANES), vload(x + i * LANES)
        products = entries * factors
        errors += vfma(vload(lo + i * LANES), factors, vproduct_error(entries, factors, products))
        errors += add_exactly(&sums, products)
    for i in range(LANES):
        total = dd_add(total, dd_of(vlane(sums, i), vlane(errors, i)))
    for i in range(n - n % LANES, n):
        total = dd_add_product(total, dd_of(hi[i], lo[i]), dd_of(x[i], 0))
    return total


cdef inline void load_response(
    const DDMatrix* table, Py_ssize_t p, Py_ssize_t column, double* hi, double* lo
) noexcept nogil:
    """(hi, lo) = Xᵀy, for the response in this column of the table."""
    cdef Py_ssize_t i, at
    for i in range(p):
        at = (1 + i) * table.stride + column
        hi[i], lo[i] = table.hi[at], table.lo[at]


cdef inline void add_matrix_product(
    const DDMatrix* table, Py_ssize_t p, const double* b, double* hi, double* lo
) noexcept nogil:
    """(hi, lo) += XᵀX b."""
    cdef Py_ssize_t i, at
    cdef dd entry
    for i in range(p):  # a row of the triangle serves as a row of XᵀX, then as a column
        at = square_at(table, 1 + i)
        entry = dd_add(dd_of(hi[i], lo[i]), exact_dot(table.hi + at, table.lo + at, b + i, p - i))
        hi[i], lo[i] = entry.hi, entry.lo
        subtract_multiple(
            hi + i + 1, lo + i + 1, dd_of(-b[i], 0), table.hi + at + 1, table.lo + at + 1, p - i - 1
        )


cdef inline dd refine(
    const DDMatrix* table, const PlainFactor* factor, DDMatrix* slopes, Py_ssize_t response
) noexcept nogil:
    """Take one step for one response, and return the sum of squares that it then explains.

    With g = Xᵀy - XᵀX b, that is bᵀXᵀy + bᵀg + gᵀ(RᵀR)⁻¹g.
    """
    cdef Py_ssize_t p = slopes.height, i
    cdef double* minus_b = factor.work
    cdef double* step = factor.work + p
    cdef double* step_lo = factor.work + 2 * p
    for i in range(p):
        minus_b[i] = -slopes.hi[i * slopes.width + response]
    load_response(table, p, 1 + p + response, step, step_lo)
    cdef dd lost = exact_dot(step, step_lo, minus_b, p)
    add_matrix_product(table, p, minus_b, step, step_lo)
    lost = dd_add(lost, exact_dot(step, step_lo, minus_b, p))
    forward_substitute(factor, step)
    cdef dd explained = dd_sub(dd_of(dot(step, step, p), 0), lost)
    back_substitute(factor, step)
    for i in range(p):
        put(slopes, i * slopes.width + response, two_sum(-minus_b[i], step[i]))
    return explained
