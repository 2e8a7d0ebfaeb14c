# The rule of rules.pxi for columns that are only rounding, in each lane: backward elimination among
# the negligible regressors. Leaving out regressor j adds slope² / variance to a residual sum of
# squares. A trial fit takes them after the others, so that none takes the place of a real column.

from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from gramfit._core.common.vector_math cimport (
    GRAIN_RESOLUTION, MAX_NEGLIGIBLE_SHARE, MAX_ROUNDING_ALONE, MIN_ROUNDING_ALONE,
    MIN_ROUNDING_SIZE, clear_gain, dd, negligible_size, past_32_bits,
)
from gramfit._core.many_fits.lanes cimport at_most, column_at
from gramfit._core.many_fits.sweep cimport LaneSolver, sweep
from gramfit._core.vector cimport *


cdef inline vec any_negligible(
    const LaneSolver* solver, const dd* table, Py_ssize_t p
) noexcept nogil:
    """Which lanes have a negligible regressor. If any has, `solver.excluded` marks them all."""
    cdef vec largest = vsplat(0), least = vsplat(INFINITY), found = vsplat(0), size, limit
    cdef vec weight = table[0].hi, is_grainy, is_small, alone, share
    cdef Py_ssize_t j
    for j in range(1, p + 1):
        largest, least = vmax(solver.stored[j], largest), vmin(solver.stored[j], least)
    if solver.ridge or not vany(at_most(least, vsplat(MAX_NEGLIGIBLE_SHARE ** 2) * weight)):
        return found
    for j in range(1, p + 1):
        # Sizes and limits are squared, and times the total weight.
        size = solver.stored[j]
        is_grainy = at_most(vabs(past_32_bits(size)), vsplat(GRAIN_RESOLUTION) * size)
        is_grainy = vand(is_grainy, vless(size, vsplat(1)))
        alone = vselect(is_grainy, vsplat(MAX_NEGLIGIBLE_SHARE), vsplat(MAX_ROUNDING_ALONE))
        alone = vand(at_most(vsplat(MIN_ROUNDING_ALONE ** 2) * weight, size), alone)
        share = negligible_size(solver.roundings[j - 1], vsplat(1))
        limit = vmax(share * share * vmin(largest, weight), alone * alone * weight)
        is_small = at_most(vsplat(MIN_ROUNDING_SIZE ** 2) * weight, size)
        is_small = vand(is_small, at_most(size, limit))
        solver.excluded[j] = vand(is_small, vless(vsplat(0), solver.totals[j].hi))
        found = vor(found, solver.excluded[j])
    return found


cdef inline double* lane_of(const void* vector, int lane) noexcept nogil:
    return <double*> vector + lane


cdef inline void reorder(
    const LaneSolver* solver, const dd* table, const vec* order, dd* out, vec* tolerances
) noexcept nogil:
    """In each lane, column j of `out` is column order[j] of the table; likewise the tolerances."""
    cdef Py_ssize_t i, j, row, column
    cdef const dd* entry
    cdef int lane
    for lane in range(LANES):
        for j in range(solver.width):
            column = <Py_ssize_t> vlane(order[j], lane)
            lane_of(tolerances + j, lane)[0] = vlane(solver.tolerances[column], lane)
            for i in range(j + 1):
                row = <Py_ssize_t> vlane(order[i], lane)
                entry = table + column_at(max(row, column)) + min(row, column)
                lane_of(&out[column_at(j) + i].hi, lane)[0] = vlane(entry.hi, lane)
                lane_of(&out[column_at(j) + i].lo, lane)[0] = vlane(entry.lo, lane)


cdef inline vec put_last(
    const LaneSolver* solver, const vec* negligible, vec* order
) noexcept nogil:
    """Order each lane's columns with the negligible regressors last. Returns their number."""
    cdef vec count = vsplat(0)
    cdef Py_ssize_t place, j
    cdef int lane, turn
    for j in range(solver.width):
        order[j] = vsplat(j)
        count += vand(negligible[j], vsplat(1))
    for lane in range(LANES):
        place = 1
        for turn in range(2):
            for j in range(1, solver.n_regressors + 1):
                if (vlane(negligible[j], lane) != 0) == turn:
                    lane_of(order + place, lane)[0] = j
                    place += 1
    return count


cdef inline bint exclude_weakest(
    LaneSolver* trial, const dd* table, vec count, vec df
) noexcept nogil:
    """Exclude the weakest of the last `count` regressors of a swept table, unless all are clear.

    `df` is the number of rows, less one for an intercept. True if the rest must be tried again.
    """
    cdef Py_ssize_t p = trial.n_regressors, i, j
    cdef vec least = vsplat(INFINITY), weakest = vsplat(0), n_left = vsplat(0)
    cdef vec is_candidate, clarity, needed, slope, is_weaker
    for i in range(1, p + 1):
        df -= vand(trial.kept[i], vsplat(1))
    for i in range(1, p + 1):
        is_candidate, clarity = vless(vsplat(p) - count, vsplat(i)), vsplat(0)
        trial.excluded[i] = vand(is_candidate, vnot(trial.kept[i]))
        is_candidate = vand(is_candidate, trial.kept[i])
        for j in range(p + 1, trial.width if vany(is_candidate) else 0):
            needed = clear_gain(
                vmax(table[column_at(j) + j].hi, vsplat(0)), vmax(df, vsplat(1)),
                count * vsplat(trial.width - 1 - p), trial.totals[j].hi, trial.stored[j],
            )
            slope = table[column_at(j) + i].hi
            slope = vand(vless(vsplat(0), needed), slope / trial.variances[i] * slope / needed)
            clarity = vmax(slope, clarity)
        is_weaker = vand(is_candidate, at_most(clarity, least))
        least, weakest = vselect(is_weaker, clarity, least), vselect(is_weaker, vsplat(i), weakest)
        n_left += vand(is_candidate, vsplat(1))
    weakest = vand(weakest, vor(at_most(least, vsplat(1)), vless(df, vsplat(1))))
    for i in range(1, p + 1):
        trial.excluded[i] = vor(trial.excluded[i], vequal(weakest, vsplat(i)))
    return vany(vand(vless(vsplat(0), weakest), vless(vsplat(1), n_left)))


cdef inline void exclude_rounding(LaneSolver* solver, const dd* table, vec df) noexcept nogil:
    """Set `solver.excluded` for a table that has been prepared, but not swept."""
    cdef Py_ssize_t p = solver.n_regressors, width = solver.width, size = column_at(width), i, j
    cdef vec found
    memset(solver.excluded, 0, width * sizeof(vec))
    if not vany(any_negligible(solver, table, p)):
        return
    cdef LaneSolver trial = solver[0]
    cdef dd* reordered = <dd*> solver.trial
    cdef dd* swept = reordered + size
    cdef vec* order = <vec*> (swept + size)
    trial.tolerances, trial.excluded, trial.triangle = order + width, order + 2 * width, NULL
    cdef vec count = put_last(solver, solver.excluded, order)
    reorder(solver, table, order, reordered, trial.tolerances)
    memset(trial.excluded, 0, width * sizeof(vec))
    while True:
        memcpy(swept, reordered, size * sizeof(dd))
        for j in range(1, p + 1):
            sweep(True, &trial, swept, j, p, width)
        if not exclude_weakest(&trial, swept, count, df):
            break
    for j in range(1, p + 1):
        found = vsplat(0)
        for i in range(1, p + 1):
            found = vor(found, vand(trial.excluded[i], vequal(order[i], vsplat(j))))
        solver.excluded[j] = found
