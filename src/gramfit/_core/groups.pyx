"""Rows to one record of moments for each group; merging and solving records, a group in each lane.

A block's rows are sorted by group, and its groups by size, so that lanes finish together. No lane
depends on its neighbours, so the numbering of the groups changes no bit of any result.
"""

include "many_fits/lanes.pxi"
include "many_fits/staging.pxi"
include "many_fits/lane_sums.pxi"
include "many_fits/lane_solver.pxi"
include "many_fits/jacobi.pxi"

cdef enum:
    CHECKPOINT_VALUES = 1 << 22  # of records written between two calls of a checkpoint


cdef tuple sort_rows(
    const int32_t* codes, Py_ssize_t n_rows, Py_ssize_t many_rows, int32_t* places
):
    """Order the groups by size, up to `many_rows`, and give each row its place; code -1 goes last.

    Returns the groups' codes, the edges of their rows, and how many have fewer than `many_rows`.
    """
    cdef Py_ssize_t n_groups = 0, row, code, size, at
    cdef int32_t largest = -1, least = -1
    with nogil:
        for row in range(n_rows):
            largest, least = max(largest, codes[row]), min(least, codes[row])
    if least < -1:
        raise ValueError("a code is below -1")
    keep_alive = []
    cdef int32_t* sizes = <int32_t*> scratch(keep_alive, largest // 2 + 2) + 1
    cdef int64_t* firsts = <int64_t*> scratch(keep_alive, many_rows + 2)  # by size
    with nogil:
        memset(sizes - 1, 0, (largest + 2) * sizeof(int32_t))
        memset(firsts, 0, (many_rows + 2) * sizeof(int64_t))
        for row in range(n_rows):
            sizes[codes[row]] += 1
        for code in range(largest + 1):
            if sizes[code]:
                firsts[min(<Py_ssize_t> sizes[code], many_rows) + 1] += 1
        for size in range(many_rows + 1):
            firsts[size + 1] += firsts[size]
    n_groups, n_small = firsts[many_rows + 1], firsts[many_rows]
    found, bounds = new_integers(n_groups), new_integers(n_groups + 1)
    cdef int64_t* groups = integers(found)
    cdef int64_t* edges = integers(bounds)
    with nogil:
        for code in range(largest + 1):
            if sizes[code]:
                size = min(<Py_ssize_t> sizes[code], many_rows)
                groups[firsts[size]] = code
                firsts[size] += 1
        for at in range(n_groups):  # `sizes` becomes each group's next place
            edges[at + 1] = edges[at] + sizes[groups[at]]
            sizes[groups[at]] = edges[at]
        (sizes - 1)[0] = edges[n_groups]
        for row in range(n_rows):
            places[row] = sizes[codes[row]]
            sizes[codes[row]] += 1
    return found, bounds, n_small


cdef cnp.ndarray aligned_rows(list space, Py_ssize_t n_rows, Py_ssize_t size):
    """An uninitialised array that starts on a cache line, in the memory that `space` keeps."""
    cdef Py_ssize_t length = n_rows * size
    if not space or len(space[0]) < length + DOUBLES_PER_LINE:
        space[:] = [buffer_of(length + length // 8 + DOUBLES_PER_LINE)]
    cdef Py_ssize_t skip = -<uintptr_t> doubles(space[0]) % CACHE_LINE // sizeof(double)
    return space[0][skip : skip + length].reshape(n_rows, size)


def size_of_record(Py_ssize_t width):
    return record_size(width)


def sum_by_code(
    list columns, weights, cnp.ndarray codes, Py_ssize_t many_rows, list space, checkpoint
):
    """Sort the rows by their int32 codes, and sum each group that has fewer than `many_rows`.

    Returns (the groups' codes, the edges of their rows, the rows as staging.pxi describes them, the
    records of the first groups, whether a value was missing); or None if a value is bad. The rows
    last until `space`, a list that starts empty, is passed again. `checkpoint` is called now and
    then, and may raise.
    """
    cdef Stager stager
    cdef Summer summer
    keep_alive = []
    open_stager(&stager, columns, weights, keep_alive)
    cdef Py_ssize_t n_rows = stager.columns.n_rows, size = record_size(stager.width)
    cdef Py_ssize_t first = 0, n_small
    if (cnp.PyArray_TYPE(codes) != cnp.NPY_INT32 or not cnp.PyArray_ISCARRAY_RO(codes)
            or codes.size != n_rows):
        raise ValueError("expected a contiguous int32 code for each row")
    if n_rows >> 31 or many_rows < 1:
        raise ValueError("too many rows for one call")
    cdef int32_t* places = <int32_t*> scratch(keep_alive, n_rows // 2 + 1)
    found, bounds, n_small = sort_rows(
        <const int32_t*> cnp.PyArray_DATA(codes), n_rows, many_rows, places
    )
    staged = aligned_rows(space, n_rows, stager.row_size)
    cdef double* rows = doubles(staged)
    with nogil:
        stage_rows(&stager, 0, n_rows, places, rows)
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
    cdef Py_ssize_t n_rows = stager.columns.n_rows, count = records.shape[0], first = 0, start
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


def merge(
    cnp.ndarray totals, cnp.ndarray targets, cnp.ndarray parts, cnp.ndarray sources,
    Py_ssize_t width,
):
    """Add parts[sources] to totals[targets]. No target may stand twice."""
    cdef double* total_data = records_of(totals, width)
    cdef const double* part_data = records_of(parts, width)
    cdef const int64_t* target = integers(targets)
    cdef const int64_t* source = integers(sources)
    cdef Py_ssize_t count = targets.size, size = record_size(width), first = 0, at, line
    if sources.size != count:
        raise ValueError("expected a source for each target")
    for at in range(count):
        if not (0 <= target[at] < totals.shape[0] and 0 <= source[at] < parts.shape[0]):
            raise IndexError("there is no such record")
    keep_alive = []
    cdef vec* total = vector_scratch(keep_alive, 2 * size + 2 * width)
    cdef vec* part = total + size
    cdef Writing[<int> LANES] total_lanes
    cdef Reading[<int> LANES] part_lanes
    cdef int lane
    with nogil:
        while first < count:
            for lane in range(LANES):
                at = min(first + lane, count - 1)
                total_lanes[lane] = total_data + target[at] * size
                part_lanes[lane] = part_data + source[at] * size
                at = min(at + LANES, count - 1)
                for line in range(size // DOUBLES_PER_LINE):
                    prefetch(total_data + target[at] * size + line * DOUBLES_PER_LINE)
                    prefetch(part_data + source[at] * size + line * DOUBLES_PER_LINE)
            gather(<const double**> total_lanes, 0, size, total)
            gather(part_lanes, 0, size, part)
            merge_records(total, part, width, <dd*> (part + size))
            scatter(total, size, total_lanes, min(count - first, <Py_ssize_t> LANES))
            first += LANES


cdef inline void store_lanes(
    const vec* values, Py_ssize_t count, double* out, Py_ssize_t stride, int n_lanes
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        vstore_first(out + i * stride, values[i], n_lanes)


def solve(
    cnp.ndarray records, Py_ssize_t width, bint intercept, cnp.ndarray roundings,
    Py_ssize_t start, Py_ssize_t stop, cnp.ndarray figures, cnp.ndarray factors,
):
    """Solve records[start:stop] into those columns of `figures`; return the worst condition number.

    `factors`, if given, receives each [R | effects] likewise, along its last axis.
    """
    cdef const double* data = records_of(records, width)
    cdef Py_ssize_t n_groups = records.shape[0], size = record_size(width)
    cdef Solver solver
    keep_alive = []
    open_solver(&solver, width, intercept, roundings, keep_alive)
    cdef Py_ssize_t factor_size = 0 if factors is None else solver.n_regressors * (width - 1)
    if (not 0 <= start <= stop <= n_groups or figures.size != solver.n_figures * n_groups
            or (factors is not None and factors.size != factor_size * n_groups)):
        raise ValueError("the outputs do not match the records")
    cdef double* figure_data = doubles(figures)
    cdef double* factor_data = figure_data if factors is None else doubles(factors)
    cdef vec* record = vector_scratch(keep_alive, size + solver.n_figures + factor_size)
    cdef vec* results = record + size
    cdef vec worst = vsplat(0)
    cdef int n_lanes
    if factor_size:
        solver.triangle = results + solver.n_figures
    with nogil:
        while start < stop:
            n_lanes = min(stop - start, <Py_ssize_t> LANES)
            gather_run(data, start, stop, size, record)
            solve_exactly(&solver, record, vless(vsplat(0), record[N_USED]), results)
            worst = vmax(solver.condition, worst)
            store_lanes(results, solver.n_figures, figure_data + start, n_groups, n_lanes)
            store_lanes(solver.triangle, factor_size, factor_data + start, n_groups, n_lanes)
            start += LANES
    return largest_lane(worst)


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
