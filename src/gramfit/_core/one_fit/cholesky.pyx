"""The right-looking blocked Cholesky factorisation, and solves with its factor."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from gramfit._core.common.lookahead cimport Lookahead, new_lookahead
from gramfit._core.common.pack cimport RowMajor, pack_row_major
from gramfit._core.one_fit.table cimport DDMatrix, square_at, subtract_plain_multiple
from gramfit._core.one_fit.team cimport Stages, Team, count_work, run_stages
from gramfit._core.one_fit.tiles cimport *
from gramfit._core.vector cimport *

cdef enum:
    STRIP_VECTORS = 5
    INVERSE_ITERATIONS = 3
    STAGES_PER_PANEL = 3

cdef struct Factorisation:
    PlainFactor* factor
    const DDMatrix* table
    bint needs_centring

cdef struct Panel:  # the rows from `start` to `stop`, which are factorised together
    double* matrix
    Py_ssize_t n_pivots
    Py_ssize_t width
    Py_ssize_t start
    Py_ssize_t stop
    double* reciprocals  # of the pivots
    Pack pack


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


cdef int64_t finish_band(Panel* panel, Py_ssize_t band) noexcept nogil:
    """Finish the panel's rows in one band of the columns after its pivots, and pack them."""
    cdef double[<int> BAND_COLUMNS] no_shift
    cdef Py_ssize_t skipped = band * BAND_COLUMNS, left = panel.stop + skipped
    cdef Py_ssize_t right = min(left + BAND_COLUMNS, panel.width)
    cdef RowMajor finished = RowMajor(
        panel.matrix + panel.start * panel.width + left, panel.width, right - left, is_cached=True
    )
    if left >= right:
        return 0
    eliminate_columns(panel, left, right)
    if panel.stop < panel.n_pivots:
        memset(no_shift, 0, sizeof(no_shift))
        pack_row_major(
            &finished, PANEL_ROWS, no_shift, <double*> packed(&panel.pack, skipped), PACK_STRIDE
        )
    return (panel.stop - panel.start) * (panel.stop - panel.start) * (right - left)


cdef int64_t update_block(Panel* panel, Py_ssize_t index) noexcept nogil:
    """What the panel explains of later rows is the cross-products of its own: the same tiles."""
    cdef Py_ssize_t done = panel.stop, stride = panel.width
    cdef Py_ssize_t height = panel.n_pivots - done, width = stride - done
    if not height or index >= count_blocks(height, width):
        return 0
    cdef DDMatrix rest = DDMatrix(
        panel.matrix + done * (stride + 1), NULL, NULL, height, width, stride
    )
    cdef Products products = Products(rest, SUBTRACT, run_rows=PANEL_ROWS)
    cdef TableBlock block = block_at(index, height, width)
    cdef Lookahead nothing = new_lookahead(NULL)
    add_block(&products, &panel.pack, &block, &nothing)
    return PANEL_ROWS * max(block.bottom - block.top, 0) * (block.right - block.left)


cdef void copy_band(const Factorisation* job, Py_ssize_t band) noexcept nogil:
    """Copy one band of rows from the table's high parts."""
    cdef const DDMatrix* table = job.table
    cdef const double* sums = table.hi + 1
    cdef const double* source
    cdef double* row
    cdef double mean = 0
    cdef Py_ssize_t start = band * BAND_COLUMNS, width = job.factor.width, i, j
    for i in range(start, min(start + BAND_COLUMNS, job.factor.n_regressors)):
        row, source = factor_row(job.factor, i), table.hi + square_at(table, i + 1) - i
        if job.needs_centring and table.hi[0]:
            mean = sums[i] / table.hi[0]
        memset(row, 0, i * sizeof(double))
        for j in range(i, width):
            row[j] = source[j] - mean * sums[j]
        if job.factor.squares[i] == 0:
            row[i] = 1


cdef int factorise_step(
    void* context, Py_ssize_t stage, Py_ssize_t task, Team* team
) except -1 nogil:
    """After the copy, each panel has three stages: its pivots, its other columns, the rest."""
    cdef const Factorisation* job = <const Factorisation*> context
    if stage == 0:
        copy_band(job, task)
        return True
    cdef PlainFactor* factor = job.factor
    cdef Py_ssize_t p = factor.n_regressors, start = (stage - 1) // STAGES_PER_PANEL * PANEL_ROWS
    cdef Panel panel = Panel(
        matrix=factor.entries,
        n_pivots=p,
        width=factor.width,
        start=start,
        stop=min(start + PANEL_ROWS, p),
        reciprocals=factor.work + cholesky_work_size(p, factor.width) - factor.width,
        pack=Pack(factor.work, NULL, NULL, n_rows=PANEL_ROWS),
    )
    if stage % STAGES_PER_PANEL == 1:
        return task > 0 or eliminate_columns(&panel, panel.start, panel.stop)
    if stage % STAGES_PER_PANEL == 2:
        count_work(team, finish_band(&panel, task))
    else:
        count_work(team, update_block(&panel, task))
    return True


cdef int factorise(
    PlainFactor* factor, const DDMatrix* table, bint needs_centring, Team* team
) except -1 nogil:
    """False unless every pivot is positive. The table, which may hold raw sums, is not changed."""
    cdef Factorisation job = Factorisation(factor, table, needs_centring)
    cdef Py_ssize_t p = factor.n_regressors, n_tasks = count_bands(factor.width), done
    cdef Py_ssize_t n_panels = (p + PANEL_ROWS - 1) // PANEL_ROWS, panel
    for panel in range(1, n_panels):
        done = panel * PANEL_ROWS
        n_tasks = max(n_tasks, count_blocks(p - done, factor.width - done))
    return run_stages(team, Stages(
        factorise_step, &job, STAGES_PER_PANEL * n_panels, n_tasks, most_threads=n_tasks // 4
    ))


cdef void back_substitute(const PlainFactor* factor, double* x) noexcept nogil:
    """x = R⁻¹x, with 0 where the pivot is 0."""
    cdef const double* row
    cdef Py_ssize_t n = factor.n_regressors, i
    for i in reversed(range(n)):
        row = factor_row(factor, i)
        x[i] = (x[i] - dot(row + i + 1, x + i + 1, n - i - 1)) * (1 / row[i] if row[i] else 0)


cdef void forward_substitute(const PlainFactor* factor, double* x) noexcept nogil:
    """x = R⁻ᵀx."""
    cdef const double* row
    cdef Py_ssize_t n = factor.n_regressors, i
    for i in range(n):
        row = factor_row(factor, i)
        x[i] *= 1 / row[i]
        subtract_plain_multiple(x + i + 1, x[i], row + i + 1, n - i - 1)


cdef double inverse_eigenvalue(
    const PlainFactor* factor, const double* first, double* x
) noexcept nogil:
    """Estimate 1 / (the least eigenvalue of RᵀR, once column i is divided by √squares[i]).

    The method is inverse iteration, and `x` is left with the eigenvector. Given that as `first`,
    it finds the second least eigenvalue.
    """
    cdef double estimate = 0, size = 1, overlap
    cdef const double* squares = factor.squares
    cdef Py_ssize_t n = factor.n_regressors, step, i
    cdef uint64_t state = 1 if first else 2
    for i in range(n):  # a start without a pattern, to which no design is orthogonal
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        x[i] = <double> <int64_t> state / sqrt(squares[i]) if squares[i] else 0
        if not first:  # a pivot is never below the least eigenvalue
            estimate = max(estimate, squares[i] / factor_row(factor, i)[i] ** 2)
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
        forward_substitute(factor, x)
        size = dot(x, x, n)
        if size == 0:  # no direction is left: the columns are constant
            break
        if not size < INFINITY:
            return INFINITY
        back_substitute(factor, x)
    return estimate
