# Summing one group of staged rows in each lane, in compensated arithmetic. Needs staging.pxi.

from libc.math cimport M_LN2, log

cdef extern from *:
    enum:
        TILE "(REGISTERS == 32 ? 4 : 3)"

cdef enum:
    CHUNK_ROWS = 64  # also bounds what centring can cancel: see `choose_shift`

cdef struct Summer:
    Py_ssize_t width
    Py_ssize_t row_size
    Py_ssize_t record_size
    const Stager* stager
    vec* values  # CHUNK_ROWS × row_size
    vec* low_parts
    vec* shift
    vec* bounds  # a power of two above each column's norm
    dd* work
    vec* total  # a record, as is `chunk`
    vec* chunk


cdef int open_summer(Summer* summer, const Stager* stager, list keep_alive) except -1:
    cdef Py_ssize_t width = stager.width, size = record_size(width), chunk_size = CHUNK_ROWS * stager.row_size + 1
    summer.width, summer.row_size, summer.record_size = width, stager.row_size, size
    summer.stager = stager
    summer.values = vector_scratch(keep_alive, 2 * chunk_size + 4 * width + 2 * size)
    summer.low_parts = summer.values + chunk_size
    summer.shift = summer.low_parts + chunk_size
    summer.bounds = summer.shift + width
    summer.work = <dd*> (summer.bounds + width)
    summer.total = <vec*> (summer.work + width)
    summer.chunk = summer.total + size
    memset(summer.total, 0, size * sizeof(vec))
    return 0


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
    if summer.stager.weights.n_pieces:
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
    Summer* summer, const double* rows, const int64_t* edges, int n_lanes, double* records
) noexcept nogil:
    """Sum rows[edges[l]:edges[l + 1]] into records[l]."""
    cdef Py_ssize_t size = summer.row_size, longest = 0, start = 0, n_rows, i, row
    cdef Reading[<int> LANES] sources
    cdef const char* ahead = <const char*> (rows + edges[n_lanes] * size)
    cdef vec is_empty
    cdef vec* total = summer.total
    cdef vec* chunk = summer.chunk
    cdef Writing[<int> LANES] targets
    cdef int lane
    for lane in range(n_lanes):
        longest = max(longest, edges[lane + 1] - edges[lane])
        targets[lane] = records + lane * summer.record_size
    while start < longest:
        n_rows = min(longest - start, <Py_ssize_t> CHUNK_ROWS)
        for i in range(n_rows):
            for lane in range(LANES):
                sources[lane] = summer.stager.zeros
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
    if summer.stager.saw_tiny:
        mark_underflow(summer.stager, table_in(total))
    scatter(total, summer.record_size, targets, n_lanes)
