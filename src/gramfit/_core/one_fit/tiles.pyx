"""The hot centre: table[i, j] += column i · column j of a pack, a tile of pairs at a time.

A tile keeps one vector of running sums for each pair in registers, runs down the rows, and adds its
lanes up at the end. Only the upper triangle is computed. The blocking is Goto's: the columns that
index a few tiles' rows are held in L1 while they cross a band of columns, which stays in L2.
"""

from gramfit._core.common.arrays cimport DOUBLES_PER_LINE
from gramfit._core.common.lookahead cimport Lookahead, take_strip
from gramfit._core.one_fit.table cimport DDMatrix, add_exactly, add_product_exactly
from gramfit._core.vector cimport *

cdef enum:
    MAX_TILE = 5

cdef struct Tile:
    Py_ssize_t top  # the first of the columns that index its rows
    Py_ssize_t left  # the first of the columns that index its columns
    Py_ssize_t out_row  # where its first row goes in the table
    Py_ssize_t n_out_rows  # later rows are computed but not kept
    const char* strip  # two stretches of memory to prefetch on the way
    const char* other_strip


cdef inline void prefetch_strips(const Tile* tile, Py_ssize_t row) noexcept nogil:
    prefetch_far(tile.strip + 8 * row)
    prefetch_far(tile.other_strip + 8 * row)


cdef inline void plain_tile(
    bint diagonal, int width, const Products* products, const Pack* pack, const Tile* tile
) noexcept nogil:
    cdef int height = min(width, <int> TILE_HEIGHT) if diagonal else TILE_HEIGHT
    cdef const double* a_columns = pack.values + tile.top * PACK_STRIDE
    cdef const double* b_columns = pack.values + tile.left * PACK_STRIDE
    cdef Py_ssize_t stride = products.table.stride, row = 0, stop
    cdef double* out = products.table.hi + tile.out_row * stride + tile.left
    cdef vec[<int> MAX_TILE][<int> MAX_TILE] sums
    cdef vec[<int> MAX_TILE] a
    cdef vec b, sign
    cdef Py_ssize_t n_out_rows = tile.n_out_rows
    cdef int n_groups = (width + LANES - 1) // LANES, i, j, _step, group, count
    for i in range(height):
        prefetch(out + i * stride + width - 1)
    while row < pack.n_rows:
        stop = min(row + products.run_rows, pack.n_rows)
        for i in range(height):
            for j in range(width):
                sums[i][j] = vsplat(0)
        while True:  # tested at its end, or GCC would keep a copy of the sums in memory
            prefetch_strips(tile, row)
            for _step in range(DOUBLES_PER_LINE // LANES):
                for i in range(height):
                    a[i] = vload(a_columns + i * PACK_STRIDE + row)
                for j in range(width):
                    if diagonal and j < height:
                        b = a[j]
                    else:
                        b = vload(b_columns + j * PACK_STRIDE + row)
                    for i in range(height):
                        if j >= i or not diagonal:
                            sums[i][j] = vfma(a[i], b, sums[i][j])
                row += LANES
            if row >= stop:
                break
        # All loads come before any store: in a narrow table, one row's vector overlaps the next's.
        sign = vsplat(1 if products.arithmetic == ADD else -1)
        for i in range(height):
            for group in range(n_groups):
                j = group * LANES
                count = min(width - j, <int> LANES)
                b = vload_first(out + min(i, n_out_rows - 1) * stride + j, count)
                sums[i][j] = vfma(sign, vtotals(&sums[i][j], count), b)
        for i in range(height):
            for group in range(n_groups):
                j = group * LANES
                if i < n_out_rows:
                    vstore_first(out + i * stride + j, sums[i][j], min(width - j, <int> LANES))


cdef inline void exact_tile(
    bint split, bint diagonal, int width, const DDMatrix* table, const Pack* pack, const Tile* tile
) noexcept nogil:
    """As plain_tile, to about 100 bits.

    Each running sum starts at a power of two above any partial sum (by Cauchy-Schwarz), as
    `add_product_exactly` needs.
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
    cdef vec[<int> MAX_TILE] a
    cdef vec b, total, error
    cdef int i, j, _step, group, count
    for i in range(height):
        for j in range(width):
            sums[i][j] = vsplat(2 * a_bounds[i] * b_bounds[j])
            errors[i][j] = vsplat(0)
    while True:
        prefetch_strips(tile, row)
        for _step in range(DOUBLES_PER_LINE // LANES):
            for i in range(height):
                a[i] = vhold(vload(a_columns + i * PACK_STRIDE + row))
            for j in range(width):
                b = a[j] if diagonal else vhold(vload(b_columns + j * PACK_STRIDE + row))
                for i in range(height):
                    if j >= i or not diagonal:
                        error = add_product_exactly(&sums[i][j], a[i], b)
                        if split:
                            error = vfma(a[i], vload(b_lows + j * PACK_STRIDE + row), error)
                            error = vfma(b, vload(a_lows + i * PACK_STRIDE + row), error)
                        errors[i][j] += error
            row += LANES
        if row >= n_rows:
            break
    for i in range(height):
        if i < tile.n_out_rows:
            for j in range(width):
                sums[i][j] -= vsplat(2 * a_bounds[i] * b_bounds[j])
            for group in range((width + LANES - 1) // LANES):
                j = group * LANES
                count = min(width - j, <int> LANES)
                at = (tile.out_row + i) * table.stride + tile.left + j
                total = vload_first(table.hi + at, count)
                error = vload_first(table.lo + at, count) + vtotals(&errors[i][j], count)
                error += add_exactly(&total, vtotals(&sums[i][j], count))  # lanes add up exactly
                vstore_first(table.lo + at, add_exactly(&total, error), count)
                vstore_first(table.hi + at, total, count)


cdef inline void add_tile(
    Arithmetic arithmetic, int width, const Products* products, const Pack* pack, const Tile* tile
) noexcept nogil:
    if arithmetic < EXACT and tile.top == tile.left:
        plain_tile(True, width, products, pack, tile)
    elif arithmetic < EXACT:
        plain_tile(False, width, products, pack, tile)
    elif tile.top == tile.left:
        exact_tile(arithmetic == EXACT_SPLIT, True, width, &products.table, pack, tile)
    else:
        exact_tile(arithmetic == EXACT_SPLIT, False, width, &products.table, pack, tile)


cdef inline void add_tiles(
    Arithmetic arithmetic, const Products* products, const Pack* pack, const TableBlock* block,
    Lookahead* ahead,
) noexcept nogil:
    cdef int height = TILE_HEIGHT if arithmetic < EXACT else EXACT_TILE
    cdef int width = TILE_WIDTH if arithmetic < EXACT else EXACT_TILE
    cdef Py_ssize_t first = block.top, last, offset, upcoming, n_left
    cdef Tile tile
    while first < block.bottom:
        last = upcoming = min(first + HELD_TILES * height, block.bottom)
        offset = 0
        while max(first, block.left) + offset < block.right:
            tile.top = first
            while tile.top < last:
                tile.left = max(tile.top, block.left) + offset
                tile.out_row, tile.n_out_rows = tile.top, block.bottom - tile.top
                tile.strip = tile.other_strip = <const char*> packed(pack, tile.top)
                take_strip(ahead, &tile.strip)
                if block.right <= BAND_COLUMNS or upcoming == last + HELD_TILES * height:
                    take_strip(ahead, &tile.other_strip)
                else:  # the pack has outgrown L2, so fetch the columns that will be held next
                    tile.other_strip = <const char*> packed(pack, upcoming)
                    upcoming += 1
                # Each width is compiled on its own, so that a ragged edge costs only its columns.
                n_left = block.right - tile.left
                if n_left >= width: add_tile(arithmetic, width, products, pack, &tile)
                elif n_left == 1: add_tile(arithmetic, 1, products, pack, &tile)
                elif width > 2 and n_left == 2: add_tile(arithmetic, 2, products, pack, &tile)
                elif width > 3 and n_left == 3: add_tile(arithmetic, 3, products, pack, &tile)
                elif width > 4 and n_left == 4: add_tile(arithmetic, 4, products, pack, &tile)
                tile.top += height
            offset += width
        first = last


cdef void add_block(
    const Products* products, const Pack* pack, const TableBlock* block, Lookahead* ahead
) noexcept nogil:
    """Add the pack's products to one block of the table, at most a band wide."""
    if products.arithmetic < EXACT:
        add_tiles(ADD, products, pack, block, ahead)
    elif products.arithmetic == EXACT:
        add_tiles(EXACT, products, pack, block, ahead)
    else:
        add_tiles(EXACT_SPLIT, products, pack, block, ahead)


cdef void add_squares(
    const Products* products, const Pack* pack, Py_ssize_t left, Py_ssize_t right
) noexcept nogil:
    """Add the squares of these columns to the last row of a table that is not square."""
    cdef Tile tile
    cdef Py_ssize_t j
    tile.out_row, tile.n_out_rows = products.table.height - 1, 1
    for j in range(left, right):
        tile.top = tile.left = j
        tile.strip = tile.other_strip = <const char*> packed(pack, j)
        add_tile(products.arithmetic, 1, products, pack, &tile)
