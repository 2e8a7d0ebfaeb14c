# The hot centre: dot products of every pair of packed columns, a tile of pairs at a time.
#
# A tile keeps one vector of running sums per pair in registers, runs down the rows, and adds its
# lanes up at the end. Only the upper triangle is computed. Needs pack.pxi and table.pxi.

include "common/lookahead.pxi"

cdef extern from *:
    # The largest squares whose sums and operands fit in the registers.
    enum:
        PLAIN_TILE "(REGISTERS == 32 ? 5 : 3)"
        EXACT_TILE "(REGISTERS == 32 ? 3 : 2)"

cdef enum:
    MAX_TILE = 5
    PACK_ROWS = 512
    PACK_STRIDE = PACK_ROWS + DOUBLES_PER_LINE  # or the columns would share a few cache sets
    BAND_COLUMNS = 120  # a multiple of every tile size; as many as stay in L2

cdef enum Arithmetic:
    ADD  # plain float64
    SUBTRACT
    EXACT  # compensated
    EXACT_SPLIT  # compensated, and each packed value has a low part

cdef struct Pack:
    double* values  # values[column * PACK_STRIDE + row]
    double* low_parts  # likewise, for EXACT_SPLIT
    double* bounds  # for exact arithmetic: a power of two above each column's norm
    Py_ssize_t n_rows  # a multiple of LANES

cdef struct Tile:
    Py_ssize_t top  # the first of the columns that index its rows
    Py_ssize_t left  # the first of the columns that index its columns
    Py_ssize_t out_row  # where its first row goes in the table
    Py_ssize_t n_out_rows  # later rows are computed but not kept
    const char* strip  # two stretches of memory to prefetch on the way
    const char* other_strip


cdef inline vec* packed(const Pack* pack, Py_ssize_t column) noexcept nogil:
    return <vec*> (pack.values + column * PACK_STRIDE)


cdef inline void prefetch_strips(const Tile* tile, Py_ssize_t row) noexcept nogil:
    prefetch(tile.strip + 8 * row)
    prefetch(tile.other_strip + 8 * row)


cdef inline void plain_tile(
    bint subtract, bint diagonal, int width, const Pack* pack, const Tile* tile, DDMatrix* table
) noexcept nogil:
    """table[i, j] ±= column i · column j, over the tile."""
    cdef int height = width if diagonal else PLAIN_TILE
    cdef const double* a_columns = pack.values + tile.top * PACK_STRIDE
    cdef const double* b_columns = pack.values + tile.left * PACK_STRIDE
    cdef double* out = table.hi + tile.out_row * table.stride + tile.left
    cdef Py_ssize_t n_rows = pack.n_rows, row = 0
    cdef vec[<int> MAX_TILE][<int> MAX_TILE] sums
    cdef vec[<int> MAX_TILE] b
    cdef vec a, totals
    cdef int i, j, group, count
    for i in range(height):
        prefetch(out + i * table.stride + width - 1)
        for j in range(width):
            sums[i][j] = vsplat(0)
    while row < n_rows:
        prefetch_strips(tile, row)
        for j in range(width):
            b[j] = vhold(vload(b_columns + j * PACK_STRIDE + row))
        for i in range(height):
            a = b[i] if diagonal else vhold(vload(a_columns + i * PACK_STRIDE + row))
            for j in range(width):
                if j >= i or not diagonal:
                    sums[i][j] = vfma(a, b[j], sums[i][j])
        row += LANES
    for i in range(height):
        if i < tile.n_out_rows:
            for group in range((width + LANES - 1) // LANES):
                j = group * LANES
                count = min(width - j, <int> LANES)
                totals = vtotals(&sums[i][j], count)
                a = vload_first(out + j, count)
                vstore_first(out + j, a - totals if subtract else a + totals, count)
            out += table.stride


cdef inline void exact_tile(
    bint split, bint diagonal, int width, const Pack* pack, const Tile* tile, DDMatrix* table
) noexcept nogil:
    """As plain_tile, to about 100 bits.

    Each running sum starts at a power of two above any partial sum (by Cauchy-Schwarz), so the
    size of each step is exact, and one more FMA gives what the step missed of the product.
    """
    cdef int height = width if diagonal else EXACT_TILE
    cdef const double* a_columns = pack.values + tile.top * PACK_STRIDE
    cdef const double* b_columns = pack.values + tile.left * PACK_STRIDE
    cdef const double* a_lows = pack.low_parts + tile.top * PACK_STRIDE
    cdef const double* b_lows = pack.low_parts + tile.left * PACK_STRIDE
    cdef const double* a_bounds = pack.bounds + tile.top
    cdef const double* b_bounds = pack.bounds + tile.left
    cdef Py_ssize_t n_rows = pack.n_rows, row = 0, at
    cdef vec[<int> MAX_TILE][<int> MAX_TILE] sums, errors
    cdef vec a, b, total, error, product
    cdef int i, j
    for i in range(height):
        for j in range(width):
            sums[i][j] = vsplat(2 * a_bounds[i] * b_bounds[j])
            errors[i][j] = vsplat(0)
    while row < n_rows:
        prefetch_strips(tile, row)
        for i in range(height):
            a = vhold(vload(a_columns + i * PACK_STRIDE + row))
            for j in range(width):
                if j >= i or not diagonal:
                    b = vhold(vload(b_columns + j * PACK_STRIDE + row))
                    total = vfma(a, b, sums[i][j])
                    if HAS_FMA:
                        error = vfma(a, b, sums[i][j] - total)
                    else:
                        product = a * b
                        error = (product + (sums[i][j] - total)) + vproduct_error(a, b, product)
                    if split:
                        error = vfma(a, vload(b_lows + j * PACK_STRIDE + row), error)
                        error = vfma(b, vload(a_lows + i * PACK_STRIDE + row), error)
                    sums[i][j] = total
                    errors[i][j] += error
        row += LANES
    for i in range(height):
        for j in range(width):
            if i < tile.n_out_rows and (j >= i or not diagonal):
                total = sums[i][j] - vsplat(2 * a_bounds[i] * b_bounds[j])
                total = vtotals([total, errors[i][j]], 2)  # lane 0 adds up exactly
                at = (tile.out_row + i) * table.stride + tile.left + j
                put(table, at, dd_add(get(table, at), dd_of(vlane(total, 0), vlane(total, 1))))


cdef inline void add_tile(
    Arithmetic arithmetic, int width, const Pack* pack, const Tile* tile, DDMatrix* table
) noexcept nogil:
    if arithmetic < EXACT and tile.top == tile.left:
        plain_tile(arithmetic == SUBTRACT, True, width, pack, tile, table)
    elif arithmetic < EXACT:
        plain_tile(arithmetic == SUBTRACT, False, width, pack, tile, table)
    elif tile.top == tile.left:
        exact_tile(arithmetic == EXACT_SPLIT, True, width, pack, tile, table)
    else:
        exact_tile(arithmetic == EXACT_SPLIT, False, width, pack, tile, table)


cdef inline Py_ssize_t count_bands(Py_ssize_t width) noexcept nogil:
    return (width + BAND_COLUMNS - 1) // BAND_COLUMNS


cdef inline void add_band(
    Arithmetic arithmetic, Py_ssize_t band, const Pack* pack, DDMatrix* table, Py_ssize_t n_lead,
    Lookahead* ahead,
) noexcept nogil:
    """Add the products of the first `n_lead` columns with one band of columns to the table.

    The band stays in L2 while each group of `size` columns, held in L1, crosses it.
    """
    cdef int size = PLAIN_TILE if arithmetic < EXACT else EXACT_TILE
    cdef Py_ssize_t start = band * BAND_COLUMNS, stop = min(start + BAND_COLUMNS, table.width)
    cdef Py_ssize_t upcoming
    cdef Tile tile
    tile.top = 0
    while tile.top < min(n_lead, stop):
        tile.left = max(tile.top, start)
        tile.out_row, tile.n_out_rows = tile.top, n_lead - tile.top
        upcoming = tile.top + size
        while tile.left < stop:
            if ahead.n_strips and count_bands(table.width) <= 2:
                tile.strip = next_strip(ahead)
                tile.other_strip = next_strip(ahead)
            else:  # the pack has outgrown L2: fetch its next group, and each strip only once
                tile.strip = tile.other_strip = <const char*> packed(pack, upcoming)
                if ahead.position < ahead.n_strips and upcoming == tile.top + 2 * size - 1:
                    tile.other_strip = next_strip(ahead)
                upcoming = min(upcoming + 1, tile.top + 2 * size - 1)
            # Each width is compiled on its own, so that a ragged edge costs only its columns.
            if stop - tile.left >= size:
                add_tile(arithmetic, size, pack, &tile, table)
            elif stop - tile.left == 1:
                add_tile(arithmetic, 1, pack, &tile, table)
            elif size > 2 and stop - tile.left == 2:
                add_tile(arithmetic, 2, pack, &tile, table)
            elif size > 3 and stop - tile.left == 3:
                add_tile(arithmetic, 3, pack, &tile, table)
            elif size > 4:
                add_tile(arithmetic, 4, pack, &tile, table)
            tile.left += size
        tile.top += size
