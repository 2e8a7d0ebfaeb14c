"""Applying to each row the fit of its group: out = ([1, x] - centre) @ matrix.

A swept table holds each column's regression on the terms before it. The residual of a response's
regression is the row's residual, and that of a term's, at unit length, is its whitened value.

A group's matrix is applied in float64 about its means while little cancels, and otherwise in
double-double about the origin. No row's result depends on its neighbours.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int32_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport (
    DOUBLES_PER_LINE, doubles, integers, new_integers, new_zeros, round_up, scratch,
)
from gramfit._core.common.vector_math cimport dd, dd_add, dd_add_product, dd_mul, dd_of, two_product
from gramfit._core.many_fits.lane_solver cimport open_solver, solve_exactly
from gramfit._core.many_fits.lane_sums cimport CHUNK_ROWS
from gramfit._core.many_fits.lanes cimport (
    N_USED, Reading, column_at, dd_from, gather_run, largest_lane, or_nan, record_size, records_of,
    scatter_run, table_in, vector_scratch,
)
from gramfit._core.many_fits.maps cimport (
    MAX_LINES_AHEAD, PREDICTION, RESIDUALS, SCORES, WHITENING, MapKind, MapStack,
)
from gramfit._core.many_fits.scores cimport Scorer, open_scorer, sum_all_scores
from gramfit._core.many_fits.sorting cimport aligned_rows, groups_of, stage_by_code
from gramfit._core.many_fits.staging cimport TILE_ROWS, Stager, open_stager, stage_rows
from gramfit._core.many_fits.sweep cimport LaneSolver, whitening_scale
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    ROWS_AHEAD = 16  # of the row whose map is fetched

cdef vec cancels(
    const LaneSolver* solver, const dd* table, MapKind kind, double limit
) noexcept nogil:
    """Where a float64 map would lose more than a factor of `limit` to cancellation."""
    cdef vec square = solver.condition * solver.condition, most = vsplat(limit * limit)
    cdef vec found = vless(most, square)
    cdef Py_ssize_t j
    if kind == PREDICTION:  # one output costs little, and round numbers then come out round
        return vnot(vsplat(0))
    for j in range(1 + solver.n_regressors, solver.width if kind != WHITENING else 0):
        found = vor(found, vless(most * table[column_at(j) + j].hi, square * solver.totals[j].hi))
    return found


cdef void read_map(
    const MapStack* maps, const LaneSolver* solver, const dd* table, vec is_exact,
    vec* highs, vec* lows,
) noexcept nogil:
    """Write each lane's map from its swept table. The zeros of a map are left as they are."""
    cdef Py_ssize_t p = solver.n_regressors, output, i, j
    cdef const vec* centre = highs
    cdef vec scale
    cdef dd constant, entry
    for i in range(1, maps.n_inputs):
        highs[i] = vand(solver.means[i], vnot(is_exact))
    for output in range(maps.n_outputs):
        j = maps.first_column + output
        highs += maps.row_size
        lows += maps.row_size
        scale = vsplat(-1 if maps.kind == PREDICTION else 1)
        if j <= p:
            scale = whitening_scale(solver, table, j)
        constant = dd_from(vsplat(0))
        for i in range(min(j + 1, maps.n_inputs)):
            if i == j:
                entry = dd_from(scale)
            elif i <= p:
                entry = dd_mul(table[column_at(j) + i], dd_from(-scale))
            else:
                continue
            highs[i], lows[i] = entry.hi, entry.lo
            constant = dd_add_product(constant, entry, dd_from(centre[i])) if i else entry
        highs[0], lows[0] = or_nan(vnot(solver.kept[0]), constant.hi), constant.lo


cdef inline vec plain_output(
    const double* rows, const double** maps, Py_ssize_t offset, Py_ssize_t row_size
) noexcept nogil:
    """Lane l is centred row l times the row at `offset` in maps[l]."""
    cdef vec[<int> LANES] sums
    cdef Py_ssize_t part
    cdef int lane
    for lane in range(LANES):
        sums[lane] = vload(rows + lane * row_size) * vload(maps[lane] + offset)
        for part in range(1, row_size // LANES):
            sums[lane] = vfma(
                vload(rows + lane * row_size + part * LANES),
                vload(maps[lane] + offset + part * LANES), sums[lane],
            )
    return vtotals(sums, LANES)


cdef inline vec exact_output(
    const double* rows, const double** maps, Py_ssize_t offset, Py_ssize_t row_size,
    Py_ssize_t to_lows,
) noexcept nogil:
    """As `plain_output`, in double-double."""
    cdef vec[<int> LANES] highs, lows
    cdef const double* weights
    cdef Py_ssize_t part
    cdef vec values
    cdef dd total, term
    cdef int lane
    for lane in range(LANES):
        for part in range(row_size // LANES):
            values = vload(rows + lane * row_size + part * LANES)
            weights = maps[lane] + offset + part * LANES
            term = two_product(values, vload(weights))
            term.lo = vfma(values, vload(weights + to_lows), term.lo)
            total = dd_add(total, term) if part else term
        highs[lane], lows[lane] = total.hi, total.lo
    vtranspose(highs)
    vtranspose(lows)
    total = dd_of(highs[0], lows[0])
    for lane in range(1, LANES):
        total = dd_add(total, dd_of(highs[lane], lows[lane]))
    return total.hi


cdef inline void map_lanes(
    const MapStack* maps, Py_ssize_t row_size, double* rows, const int32_t* groups, int n_lanes,
    double* out, Py_ssize_t out_stride,
) noexcept nogil:
    """Map up to LANES staged rows, which are overwritten."""
    cdef Reading[<int> LANES] own
    cdef double[<int> LANES] masks
    cdef Py_ssize_t group, part, output, offset
    cdef double* row
    cdef vec is_exact, values, first_lane = vfirst(vnot(vsplat(0)), 1)
    cdef int lane
    for lane in range(LANES):
        group = groups[lane] if lane < n_lanes else -1
        own[lane], masks[lane] = maps.highs + group * maps.size, maps.is_exact[group]
        row = rows + lane * row_size
        for part in range(row_size // LANES):
            values = vload(row + part * LANES)
            if not part:  # the staged weight is ±1, or 0 for a row with a NaN
                values = vselect(first_lane, vor(vsplat(1), vequal(values, vsplat(0))), values)
            vstore(row + part * LANES, values - vload(own[lane] + part * LANES))
    is_exact = vload(masks)
    for output in range(maps.n_outputs):
        offset = (1 + output) * row_size
        values = plain_output(rows, own, offset, row_size)
        if vany(is_exact):
            values = vselect(
                is_exact, exact_output(rows, own, offset, row_size, maps.lows - maps.highs), values
            )
        if n_lanes == LANES:
            vstore(out + output * out_stride, values)
        else:
            vstore_first(out + output * out_stride, values, n_lanes)


cdef inline void map_rows(
    const MapStack* maps, Py_ssize_t row_size, Stager* stager, const int32_t* groups,
    double* staged, double* out,
) noexcept nogil:
    cdef Py_ssize_t n_rows = stager.n_rows, row = 0, ahead, line
    cdef Py_ssize_t n_lines = min(maps.size // DOUBLES_PER_LINE, <Py_ssize_t> MAX_LINES_AHEAD)
    while row < n_rows:
        if row % TILE_ROWS == 0:
            stage_rows(stager, row, min(row + TILE_ROWS, n_rows), NULL, staged)
        for ahead in range(row + ROWS_AHEAD, min(row + ROWS_AHEAD + LANES, n_rows)):
            for line in range(n_lines):
                prefetch(maps.highs + groups[ahead] * maps.size + line * DOUBLES_PER_LINE)
        map_lanes(
            maps, row_size, staged + row % TILE_ROWS * row_size, groups + row,
            min(n_rows - row, <Py_ssize_t> LANES), out + row, n_rows,
        )
        row += LANES


KINDS = {"prediction": PREDICTION, "residuals": RESIDUALS, "whitening": WHITENING, "scores": SCORES}


@cython.final
cdef class GroupMaps:
    """The "prediction", "residuals", "whitening" or "scores" of each record's fit.

    A map is applied in float64 while cancellation costs at most a factor of `max_cancellation`.
    """

    cdef MapStack maps
    cdef Py_ssize_t n_groups, n_regressors
    cdef list memory

    def __cinit__(self, cnp.ndarray records, regression, str kind, double max_cancellation):
        cdef MapStack* maps = &self.maps
        cdef LaneSolver solver
        keep_alive = []
        open_solver(&solver, regression, keep_alive)
        cdef const double* data = records_of(records, solver.width)
        cdef Py_ssize_t n_groups = records.shape[0], p = solver.n_regressors, first = 0
        maps.kind = KINDS[kind]
        maps.n_inputs = solver.width if maps.kind in (RESIDUALS, SCORES) else 1 + p
        maps.first_column = (not solver.intercept) if maps.kind in (WHITENING, SCORES) else 1 + p
        maps.n_outputs = (1 + p if maps.kind == WHITENING else solver.width) - maps.first_column
        self.n_regressors = p
        maps.row_size = round_up(maps.n_inputs, LANES)
        maps.size = (1 + maps.n_outputs) * maps.row_size
        self.n_groups, self.memory = n_groups, []
        cdef Py_ssize_t plane = (1 + n_groups) * maps.size, size = record_size(solver.width), i
        maps.highs = scratch(self.memory, 2 * plane) + maps.size
        maps.lows = maps.highs + plane
        maps.is_exact = scratch(self.memory, n_groups + 1 + LANES) + 1
        (maps.is_exact - 1)[0] = 0
        for i in range(-maps.size, 0):
            maps.highs[i] = maps.lows[i] = NAN

        cdef vec* record = vector_scratch(keep_alive, size + solver.n_results)
        cdef vec* highs = vector_scratch(keep_alive, 2 * maps.size)
        cdef vec* lows = highs + maps.size
        cdef vec is_exact
        with nogil:
            memset(highs, 0, 2 * maps.size * sizeof(vec))
            while first < n_groups:
                gather_run(data, first, n_groups, size, record)
                solve_exactly(&solver, record, vless(vsplat(0), record[N_USED]), record + size)
                is_exact = cancels(&solver, table_in(record), maps.kind, max_cancellation)
                read_map(maps, &solver, table_in(record), is_exact, highs, lows)
                vstore(maps.is_exact + first, is_exact)
                scatter_run(highs, maps.size, maps.highs, first, n_groups)
                if vany(is_exact):
                    scatter_run(lows, maps.size, maps.lows, first, n_groups)
                first += LANES

    def apply(self, list columns, cnp.ndarray groups):
        """(rows, outputs) in column-major order; or None if a value is infinite.

        `groups` is int32. A row with a NaN, or in group -1, gives NaN.
        """
        cdef const MapStack* maps = &self.maps
        cdef Stager stager
        keep_alive = []
        open_stager(&stager, columns, None, keep_alive)
        if stager.width != maps.n_inputs:
            raise ValueError("the arrays do not match the maps")
        cdef const int32_t* group_of = groups_of(groups, stager.n_rows, self.n_groups)
        cdef double* staged = scratch(keep_alive, TILE_ROWS * maps.row_size)
        cdef cnp.npy_intp[2] shape = [stager.n_rows, maps.n_outputs]
        result = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, True)
        cdef double* out = <double*> cnp.PyArray_DATA(result)
        with nogil:
            if maps.row_size == DOUBLES_PER_LINE:  # as a constant, it unrolls the short loops
                map_rows(maps, DOUBLES_PER_LINE, &stager, group_of, staged, out)
            else:
                map_rows(maps, maps.row_size, &stager, group_of, staged, out)
        return None if stager.saw_bad_value else result

    def sum_scores(
        self, list columns, weights, cnp.ndarray groups, list space, double leverage_power
    ):
        """For "scores", the fields of gramfit.estimators.stacked.ScoreSums; None if a value is bad.

        `space` is as in `groups.sum_by_code`, and `leverage_power` is 0, 0.5 or 1.
        """
        cdef Stager stager
        cdef Scorer scorer
        keep_alive = []
        open_stager(&stager, columns, weights, keep_alive)
        if self.maps.kind != SCORES or stager.width != self.maps.n_inputs:
            raise ValueError("the arrays do not match the maps")
        if leverage_power not in (0, 0.5, 1):
            raise ValueError("there is no such power of the leverage")
        found, bounds, _, staged = stage_by_code(&stager, groups, CHUNK_ROWS, space)
        if stager.saw_bad_value:
            return None
        if found.max(initial=-1) >= self.n_groups:
            raise IndexError("there is no such group")
        open_scorer(&scorer, &self.maps, &stager, self.n_regressors, keep_alive)
        scorer.leverage_power, scorer.n_groups = leverage_power, len(found)
        scorer.groups, scorer.edges = integers(found), integers(bounds)
        scorer.rows = doubles(staged)
        cdef Py_ssize_t m = scorer.n_responses, n_pairs = column_at(scorer.n_terms)
        counts, squares = new_integers(len(found)), new_zeros(2, len(found), m)
        products = aligned_rows([], m * len(found), 2 * n_pairs).reshape(m, len(found), 2, n_pairs)
        scorer.counts, scorer.squares = integers(counts), doubles(squares)
        scorer.products = doubles(products)
        with nogil:
            sum_all_scores(&scorer)
        return found.astype("int32"), counts, squares, products, largest_lane(scorer.leverage)
