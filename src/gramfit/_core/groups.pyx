"""Rows to one record of moments for each group; merging and solving records, a group in each lane.

No lane depends on its neighbours, so the numbering of the groups changes no bit of any result.
"""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from gramfit._core.common.arrays cimport DOUBLES_PER_LINE, doubles, integers, new_zeros, scratch
from gramfit._core.common.vector_math cimport DIAGONAL_LIFT, FLOAT64_ROUNDING, dd, dd_sub
from gramfit._core.many_fits.jacobi cimport find_singular_values
from gramfit._core.many_fits.lane_solver cimport allocate_solver, open_solver, solve_exactly
from gramfit._core.many_fits.lane_sums cimport Summer, open_summer, sum_lanes
from gramfit._core.many_fits.lanes cimport (
    N_USED, Reading, Writing, column_at, gather, gather_run, largest_lane, merge_records,
    record_size, records_of, scatter, table_in, vector_scratch,
)
from gramfit._core.many_fits.sorting cimport aligned_rows, stage_by_code
from gramfit._core.many_fits.staging cimport Stager, open_stager, stage_rows
from gramfit._core.many_fits.sweep cimport LaneSolver, prepare, sweep, whitening_scale
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    CHECKPOINT_VALUES = 1 << 22  # of records written between two calls of a checkpoint


def size_of_record(Py_ssize_t width):
    return record_size(width)


def sum_by_code(
    list columns, weights, cnp.ndarray codes, Py_ssize_t many_rows, list space, checkpoint
):
    """Sort the rows by their int32 codes, and sum each group that has fewer than `many_rows`.

    Returns (the groups' codes, the edges of their rows, the rows as staging.pxd describes them, the
    records of the first groups, whether a value was missing); or None if a value is bad. The rows
    last until `space`, a list that starts empty, is passed again. `checkpoint` is called now and
    then, and may raise.
    """
    cdef Stager stager
    cdef Summer summer
    keep_alive = []
    open_stager(&stager, columns, weights, keep_alive)
    cdef Py_ssize_t size = record_size(stager.width), first = 0, n_small
    found, bounds, n_small, staged = stage_by_code(&stager, codes, many_rows, space)
    cdef const double* rows = doubles(staged)
    if stager.saw_bad_value:
        return None
    records = aligned_rows([], n_small, size)
    cdef double* out = doubles(records)
    cdef const int64_t* edges = integers(bounds)
    if n_small:
        open_summer(&summer, &stager, keep_alive)
    cdef Py_ssize_t stop
    while first < n_small:
        checkpoint()
        stop = min(first + CHECKPOINT_VALUES // size, n_small)
        with nogil:
            while first < stop:
                sum_lanes(
                    &summer, rows, edges + first, min(n_small - first, <Py_ssize_t> LANES),
                    out + first * size,
                )
                first += LANES
    return found, bounds, staged, records, stager.saw_missing


def sum_runs(list columns, weights, Py_ssize_t length, cnp.ndarray records):
    """Write the record of each run of `length` rows.

    Returns whether a value was missing, or None if one is bad.
    """
    cdef Stager stager
    cdef Summer summer
    keep_alive = []
    open_stager(&stager, columns, weights, keep_alive)
    open_summer(&summer, &stager, keep_alive)
    cdef Py_ssize_t n_rows = stager.n_rows, count = records.shape[0], first = 0, start
    cdef double* out = records_of(records, stager.width)
    if length < 1 or count != (n_rows + length - 1) // length:
        raise ValueError("expected a record for each run")
    cdef double* rows = scratch(keep_alive, LANES * length * stager.row_size)
    cdef int64_t[<int> LANES + 1] edges
    cdef int lane
    with nogil:
        while first < count:
            start = first * length
            for lane in range(LANES + 1):
                edges[lane] = min(lane * length, n_rows - start)
            stage_rows(&stager, start, start + edges[<int> LANES], NULL, rows)
            sum_lanes(
                &summer, rows, edges, min(count - first, <Py_ssize_t> LANES),
                out + first * summer.record_size,
            )
            first += LANES
    return None if stager.saw_bad_value else stager.saw_missing


cdef inline int count_distinct(const int64_t* values, int most) noexcept nogil:
    """How many values come before the first that repeats an earlier one."""
    cdef int i, j
    for j in range(1, most):
        for i in range(j):
            if values[i] == values[j]:
                return j
    return most


cdef void merge_in_order(
    double* totals, const double* parts, const int64_t* target, const int64_t* source,
    Py_ssize_t count, Py_ssize_t width, vec* work,
) noexcept nogil:
    """Add parts[source] to totals[target]. `work` holds two records and two rows."""
    cdef Py_ssize_t size = record_size(width), first = 0, at, line
    cdef vec* total = work
    cdef vec* part = work + size
    cdef Writing[<int> LANES] total_lanes
    cdef Reading[<int> LANES] part_lanes
    cdef int lane, n_lanes
    while first < count:
        n_lanes = count_distinct(target + first, min(count - first, <Py_ssize_t> LANES))
        for lane in range(LANES):
            at = min(first + lane, count - 1)
            total_lanes[lane] = totals + target[at] * size
            part_lanes[lane] = parts + source[at] * size
            at = min(at + LANES, count - 1)
            for line in range(size // DOUBLES_PER_LINE):
                prefetch(totals + target[at] * size + line * DOUBLES_PER_LINE)
                prefetch(parts + source[at] * size + line * DOUBLES_PER_LINE)
        gather(<const double**> total_lanes, 0, size, total)
        gather(part_lanes, 0, size, part)
        merge_records(total, part, width, <dd*> (part + size))
        scatter(total, size, total_lanes, n_lanes)
        first += n_lanes


def merge(cnp.ndarray totals, addends, Py_ssize_t width, checkpoint, int n_shares, int share):
    """For each of the `addends` in turn, add its records at `sources` to `totals` at `targets`.

    Threads may each take one share of the totals. Their count must be a power of two.
    """
    cdef double* total_data = records_of(totals, width)
    cdef Py_ssize_t size = record_size(width), step = max(CHECKPOINT_VALUES // size, 1)
    keep_alive = []
    cdef vec* work = vector_scratch(keep_alive, 2 * size + 2 * width)
    cdef const double* part_data
    cdef const int64_t* target
    cdef const int64_t* source
    cdef int64_t* own  # the targets of a run that are in this share, then their sources
    cdef Py_ssize_t n_totals = totals.shape[0], n_parts, count, start, n_run, n_own, at
    for addend in addends:
        part_data, n_parts = records_of(addend.stack.records, width), len(addend.stack.records)
        target, source = integers(addend.targets), integers(addend.sources)
        count, start = len(addend.targets), 0
        if len(addend.sources) != count:
            raise ValueError("expected a source for each target")
        own = <int64_t*> scratch(keep_alive, 2 * min(step, count))
        while start < count:
            checkpoint()
            n_run, n_own = min(step, count - start), 0
            with nogil:
                for at in range(start, start + n_run):
                    if not (0 <= target[at] < n_totals and 0 <= source[at] < n_parts):
                        raise IndexError("there is no such record")
                    own[n_own], own[n_run + n_own] = target[at], source[at]
                    n_own += target[at] & (n_shares - 1) == share
                merge_in_order(total_data, part_data, own, own + n_run, n_own, width, work)
            start += n_run
        keep_alive.pop()


def permute(cnp.ndarray records, cnp.ndarray order):
    """records[:len(order)] = records[order] without a copy, by following the cycles."""
    cdef Py_ssize_t count = order.size, size = records.shape[1], start, at, n_moved = 0
    if count > records.shape[0] or (np.sort(order) != np.arange(count)).any():
        raise ValueError("expected a permutation of the first records")
    order = order.astype(np.int64)  # a copy, in which a record that is in place points to itself
    cdef int64_t* sources = integers(order)
    cdef double* data = doubles(records)
    keep_alive = []
    cdef double* first = scratch(keep_alive, size)
    with nogil:
        for start in range(count):
            if sources[start] == start:
                continue
            memcpy(first, data + start * size, size * sizeof(double))
            at = start
            while sources[at] != start:
                memcpy(data + at * size, data + sources[at] * size, size * sizeof(double))
                sources[at], at = at, sources[at]
                n_moved += size
                if n_moved > CHECKPOINT_VALUES:
                    n_moved = 0
                    with gil:
                        PyErr_CheckSignals()
            memcpy(data + at * size, first, size * sizeof(double))
            sources[at] = at


cdef inline void store_lanes(
    const vec* values, Py_ssize_t count, double* out, Py_ssize_t stride, int n_lanes
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        vstore_first(out + i * stride, values[i], n_lanes)


cdef double* output_of(cnp.ndarray array, Py_ssize_t size, Py_ssize_t n_fits) except? NULL:
    """The memory of an array with `size` numbers for each fit; NULL for None."""
    if array is None:
        return NULL
    if array.size != size * n_fits:
        raise ValueError("the outputs do not match the records")
    return doubles(array)


cdef void read_squares(const LaneSolver* solver, const dd* table, vec* out) noexcept nogil:
    """(3, m): the residual, explained and total sums of squares of a swept table."""
    cdef Py_ssize_t first = 1 + solver.n_regressors, m = solver.width - first, r
    cdef dd residual, total
    for r in range(m):
        residual, total = table[column_at(first + r) + first + r], solver.totals[first + r]
        out[r], out[2 * m + r] = residual.hi, total.hi
        out[m + r] = vmax(dd_sub(total, residual).hi, vsplat(0))


cdef void read_unwhiten(const LaneSolver* solver, const dd* table, vec* out) noexcept nogil:
    """(k, k): column j turns the terms into the residual of term j, at unit length."""
    cdef Py_ssize_t first = not solver.intercept, k = solver.n_regressors + 1 - first, i, j
    cdef const dd* column
    cdef vec scale
    for j in range(k):
        column = table + column_at(first + j) + first
        scale = whitening_scale(solver, table, first + j)
        for i in range(k):
            out[i * k + j] = vsplat(0) - column[i].hi * scale if i < j else vsplat(0)
        out[j * k + j] = scale


def solve(
    cnp.ndarray records, regression, fits, *, cnp.ndarray values=None, cnp.ndarray factors=None,
    cnp.ndarray squares=None, cnp.ndarray unwhiten=None,
):
    """Solve the records in the range `fits`, and return their worst condition number.

    Each output that is given is written, with the fits along its last axis. `factors` is each
    [R | effects], and the others are as in gramfit.estimators.stacked.StackedSolution.
    """
    cdef LaneSolver solver
    keep_alive = []
    open_solver(&solver, regression, keep_alive)
    cdef const double* data = records_of(records, solver.width)
    cdef Py_ssize_t n_fits = records.shape[0], start = fits.start, stop = fits.stop
    if not 0 <= start <= stop <= n_fits:
        raise IndexError("there is no such record")
    cdef Py_ssize_t size = record_size(solver.width), p = solver.n_regressors
    cdef Py_ssize_t factor_size = p * (solver.width - 1), n_squares = 3 * (solver.width - 1 - p)
    cdef Py_ssize_t unwhiten_size = (solver.intercept + p) * (solver.intercept + p)
    cdef double* value_data = output_of(values, solver.n_results, n_fits)
    cdef double* factor_data = output_of(factors, factor_size, n_fits)
    cdef double* square_data = output_of(squares, n_squares, n_fits)
    cdef double* unwhiten_data = output_of(unwhiten, unwhiten_size, n_fits)
    cdef Py_ssize_t extra_size = max(factor_size, n_squares, unwhiten_size)
    cdef vec* record = vector_scratch(keep_alive, size + solver.n_results + extra_size)
    cdef vec* results = record + size
    cdef vec* extra = results + solver.n_results
    cdef vec worst = vsplat(0)
    cdef int n_lanes
    if factor_data:
        solver.triangle = extra
    with nogil:
        while start < stop:
            n_lanes = min(stop - start, <Py_ssize_t> LANES)
            gather_run(data, start, stop, size, record)
            solve_exactly(&solver, record, vless(vsplat(0), record[N_USED]), results)
            worst = vmax(solver.condition, worst)
            if value_data:
                store_lanes(results, solver.n_results, value_data + start, n_fits, n_lanes)
            if factor_data:
                store_lanes(extra, factor_size, factor_data + start, n_fits, n_lanes)
            if square_data:
                read_squares(&solver, table_in(record), extra)
                store_lanes(extra, n_squares, square_data + start, n_fits, n_lanes)
            if unwhiten_data:
                read_unwhiten(&solver, table_in(record), extra)
                store_lanes(extra, unwhiten_size, unwhiten_data + start, n_fits, n_lanes)
            start += LANES
    return largest_lane(worst)


def cholesky(cnp.ndarray products, Py_ssize_t k, bint lifted):
    """(k, k, count): upper factors of `by_code.products_by_cell`, with zeros in singular rows.

    Or with the diagonal `lifted` and no column aliased, as gramfit.estimators.solution.root_of has.
    """
    cdef Py_ssize_t n_pairs = column_at(k), count = products.shape[0], first = 0, i, j, at
    if products.size != count * 2 * n_pairs:
        raise ValueError("the products are not those of k columns")
    cdef const double* data = doubles(products)
    cdef LaneSolver solver
    keep_alive = []
    cdef double* roundings = scratch(keep_alive, k)
    for j in range(k):
        roundings[j] = FLOAT64_ROUNDING
    solver.intercept, solver.ridge, solver.roundings = False, 0, roundings
    allocate_solver(&solver, k, 0, keep_alive)
    solver.triangle = vector_scratch(keep_alive, k * k)
    cdef dd* table = <dd*> vector_scratch(keep_alive, 2 * column_at(k + 1))
    cdef double* entry
    result = new_zeros(3, k, k, count)
    cdef double* out = doubles(result)
    cdef int lane
    with nogil:
        while first < count:
            memset(table, 0, column_at(k + 1) * sizeof(dd))
            for lane in range(min(count - first, <Py_ssize_t> LANES)):
                at = (first + lane) * 2 * n_pairs
                for j in range(k):
                    for i in range(j + 1):
                        entry = <double*> (table + column_at(j + 1) + i + 1) + lane
                        entry[0], entry[LANES] = data[at], data[at + n_pairs]
                        at += 1
                    if lifted:
                        entry[LANES] += DIAGONAL_LIFT * entry[0]
            prepare(True, &solver, table, k, k + 1)
            if lifted:
                memset(solver.tolerances, 0, (k + 1) * sizeof(vec))
            for j in range(1, k + 1):
                sweep(True, &solver, table, j, k, k + 1)
            store_lanes(
                solver.triangle, k * k, out + first, count, min(count - first, <Py_ssize_t> LANES)
            )
            first += LANES
    return result


def singular_values(cnp.ndarray factors):
    """(count, p), largest first, of the triangles in `factors`, which is (p, p or more, count)."""
    if factors.ndim != 3 or factors.shape[1] < factors.shape[0]:
        raise ValueError("expected a stack of triangles along the last axis")
    cdef Py_ssize_t p = factors.shape[0], width = factors.shape[1], count = factors.shape[2]
    cdef Py_ssize_t first = 0, i, j
    cdef const double* data = doubles(factors)
    result = new_zeros(2, count, p)
    cdef double* out = doubles(result)
    keep_alive = []
    cdef vec* matrix = vector_scratch(keep_alive, p * p + p)
    cdef vec* values = matrix + p * p
    cdef int lane, n_lanes
    with nogil:
        while first < count:
            n_lanes = min(count - first, <Py_ssize_t> LANES)
            for i in range(p):
                for j in range(p):
                    matrix[i * p + j] = vload_first(data + (i * width + j) * count + first, n_lanes)
            find_singular_values(matrix, p, values)
            for lane in range(n_lanes):
                for i in range(p):
                    out[(first + lane) * p + i] = vlane(values[i], lane)
            first += LANES
    return result
