# Blocked Cholesky in plain float64, and the test of whether plain float64 is accurate enough.
#
# The matrix is row-major, n_pivots × width, with regressors first. It becomes [R | effects], where
# RᵀR = XᵀX and Rᵀ·effects = Xᵀy. Needs tiles.pxi and rules.pxi.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, sqrt

cdef enum:
    PANEL_ROWS = 192
    STRIP_VECTORS = 8


cdef inline int check_interrupt() except -1 nogil:
    with gil:
        PyErr_CheckSignals()
    return 0


cdef inline Py_ssize_t cholesky_work_size(Py_ssize_t n_pivots, Py_ssize_t width) noexcept nogil:
    return width * (2 + (PACK_STRIDE if n_pivots > PANEL_ROWS else 0))


cdef inline bint eliminate_strip(
    int n_vectors, int n_lanes, double* matrix, Py_ssize_t stride,
    Py_ssize_t first_row, Py_ssize_t stop_row, Py_ssize_t left, double* reciprocals,
) noexcept nogil:
    """Finish the panel's rows in one strip of columns; the strips to its left are finished."""
    cdef vec[<int> STRIP_VECTORS] strip
    cdef vec multiple
    cdef double* row
    cdef Py_ssize_t i, above
    cdef int v
    for i in range(first_row, min(stop_row, left + n_vectors * n_lanes)):
        row = matrix + i * stride
        for v in range(n_vectors):
            strip[v] = vload_first(row + left + v * LANES, n_lanes)
        for above in range(first_row, i):
            multiple = vsplat(-matrix[above * stride + i])
            for v in range(n_vectors):
                strip[v] = vfma(
                    multiple, vload_first(matrix + above * stride + left + v * LANES, n_lanes), strip[v]
                )
        if i >= left:  # the pivot is in this strip
            for v in range(n_vectors):
                strip[v] -= vfirst(strip[v], i - left - v * LANES)
                vstore_first(row + left + v * LANES, strip[v], n_lanes)
            if not row[i] > 0:
                return False
            reciprocals[i] = 1 / sqrt(row[i])
        for v in range(n_vectors):
            vstore_first(row + left + v * LANES, strip[v] * vsplat(reciprocals[i]), n_lanes)
    return True


cdef int factorise(double* matrix, Py_ssize_t n_pivots, Py_ssize_t width, double* work) except -1 nogil:
    """False unless every pivot is positive."""
    cdef double* reciprocals = work + cholesky_work_size(n_pivots, width) - 2 * width
    cdef double* no_shift = reciprocals + width
    cdef Pack panel = Pack(work, NULL, NULL, PANEL_ROWS)
    cdef Table rest
    cdef Py_ssize_t start = 0, stop, left, n_lanes
    memset(no_shift, 0, width * sizeof(double))
    while True:
        stop = min(start + PANEL_ROWS, n_pivots)
        left = start
        while left + STRIP_VECTORS * LANES <= width:
            if not eliminate_strip(STRIP_VECTORS, LANES, matrix, width, start, stop, left, reciprocals):
                return False
            left += STRIP_VECTORS * LANES
        while left < width:
            n_lanes = min(width - left, <Py_ssize_t> LANES)
            if not eliminate_strip(1, n_lanes, matrix, width, start, stop, left, reciprocals):
                return False
            left += LANES
        if stop == n_pivots:
            return True
        # What the panel explains of the rest is the cross-products of its rows: the same tiles.
        pack_row_major(
            matrix + start * width + stop, width, PANEL_ROWS, width - stop, no_shift, work, PACK_STRIDE
        )
        rest = Table(matrix + stop * width + stop, NULL, NULL, n_pivots - stop, width - stop, width)
        add_tiles(SUBTRACT, &panel, &rest, rest.height, Lookahead(NULL, 0, 0))
        start = stop
        check_interrupt()


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec total = vsplat(0)
    cdef double rest = 0
    cdef Py_ssize_t i
    for i in range(n // LANES):
        total = vfma(vload(a + i * LANES), vload(b + i * LANES), total)
    for i in range(n - n % LANES, n):
        rest += a[i] * b[i]
    return rest + vsum(total) if n >= LANES else rest


cdef void back_substitute(const double* factor, Py_ssize_t stride, Py_ssize_t n, double* x) noexcept nogil:
    """x = R⁻¹x for the first n rows, with 0 where the pivot is 0."""
    cdef const double* row
    cdef Py_ssize_t i
    for i in reversed(range(n)):
        row = factor + i * stride
        x[i] = (x[i] - dot(row + i + 1, x + i + 1, n - i - 1)) * (1 / row[i] if row[i] else 0)


cdef inline double regress_column(
    const double* factor, Py_ssize_t stride, Py_ssize_t n, Py_ssize_t column, double* slopes
) noexcept nogil:
    """A later column's slopes on the first n; returns the sum of squares that they explain."""
    cdef Py_ssize_t i
    cdef double explained
    for i in range(n):
        slopes[i] = factor[i * stride + column]
    explained = dot(slopes, slopes, n)
    back_substitute(factor, stride, n, slopes)
    return explained


cdef inline double scaled_square(const double* x, const double* squares, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += squares[i] * x[i] * x[i]
    return total


cdef double weakness(
    const double* factor, Py_ssize_t n, Py_ssize_t stride, const double* squares, double* work
) noexcept nogil:
    """Estimate 1 / (the least eigenvalue of RᵀR, once column i is divided by √squares[i]).

    Two steps of inverse iteration, from signs chosen to make the first solution grow.
    """
    cdef const double* row
    cdef double* x = work
    cdef double estimate = 0, entry, size
    cdef Py_ssize_t step, i, j
    memset(x, 0, n * sizeof(double))
    for step in range(2):
        for i in range(n):
            row = factor + i * stride
            if step == 0:
                x[i] += copysign(sqrt(squares[i]), x[i])
                estimate = max(estimate, squares[i] / (row[i] * row[i]))
            entry = x[i] = x[i] / row[i]
            for j in range(i + 1, n):
                x[j] -= entry * row[j]
        size = dot(x, x, n)
        if size == 0:  # every column is constant
            break
        back_substitute(factor, stride, n, x)
        estimate = max(scaled_square(x, squares, n) / size, estimate)
        if not estimate <= MAX_WEAKNESS:
            return INFINITY
        for i in range(n):
            x[i] *= squares[i]
    return estimate


cdef int plain_suffices(
    const Table* table, Py_ssize_t n_regressors, const double* squares, double* factor, double* work
) except -1 nogil:
    """Factorise the table into `factor`, and say whether plain rounding errors are harmless.

    The errors are taken to scale with `squares`, one for each column after the ones. A column
    whose square is 0 is constant: it has no error, and gets a pivot of 1.
    """
    cdef Py_ssize_t width = table.width - 1, i, j
    cdef double residual, size
    for i in range(n_regressors):
        memcpy(factor + i * width + i, table.hi + square_at(table, i + 1), (width - i) * sizeof(double))
        if squares[i] == 0:
            factor[i * width + i] = 1
    if not factorise(factor, n_regressors, width, work):
        return False
    if weakness(factor, n_regressors, width, squares, work) > MAX_WEAKNESS:
        return False
    for j in range(n_regressors, width):
        residual = table.hi[square_at(table, j + 1)] - regress_column(factor, width, n_regressors, j, work)
        size = squares[j] + scaled_square(work, squares, n_regressors)
        if not size <= residual * MAX_WEAKNESS_WITH_RESPONSE:
            return False
    return True
