"""A fit for the window that ends at each row, without ever subtracting a row.

The rows are cut into steps of equal length, and a lane takes the windows that end within one step.
Each of them is the sum of three parts that hold only its own rows:

    the head, summed backwards | the core: whole steps, as a record | the tail, summed forwards

Windows are summed and solved in float64, shifted by a point of their own. Those that fail the
test of `plain_suffices` are done again in double-double.
"""

cimport numpy as cnp
from libc.math cimport ldexp
from libc.string cimport memcpy, memset

from gramfit._core.common.arrays cimport doubles, round_up, scratch
from gramfit._core.common.vector_math cimport dd
from gramfit._core.many_fits.lane_rounding cimport any_negligible
from gramfit._core.many_fits.lane_solver cimport open_solver, solve_exactly, solve_lanes
from gramfit._core.many_fits.lanes cimport (
    LOG_WEIGHTS, N_USED, TABLE, Reading, add_point, at_most, column_at, dd_from, gather, gather_run,
    largest_lane, merge_records, or_nan, record_size, records_of, table_in, vector_scratch,
)
from gramfit._core.many_fits.staging cimport (
    Stager, mark_underflow, open_stager, stage_rows, weight_of,
)
from gramfit._core.many_fits.sweep cimport VECTORS_PER_COLUMN, LaneSolver, place_arrays
from gramfit._core.vector cimport *

cnp.import_array()

# What `plain_suffices` lets its bounds reach: on a slope, and on the residual sum of squares.
cdef double MAX_SLOPE_ERROR = 1e-12
cdef double MAX_RSS_ERROR = 1e-9

cdef enum:
    NARROW_WIDTH = 8
    NARROW_TABLE = NARROW_WIDTH * (NARROW_WIDTH + 1) // 2
    OTHER_ROUNDINGS = 8  # of a product: in its shifts and weight, and in joining and centring

cdef struct Roller:
    Stager stager
    LaneSolver solver
    Py_ssize_t step
    Py_ssize_t head_rows  # of a step's first window; each later one has a row less
    Py_ssize_t first_fitted  # row
    double min_rows
    double slope_limit  # MAX_SLOPE_ERROR / ε, with ε as in `plain_suffices`
    double rss_limit
    double* head_stage
    double* tail_stage
    Reading[<int> LANES] heads  # each lane's rows
    Reading[<int> LANES] tails
    vec first_rows  # the number of the row at which each lane's first window ends
    vec n_rows
    vec* core
    vec* heads_and_core  # a record, or a plain table, for each window
    vec* tail
    vec* whole
    vec* row
    vec* shift
    dd* point
    vec* results  # step × n_results
    char* is_doubtful  # for each window
    vec worst_condition
    bint saw_aliased
    bint saw_extreme


cdef void stage_padded(
    Stager* stager, Py_ssize_t start, Py_ssize_t stop, double* out
) noexcept nogil:
    """As `stage_rows`, with zeros for rows before the first and after the last."""
    cdef Py_ssize_t size = stager.row_size
    cdef Py_ssize_t first = min(max(start, 0), stop)
    cdef Py_ssize_t last = max(first, min(stop, stager.n_rows))
    memset(out, 0, (first - start) * size * sizeof(double))
    stage_rows(stager, first, last, NULL, out + (first - start) * size)
    memset(out + (last - start) * size, 0, (stop - last) * size * sizeof(double))


cdef inline vec is_wanted(const Roller* roller, Py_ssize_t i, vec n_used) noexcept nogil:
    cdef vec row = roller.first_rows + vsplat(i)
    return vand(
        vand(vless(vsplat(roller.first_fitted - 1), row), vless(row, roller.n_rows)),
        vless(vsplat(roller.min_rows - 1), n_used),
    )


cdef inline bint any_aliased(const LaneSolver* solver, vec wanted, Py_ssize_t p) noexcept nogil:
    cdef vec kept = wanted
    cdef Py_ssize_t i
    for i in range(1, p + 1):
        kept = vand(kept, solver.kept[i])
    return vany(vand(wanted, vnot(kept)))


# A plain table holds the cross-products of [1, x - shift], and after them the count of rows.

cdef void choose_shift(Roller* roller) noexcept nogil:
    """The core's means, or else the first row of the tail that is in use."""
    cdef const dd* core = table_in(roller.core)
    cdef vec is_unset = vequal(core[0].hi, vsplat(0))
    cdef Py_ssize_t width = roller.stager.width, size = roller.stager.row_size, i = 0, j
    for j in range(1, width):
        roller.shift[j] = core[column_at(j)].hi if roller.solver.intercept else vsplat(0)
    while roller.solver.intercept and vany(is_unset) and i < roller.step:
        gather(roller.tails, i * size, size, roller.row)
        for j in range(1, width):
            roller.shift[j] = vselect(is_unset, roller.row[j], roller.shift[j])
        is_unset = vand(is_unset, vequal(roller.row[0], vsplat(0)))
        i += 1


cdef void plain_core(Roller* roller, vec* out) noexcept nogil:
    cdef const dd* core = table_in(roller.core)
    cdef vec* gaps = roller.row
    cdef Py_ssize_t width = roller.stager.width, i, j, at
    out[0], out[column_at(width)] = core[0].hi, roller.core[N_USED]
    for j in range(1, width):
        at = column_at(j)
        gaps[j] = (core[at].hi - roller.shift[j]) + core[at].lo
        out[at] = core[0].hi * gaps[j]
        for i in range(1, j + 1):
            out[at + i] = vfma(out[at], gaps[i], core[at + i].hi)


cdef inline void add_plain_row(
    Roller* roller, const double** rows, Py_ssize_t i, const vec* table, vec* out, Py_ssize_t width
) noexcept nogil:
    """out = table and row i of each lane."""
    cdef vec* row = roller.row
    cdef Py_ssize_t size = round_up(width, LANES), j, at
    gather(rows, i * size, size, row)
    cdef vec weight = weight_of(row), weighted
    out[0] = table[0] + weight
    for j in range(1, width):
        at = column_at(j)
        row[j] -= roller.shift[j]
        weighted = weight * row[j]
        out[at] = table[at] + weighted
        for i in range(1, j + 1):
            out[at + i] = vfma(weighted, row[i], table[at + i])
    at = column_at(width)
    out[at] = table[at] + vand(vless(vsplat(0), weight), vsplat(1))


cdef inline void join_plain(
    Roller* roller, LaneSolver* solver, const vec* head, dd* out, Py_ssize_t width
) noexcept nogil:
    """The sum of `head` and the tail, centred if there is an intercept, as the solver's table."""
    cdef const vec* tail = roller.tail
    cdef vec* gaps = solver.variances  # not yet in use
    cdef vec weight = head[0] + tail[0], total
    cdef vec reciprocal = vsplat(solver.intercept) / weight
    cdef Py_ssize_t i, j, at
    out[0].hi = weight
    for j in range(1, width):
        at = column_at(j)
        total = head[at] + tail[at]
        gaps[j] = total * reciprocal
        out[at].hi = gaps[j] + roller.shift[j]
        solver.scales[j] = head[at + j] + tail[at + j]
        for i in range(1, j + 1):
            out[at + i].hi = vfma(-total, gaps[i], head[at + i] + tail[at + i])


cdef inline vec plain_suffices(
    const Roller* roller, const LaneSolver* solver, const dd* table, Py_ssize_t p, Py_ssize_t width
) noexcept nogil:
    """Where the swept plain table keeps the promise, by the bounds of docs/accuracy.md.

    Entry (i, j) is off by at most ε dᵢ dⱼ: ε counts the roundings that a product passes through,
    and d holds the norms of the shifted columns. Let fᵢ = dᵢ² variance[i], and size =
    d_y² + Σ dᵢ² bᵢ². To first order, and with the entries' errors added as squares, the residual
    sum of squares is off by ε size, and a slope by ε √(max f · Σ f · size / tss) sd(y) / sd(x).
    """
    cdef vec total = vsplat(0), worst = vsplat(0), aliasing = vsplat(0), inflation, size
    cdef vec suffices = vand(vless(vsplat(0), table[0].hi), vnot(any_negligible(solver, table, p)))
    cdef vec slope_limit = vsplat(roller.slope_limit)
    cdef const dd* column
    cdef Py_ssize_t i, j
    for i in range(1, p + 1):
        inflation = solver.scales[i] * solver.variances[i]
        total, worst = total + inflation, vmax(inflation, worst)
        aliasing = vfma(solver.tolerances[i], solver.variances[i], aliasing)
        suffices = vand(suffices, vor(solver.kept[i], vequal(solver.scales[i], vsplat(0))))
    inflation = vmax(slope_limit, worst * total)  # the first holds R² to the same error
    slope_limit *= slope_limit
    suffices = vand(suffices, vless(inflation, slope_limit))
    suffices = vand(suffices, vless(aliasing * vsplat(p), vsplat(0.01)))
    for j in range(p + 1, width):
        column = table + column_at(j)
        size = solver.scales[j]
        for i in range(1, p + 1):
            size = vfma(column[i].hi * solver.scales[i], column[i].hi, size)
        suffices = vand(suffices, at_most(inflation * size, slope_limit * solver.totals[j].hi))
        suffices = vand(suffices, at_most(size, vsplat(roller.rss_limit) * column[j].hi))
    return suffices


cdef inline bint roll_plain(
    bint is_narrow, Roller* roller, Py_ssize_t p, Py_ssize_t width
) noexcept nogil:
    """Fit every window in float64; true if any is doubtful."""
    cdef Py_ssize_t count_at = column_at(width), size = count_at + 1, last = roller.step - 1, i
    cdef vec* heads = roller.heads_and_core
    cdef dd* table = table_in(roller.whole)
    cdef vec n_used, wanted, fine
    cdef bint any_doubtful = False
    cdef LaneSolver solver = roller.solver
    # Arrays that nothing else can reach may stay in registers.
    cdef vec[<int> (VECTORS_PER_COLUMN * NARROW_WIDTH)] narrow_arrays
    cdef dd[<int> NARROW_TABLE] narrow_table
    if is_narrow:
        place_arrays(&solver, narrow_arrays, width)
        table = narrow_table
    choose_shift(roller)
    plain_core(roller, heads + last * size)
    for i in reversed(range(roller.head_rows)):
        add_plain_row(
            roller, roller.heads, i,
            heads + min(i + 1, last) * size, heads + min(i, last) * size, width,
        )
    memset(roller.tail, 0, size * sizeof(vec))
    for i in range(roller.step):
        add_plain_row(roller, roller.tails, i, roller.tail, roller.tail, width)
        heads = roller.heads_and_core + (i if roller.head_rows else last) * size
        join_plain(roller, &solver, heads, table, width)
        n_used = heads[count_at] + roller.tail[count_at]
        wanted = is_wanted(roller, i, n_used)
        solve_lanes(
            False, &solver, table, n_used, wanted,
            roller.results + i * roller.solver.n_results, p, width,
        )
        fine = vor(plain_suffices(roller, &solver, table, p, width), vnot(wanted))
        roller.is_doubtful[i] = not vall(vand(fine, vequal(table[0].hi, table[0].hi)))
        if roller.is_doubtful[i]:
            any_doubtful = True
        else:
            roller.saw_aliased |= any_aliased(&solver, wanted, p)
    return any_doubtful


cdef bint roll_plain_any_width(Roller* roller) noexcept nogil:
    """The loops of a narrow table are too short to run well unless their lengths are constants."""
    cdef Py_ssize_t p = roller.solver.n_regressors, width = roller.solver.width
    if width == p + 2:
        if p == 1: return roll_plain(True, roller, 1, 3)
        if p == 2: return roll_plain(True, roller, 2, 4)
        if p == 3: return roll_plain(True, roller, 3, 5)
        if p == 4: return roll_plain(True, roller, 4, 6)
        if p == 5: return roll_plain(True, roller, 5, 7)
        if p == 6: return roll_plain(True, roller, 6, 8)
    return roll_plain(False, roller, p, width)


cdef void add_exact_row(
    Roller* roller, const double** rows, Py_ssize_t i, const vec* record, vec* out
) noexcept nogil:
    cdef Py_ssize_t size = roller.stager.row_size, j
    gather(rows, i * size, size, roller.row)
    roller.row[0] = weight_of(roller.row)
    for j in range(roller.stager.width):
        roller.point[j] = dd_from(roller.row[j])
    out[N_USED] = record[N_USED] + vand(vless(vsplat(0), roller.row[0]), vsplat(1))
    out[LOG_WEIGHTS] = vsplat(0)
    add_point(table_in(out), table_in(record), roller.stager.width, roller.point)


cdef void roll_exactly(Roller* roller) noexcept nogil:
    """Fit the doubtful windows again. One with extreme magnitudes gets a count of NaN."""
    cdef Py_ssize_t width = roller.stager.width, size = record_size(width), last = roller.step - 1
    cdef Py_ssize_t first = 0, stop = roller.step, i
    cdef vec* heads = roller.heads_and_core
    cdef vec* results
    cdef vec is_extreme, wanted
    while not roller.is_doubtful[first]:
        first += 1
    while not roller.is_doubtful[stop - 1]:
        stop -= 1
    memcpy(heads + last * size, roller.core, size * sizeof(vec))
    for i in reversed(range(first, roller.head_rows)):
        add_exact_row(
            roller, roller.heads, i, heads + min(i + 1, last) * size, heads + min(i, last) * size
        )
    memset(roller.tail, 0, size * sizeof(vec))
    for i in range(stop):
        add_exact_row(roller, roller.tails, i, roller.tail, roller.tail)
        if roller.is_doubtful[i]:
            memcpy(
                roller.whole, heads + (i if roller.head_rows else last) * size, size * sizeof(vec)
            )
            merge_records(roller.whole, roller.tail, width, roller.point)
            mark_underflow(&roller.stager, table_in(roller.whole))
            is_extreme = vnot(vequal(roller.whole[TABLE], roller.whole[TABLE]))
            wanted = vand(is_wanted(roller, i, roller.whole[N_USED]), vnot(is_extreme))
            results = roller.results + i * roller.solver.n_results
            solve_exactly(&roller.solver, roller.whole, wanted, results)
            results[0] = or_nan(is_extreme, results[0])
            roller.saw_extreme |= vany(is_extreme)
            roller.worst_condition = vmax(roller.solver.condition, roller.worst_condition)
            roller.saw_aliased |= any_aliased(&roller.solver, wanted, roller.solver.n_regressors)


cdef void write_results(const Roller* roller, Py_ssize_t first_row, double* out) noexcept nogil:
    """From a vector across steps for each window, to a run of rows for each result."""
    cdef Py_ssize_t n_results = roller.solver.n_results, n_rows = roller.stager.n_rows
    cdef Py_ssize_t step = roller.step, result, i, row, count
    cdef vec[<int> LANES] square
    cdef int lane
    for result in range(n_results):
        i = 0
        while i < step:
            for lane in range(LANES):
                square[lane] = roller.results[(i + lane) * n_results + result]
            vtranspose(square)
            for lane in range(LANES):
                row = first_row + lane * step + i
                count = min(step - i, n_rows - row)
                if count >= LANES:
                    vstore(out + row, square[lane])
                elif count > 0:
                    vstore_first(out + row, square[lane], count)
            i += LANES
        out += n_rows


cdef int allocate(Roller* roller, list keep_alive) except -1:
    cdef Py_ssize_t width = roller.stager.width, row_size = roller.stager.row_size
    cdef Py_ssize_t step = roller.step, size = record_size(width)
    cdef Py_ssize_t n_results = round_up(step, LANES) * roller.solver.n_results
    cdef double[<int> LANES] first_rows
    cdef int lane
    roller.head_stage = scratch(keep_alive, (2 * LANES * step + roller.head_rows) * row_size)
    roller.tail_stage = roller.head_stage + (LANES * step + roller.head_rows) * row_size
    roller.heads_and_core = vector_scratch(keep_alive, step * size)
    roller.core = vector_scratch(keep_alive, 3 * size + 2 * row_size + 2 * width + n_results)
    roller.tail = roller.core + size
    roller.whole = roller.tail + size
    roller.row = roller.whole + size
    roller.shift = roller.row + row_size
    roller.point = <dd*> (roller.shift + row_size)
    roller.results = <vec*> (roller.point + width)
    roller.is_doubtful = <char*> scratch(keep_alive, step)
    memset(roller.core, 0, size * sizeof(vec))
    for lane in range(LANES):
        roller.heads[lane] = roller.head_stage + lane * step * row_size
        roller.tails[lane] = roller.tail_stage + lane * step * row_size
        first_rows[lane] = lane * step
    roller.first_rows = vload(first_rows)
    return 0


def roll(windows, steps, *, cnp.ndarray cores, cnp.ndarray values):
    """Fill the columns of `values` for the windows that end in a range of steps, LANES at a time.

    `windows` is a gramfit.estimators.windows.Windows. The core of a step is the
    `window // step - 1` steps before it, or all of them if `window` is 0; `cores` is None if that
    is none. Returns (the worst condition number, whether a term was aliased, whether a window was
    extreme); or None if a value is bad.
    """
    cdef Roller roller
    keep_alive = []
    open_stager(&roller.stager, windows.columns, windows.weights, keep_alive)
    open_solver(&roller.solver, windows.regression, keep_alive)
    cdef Py_ssize_t width = roller.stager.width, n_rows = roller.stager.n_rows, row, start
    cdef Py_ssize_t window = windows.window, step = windows.step
    cdef Py_ssize_t first_step = steps.start, stop_step = steps.stop
    if width != roller.solver.width:
        raise ValueError("the columns do not match the regression")
    if step < 1 or 0 != window < step or first_step < 0 or (stop_step - 1) * step >= n_rows:
        raise ValueError("the steps do not match the rows")
    if (values.size != roller.solver.n_results * n_rows
            or (cores is not None and cores.shape[0] < stop_step)):
        raise ValueError("the values or the cores do not match the rows")
    cdef const double* core_data = NULL if cores is None else records_of(cores, width)
    cdef double* out = doubles(values)
    roller.step, roller.head_rows = step, step + window % step - 1 if window else 0
    roller.first_fitted, roller.min_rows = windows.first_fitted, windows.min_rows
    cdef double epsilon = ldexp(max(roller.head_rows, step) + width + OTHER_ROUNDINGS, -53)
    roller.slope_limit, roller.rss_limit = MAX_SLOPE_ERROR / epsilon, MAX_RSS_ERROR / epsilon
    roller.n_rows = vsplat(n_rows)
    roller.worst_condition, roller.saw_aliased, roller.saw_extreme = vsplat(0), False, False
    allocate(&roller, keep_alive)
    roller.first_rows += vsplat(first_step * step)
    with nogil:
        while first_step < stop_step and not roller.stager.saw_bad_value:
            row, start = first_step * step, first_step * step - window + 1
            stage_padded(&roller.stager, row, row + LANES * step, roller.tail_stage)
            if roller.head_rows:
                stage_padded(
                    &roller.stager, start, start + (LANES - 1) * step + roller.head_rows,
                    roller.head_stage,
                )
            if core_data:
                gather_run(core_data, first_step, stop_step, record_size(width), roller.core)
            if roller.stager.saw_tiny:
                memset(roller.is_doubtful, True, step)
            if roller.stager.saw_tiny or roll_plain_any_width(&roller):
                roll_exactly(&roller)
            write_results(&roller, row, out)
            first_step += LANES
            roller.first_rows += vsplat(LANES * step)
    if roller.stager.saw_bad_value:
        return None
    return largest_lane(roller.worst_condition), roller.saw_aliased, roller.saw_extreme
