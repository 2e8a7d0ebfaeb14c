# Loading one pack of [weight, columns...] with the unusable rows zeroed, counting those rows, and
# adding its products to a table. Needs pack.pxi and tiles.pxi.

from libc.math cimport M_LN2, log

cdef enum:
    # Positions in PackLoader.counts. The missing values of weights and columns follow.
    USED = 0
    DROPPED = 1
    MISSING = 2

cdef enum:
    WORK_PER_CHECKPOINT = 1 << 30  # plain multiply-adds: a fraction of a second on any kernel
    EXACT_COST = 4

cdef struct PackLoader:  # fills one pack after another from the arrays, and counts their rows
    Columns columns
    Columns weights  # has no piece when there are no weights
    Pack pack  # column 0 holds the weights, and 0 for a row that is not used
    Py_ssize_t pack_rows
    Py_ssize_t n_ones  # how much of column 0 already holds ones
    const char** strips
    int64_t* counts
    double log_weights
    PyObject* checkpoint  # a function that raises if the work should stop, as after Ctrl-C
    int64_t work_done  # since it was last called


cdef inline bint is_weighted(const PackLoader* loader) noexcept nogil:
    return loader.weights.n_pieces > 0


cdef inline void reset_counts(PackLoader* loader) noexcept nogil:
    memset(loader.counts, 0, (MISSING + 1 + loader.columns.n_columns) * sizeof(int64_t))
    loader.log_weights = 0


cdef bint drop_missing(PackLoader* loader) noexcept nogil:
    """Zero the rows that hold a NaN. False if there is an infinity."""
    cdef Py_ssize_t n_vectors = loader.pack.n_rows // LANES, j, v
    cdef double[<int> PACK_ROWS] row_masks
    cdef vec* dropped = <vec*> row_masks
    cdef vec one = vsplat(1), largest = vsplat(0), n_missing, is_nan
    cdef vec* column
    memset(dropped, 0, n_vectors * sizeof(vec))
    for j in range(1 + loader.columns.n_columns):
        column = packed(&loader.pack, j)
        n_missing = vsplat(0)
        for v in range(n_vectors):
            is_nan = vnot(vequal(column[v], column[v]))
            dropped[v] = vor(dropped[v], is_nan)
            n_missing += vand(is_nan, one)
            largest = vmax(vabs(column[v]), largest)
        loader.counts[MISSING + j] += <int64_t> vsum(n_missing)
    n_missing = vsplat(0)
    for v in range(n_vectors):
        n_missing += vand(dropped[v], one)
    loader.counts[DROPPED] += <int64_t> vsum(n_missing)
    for j in range(1 + loader.columns.n_columns):
        column = packed(&loader.pack, j)
        for v in range(n_vectors):
            column[v] = vand(column[v], vnot(dropped[v]))
    return vall(vless(largest, vsplat(INFINITY)))


cdef bint has_negative_weight(const Pack* pack) noexcept nogil:
    cdef vec least = vsplat(0)
    cdef Py_ssize_t v
    for v in range(pack.n_rows // LANES):
        least = vmin(packed(pack, 0)[v], least)
    return vany(vless(least, vsplat(0)))


cdef void count_weights(PackLoader* loader) noexcept nogil:
    """Count the positive weights and sum their logarithms, with one call of `log` for all."""
    cdef vec one = vsplat(1), n_used = vsplat(0), exponents = vsplat(0), mantissas = one
    cdef vec weight, is_used
    cdef double product = 1
    cdef Py_ssize_t v
    for v in range(loader.pack.n_rows // LANES):
        weight = packed(&loader.pack, 0)[v]
        is_used = vless(vsplat(0), weight)
        n_used += vand(is_used, one)
        weight = vselect(is_used, weight, one)
        exponents += vexponent(weight)
        mantissas *= vmantissa(weight)
    for v in range(LANES):
        product *= vlane(mantissas, v)  # below 2 ** PACK_ROWS
    loader.counts[USED] += <int64_t> vsum(n_used)
    loader.log_weights += log(product) + M_LN2 * vsum(exponents)


cdef bint load_pack(
    PackLoader* loader, Py_ssize_t first_row, Py_ssize_t n_rows, const double* shift
) noexcept nogil:
    """Pack the rows, minus `shift`. False if one holds an infinity or a negative weight."""
    cdef Pack* pack = &loader.pack
    cdef double no_shift = 0
    cdef int64_t dropped_before = loader.counts[DROPPED]
    cdef Py_ssize_t v
    cdef bint finite = pack_rows(
        &loader.columns, first_row, n_rows, shift + 1, pack.values + PACK_STRIDE, PACK_STRIDE
    )
    pack.n_rows = round_up(n_rows, LANES)
    if is_weighted(loader):
        finite &= pack_rows(&loader.weights, first_row, n_rows, &no_shift, pack.values, PACK_STRIDE)
        if has_negative_weight(pack):
            return False
    elif loader.n_ones != n_rows:
        for v in range(pack.n_rows // LANES):
            packed(pack, 0)[v] = vfirst(vsplat(1), n_rows - v * LANES)
        loader.n_ones = n_rows
    if not finite:
        loader.n_ones = 0
        if not drop_missing(loader):
            return False
    if is_weighted(loader):
        count_weights(loader)
    else:
        loader.counts[USED] += n_rows - (loader.counts[DROPPED] - dropped_before)
    return True


cdef Lookahead look_ahead(
    PackLoader* loader, Py_ssize_t first_row, Py_ssize_t stop_row
) noexcept nogil:
    """The memory of the pack that starts at `first_row`."""
    cdef Lookahead ahead = Lookahead(loader.strips, 0, 0)
    if first_row < stop_row:
        plan_strips(&ahead, &loader.columns, first_row, loader.pack_rows)
        plan_strips(&ahead, &loader.weights, first_row, loader.pack_rows)
    return ahead


cdef inline int add_products(
    Arithmetic arithmetic, PackLoader* loader, DDMatrix* table, Lookahead ahead
) except -1 nogil:
    """Add to every entry of the table the product of its two packed columns."""
    cdef const Pack* pack = &loader.pack
    cdef Py_ssize_t n_lead = full_rows(table), band, j
    cdef Py_ssize_t band_work = pack.n_rows * n_lead * min(table.width, <Py_ssize_t> BAND_COLUMNS)
    cdef Tile square
    for band in range(count_bands(table.width)):
        add_band(arithmetic, band, pack, table, n_lead, &ahead)
        loader.work_done += band_work if arithmetic < EXACT else EXACT_COST * band_work
        if loader.work_done > WORK_PER_CHECKPOINT:
            loader.work_done = 0
            with gil:
                (<object> loader.checkpoint)()
    for j in range(n_lead, table.width):
        square = Tile(j, j, n_lead, 1, <const char*> packed(pack, j), <const char*> packed(pack, j))
        add_tile(arithmetic, 1, pack, &square, table)
    return 0
