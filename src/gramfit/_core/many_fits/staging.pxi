# Copying rows to where lanes can pick them up: float64, each row contiguous, its weight first.
#
# A row that is not used (it holds a NaN, or weighs nothing) becomes all zeros. Lanes do not scale
# their columns, so a row with a huge value or an extreme weight is marked by negating its weight:
# `weight_of` reads that as NaN, which reaches exactly the fits that hold the row. Tiny values spoil
# only a fit in which they fill a column, which `mark_underflow` finds. Needs lanes.pxi.

cdef enum:
    STAGE_BYTES = 16 * 1024
    PLACES_AHEAD = 32
    TILE_ROWS = 256  # staged at a time, by those who take rows in their order

# Within these magnitudes nothing overflows or underflows, in the sums or in the solver.
cdef double MAX_VALUE = ldexp(1, 250)
cdef double MAX_WEIGHT = ldexp(1, 100)

cdef struct Stager:
    Columns columns
    Columns weights  # has no piece when there are no weights
    Py_ssize_t width  # the weight and the columns
    Py_ssize_t row_size  # `width`, rounded up to whole vectors
    Py_ssize_t pack_rows
    double* pack  # row_size columns of pack_rows values
    double* zeros  # a row
    char* has_tiny  # for each column
    bint saw_tiny
    bint saw_missing
    bint saw_bad_value  # an infinity or a negative weight


cdef int open_stager(Stager* stager, list columns, weights, list keep_alive) except -1:
    describe(columns, &stager.columns, keep_alive)
    stager.weights.n_pieces = 0
    if weights is not None:
        describe([weights], &stager.weights, keep_alive)
        if stager.weights.n_columns != 1 or stager.weights.n_rows != stager.columns.n_rows:
            raise ValueError("expected one weight for each row")
    stager.width = 1 + stager.columns.n_columns
    stager.row_size = round_up(stager.width, LANES)
    # An odd number of lines, so that the columns do not compete for the same cache sets.
    stager.pack_rows = (STAGE_BYTES // (CACHE_LINE * stager.row_size) | 1) * DOUBLES_PER_LINE
    cdef Py_ssize_t size = (stager.pack_rows + 2) * stager.row_size
    stager.pack = scratch(keep_alive, size)
    stager.zeros = stager.pack + stager.pack_rows * stager.row_size
    stager.has_tiny = <char*> (stager.zeros + stager.row_size)
    memset(stager.pack, 0, size * sizeof(double))
    stager.saw_tiny = stager.saw_missing = stager.saw_bad_value = False
    return 0


cdef inline vec weight_of(const vec* row) noexcept nogil:
    return vor(row[0], vless(row[0], vsplat(0)))  # a full mask is a NaN


cdef inline vec is_moderate(vec size, double limit) noexcept nogil:
    return vand(
        vless(size, vsplat(limit)), vor(vless(vsplat(1 / limit), size), vequal(size, vsplat(0)))
    )


cdef inline void screen_rows(Stager* stager, vec* rows, Py_ssize_t stride) noexcept nogil:
    """Zero or mark the unusual ones among LANES rows, whose columns are `stride` vectors apart."""
    cdef vec weight = rows[0], moderate = is_moderate(weight, MAX_WEIGHT), complete, bad, used, size
    cdef Py_ssize_t j
    for j in range(1, stager.width):
        moderate = vand(moderate, is_moderate(vabs(rows[j * stride]), MAX_VALUE))
    if vall(vand(moderate, vless(vsplat(0), weight))):
        return
    complete, bad = vequal(weight, weight), vless(weight, vsplat(0))
    for j in range(stager.width):
        complete = vand(complete, vequal(rows[j * stride], rows[j * stride]))
        bad = vor(bad, vequal(vabs(rows[j * stride]), vsplat(INFINITY)))
    stager.saw_missing |= not vall(complete)
    stager.saw_bad_value |= vany(bad)
    used = vand(complete, vless(vsplat(0), weight))
    moderate = is_moderate(weight, MAX_WEIGHT)
    for j in range(1, stager.width):
        rows[j * stride] = vand(rows[j * stride], used)
        size = vabs(rows[j * stride])
        moderate = vand(moderate, vless(size, vsplat(MAX_VALUE)))
        if vany(vand(vless(vsplat(0), size), vless(size, vsplat(1 / MAX_VALUE)))):
            stager.saw_tiny = stager.has_tiny[j] = True
    rows[0] = vand(vselect(moderate, weight, -weight), used)


cdef void mark_underflow(const Stager* stager, dd* table) noexcept nogil:
    """Make the weight NaN where a column may hold nothing but tiny values."""
    cdef vec weight = table[0].hi, least = weight * vsplat(1 / (MAX_VALUE * MAX_VALUE))
    cdef vec mean, stored
    cdef Py_ssize_t j
    for j in range(1, stager.width):
        if stager.has_tiny[j]:
            mean = table[column_at(j)].hi
            stored = vfma(weight * mean, mean, table[column_at(j) + j].hi)
            table[0].hi = vor(table[0].hi, vless(stored, least))


cdef inline void stage_rows(
    Stager* stager, Py_ssize_t start, Py_ssize_t stop, const int32_t* places, double* out
) noexcept nogil:
    """Write row start + i to row places[i] of `out`, or to row i if `places` is NULL."""
    cdef Py_ssize_t stride = stager.pack_rows, size = stager.row_size, done = 0, n_rows, v, part, at
    cdef double* pack = stager.pack
    cdef vec[<int> LANES] square
    cdef int lane, n_lanes
    while start + done < stop:
        n_rows = min(stop - start - done, stride)
        pack_rows(&stager.columns, start + done, n_rows, stager.zeros, pack + stride, stride)
        if stager.weights.n_pieces:
            pack_rows(&stager.weights, start + done, n_rows, stager.zeros, pack, stride)
        for v in range((n_rows + LANES - 1) // LANES):
            if not stager.weights.n_pieces:
                vstore(pack + v * LANES, vsplat(1))
            screen_rows(stager, <vec*> pack + v, stride // LANES)
            n_lanes = min(n_rows - v * LANES, <Py_ssize_t> LANES)
            if places and start + done + PLACES_AHEAD + LANES <= stop:
                for lane in range(LANES):
                    prefetch(out + places[done + PLACES_AHEAD + lane] * size)
            for part in range(size // LANES):
                for lane in range(LANES):
                    square[lane] = vload(pack + (part * LANES + lane) * stride + v * LANES)
                vtranspose(square)
                for lane in range(LANES):
                    if lane < n_lanes:
                        at = places[done + lane] if places else done + lane
                        vstore(out + at * size + part * LANES, square[lane])
            done += n_lanes
