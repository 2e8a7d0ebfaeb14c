# The solver of solver.pyx for one fit in each lane, with the same rules.
# `exact` is a constant at every call, as in sweep.pxd.

from gramfit._core.common.vector_math cimport (
    RESIDUAL_RESOLUTION, ZERO_RESOLUTION, dd, dd_mul, dd_sub,
)
from gramfit._core.many_fits.lane_rounding cimport exclude_rounding
from gramfit._core.many_fits.lanes cimport column_at, dd_from, dd_where, or_nan
from gramfit._core.many_fits.sweep cimport LaneSolver, prepare, subtract_product, sweep
from gramfit._core.vector cimport *

cdef enum:
    # A fit's results: the rows used, then for all responses r2, sigma, coef[term], stderr[term].
    FIRST_R2 = 1

cdef int open_solver(LaneSolver* solver, regression, list keep_alive) except -1
cdef int allocate_solver(
    LaneSolver* solver, Py_ssize_t n_regressors, Py_ssize_t n_responses, list keep_alive
) except -1
cdef void solve_exactly(LaneSolver* solver, vec* record, vec wanted, vec* results) noexcept nogil


cdef inline void remove_penalty(
    bint exact, const LaneSolver* solver, dd* column, Py_ssize_t j
) noexcept nogil:
    """The sweep leaves a response's whole cost, rss + ridge Σ b², in place of its square."""
    cdef vec ridge = vsplat(solver.ridge)
    cdef dd scaled
    cdef Py_ssize_t i
    for i in range(1, solver.n_regressors + 1):
        scaled = dd_mul(column[i], dd_from(ridge)) if exact else dd_from(column[i].hi * ridge)
        subtract_product(exact, column + j, scaled, column + i)


cdef inline void clear_solver_noise(
    const LaneSolver* solver, dd* column, Py_ssize_t j
) noexcept nogil:
    """In a response's column, turn into zeros what lies below the resolution of the sums."""
    cdef vec terms = solver.scales[j], intercept_terms = vabs(solver.means[j]), size
    cdef Py_ssize_t i
    for i in range(1, solver.n_regressors + 1):
        terms = vfma(vabs(column[i].hi), solver.scales[i], terms)
        intercept_terms += vabs(column[i].hi * solver.means[i])
    for i in range(1, 0 if solver.ridge else solver.n_regressors + 1):
        size = vabs(column[i].hi) * solver.scales[i]
        column[i] = dd_where(vless(vsplat(ZERO_RESOLUTION) * terms, size), column[i])
    column[0] = dd_where(
        vless(vsplat(ZERO_RESOLUTION) * intercept_terms, vabs(column[0].hi)), column[0]
    )
    terms *= vsplat(RESIDUAL_RESOLUTION)
    column[j] = dd_where(vless(terms * terms, column[j].hi), column[j])


cdef inline void solve_lanes(
    bint exact, LaneSolver* solver, dd* table, vec n_used, vec wanted, vec* results,
    Py_ssize_t p, Py_ssize_t width,
) noexcept nogil:
    """Sweep the table and write its results: NaN, but for the count, outside the mask `wanted`."""
    cdef Py_ssize_t m = width - 1 - p, first = not solver.intercept, i, r
    cdef vec* coef = results + FIRST_R2 + 2 * m
    cdef vec* stderr = coef + (p + 1 - first) * m
    cdef vec unwanted = vnot(wanted), df = n_used - vsplat(solver.intercept), inflation = vsplat(0)
    cdef vec explained, undefined, deviation
    cdef dd* column
    prepare(exact, solver, table, p, width)
    if exact:
        exclude_rounding(solver, table, df)
    solver.variances[0] = vsplat(1) / table[0].hi
    solver.kept[0], solver.condition = wanted, vsplat(1)
    for i in range(1, p + 1):
        sweep(exact, solver, table, i, p, width)
        df -= vand(solver.kept[i], vsplat(1))
    results[0] = n_used
    for r in range(m):
        i = p + 1 + r
        column = table + column_at(i)
        if solver.ridge:
            remove_penalty(exact, solver, column, i)
        if exact:
            clear_solver_noise(solver, column, i)
            explained = dd_sub(solver.totals[i], column[i]).hi
        else:
            explained = solver.totals[i].hi - column[i].hi
        results[FIRST_R2 + r] = or_nan(unwanted, vmax(explained, vsplat(0)) / solver.totals[i].hi)
        results[FIRST_R2 + m + r] = or_nan(
            vor(unwanted, vless(df, vsplat(1))), vsqrt(column[i].hi / df)
        )
    for i in range(first, p + 1):
        undefined = vor(unwanted, vnot(solver.kept[i]))
        deviation = or_nan(undefined, vsqrt(solver.variances[i]))
        for r in range(m):
            coef[(i - first) * m + r] = or_nan(undefined, table[column_at(p + 1 + r) + i].hi)
            stderr[(i - first) * m + r] = deviation * results[FIRST_R2 + m + r]
    if exact:
        for i in range(1, p + 1):
            inflation = vfma(solver.totals[i].hi, solver.variances[i], inflation)
        solver.condition = vand(wanted, vsqrt(inflation * solver.condition))
