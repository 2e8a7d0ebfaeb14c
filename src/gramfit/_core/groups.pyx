"""Rows to one record of moments for each group; merging and solving records, a group in each lane.

A block's rows are sorted by group, and its groups by size, so that lanes finish together. No lane
depends on its neighbours, so the numbering of the groups changes no bit of any result.
"""

from libc.math cimport M_LN2, log

include "lanes.pxi"
include "staging.pxi"
include "lane_solver.pxi"
include "jacobi.pxi"

cdef extern from *:
    enum:
        TILE "(REGISTERS == 32 ? 4 : 3)"

cdef enum:
    CHUNK_ROWS = 64  # also bounds what centring can cancel: see `choose_shift`

cdef struct Summer:
    Py_ssize_t width
    Py_ssize_t row_size
    bint weighted
    const double* zeros
    vec* values  # CHUNK_ROWS × row_size
    vec* low_parts
    vec* shift
    vec* bounds  # a power of two above each column's norm
    dd* work


cdef inline void choose_shift(Summer* summer, Py_ssize_t n_rows) noexcept nogil:
    """Shift by the heaviest row: centring then cancels at most a factor of n_rows."""
    cdef vec heaviest = vsplat(0), is_heavier
    cdef const vec* row
    cdef Py_ssize_t i, j
    memset(summer.shift, 0, summer.width * sizeof(vec))
    for i in range(n_rows):
        row = summer.values + i * summer.row_size
        is_heavier = vless(heaviest, row[0])
        if vany(is_heavier):
            heaviest = vmax(row[0], heaviest)
            for j in range(1, summer.width):
                summer.shift[j] = vselect(is_heavier, row[j], summer.shift[j])


cdef inline void shift_rows(bint weighted, Summer* summer, Py_ssize_t n_rows, vec* record) noexcept nogil:
    """Turn the rows into √w·[1, x - shift], without rounding; count them and bound their norms."""
    cdef Py_ssize_t size = summer.row_size, i, j
    cdef vec* values = summer.values
    cdef vec* lows = summer.low_parts
    cdef vec one = vsplat(1), n_used = vsplat(0), exponents = vsplat(0), mantissas = one
    cdef vec squares = vsplat(0), weight, is_used, offset
    cdef double[<int> LANES] logarithms
    cdef dd value
    for i in range(n_rows):
        weight = weight_of(values + i * size)
        is_used = vless(vsplat(0), weight)
        n_used += vand(is_used, one)
        squares += weight
        value = dd_from(weight)
        if weighted:
            value = dd_sqrt(value)
            value = dd_of(vselect(is_used, value.hi, weight), vand(is_used, value.lo))
            weight = vselect(is_used, weight, one)
            exponents += vexponent(weight)
            mantissas *= vmantissa(weight)
        values[i * size], lows[i * size] = value.hi, value.lo
    record[N_USED], record[LOG_WEIGHTS] = n_used, vsplat(0)
    if weighted:
        for i in range(LANES):
            logarithms[i] = log(vlane(mantissas, i))
        record[LOG_WEIGHTS] = vload(logarithms) + vsplat(M_LN2) * exponents
    summer.bounds[0] = vsplat(2) * vpower_of_two(vsqrt(squares))
    for j in range(1, summer.width):
        squares, offset = vsplat(0), -summer.shift[j]
        for i in range(n_rows):
            if weighted:
                value = dd_mul(two_sum(values[i * size + j], offset), dd_of(values[i * size], lows[i * size]))
            else:  # a row that is not used holds zeros
                value = two_sum(values[i * size + j], offset * values[i * size])
            values[i * size + j], lows[i * size + j] = value.hi, value.lo
            squares = vfma(value.hi, value.hi, squares)
        summer.bounds[j] = vsplat(2) * vpower_of_two(vsqrt(squares))


cdef inline void multiply_tile(
    int count, const Summer* summer, Py_ssize_t n_rows, Py_ssize_t top, Py_ssize_t j, dd* out
) noexcept nogil:
    """out[i] = column (top + i) · column j, by the compensated sum of `exact_tile` in tiles.pxi."""
    cdef vec[4] starts, sums, errors
    cdef const vec* row = summer.values
    cdef const vec* lows = summer.low_parts
    cdef vec total, error, product, a, b
    cdef Py_ssize_t _
    cdef int i
    for i in range(count):
        sums[i] = starts[i] = vsplat(2) * summer.bounds[top + i] * summer.bounds[j]
        errors[i] = vsplat(0)
    for _ in range(n_rows):
        b = row[j]
        for i in range(count):
            a = row[top + i]
            total = vfma(a, b, sums[i])
            if HAS_FMA:
                error = vfma(a, b, sums[i] - total)
            else:
                product = a * b
                error = (product + (sums[i] - total)) + vproduct_error(a, b, product)
            errors[i] += vfma(a, lows[j], vfma(b, lows[top + i], error))
            sums[i] = total
        row += summer.row_size
        lows += summer.row_size
    for i in range(count):
        out[i] = two_sum(sums[i] - starts[i], errors[i])


cdef void sum_chunk(Summer* summer, Py_ssize_t n_rows, vec* record) noexcept nogil:
    """The record of the rows in `summer.values`."""
    cdef dd* table = table_in(record)
    cdef dd* out
    cdef dd divisor
    cdef Py_ssize_t top, j
    choose_shift(summer, n_rows)
    if summer.weighted:
        shift_rows(True, summer, n_rows, record)
    else:
        shift_rows(False, summer, n_rows, record)
    for j in range(summer.width):
        top = 0
        while top <= j:
            out = table + column_at(j) + top
            if j - top + 1 >= TILE: multiply_tile(TILE, summer, n_rows, top, j, out)
            elif j - top == 2: multiply_tile(3, summer, n_rows, top, j, out)
            elif j - top == 1: multiply_tile(2, summer, n_rows, top, j, out)
            else: multiply_tile(1, summer, n_rows, top, j, out)
            top += TILE
    divisor = divisor_of(table[0])
    for j in range(1, summer.width):
        summer.work[j] = dd_div(table[column_at(j)], divisor)
        table[column_at(j)] = dd_add(summer.work[j], dd_from(summer.shift[j]))
    add_outer(table, table, summer.width, dd_of(-table[0].hi, -table[0].lo), summer.work)


cdef void sum_lanes(
    Summer* summer, const double* rows, const int64_t* edges, int n_lanes, vec* total, vec* chunk
) noexcept nogil:
    """Sum rows[edges[l]:edges[l + 1]] into lane l of `total`. The last is the longest."""
    cdef Py_ssize_t size = summer.row_size, longest = edges[n_lanes] - edges[n_lanes - 1]
    cdef Py_ssize_t start = 0, n_rows, i, row
    cdef Reading[<int> LANES] sources
    cdef const char* ahead = <const char*> (rows + edges[n_lanes] * size)
    cdef vec is_empty
    cdef int lane
    while start < longest:
        n_rows = min(longest - start, <Py_ssize_t> CHUNK_ROWS)
        for i in range(n_rows):
            for lane in range(LANES):
                sources[lane] = summer.zeros
                if lane < n_lanes:
                    row = edges[lane] + start + i
                    if row < edges[lane + 1]:
                        sources[lane] = rows + row * size
            gather(sources, 0, size, summer.values + i * size)
            for row in range(size * LANES // DOUBLES_PER_LINE):  # as much again, for the next lanes
                prefetch(ahead)
                ahead += CACHE_LINE
        sum_chunk(summer, n_rows, chunk if start else total)
        if start:
            is_empty = vequal(chunk[TABLE], vsplat(0))
            merge_records(chunk, total, summer.width, summer.work)
            for i in range(TABLE + 2 * column_at(summer.width)):  # adding nothing may move a bit
                total[i] = vselect(is_empty, total[i], chunk[i])
        start += n_rows


cdef tuple sort_rows(const int32_t* codes, Py_ssize_t n_rows, Py_ssize_t many_rows, int32_t* places):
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


cdef cnp.ndarray aligned_rows(Py_ssize_t n_rows, Py_ssize_t size):
    """An uninitialised array that starts on a cache line."""
    keep_alive = []
    cdef double* first = scratch(keep_alive, n_rows * size)
    cdef Py_ssize_t skip = first - doubles(keep_alive[0])
    return keep_alive[0][skip : skip + n_rows * size].reshape(n_rows, size)


def size_of_record(Py_ssize_t width):
    return record_size(width)


def sum_by_code(list columns, weights, cnp.ndarray codes, Py_ssize_t many_rows):
    """Sort the rows by their int32 codes, and sum each group that has fewer than `many_rows`.

    Returns (the groups' codes, the edges of their rows, the rows as staging.pxi describes them, the
    records of the first groups, whether a value was missing); or None if a value is bad.
    """
    cdef Stager stager
    keep_alive = []
    open_stager(&stager, columns, weights, keep_alive)
    cdef Py_ssize_t n_rows = stager.columns.n_rows, width = stager.width, size = record_size(width)
    if cnp.PyArray_TYPE(codes) != cnp.NPY_INT32 or not cnp.PyArray_ISCARRAY_RO(codes) or codes.size != n_rows:
        raise ValueError("expected a contiguous int32 code for each row")
    if n_rows >> 31 or many_rows < 1:
        raise ValueError("too many rows for one call")
    cdef int32_t* places = <int32_t*> scratch(keep_alive, n_rows // 2 + 1)
    found, bounds, n_small = sort_rows(<const int32_t*> cnp.PyArray_DATA(codes), n_rows, many_rows, places)
    staged = aligned_rows(n_rows, stager.row_size)
    cdef double* rows = doubles(staged)
    with nogil:
        stage_rows(&stager, 0, n_rows, places, rows)
    if stager.saw_bad_value:
        return None
    records = aligned_rows(n_small, size)
    if n_small:
        sum_sorted(&stager, rows, integers(bounds), records)
    return found, bounds, staged, records, stager.saw_missing


cdef int sum_sorted(const Stager* stager, const double* rows, const int64_t* edges, cnp.ndarray records) except -1:
    cdef Py_ssize_t width = stager.width, n_groups = records.shape[0], size = records.shape[1], first = 0
    cdef Summer summer
    keep_alive = []
    summer.width, summer.row_size = width, stager.row_size
    summer.weighted, summer.zeros = stager.weights.n_pieces, stager.zeros
    summer.values = vector_scratch(keep_alive, 2 * CHUNK_ROWS * stager.row_size + 4 * width + 2 * size + 1)
    summer.low_parts = summer.values + CHUNK_ROWS * stager.row_size + 1
    summer.shift = summer.low_parts + CHUNK_ROWS * stager.row_size
    summer.bounds = summer.shift + width
    summer.work = <dd*> (summer.bounds + width)
    cdef vec* total = <vec*> (summer.work + width)
    cdef double* out = doubles(records)
    cdef Writing[<int> LANES] targets
    cdef int lane, n_lanes
    with nogil:
        memset(total, 0, 2 * size * sizeof(vec))
        while first < n_groups:
            n_lanes = min(n_groups - first, <Py_ssize_t> LANES)
            sum_lanes(&summer, rows, edges + first, n_lanes, total, total + size)
            for lane in range(n_lanes):
                targets[lane] = out + (first + lane) * size
            scatter(total, size, targets, n_lanes)
            first += LANES
    return 0


def merge(cnp.ndarray totals, cnp.ndarray targets, cnp.ndarray parts, cnp.ndarray sources, Py_ssize_t width):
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
                total_lanes[lane], part_lanes[lane] = total_data + target[at] * size, part_data + source[at] * size
                at = min(at + LANES, count - 1)
                for line in range(size // DOUBLES_PER_LINE):
                    prefetch(total_data + target[at] * size + line * DOUBLES_PER_LINE)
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
    cdef Py_ssize_t p = factors.shape[0], width = factors.shape[1], count = factors.shape[2], first = 0, i, j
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
