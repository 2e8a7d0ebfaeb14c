# Blocked Cholesky in plain float64, and how far its solution magnifies errors in the matrix.
#
# A factor is row-major, with a row for each regressor and a column for each regressor and response.
# It holds [R | effects], where RᵀR = XᵀX and Rᵀ·effects = Xᵀy.

from gramfit._core.one_fit.table cimport DDMatrix
from gramfit._core.one_fit.team cimport Team
from gramfit._core.one_fit.tiles cimport PACK_STRIDE
from gramfit._core.vector cimport *

cdef enum:
    PANEL_ROWS = 160

cdef struct PlainFactor:
    double* entries
    Py_ssize_t n_regressors
    Py_ssize_t width
    # The scale of each column: its sum of squares. Where that is 0 the column gets a pivot of 1.
    double* squares
    double* work  # `cholesky_work_size` doubles

cdef int factorise(
    PlainFactor* factor, const DDMatrix* table, bint needs_centring, Team* team
) except -1 nogil
cdef void back_substitute(const PlainFactor* factor, double* x) noexcept nogil
cdef void forward_substitute(const PlainFactor* factor, double* x) noexcept nogil
cdef double inverse_eigenvalue(
    const PlainFactor* factor, const double* first, double* x
) noexcept nogil


cdef inline Py_ssize_t cholesky_work_size(Py_ssize_t n_regressors, Py_ssize_t width) noexcept nogil:
    return width * (3 + (PACK_STRIDE if n_regressors > PANEL_ROWS else 0))


cdef inline double* factor_row(const PlainFactor* factor, Py_ssize_t i) noexcept nogil:
    return factor.entries + i * factor.width


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec total = vsplat(0), other_total = vsplat(0)
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= n:
        total = vfma(vload(a + i), vload(b + i), total)
        other_total = vfma(vload(a + i + LANES), vload(b + i + LANES), other_total)
        i += 2 * LANES
    cdef double rest = vsum(total + other_total) if i else 0
    while i < n:
        n -= 1  # backwards, as back-substitution has only just found the first entry
        rest += a[n] * b[n]
    return rest


cdef inline double regress_column(
    const PlainFactor* factor, Py_ssize_t column, double* slopes
) noexcept nogil:
    """A response's slopes; returns the sum of squares that they explain."""
    cdef Py_ssize_t i
    for i in range(factor.n_regressors):
        slopes[i] = factor_row(factor, i)[column]
    cdef double explained = dot(slopes, slopes, factor.n_regressors)
    back_substitute(factor, slopes)
    return explained


cdef inline void replace_effects(PlainFactor* factor, const DDMatrix* table) noexcept nogil:
    """effects = R⁻ᵀXᵀy, from the uncentred sums of new responses on the same regressors."""
    cdef const double* sums = table.hi + 1
    cdef Py_ssize_t i, j
    cdef double mean
    for j in range(factor.n_regressors, factor.width):
        mean = sums[j] / table.hi[0]
        for i in range(factor.n_regressors):
            factor.work[i] = sums[(1 + i) * table.stride + j] - mean * sums[i]
        forward_substitute(factor, factor.work)
        for i in range(factor.n_regressors):
            factor_row(factor, i)[j] = factor.work[i]


cdef inline void add_effects(
    PlainFactor* factor, Py_ssize_t column, const double* slopes
) noexcept nogil:
    """effects += R·slopes, in one response's column."""
    cdef double* row
    cdef Py_ssize_t i
    for i in range(factor.n_regressors):
        row = factor_row(factor, i)
        row[column] += dot(row + i, slopes + i, factor.n_regressors - i)


cdef inline double scaled_product(
    const double* x, const double* y, const double* squares, Py_ssize_t n
) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += squares[i] * x[i] * y[i]
    return total


cdef inline double scaled_square(
    const double* x, const double* squares, Py_ssize_t n
) noexcept nogil:
    return scaled_product(x, x, squares, n)
