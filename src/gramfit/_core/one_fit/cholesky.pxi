# Blocked Cholesky in plain float64, and how far its solution magnifies errors in the matrix.
#
# The matrix is row-major, n_pivots × width, with regressors first. It becomes [R | effects], where
# RᵀR = XᵀX and Rᵀ·effects = Xᵀy. Needs tiles.pxi.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport sqrt

cdef enum:
    PANEL_ROWS = 160
    STRIP_VECTORS = 5  # a band is a whole number of strips
    MAX_SERIAL_BANDS = 3
    INVERSE_ITERATIONS = 3

cdef struct Panel:  # the rows from `start` to `stop`, which are factorised together
    double* matrix
    Py_ssize_t n_pivots
    Py_ssize_t width
    Py_ssize_t start
    Py_ssize_t stop
    double* reciprocals  # of the pivots
    Pack pack

cdef struct Cancellation:  # how many times the RSS is exceeded by y and the terms bᵢ xᵢ
    double of_squares  # by the sum of their squares
    double of_norms  # by the square of the sum of their norms

ctypedef void (*BandStep)(void*, Py_ssize_t) noexcept nogil


cdef inline int check_interrupt() except -1 nogil:
    with gil:
        PyErr_CheckSignals()
    return 0


cdef inline Py_ssize_t cholesky_work_size(Py_ssize_t n_pivots, Py_ssize_t width) noexcept nogil:
    return width * (3 + (PACK_STRIDE if n_pivots > PANEL_ROWS else 0))


cdef inline bint eliminate_strip(
    int n_vectors, int n_lanes, Panel* panel, Py_ssize_t left
) noexcept nogil:
    """Finish the panel's rows in one strip of columns; the pivots to its left are finished."""
    cdef double* matrix = panel.matrix
    cdef double* reciprocals = panel.reciprocals
    cdef Py_ssize_t stride = panel.width, first_row = panel.start
    cdef vec[<int> STRIP_VECTORS] strip
    cdef vec multiple, entries
    cdef const double* finished
    cdef double* row
    cdef Py_ssize_t i, above
    cdef int v
    for i in range(first_row, min(panel.stop, left + n_vectors * n_lanes)):
        row = matrix + i * stride
        for v in range(n_vectors):
            strip[v] = vload_first(row + left + v * LANES, n_lanes)
        for above in range(first_row, i):
            finished = matrix + above * stride
            multiple = vsplat(-finished[i])
            for v in range(n_vectors):
                entries = vload_first(finished + left + v * LANES, n_lanes)
                strip[v] = vfma(multiple, entries, strip[v])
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


cdef bint eliminate_columns(Panel* panel, Py_ssize_t left, Py_ssize_t right) noexcept nogil:
    while left + STRIP_VECTORS * LANES <= right:
        if not eliminate_strip(STRIP_VECTORS, LANES, panel, left):
            return False
        left += STRIP_VECTORS * LANES
    while left < right:
        if not eliminate_strip(1, min(right - left, <Py_ssize_t> LANES), panel, left):
            return False
        left += LANES
    return True


cdef void finish_band(void* context, Py_ssize_t band) noexcept nogil:
    """Finish the panel's rows in one band of the columns after its pivots, and pack them."""
    cdef Panel* panel = <Panel*> context
    cdef double[<int> BAND_COLUMNS] no_shift
    cdef Py_ssize_t skipped = band * BAND_COLUMNS, left = panel.stop + skipped
    cdef Py_ssize_t right = min(left + BAND_COLUMNS, panel.width)
    eliminate_columns(panel, left, right)
    if panel.stop < panel.n_pivots:
        memset(no_shift, 0, sizeof(no_shift))
        pack_row_major(
            panel.matrix + panel.start * panel.width + left, panel.width, PANEL_ROWS, right - left,
            no_shift, <double*> packed(&panel.pack, skipped), PACK_STRIDE,
        )


cdef void update_band(void* context, Py_ssize_t band) noexcept nogil:
    """What the panel explains of later rows is the cross-products of its own: the same tiles."""
    cdef Panel* panel = <Panel*> context
    cdef Py_ssize_t done = panel.stop, width = panel.width
    cdef DDMatrix rest = DDMatrix(
        panel.matrix + done * width + done, NULL, NULL, panel.n_pivots - done, width - done, width
    )
    cdef Lookahead nothing = Lookahead(NULL, 0, 0)
    add_band(SUBTRACT, band, &panel.pack, &rest, rest.height, &nothing)


@cython.final
@cython.internal
cdef class BandTask:
    """One step as a Python function of the band, for threads to share."""

    cdef BandStep step
    cdef void* context

    def __call__(self, Py_ssize_t band):
        with nogil:
            self.step(self.context, band)


cdef int for_each_band(
    BandStep step, void* context, Py_ssize_t length, PyObject* spread
) except -1 nogil:
    cdef Py_ssize_t n_bands = count_bands(length), band
    if spread and n_bands > MAX_SERIAL_BANDS:
        with gil:
            task = BandTask()
            task.step, task.context = step, context
            (<object> spread)(task, reversed(range(n_bands)))  # the longest first
    else:
        for band in range(n_bands):
            step(context, band)
    return 0


cdef int factorise(
    double* matrix, Py_ssize_t n_pivots, Py_ssize_t width, double* work, PyObject* spread
) except -1 nogil:
    """False unless every pivot is positive. `spread(step, bands)`, if given, uses threads."""
    cdef double* reciprocals = work + cholesky_work_size(n_pivots, width) - width
    cdef Panel panel = Panel(
        matrix, n_pivots, width, 0, 0, reciprocals, Pack(work, NULL, NULL, PANEL_ROWS)
    )
    while panel.stop < n_pivots:
        panel.start, panel.stop = panel.stop, min(panel.stop + PANEL_ROWS, n_pivots)
        if not eliminate_columns(&panel, panel.start, panel.stop):
            return False
        for_each_band(finish_band, &panel, width - panel.stop, spread)
        if panel.stop < n_pivots:
            for_each_band(update_band, &panel, width - panel.stop, spread)
            check_interrupt()
    return True


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec total = vsplat(0)
    cdef double rest = 0
    cdef Py_ssize_t i
    for i in range(n // LANES):
        total = vfma(vload(a + i * LANES), vload(b + i * LANES), total)
    for i in range(n - n % LANES, n):
        rest += a[i] * b[i]
    return rest + vsum(total) if n >= LANES else rest


cdef void back_substitute(
    const double* factor, Py_ssize_t stride, Py_ssize_t n, double* x
) noexcept nogil:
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


cdef void forward_substitute(
    const double* factor, Py_ssize_t stride, Py_ssize_t n, double* x
) noexcept nogil:
    """x = R⁻ᵀx for the first n rows."""
    cdef const double* row
    cdef Py_ssize_t i
    for i in range(n):
        row = factor + i * stride
        x[i] *= 1 / row[i]
        subtract_plain_multiple(x + i + 1, x[i], row + i + 1, n - i - 1)


cdef double inverse_eigenvalue(
    const double* factor, Py_ssize_t stride, Py_ssize_t n, const double* squares,
    const double* first, double* x,
) noexcept nogil:
    """Estimate 1 / (the least eigenvalue of RᵀR, once column i is divided by √squares[i]).

    The method is inverse iteration, and `x` is left with the eigenvector. Given that as `first`,
    it finds the second least eigenvalue.
    """
    cdef double estimate = 0, size = 1, overlap
    cdef Py_ssize_t step, i
    cdef uint64_t state = 1 if first else 2
    for i in range(n):  # a start without a pattern, to which no design is orthogonal
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        x[i] = <double> <int64_t> state / sqrt(squares[i]) if squares[i] else 0
        if not first:  # a pivot is never below the least eigenvalue
            estimate = max(estimate, squares[i] / factor[i * stride + i] ** 2)
    for step in range(INVERSE_ITERATIONS + 1):
        if first:
            overlap = scaled_product(x, first, squares, n) / scaled_square(first, squares, n)
            subtract_plain_multiple(x, overlap, first, n)
        if step:
            estimate = max(estimate, scaled_square(x, squares, n) / size)
        if step == INVERSE_ITERATIONS:
            break
        for i in range(n):
            x[i] *= squares[i]
        forward_substitute(factor, stride, n, x)
        size = dot(x, x, n)
        if size == 0:  # no direction is left: the columns are constant
            break
        if not size < INFINITY:
            return INFINITY
        back_substitute(factor, stride, n, x)
    return estimate


cdef int factorise_table(
    const DDMatrix* table, Py_ssize_t n_regressors, const double* squares,
    double* factor, double* work, PyObject* spread,
) except -1 nogil:
    """Factorise the table's high parts into `factor`; false unless every pivot is positive.

    `squares` has an entry for each column after the ones. Where it is 0 the column is constant,
    and gets a pivot of 1.
    """
    cdef Py_ssize_t width = table.width - 1, i
    for i in range(n_regressors):
        memcpy(
            factor + i * width + i, table.hi + square_at(table, i + 1), (width - i) * sizeof(double)
        )
        if squares[i] == 0:
            factor[i * width + i] = 1
    return factorise(factor, n_regressors, width, work, spread)


cdef Cancellation cancellation(
    const DDMatrix* table, Py_ssize_t n_regressors, const double* squares,
    const double* factor, double* work,
) noexcept nogil:
    """The worst over the responses; infinite for a fit that leaves no residual."""
    cdef Py_ssize_t width = table.width - 1, i, j
    cdef Cancellation worst = Cancellation(0, 0)
    cdef double residual, norms
    for j in range(n_regressors, width):
        if squares[j] == 0:
            continue
        residual = table.hi[square_at(table, j + 1)]
        residual -= regress_column(factor, width, n_regressors, j, work)
        if not residual > 0:
            return Cancellation(INFINITY, INFINITY)
        norms = sqrt(squares[j])
        for i in range(n_regressors):
            norms += sqrt(squares[i] * work[i] * work[i])
        worst.of_norms = max(worst.of_norms, norms * norms / residual)
        worst.of_squares = max(
            worst.of_squares, (squares[j] + scaled_square(work, squares, n_regressors)) / residual
        )
    return worst
