# Loading one pack of [weight, columns...] with the unusable rows zeroed, counting those rows, and
# adding its products to a table. Needs pack.pxi and tiles.pxi.

from libc.math cimport M_LN2, log

cdef enum:
    # Positions in Reader.counts. The missing values of the weights, then of each column, follow.
    USED = 0
    DROPPED = 1
    MISSING = 2

cdef enum:
    WORK_PER_CHECKPOINT = 1 << 30  # plain multiply-adds: a fraction of a second on any kernel
    EXACT_COST = 4

cdef struct Reader:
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


cdef inline bint is_weighted(const Reader* reader) noexcept nogil:
    return reader.weights.n_pieces > 0


cdef inline void reset_counts(Reader* reader) noexcept nogil:
    memset(reader.counts, 0, (MISSING + 1 + reader.columns.n_columns) * sizeof(int64_t))
    reader.log_weights = 0


cdef bint drop_missing(Reader* reader) noexcept nogil:
    """Zero the rows that hold a NaN. False if there is an infinity."""
    cdef Py_ssize_t n_vectors = reader.pack.n_rows // LANES, j, v
    cdef double[<int> PACK_ROWS] row_masks
    cdef vec* dropped = <vec*> row_masks
    cdef vec one = vsplat(1), largest = vsplat(0), n_missing, is_nan
    cdef vec* column
    memset(dropped, 0, n_vectors * sizeof(vec))
    for j in range(1 + reader.columns.n_columns):
        column = packed(&reader.pack, j)
        n_missing = vsplat(0)
        for v in range(n_vectors):
            is_nan = vnot(vequal(column[v], column[v]))
            dropped[v] = vor(dropped[v], is_nan)
            n_missing += vand(is_nan, one)
            largest = vmax(vabs(column[v]), largest)
        reader.counts[MISSING + j] += <int64_t> vsum(n_missing)
    n_missing = vsplat(0)
    for v in range(n_vectors):
        n_missing += vand(dropped[v], one)
    reader.counts[DROPPED] += <int64_t> vsum(n_missing)
    for j in range(1 + reader.columns.n_columns):
        column = packed(&reader.pack, j)
        for v in range(n_vectors):
            column[v] = vand(column[v], vnot(dropped[v]))
    return vall(vless(largest, vsplat(INFINITY)))


cdef bint has_negative_weight(const Pack* pack) noexcept nogil:
    cdef vec least = vsplat(0)
    cdef Py_ssize_t v
    for v in range(pack.n_rows // LANES):
        least = vmin(packed(pack, 0)[v], least)
    return vany(vless(least, vsplat(0)))


cdef void count_weights(Reader* reader) noexcept nogil:
    """Count the positive weights and sum their logarithms, with one call of `log` for all."""
    cdef vec one = vsplat(1), n_used = vsplat(0), exponents = vsplat(0), mantissas = one
    cdef vec weight, is_used
    cdef double product = 1
    cdef Py_ssize_t v
    for v in range(reader.pack.n_rows // LANES):
        weight = packed(&reader.pack, 0)[v]
        is_used = vless(vsplat(0), weight)
        n_used += vand(is_used, one)
        weight = vselect(is_used, weight, one)
        exponents += vexponent(weight)
        mantissas *= vmantissa(weight)
    for v in range(LANES):
        product *= vlane(mantissas, v)  # below 2 ** PACK_ROWS
    reader.counts[USED] += <int64_t> vsum(n_used)
    reader.log_weights += log(product) + M_LN2 * vsum(exponents)


cdef bint load_pack(
    Reader* reader, Py_ssize_t first_row, Py_ssize_t n_rows, const double* shift
) noexcept nogil:
    """Pack the rows, minus `shift`. False if one holds an infinity or a negative weight."""
    cdef Pack* pack = &reader.pack
    cdef double no_shift = 0
    cdef int64_t dropped_before = reader.counts[DROPPED]
    cdef Py_ssize_t v
    cdef bint finite = pack_rows(
        &reader.columns, first_row, n_rows, shift + 1, pack.values + PACK_STRIDE, PACK_STRIDE
    )
    pack.n_rows = round_up(n_rows, LANES)
    if is_weighted(reader):
        finite &= pack_rows(&reader.weights, first_row, n_rows, &no_shift, pack.values, PACK_STRIDE)
        if has_negative_weight(pack):
            return False
    elif reader.n_ones != n_rows:
        for v in range(pack.n_rows // LANES):
            packed(pack, 0)[v] = vfirst(vsplat(1), n_rows - v * LANES)
        reader.n_ones = n_rows
    if not finite:
        reader.n_ones = 0
        if not drop_missing(reader):
            return False
    if is_weighted(reader):
        count_weights(reader)
    else:
        reader.counts[USED] += n_rows - (reader.counts[DROPPED] - dropped_before)
    return True


cdef Lookahead look_ahead(Reader* reader, Py_ssize_t first_row, Py_ssize_t stop_row) noexcept nogil:
    """The memory of the pack that starts at `first_row`."""
    cdef Lookahead ahead = Lookahead(reader.strips, 0, 0)
    if first_row < stop_row:
        plan_strips(&ahead, &reader.columns, first_row, reader.pack_rows)
        plan_strips(&ahead, &reader.weights, first_row, reader.pack_rows)
    return ahead


cdef inline int add_products(
    Arithmetic arithmetic, Reader* reader, Table* table, Lookahead ahead
) except -1 nogil:
    """Add to every entry of the table the product of its two packed columns."""
    cdef const Pack* pack = &reader.pack
    cdef Py_ssize_t n_lead = full_rows(table), band, j
    cdef Py_ssize_t band_work = pack.n_rows * n_lead * min(table.width, <Py_ssize_t> BAND_COLUMNS)
    cdef Tile square
    for band in range(count_bands(table.width)):
        add_band(arithmetic, band, pack, table, n_lead, &ahead)
        reader.work_done += band_work if arithmetic < EXACT else EXACT_COST * band_work
        if reader.work_done > WORK_PER_CHECKPOINT:
            reader.work_done = 0
            with gil:
                (<object> reader.checkpoint)()
    for j in range(n_lead, table.width):
        square = Tile(j, j, n_lead, 1, <const char*> packed(pack, j), <const char*> packed(pack, j))
        add_tile(arithmetic, 1, pack, &square, table)
    return 0
