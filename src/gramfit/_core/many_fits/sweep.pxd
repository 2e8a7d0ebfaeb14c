# The sweep operator (Gauss-Jordan elimination of a symmetric matrix), on a table in each lane.
#
# It works on the table in place. After the pivots before it, a column holds its own regression on
# them: the intercept where its mean was, then its slopes, and its residual where its square was.
# That is all that coefficients, standard errors and the rule for dependent columns need.
#
# `exact` is a constant at every call. Without it the arithmetic is float64, low parts are never
# touched, and the caller learns which lanes to solve again.

from gramfit._core.common.vector_math cimport alias_tolerance, dd, dd_div, dd_mul, dd_sub_product
from gramfit._core.many_fits.lanes cimport add_outer, column_at, dd_from, dd_where
from gramfit._core.vector cimport *

cdef enum:
    VECTORS_PER_COLUMN = 11  # in `place_arrays`

cdef struct LaneSolver:
    Py_ssize_t n_regressors
    Py_ssize_t width
    Py_ssize_t n_results
    bint intercept
    double ridge
    const double* roundings  # of each regressor
    # From here to `excluded`, each has an entry for each column of the table.
    dd* pivot_row
    dd* totals  # the squares before the sweep
    vec* means
    vec* scales  # exact: the roots of `totals`. Plain: the squares as they were summed
    vec* stored  # the uncentred squares
    vec* tolerances
    vec* variances  # the diagonal of the inverse of XᵀX
    vec* kept
    vec* excluded  # masks of the regressors that are only rounding
    vec* trial  # room for `exclude_rounding`
    vec* triangle  # NULL, or n_regressors × (width - 1) to receive [R | effects]
    vec condition


cdef inline void place_arrays(LaneSolver* solver, vec* memory, Py_ssize_t width) noexcept nogil:
    solver.pivot_row = <dd*> memory
    solver.totals = solver.pivot_row + width
    solver.means = <vec*> (solver.totals + width)
    solver.scales = solver.means + width
    solver.stored = solver.scales + width
    solver.tolerances = solver.stored + width
    solver.variances = solver.tolerances + width
    solver.kept = solver.variances + width
    solver.excluded = solver.kept + width


cdef inline void copy_number(bint exact, dd* target, const dd* source) noexcept nogil:
    target.hi = source.hi
    if exact:
        target.lo = source.lo


cdef inline void subtract_product(
    bint exact, dd* target, dd factor, const dd* other
) noexcept nogil:
    if exact:
        target[0] = dd_sub_product(target[0], factor, other[0])
    else:
        target.hi = vfma(-factor.hi, other.hi, target.hi)


cdef inline void prepare(
    bint exact, LaneSolver* solver, dd* table, Py_ssize_t p, Py_ssize_t width
) noexcept nogil:
    """Note what the sweep will overwrite. Without an intercept, a plain table is uncentred."""
    cdef vec weight = table[0].hi, stored
    cdef dd one = dd_from(vsplat(1))
    cdef Py_ssize_t j
    if exact and not solver.intercept:
        for j in range(1, width):
            solver.pivot_row[j] = table[column_at(j)]
            table[column_at(j)] = dd_from(vsplat(0))
        add_outer(table, table, width, table[0], solver.pivot_row)
    for j in range(1, p + 1 if solver.ridge else 0):
        subtract_product(exact, table + column_at(j) + j, dd_from(vsplat(-solver.ridge)), &one)
    for j in range(1, width):
        copy_number(exact, solver.totals + j, table + column_at(j) + j)
        solver.means[j] = table[column_at(j)].hi
        stored = vfma(weight * solver.means[j], solver.means[j], solver.totals[j].hi)
        # A penalised column has a coefficient however it was rounded.
        solver.stored[j] = stored = vsplat(0) if solver.ridge else vmax(stored, vsplat(0))
        if exact:
            solver.scales[j] = vsqrt(vmax(solver.totals[j].hi, vsplat(0)))
        if j <= p and exact:
            solver.tolerances[j] = alias_tolerance(
                vsplat(solver.roundings[j - 1]), vsqrt(stored), solver.scales[j]
            )
        elif j <= p:  # squared; SUMS_ROUNDING is too small to matter where float64 is accepted
            solver.tolerances[j] = vsplat(solver.roundings[j - 1] ** 2) * stored


cdef inline vec is_independent(
    const LaneSolver* solver, const dd* column, Py_ssize_t pivot
) noexcept nogil:
    cdef vec noise = solver.tolerances[pivot]
    cdef Py_ssize_t i
    for i in range(1, pivot):
        noise = vfma(vabs(column[i].hi), solver.tolerances[i], noise)
    return vless(noise * noise, column[pivot].hi)


cdef inline void sweep(
    bint exact, LaneSolver* solver, dd* table, Py_ssize_t pivot, Py_ssize_t p, Py_ssize_t width
) noexcept nogil:
    """Take one regressor out of the columns after it; where it is aliased, change nothing."""
    cdef dd* own = table + column_at(pivot)
    cdef dd* row = solver.pivot_row
    cdef dd* column
    cdef vec* entry
    cdef dd reciprocal, slope
    cdef Py_ssize_t i, j
    cdef vec kept = is_independent(solver, own, pivot) if exact else vless(vsplat(0), own[pivot].hi)
    if exact:
        # What a column of rounding shares with earlier ones is chance: in R it counts as zeros.
        for i in range(pivot - 1 if solver.triangle else 0):
            entry = solver.triangle + i * (width - 1) + pivot - 1
            entry[0] = vand(entry[0], vnot(vand(kept, solver.excluded[pivot])))
        kept = vand(kept, vnot(solver.excluded[pivot]))
        reciprocal = dd_where(kept, dd_div(dd_from(vsplat(1)), own[pivot]))
    else:
        reciprocal = dd_from(vand(kept, vsplat(1) / own[pivot].hi))
    solver.kept[pivot], solver.variances[pivot] = kept, reciprocal.hi
    for i in range(pivot):
        solver.variances[i] = vfma(own[i].hi * reciprocal.hi, own[i].hi, solver.variances[i])
    for j in range(pivot + 1, width):
        column = table + column_at(j)
        copy_number(exact, row + j, column + pivot)
        slope = dd_mul(row[j], reciprocal) if exact else dd_from(row[j].hi * reciprocal.hi)
        copy_number(exact, column + pivot, &slope)
        for i in range(pivot):
            subtract_product(exact, column + i, slope, own + i)
        for i in range(pivot + 1, min(j, p + 1)):
            subtract_product(exact, column + i, slope, row + i)
        subtract_product(exact, column + j, slope, row + j)
    if exact:
        row[pivot] = own[pivot]
        read_factor_row(solver, pivot, vsqrt(reciprocal.hi))


cdef inline void read_factor_row(LaneSolver* solver, Py_ssize_t pivot, vec scale) noexcept nogil:
    """The pivot's row times `scale` is a row of R. The longest bounds the norm of R."""
    cdef vec length = vsplat(0), entry
    cdef Py_ssize_t j
    for j in range(pivot, solver.n_regressors + 1):
        entry = solver.pivot_row[j].hi * scale / solver.scales[j]
        length += vmax(entry * entry, vsplat(0))  # a constant column gives NaN
    solver.condition = vmax(length, solver.condition)
    for j in range(1, solver.width if solver.triangle else 0):
        entry = vsplat(0) if j < pivot else solver.pivot_row[j].hi * scale
        solver.triangle[(pivot - 1) * (solver.width - 1) + j - 1] = entry


cdef inline vec whitening_scale(
    const LaneSolver* solver, const dd* table, Py_ssize_t j
) noexcept nogil:
    """What brings the residual of a swept term to unit length; 0 if the term is aliased."""
    return vand(solver.kept[j], vsplat(1) / vsqrt(table[column_at(j) + j].hi))
