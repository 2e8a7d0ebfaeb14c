# Keeping plain sums for a close fit, whose RSS would be a small difference of large sums.
#
# Each response y is replaced by its residual r = y - X c from a pilot fit c, taken in compensated
# arithmetic. Rounding then multiplies only r, which is small. Afterwards the sums are turned back:
#
#     Xᵀy = Xᵀr + XᵀX c        yᵀy = rᵀr + cᵀXᵀr + cᵀXᵀy        in double-double.
#
# A pilot holds p slopes for each response in turn. It has no intercept: the shift does for that.

from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.refinement cimport add_matrix_product, exact_dot, load_response
from gramfit._core.one_fit.table cimport *
from gramfit._core.one_fit.tiles cimport Pack, packed
from gramfit._core.vector cimport *

cdef enum:
    RESIDUAL_VECTORS = 4  # independent sums, to hide the latency of each step


cdef inline void take_residuals(
    int count, Pack* pack, Py_ssize_t first, Py_ssize_t p, const double* slopes, vec* y, vec shift
) noexcept nogil:
    """y = y - X·slopes - shift, for `count` vectors of rows from vector `first` on.

    As in the compensated tile, each sum starts so far from zero that the size of a step is exact.
    """
    cdef vec[<int> RESIDUAL_VECTORS] starts, sums, errors
    cdef vec slope, total
    cdef Py_ssize_t j
    cdef int v
    for v in range(count):
        starts[v] = vabs(y[first + v])
    for j in range(p):
        slope = vsplat(slopes[j])
        for v in range(count):
            starts[v] += vabs(slope * packed(pack, 1 + j)[first + v])
    for v in range(count):
        starts[v] *= vsplat(4)
        sums[v] = starts[v] + y[first + v]
        errors[v] = y[first + v] + (starts[v] - sums[v])
    for j in range(p):
        slope = vsplat(-slopes[j])
        for v in range(count):
            errors[v] += add_product_exactly(&sums[v], slope, packed(pack, 1 + j)[first + v])
    for v in range(count):
        total = ((sums[v] - starts[v]) - shift) + errors[v]
        y[first + v] = vand(total, vless(vsplat(0), packed(pack, 0)[first + v]))


cdef inline void subtract_pilot(
    Pack* pack, Py_ssize_t p, Py_ssize_t width, const double* pilot, const double* shift
) noexcept nogil:
    """Turn a pack of raw values into shifted regressors and residuals. Unused rows become 0."""
    cdef Py_ssize_t n_vectors = pack.n_rows // LANES, j, v
    cdef const double* slopes
    cdef vec* column
    cdef vec* weights = packed(pack, 0)
    cdef vec offset
    for j in range(1 + p, width):
        slopes, column, offset = pilot + (j - 1 - p) * p, packed(pack, j), vsplat(shift[j])
        for v in range(n_vectors // RESIDUAL_VECTORS):
            take_residuals(RESIDUAL_VECTORS, pack, v * RESIDUAL_VECTORS, p, slopes, column, offset)
        for v in range(n_vectors - n_vectors % RESIDUAL_VECTORS, n_vectors):
            take_residuals(1, pack, v, p, slopes, column, offset)
    for j in range(1, 1 + p):
        column, offset = packed(pack, j), vsplat(shift[j])
        for v in range(n_vectors):
            column[v] = vand(column[v] - offset, vless(vsplat(0), weights[v]))


cdef inline void restore_responses(
    DDMatrix* table, Py_ssize_t p, const double* pilot, double* work
) noexcept nogil:
    """Turn the moments of residuals into those of the responses. `work` holds 2 p doubles."""
    cdef double* hi = work
    cdef double* lo = work + p
    cdef Py_ssize_t i, j
    cdef dd square
    for j in range(1 + p, table.width):
        put(table, j, dd_add(get(table, j), exact_dot(table.hi + 1, table.lo + 1, pilot, p)))
        load_response(table, p, j, hi, lo)
        square = dd_add(get(table, square_at(table, j)), exact_dot(hi, lo, pilot, p))
        add_matrix_product(table, p, pilot, hi, lo)
        put(table, square_at(table, j), dd_add(square, exact_dot(hi, lo, pilot, p)))
        for i in range(p):
            put(table, (1 + i) * table.stride + j, dd_of(hi[i], lo[i]))
        pilot += p
