# The hot centre: dot products of every pair of packed columns, a tile of pairs at a time.
#
# A tile keeps one vector of running sums per pair in registers, runs down the rows, and adds its
# lanes up at the end. Only the upper triangle is computed. Needs pack.pxi and table.pxi.

include "lookahead.pxi"

cdef extern from *:
    # The largest squares whose sums and operands fit in the registers.
    enum:
        PLAIN_TILE "(REGISTERS == 32 ? 5 : 3)"
        EXACT_TILE "(REGISTERS == 32 ? 3 : 2)"

cdef enum:
    MAX_TILE = 5
    L2_BYTES_FOR_COLUMNS = 400 * 1024

cdef enum Arithmetic:
    ADD  # plain float64
    SUBTRACT
    EXACT  # compensated
    EXACT_SPLIT  # compensated, and each packed value has a low part

cdef struct Pack:
    double* values  # values[column * stride + row]
    double* low_parts  # likewise, for EXACT_SPLIT
    double* bounds  # for exact arithmetic: a power of two above each column's norm
    Py_ssize_t stride
    Py_ssize_t n_rows  # a multiple of LANES


cdef inline Py_ssize_t pack_stride(Py_ssize_t n_rows) noexcept nogil:
    # An odd number of lines, so that the columns do not compete for the same cache sets.
    return round_up(n_rows, 2 * DOUBLES_PER_LINE) + DOUBLES_PER_LINE


cdef inline vec lane_totals(int count, const vec* vectors) noexcept nogil:
    """Lane i of the result is the sum of the lanes of vectors[i], for count <= LANES."""
    cdef vec[<int> LANES] level
    cdef int i, _
    for i in range(LANES):
        level[i] = vectors[i] if i < count else vsplat(0)
    for _ in range(3 if LANES == 8 else LANES // 2):
        count = (count + 1) // 2
        for i in range(LANES // 2):
            level[i] = vadd_pairs(level[2 * i], level[2 * i + 1]) if i < count else vsplat(0)
    return level[0]


cdef inline void plain_tile(
    bint subtract, bint diagonal, int width, const Pack* pack, Py_ssize_t top, Py_ssize_t left,
    double* out, Py_ssize_t out_stride, Py_ssize_t n_out_rows, Lookahead ahead,
) noexcept nogil:
    """out[i, j] ±= column (top + i) · column (left + j)."""
    cdef int height = width if diagonal else PLAIN_TILE
    cdef Py_ssize_t stride = pack.stride, n_rows = pack.n_rows, row = 0
    cdef const double* a_columns = pack.values + top * stride
    cdef const double* b_columns = pack.values + left * stride
    cdef vec[<int> MAX_TILE][<int> MAX_TILE] sums
    cdef vec[<int> MAX_TILE] b
    cdef vec a, totals
    cdef int i, j, group, count
    for i in range(height):
        for j in range(width):
            sums[i][j] = vsplat(0)
    while row < n_rows:
        if row % DOUBLES_PER_LINE == 0:
            prefetch_strips(ahead, row)
        for j in range(width):
            b[j] = vload(b_columns + j * stride + row)
        for i in range(height):
            a = b[i] if diagonal else vload(a_columns + i * stride + row)
            for j in range(width):
                if j >= i or not diagonal:
                    sums[i][j] = vfma(a, b[j], sums[i][j])
        row += LANES
    for i in range(height):
        if i < n_out_rows:
            for group in range((width + LANES - 1) // LANES):
                j = group * LANES
                count = min(width - j, <int> LANES)
                totals = lane_totals(count, &sums[i][j])
                a = vload_first(out + i * out_stride + j, count)
                vstore_first(out + i * out_stride + j, a - totals if subtract else a + totals, count)


cdef inline void exact_tile(
    bint split, bint diagonal, int width, const Pack* pack, Py_ssize_t top, Py_ssize_t left,
    double* out_hi, double* out_lo, Py_ssize_t out_stride, Py_ssize_t n_out_rows, Lookahead ahead,
) noexcept nogil:
    """As plain_tile, to about 100 bits.

    Each running sum starts at a power of two above any partial sum (by Cauchy-Schwarz), so its
    step is exact and what the step missed of the product comes from one more FMA.
    """
    cdef int height = width if diagonal else EXACT_TILE
    cdef Py_ssize_t stride = pack.stride, n_rows = pack.n_rows, row = 0, at
    cdef const double* values = pack.values
    cdef const double* low_parts = pack.low_parts
    cdef vec[<int> MAX_TILE][<int> MAX_TILE] sums, errors
    cdef vec a, b, total, error, product
    cdef dd entry
    cdef int i, j
    for i in range(height):
        for j in range(width):
            sums[i][j] = vsplat(2 * pack.bounds[top + i] * pack.bounds[left + j])
            errors[i][j] = vsplat(0)
    while row < n_rows:
        if row % DOUBLES_PER_LINE == 0:
            prefetch_strips(ahead, row)
        for i in range(height):
            a = vload(values + (top + i) * stride + row)
            for j in range(width):
                if j >= i or not diagonal:
                    b = vload(values + (left + j) * stride + row)
                    total = vfma(a, b, sums[i][j])
                    if HAS_FMA:
                        error = vfma(a, b, sums[i][j] - total)
                    else:
                        product = a * b
                        error = (product + (sums[i][j] - total)) + vproduct_error(a, b, product)
                    if split:
                        error = vfma(a, vload(low_parts + (left + j) * stride + row), error)
                        error = vfma(b, vload(low_parts + (top + i) * stride + row), error)
                    sums[i][j] = total
                    errors[i][j] += error
        row += LANES
    for i in range(height):
        for j in range(width):
            if i < n_out_rows and (j >= i or not diagonal):
                total = sums[i][j] - vsplat(2 * pack.bounds[top + i] * pack.bounds[left + j])
                total = lane_totals(2, [total, errors[i][j]])  # the first is exact
                at = i * out_stride + j
                entry = dd_add(dd_of(out_hi[at], out_lo[at]), dd_of(vlane(total, 0), vlane(total, 1)))
                out_hi[at], out_lo[at] = entry.hi, entry.lo


cdef inline void tile_of_width(
    Arithmetic arithmetic, int width, const Pack* pack, Py_ssize_t top, Py_ssize_t left,
    Table* table, Py_ssize_t out_row, Py_ssize_t n_out_rows, Lookahead ahead,
) noexcept nogil:
    cdef Py_ssize_t at = out_row * table.stride + left
    cdef bint subtract = arithmetic == SUBTRACT, split = arithmetic == EXACT_SPLIT
    cdef double* hi = table.hi + at
    if arithmetic < EXACT and top == left:
        plain_tile(subtract, True, width, pack, top, left, hi, table.stride, n_out_rows, ahead)
    elif arithmetic < EXACT:
        plain_tile(subtract, False, width, pack, top, left, hi, table.stride, n_out_rows, ahead)
    elif top == left:
        exact_tile(split, True, width, pack, top, left, hi, table.lo + at, table.stride, n_out_rows, ahead)
    else:
        exact_tile(split, False, width, pack, top, left, hi, table.lo + at, table.stride, n_out_rows, ahead)


cdef inline void add_tiles(
    Arithmetic arithmetic, const Pack* pack, Table* table, Py_ssize_t n_lead, Lookahead ahead
) noexcept nogil:
    """Add the products of the first `n_lead` columns with all later ones to the table."""
    cdef int size = PLAIN_TILE if arithmetic < EXACT else EXACT_TILE
    cdef Py_ssize_t width = table.width, band_start = 0, band_stop, top, left, n_out_rows
    cdef Py_ssize_t n_across = (width + size - 1) // size, n_down = (n_lead + size - 1) // size
    cdef Py_ssize_t n_tiles = max(1, n_down * n_across - n_down * (n_down - 1) // 2)
    # A band of columns stays in L2 while each group of `size` columns, held in L1, crosses it.
    cdef Py_ssize_t band = round_up(L2_BYTES_FOR_COLUMNS // (8 * pack.stride), size)
    cdef Lookahead share
    ahead.per_tile = (ahead.n_left + n_tiles - 1) // n_tiles
    while band_start < width:
        band_stop = min(band_start + band, width)
        top = 0
        while top < min(n_lead, band_stop):
            left = max(top, band_start)
            n_out_rows = n_lead - top
            while left < band_stop:
                share = take_strips(&ahead)
                # Each width is compiled on its own, so that a ragged edge costs only its columns.
                if width - left >= size:
                    tile_of_width(arithmetic, size, pack, top, left, table, top, n_out_rows, share)
                elif width - left == 1:
                    tile_of_width(arithmetic, 1, pack, top, left, table, top, n_out_rows, share)
                elif size > 2 and width - left == 2:
                    tile_of_width(arithmetic, 2, pack, top, left, table, top, n_out_rows, share)
                elif size > 3 and width - left == 3:
                    tile_of_width(arithmetic, 3, pack, top, left, table, top, n_out_rows, share)
                elif size > 4:
                    tile_of_width(arithmetic, 4, pack, top, left, table, top, n_out_rows, share)
                left += size
            top += size
        band_start = band_stop


cdef inline void add_products(
    Arithmetic arithmetic, const Pack* pack, Table* table, Lookahead ahead
) noexcept nogil:
    """Add to every entry of the table the product of its two packed columns."""
    cdef Py_ssize_t n_lead = full_rows(table), j
    add_tiles(arithmetic, pack, table, n_lead, ahead)
    for j in range(n_lead, table.width):
        tile_of_width(arithmetic, 1, pack, j, j, table, n_lead, 1, Lookahead(NULL, 0, 0))
