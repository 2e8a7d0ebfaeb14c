"""Which rows follow the dependence among the regressors of their group's data.

The rule is that of gramfit.estimators.dependence.Dependence.holds_in. In a swept table, an aliased
regressor's column holds its combination of the kept ones, and a row's departure from that
combination must be one that rounding could explain.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport doubles, round_up, scratch
from gramfit._core.common.vector_math cimport SUMS_ROUNDING, alias_tolerance, dd, negligible_size
from gramfit._core.many_fits.lane_solver cimport open_solver, solve_exactly
from gramfit._core.many_fits.lanes cimport (
    N_USED, at_most, column_at, gather_run, record_size, records_of, scatter_run, table_in,
    vector_scratch,
)
from gramfit._core.many_fits.sorting cimport groups_of
from gramfit._core.many_fits.staging cimport TILE_ROWS, Stager, open_stager, stage_rows
from gramfit._core.many_fits.sweep cimport LaneSolver, is_independent, whitening_scale
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    # A group's summary is made of rows like the staged ones. These two come first. For each
    # regressor a row of weights follows: its departure if it is aliased, or else its whitening
    # times √(total weight / n).
    CENTRES = 0  # in place of a centre for the weight: the intercept's share of the leverage
    NOISE = 1  # the norm of the departures that rounding may give; -1 for a kept regressor
    FIRST_WEIGHTS = 2

cdef struct Judge:
    Py_ssize_t n_regressors
    Py_ssize_t row_size
    double margin
    const double* roundings  # of each regressor, in the fit or in the new rows


cdef vec summarise(
    const LaneSolver* solver, const vec* record, Py_ssize_t row_size, vec* work, vec* out
) noexcept nogil:
    """Write the summary of each lane's swept record, and return which have an aliased regressor.

    `work` holds four vectors for each column of the table.
    """
    cdef const dd* table = table_in(record)
    cdef Py_ssize_t p = solver.n_regressors, i, j
    cdef vec* deviations = work
    cdef vec* sizes = deviations + solver.width
    cdef vec* tolerances = sizes + solver.width
    cdef vec* limits = tolerances + solver.width
    cdef vec* weights
    cdef const dd* column
    cdef vec largest = vsplat(0), any_aliased = vsplat(0), n_used = record[N_USED]
    cdef vec is_aliased, is_chance, is_rounding, noise, lost, multiple, scale
    for j in range(1, p + 1):
        is_chance = vand(solver.excluded[j], is_independent(solver, table + column_at(j), j))
        deviations[j] = vand(vnot(is_chance), solver.scales[j] / vsqrt(table[0].hi))
        sizes[j] = vsqrt(vfma(deviations[j], deviations[j], solver.means[j] * solver.means[j]))
        tolerances[j] = alias_tolerance(vsplat(solver.roundings[j - 1]), sizes[j], deviations[j])
        largest = vmax(sizes[j], largest)
    out[CENTRES * row_size] = vsplat(solver.intercept) / n_used
    for j in range(1, p + 1):
        column, weights = table + column_at(j), out + (FIRST_WEIGHTS + j - 1) * row_size
        is_aliased, lost = vnot(solver.kept[j]), tolerances[j]
        scale = whitening_scale(solver, table, j) * vsqrt(table[0].hi / n_used)
        limits[j] = negligible_size(solver.roundings[j - 1], vmin(largest, vsplat(1)))
        is_chance = vand(solver.excluded[j], is_independent(solver, column, j))
        limits[j] = vmax(vand(is_chance, vsqrt(solver.stored[j] / table[0].hi)), limits[j])
        is_rounding, noise = at_most(sizes[j], limits[j]), tolerances[j]
        for i in range(1, j):
            lost = vfma(vabs(column[i].hi), tolerances[i], lost)
        for i in range(1, j):  # a multiple that is lost in the rounding counts as 0
            multiple = vand(vless(lost, vabs(column[i].hi) * deviations[i]), column[i].hi)
            multiple = vand(vless(vsplat(0), deviations[j]), multiple)
            weights[i] = -vselect(is_aliased, multiple, column[i].hi * scale)
            noise = vfma(vabs(multiple), tolerances[i], noise)
            is_rounding = vand(
                is_rounding, vor(vequal(multiple, vsplat(0)), vless(limits[i], sizes[i]))
            )
        weights[j] = vselect(is_aliased, vsplat(1), scale)
        # A column that is only rounding may have other rounding in new rows.
        noise = (noise + vand(is_rounding, limits[j])) * vsqrt(n_used)
        out[NOISE * row_size + j] = vselect(is_aliased, noise, vsplat(-1))
        out[CENTRES * row_size + j] = solver.means[j]
        any_aliased = vor(any_aliased, is_aliased)
    return any_aliased


cdef inline double weighted_sum(
    const Judge* judge, const double* summary, const double* row, Py_ssize_t j
) noexcept nogil:
    """Regressor j's departure or whitened value."""
    cdef const double* weights = summary + (FIRST_WEIGHTS + j - 1) * judge.row_size
    cdef const double* centres = summary + CENTRES * judge.row_size
    cdef vec total = vsplat(0)
    cdef Py_ssize_t at = 0
    while at <= j:
        total = vfma(vload(weights + at), vload(row + at) - vload(centres + at), total)
        at += LANES
    return vsum(total)


cdef bint follows(const Judge* judge, const double* summary, const double* row) noexcept nogil:
    cdef const double* centres = summary + CENTRES * judge.row_size
    cdef const double* noise = summary + NOISE * judge.row_size
    cdef const double* weights
    cdef double departure, leverage = -1, allowed, own
    cdef Py_ssize_t i, j
    for j in range(1, judge.n_regressors + 1):
        if noise[j] < 0:
            continue
        departure = fabs(weighted_sum(judge, summary, row, j))
        if departure <= judge.margin * noise[j]:
            continue
        # A distant row magnifies the error of the combination, and has more rounding itself.
        if leverage < 0:
            leverage = centres[0]
            for i in range(1, judge.n_regressors + 1):
                own = weighted_sum(judge, summary, row, i) if noise[i] < 0 else 0
                leverage += own * own
        allowed = (1 + sqrt(leverage)) * noise[j]
        weights = summary + (FIRST_WEIGHTS + j - 1) * judge.row_size
        for i in range(1, j + 1):
            own = judge.roundings[i - 1] * fabs(row[i]) + SUMS_ROUNDING * fabs(row[i] - centres[i])
            allowed += fabs(weights[i]) * own
        if departure > judge.margin * allowed:
            return False
    return True


@cython.final
cdef class GroupDependence:
    """The dependence among the regressors of each record."""

    cdef Py_ssize_t n_groups, n_regressors, row_size, size
    cdef double* summaries  # set only where `has_aliased`
    cdef double* has_aliased  # a mask for each group
    cdef list memory

    def __cinit__(self, cnp.ndarray records, regression):
        cdef LaneSolver solver
        keep_alive = []
        open_solver(&solver, regression, keep_alive)
        cdef const double* data = records_of(records, solver.width)
        cdef Py_ssize_t size = record_size(solver.width), first = 0
        self.n_groups, self.n_regressors, self.memory = records.shape[0], solver.n_regressors, []
        self.row_size = round_up(1 + self.n_regressors, LANES)
        self.size = (FIRST_WEIGHTS + self.n_regressors) * self.row_size
        self.summaries = scratch(self.memory, self.n_groups * self.size)
        self.has_aliased = scratch(self.memory, self.n_groups + LANES)
        cdef vec* record = vector_scratch(keep_alive, size + solver.n_results)
        cdef vec* work = vector_scratch(keep_alive, 4 * solver.width)
        cdef vec* summary = vector_scratch(keep_alive, self.size)
        cdef vec has_rows, has_aliased
        with nogil:
            memset(summary, 0, self.size * sizeof(vec))
            while first < self.n_groups:
                gather_run(data, first, self.n_groups, size, record)
                has_rows = vless(vsplat(0), record[N_USED])
                solve_exactly(&solver, record, has_rows, record + size)
                has_aliased = summarise(&solver, record, self.row_size, work, summary)
                vstore(self.has_aliased + first, vand(has_rows, has_aliased))
                if vany(has_aliased):
                    scatter_run(summary, self.size, self.summaries, first, self.n_groups)
                first += LANES

    def determines(self, list columns, cnp.ndarray groups, cnp.ndarray roundings, double margin):
        """A boolean for each row; or None if a value is infinite.

        It is true for a row with a NaN, in group -1, or in a group without rows.
        """
        cdef Stager stager
        keep_alive = []
        open_stager(&stager, columns, None, keep_alive)
        if not stager.width - 1 == roundings.size == self.n_regressors:
            raise ValueError("the arrays do not match the fits")
        cdef cnp.npy_intp n_rows = stager.n_rows, at
        cdef const int32_t* group_of = groups_of(groups, n_rows, self.n_groups)
        cdef Judge judge = Judge(self.n_regressors, self.row_size, margin, doubles(roundings))
        cdef double* staged = scratch(keep_alive, TILE_ROWS * self.row_size)
        cdef const double* row
        result = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_BOOL, False)
        cdef char* out = <char*> cnp.PyArray_DATA(result)
        with nogil:
            for at in range(n_rows):
                if at % TILE_ROWS == 0:
                    stage_rows(&stager, at, min(at + TILE_ROWS, n_rows), NULL, staged)
                row, out[at] = staged + at % TILE_ROWS * self.row_size, True
                if group_of[at] >= 0 and row[0] != 0 and self.has_aliased[group_of[at]] != 0:
                    out[at] = follows(&judge, self.summaries + group_of[at] * self.size, row)
        return None if stager.saw_bad_value else result
