# The solver of solver.pyx for one fit in each lane, with the same rules. Needs lanes.pxi.
#
# It sweeps the table in place. After the pivots before it, a column holds its own regression on
# them: the intercept where its mean was, then its slopes, and its residual where its square was.
# That is all that coefficients, standard errors and the rule for dependent columns need.
#
# `exact` is a constant at every call. Without it the arithmetic is float64, low parts are never
# touched, and the caller learns which lanes to solve again.

from libc.math cimport NAN

cdef enum:
    # A fit's results: the rows used, then for all responses r2, sigma, coef[term], stderr[term].
    FIRST_R2 = 1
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


cdef int open_solver(LaneSolver* solver, regression, list keep_alive) except -1:
    """`regression` is a gramfit.estimators.stacked.Regression."""
    memset(solver, 0, sizeof(LaneSolver))
    roundings = regression.roundings
    keep_alive.append(roundings)
    solver.intercept, solver.ridge = regression.intercept, regression.ridge
    solver.roundings = doubles(roundings)
    return allocate_solver(solver, len(roundings), regression.n_responses, keep_alive)


cdef int allocate_solver(
    LaneSolver* solver, Py_ssize_t n_regressors, Py_ssize_t n_responses, list keep_alive
) except -1:
    cdef Py_ssize_t width = 1 + n_regressors + n_responses
    solver.n_regressors, solver.width = n_regressors, width
    solver.n_results = FIRST_R2 + 2 * (1 + solver.intercept + n_regressors) * n_responses
    cdef Py_ssize_t trial_size = 4 * column_at(width) + 3 * width
    place_arrays(solver, vector_scratch(keep_alive, VECTORS_PER_COLUMN * width + trial_size), width)
    memset(solver.excluded, 0, width * sizeof(vec))
    solver.trial, solver.triangle = solver.excluded + width, NULL
    return 0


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


cdef void read_factor_row(LaneSolver* solver, Py_ssize_t pivot, vec scale) noexcept nogil:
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


cdef void clear_solver_noise(const LaneSolver* solver, dd* column, Py_ssize_t j) noexcept nogil:
    """In a response's column, turn into zeros what lies below the resolution of the sums."""
    cdef vec terms = solver.scales[j], level_terms = vabs(solver.means[j]), size
    cdef Py_ssize_t i
    for i in range(1, solver.n_regressors + 1):
        terms = vfma(vabs(column[i].hi), solver.scales[i], terms)
        level_terms += vabs(column[i].hi * solver.means[i])
    for i in range(1, 0 if solver.ridge else solver.n_regressors + 1):
        size = vabs(column[i].hi) * solver.scales[i]
        column[i] = dd_where(vless(vsplat(ZERO_RESOLUTION) * terms, size), column[i])
    column[0] = dd_where(
        vless(vsplat(ZERO_RESOLUTION) * level_terms, vabs(column[0].hi)), column[0]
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
    cdef vec unwanted = vnot(wanted), df = n_used - vsplat(solver.intercept), weakness = vsplat(0)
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
            weakness = vfma(solver.totals[i].hi, solver.variances[i], weakness)
        solver.condition = vand(wanted, vsqrt(weakness * solver.condition))


cdef inline vec or_nan(vec mask, vec value) noexcept nogil:
    return vselect(mask, vsplat(NAN), value)


cdef void solve_exactly(LaneSolver* solver, vec* record, vec wanted, vec* results) noexcept nogil:
    solve_lanes(
        True, solver, table_in(record), record[N_USED], wanted, results,
        solver.n_regressors, solver.width,
    )


cdef inline vec whitening_scale(
    const LaneSolver* solver, const dd* table, Py_ssize_t j
) noexcept nogil:
    """What brings the residual of a swept term to unit length; 0 if the term is aliased."""
    return vand(solver.kept[j], vsplat(1) / vsqrt(table[column_at(j) + j].hi))


cdef inline double largest_lane(vec values) noexcept nogil:
    cdef double largest = 0
    cdef int lane
    for lane in range(LANES):
        if vlane(values, lane) > largest:
            largest = vlane(values, lane)
    return largest


include "many_fits/lane_rounding.pxi"
