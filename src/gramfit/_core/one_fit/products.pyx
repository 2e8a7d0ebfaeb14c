"""The cross-products of √w·[1, x - shift], added to a table one pack of rows at a time.

Threads share a wide table by its columns. Each packs all the rows for itself, which costs less than
reading packs from another core's cache. An entry has the same bits whichever thread sums it.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from gramfit._core.common.lookahead cimport *
from gramfit._core.one_fit.error_bound cimport runs_per_carry
from gramfit._core.one_fit.loader cimport *
from gramfit._core.one_fit.pilot cimport subtract_pilot
from gramfit._core.one_fit.scaling cimport clear_ranges, prepare_pack, widen_ranges
from gramfit._core.one_fit.table cimport DDMatrix, carry, full_rows
from gramfit._core.one_fit.team cimport *
from gramfit._core.one_fit.tiles cimport *
from gramfit._core.vector cimport *

cdef enum:
    EXACT_COST = 4  # in plain multiply-adds, for `count_work`
    READING_COST = 64  # of a value, which may have to come from a disk

cdef struct SharedRows:
    Summation* summation
    Py_ssize_t start
    Py_ssize_t stop


cdef inline void note_zero_columns(PackLoader* loader) noexcept nogil:
    """Strike off the columns that have a value: their squares are 0 only if they underflow."""
    cdef const Pack* pack = &loader.pack
    cdef Py_ssize_t i, v
    cdef vec bits
    for i in reversed(range(loader.n_zero_columns)):
        bits = vsplat(0)
        for v in range(pack.n_rows // LANES):
            bits = vor(bits, vand(
                packed(pack, loader.zero_columns[i])[v], vless(vsplat(0), packed(pack, 0)[v])
            ))
        if not vall(vequal(bits, vsplat(0))):
            loader.n_zero_columns -= 1
            loader.zero_columns[i] = loader.zero_columns[loader.n_zero_columns]


cdef inline void apply_root_weights(Pack* pack, Py_ssize_t width) noexcept nogil:
    cdef vec* roots = packed(pack, 0)
    cdef vec* column
    cdef Py_ssize_t n_vectors = pack.n_rows // LANES, j, v
    for j in range(1, width):
        column = packed(pack, j)
        for v in range(n_vectors):
            column[v] *= roots[v]


cdef bint load_values(
    const Summation* summation, PackLoader* loader, Py_ssize_t first_row, Py_ssize_t n_rows
) noexcept nogil:
    """Pack √w, and the values to be multiplied by it. False as for `fill_pack`."""
    cdef const double* shift = summation.shift
    cdef const double* first_shift = summation.zeros if summation.pilot else shift
    if not load_pack(loader, first_row, n_rows, first_shift, take_roots=True):
        return False
    if summation.pilot:
        subtract_pilot(&loader.pack, summation.n_regressors, loader.width, summation.pilot, shift)
    return True


cdef bint fill_pack(
    const Summation* summation, PackLoader* loader, Py_ssize_t first_row, Py_ssize_t n_rows
) noexcept nogil:
    """Make these rows ready for the tiles. False on an infinity or a negative weight."""
    cdef const Products* products = &summation.products
    if products.arithmetic == ADD:
        if not load_values(summation, loader, first_row, n_rows):
            return False
        note_zero_columns(loader)
        if is_weighted(loader):
            apply_root_weights(&loader.pack, loader.width)
    elif not load_pack(loader, first_row, n_rows, summation.zeros, take_roots=False):
        return False
    elif products.arithmetic == EXACT:
        prepare_pack(False, &loader.pack, &products.table, summation.shift)
    else:
        prepare_pack(True, &loader.pack, &products.table, summation.shift)
    return True


cdef inline int64_t add_band(
    const Products* products, const Pack* pack, const TableBlock* band, Lookahead* ahead
) noexcept nogil:
    """Returns the work done."""
    cdef Py_ssize_t n_full = full_rows(&products.table)
    add_block(products, pack, band, ahead)
    if band.right > n_full:
        add_squares(products, pack, max(band.left, n_full), band.right)
    cdef int64_t work = pack.n_rows * band.bottom * (band.right - band.left)
    return work if products.arithmetic == ADD else EXACT_COST * work


cdef inline void carry_band(DDMatrix* table, const TableBlock* band) noexcept nogil:
    cdef Py_ssize_t i
    if band.right - band.left == table.width:  # one long loop is quicker than many short ones
        carry(table, 0, table.height * table.width)
        return
    for i in range(min(band.right, table.height)):
        carry(table, i * table.stride + max(i, band.left), i * table.stride + band.right)


cdef void clear_part(const Summation* summation, Py_ssize_t part) noexcept nogil:
    """Zero a share of the rows, so that no two threads wait for the same new page."""
    cdef const DDMatrix* table = &summation.products.table
    cdef Py_ssize_t n_rows = 2 * table.height  # the low parts follow the high ones
    cdef Py_ssize_t start = n_rows * part // summation.n_loaders, left = summation.first_column, i
    cdef Py_ssize_t stop = n_rows * (part + 1) // summation.n_loaders
    if left == 0:
        memset(table.hi + start * table.width, 0, (stop - start) * table.width * sizeof(double))
    for i in range(start, stop if left else start):
        memset(table.hi + i * table.width + left, 0, (table.width - left) * sizeof(double))


cdef inline Py_ssize_t entries_before(const DDMatrix* table, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t n_full = min(full_rows(table), column)
    return n_full * (2 * column - n_full) // 2


cdef Py_ssize_t start_of_part(const Summation* summation, Py_ssize_t part) noexcept nogil:
    """The first column of one loader's part of the table. The parts have equally many entries."""
    cdef const DDMatrix* table = &summation.products.table
    cdef Py_ssize_t column = 0
    cdef Py_ssize_t before = entries_before(table, table.width) * part // summation.n_loaders
    if part == summation.n_loaders:
        return table.width
    while entries_before(table, column) < before:
        column += TILE_HEIGHT * EXACT_TILE
    return min(max(column, summation.first_column), table.width)


cdef int sum_part(const SharedRows* rows, Py_ssize_t part, Team* team) except -1 nogil:
    cdef Summation* summation = rows.summation
    cdef PackLoader* loader = &summation.loaders[part]
    cdef DDMatrix* table = &summation.products.table
    cdef Py_ssize_t left = start_of_part(summation, part)
    cdef Py_ssize_t right = start_of_part(summation, part + 1)
    cdef Py_ssize_t run_rows = summation.products.run_rows, start = rows.start, n_rows
    cdef Py_ssize_t per_carry = runs_per_carry(run_rows) * run_rows // summation.pack_rows
    cdef Py_ssize_t until_carry = per_carry
    cdef bint is_plain = summation.products.arithmetic == ADD
    cdef Py_ssize_t n_tiles = entries_before(table, right) - entries_before(table, left)
    n_tiles = n_tiles // (TILE_HEIGHT * TILE_WIDTH if is_plain else EXACT_TILE * EXACT_TILE) + 1
    cdef Lookahead ahead = new_lookahead(loader.strips)
    cdef Products products = summation.products
    cdef TableBlock band
    if is_plain:
        products.table.hi = table.lo
    if not loader.columns.is_cached and not loader.columns.chosen:
        plan_strips(&ahead, &loader.columns, summation.pack_rows)
        plan_strips(&ahead, &loader.weights, summation.pack_rows)
    ahead.n_requests = 2 * n_tiles
    while start < rows.stop and (left < right or part == 0):
        n_rows = min(rows.stop - start, summation.pack_rows)
        if not fill_pack(summation, loader, start, n_rows):
            return False
        start += n_rows
        count_work(team, READING_COST * n_rows * table.width)
        until_carry = 0 if start == rows.stop else until_carry - 1
        if loader.columns.chosen:
            plan_chosen_strips(&ahead, &loader.columns, start, summation.pack_rows)
        aim_at(&ahead, start)
        band = TableBlock(0, 0, left, left)
        while band.right < right:
            band.left, band.right = band.right, min(band.right + BAND_COLUMNS, right)
            band.bottom = min(band.right, full_rows(table))
            if loader.pack.n_rows:
                count_work(team, add_band(&products, &loader.pack, &band, &ahead))
            if is_plain and until_carry == 0:
                carry_band(table, &band)
        until_carry = until_carry or per_carry
    return True


cdef int sum_step(void* context, Py_ssize_t stage, Py_ssize_t part, Team* team) except -1 nogil:
    cdef const SharedRows* rows = <const SharedRows*> context
    if stage == 1:
        return sum_part(rows, part, team)
    if rows.summation.starts_afresh:
        clear_part(rows.summation, part)
    return True


cdef int sum_products(Summation* summation, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    """Add these rows to the table. False on an infinity or a negative weight."""
    cdef SharedRows rows = SharedRows(summation, start, stop)
    cdef Py_ssize_t n_parts = summation.n_loaders
    return run_stages(&summation.team, Stages(sum_step, &rows, 2, n_parts, most_threads=n_parts))


cdef int survey_part(void* context, Py_ssize_t _stage, Py_ssize_t part, Team* team) except -1 nogil:
    cdef const SharedRows* rows = <const SharedRows*> context
    cdef const Summation* summation = rows.summation
    cdef PackLoader* loader = &summation.loaders[part]
    cdef Py_ssize_t share = (rows.stop - rows.start) // summation.n_loaders + 1
    cdef Py_ssize_t start = rows.start + part * share, stop = min(start + share, rows.stop), n_rows
    clear_ranges(loader)
    while start < stop:
        n_rows = min(stop - start, summation.pack_rows)
        if not load_pack(loader, start, n_rows, summation.zeros, take_roots=False):
            return False
        widen_ranges(loader)
        count_work(team, READING_COST * n_rows * loader.width)
        start += summation.pack_rows
    return True


cdef int survey(Summation* summation, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    """Have each loader find the columns' ranges in its share of the rows. False as above."""
    cdef SharedRows rows = SharedRows(summation, start, stop)
    cdef Py_ssize_t n_parts = summation.n_loaders
    return run_stages(&summation.team, Stages(survey_part, &rows, 1, n_parts, most_threads=n_parts))
