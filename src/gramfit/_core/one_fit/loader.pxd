# Loading one pack of [weight, columns...] with the unusable rows zeroed, and counting those rows.

from libc.math cimport INFINITY, M_LN2, log
from libc.stdint cimport int64_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport DOUBLES_PER_LINE, round_up, scratch
from gramfit._core.common.lookahead cimport STRIP_ROOM, Strip
from gramfit._core.common.pack cimport Columns, choose_rows, describe, pack_rows
from gramfit._core.one_fit.tiles cimport PACK_ROWS, PACK_STRIDE, Pack, packed
from gramfit._core.vector cimport *

cdef enum:
    # Positions in the counts. The missing values of the weights, then of each column, follow.
    USED = 0
    DROPPED = 1
    MISSING = 2

cdef enum:
    SCREENED_VECTORS = 4  # at a time, for a NaN

cdef struct PackLoader:  # fills one pack after another from the arrays
    Columns columns
    Columns weights  # has no piece when there are no weights
    Pack pack  # column 0 holds the weights, and 0 for a row that is not used
    Py_ssize_t width
    Py_ssize_t n_ones  # how much of column 0 already holds ones
    Strip* strips  # room for a Lookahead
    # The rest describe the rows loaded since `reset_loader`.
    int64_t* counts
    vec weight_exponents  # the product of the positive weights, in each lane
    vec weight_mantissas
    int64_t* zero_columns  # in plain sums, those that have held only zeros
    Py_ssize_t n_zero_columns
    vec* least  # in a survey, each column's range in each lane
    vec* most


cdef inline int open_loader(PackLoader* loader, tuple rows, list keep_alive) except -1:
    """`rows` has the columns; the weights or None; and ascending positions, or None for all."""
    columns, weights, chosen = rows
    describe(columns, &loader.columns, keep_alive)
    loader.weights.n_pieces = loader.n_ones = 0
    if weights is not None:
        describe([weights], &loader.weights, keep_alive)
        if loader.weights.n_columns != 1 or loader.weights.n_rows != loader.columns.n_rows:
            raise ValueError("expected one weight for each row")
    loader.width = 1 + loader.columns.n_columns
    cdef Py_ssize_t row = round_up(loader.width + MISSING, DOUBLES_PER_LINE)
    cdef Py_ssize_t n_small_rows = 3 + 2 * LANES + STRIP_ROOM
    loader.pack.values = scratch(keep_alive, loader.width * PACK_STRIDE + n_small_rows * row)
    loader.pack.low_parts = NULL
    loader.pack.bounds = loader.pack.values + loader.width * PACK_STRIDE
    loader.least = <vec*> (loader.pack.bounds + row)
    loader.most = loader.least + row
    loader.counts = <int64_t*> (loader.most + row)
    loader.zero_columns = loader.counts + row
    loader.strips = <Strip*> (loader.zero_columns + row)
    if chosen is not None:
        loader.strips = <Strip*> scratch(keep_alive, 2 * (PACK_ROWS + row))
        choose_rows(&loader.columns, chosen)
        if weights is not None:
            choose_rows(&loader.weights, chosen)
    reset_loader(loader)
    return 0


cdef inline void reset_loader(PackLoader* loader) noexcept nogil:
    cdef Py_ssize_t j
    memset(loader.counts, 0, (MISSING + loader.width) * sizeof(int64_t))
    loader.weight_exponents, loader.weight_mantissas = vsplat(0), vsplat(1)
    loader.n_zero_columns = loader.width - 1
    for j in range(1, loader.width):
        loader.zero_columns[j - 1] = j


cdef inline bint is_weighted(const PackLoader* loader) noexcept nogil:
    return loader.weights.n_pieces > 0


cdef inline vec is_finite(vec values) noexcept nogil:
    return vless(vabs(values), vsplat(INFINITY))


cdef inline bint drop_missing(PackLoader* loader) noexcept nogil:
    """Zero the rows that hold a NaN. False if there is an infinity."""
    cdef Pack* pack = &loader.pack
    cdef Py_ssize_t n_vectors = pack.n_rows // LANES, n_doubtful = 0, first = 0, i, j, v
    cdef int[<int> PACK_ROWS] doubtful
    cdef vec[<int> SCREENED_VECTORS] totals
    cdef vec largest = vsplat(0), value, is_nan, dropped
    # A row's total is finite if its values are, so only a few vectors need a closer look.
    while first < n_vectors:  # a column has room for the last group to run over
        for v in range(SCREENED_VECTORS):
            totals[v] = packed(pack, 0)[first + v]
        for j in range(1, loader.width):
            for v in range(SCREENED_VECTORS):
                totals[v] += packed(pack, j)[first + v]
        for v in range(SCREENED_VECTORS):
            doubtful[n_doubtful] = first + v
            n_doubtful += (first + v < n_vectors) & (vcount(is_finite(totals[v])) < LANES)
        first += SCREENED_VECTORS
    for i in range(n_doubtful):
        v, dropped = doubtful[i], vsplat(0)
        for j in range(loader.width):
            value = packed(pack, j)[v]
            is_nan = vnot(vequal(value, value))
            dropped, largest = vor(dropped, is_nan), vmax(vabs(value), largest)
            loader.counts[MISSING + j] += vcount(is_nan)
        loader.counts[DROPPED] += vcount(dropped)
        for j in range(loader.width):
            packed(pack, j)[v] = vand(packed(pack, j)[v], vnot(dropped))
    return vall(vless(largest, vsplat(INFINITY)))


cdef inline bint has_negative_weight(const Pack* pack) noexcept nogil:
    cdef vec is_negative = vsplat(0)
    cdef Py_ssize_t v
    for v in range(pack.n_rows // LANES):
        is_negative = vor(is_negative, vless(packed(pack, 0)[v], vsplat(0)))
    return vany(is_negative)


cdef inline Py_ssize_t count_weights(PackLoader* loader, bint take_roots) noexcept nogil:
    """Count the positive weights and multiply them up, so that one `log` serves them all."""
    cdef vec exponents = loader.weight_exponents, mantissas = loader.weight_mantissas
    cdef vec one = vsplat(1), weight, is_used, is_small
    cdef Py_ssize_t n_used = 0, n_scaled = 0, n_vectors = loader.pack.n_rows // LANES, v
    cdef vec* weights = packed(&loader.pack, 0)
    for v in range(n_vectors):
        weight = weights[v]
        if take_roots:  # here, where the rest of the loop hides much of their time
            weights[v] = vsqrt(weight)
        is_used = vless(vsplat(0), weight)
        n_used += vcount(is_used)
        is_small = vless(weight, one)  # these are scaled up, in case they are subnormal
        weight = vselect(is_used, weight, one) * vselect(is_small, vsplat(2.0 ** 64), one)
        exponents += vexponent(weight)
        n_scaled += vcount(is_small)
        mantissas *= vmantissa(weight)  # stays below 2 ** PACK_ROWS
    loader.weight_exponents = exponents + vexponent(mantissas) - vsplat(n_scaled * 64.0 / LANES)
    loader.weight_mantissas = vmantissa(mantissas)
    return n_used


cdef inline double sum_of_log_weights(const PackLoader* loader) noexcept nogil:
    cdef double product = 1
    cdef int lane
    if not is_weighted(loader):
        return 0
    for lane in range(LANES):
        product *= vlane(loader.weight_mantissas, lane)
    return log(product) + M_LN2 * vsum(loader.weight_exponents)


cdef inline bint load_pack(
    PackLoader* loader, Py_ssize_t first_row, Py_ssize_t n_rows, const double* shift,
    bint take_roots,
) noexcept nogil:
    """Pack the rows, minus `shift`. False if one holds an infinity or a negative weight.

    With `take_roots`, the pack gets the weights' square roots. If no row is used, it is empty.
    """
    cdef Pack* pack = &loader.pack
    cdef double no_shift = 0
    cdef int64_t dropped_before = loader.counts[DROPPED]
    cdef Py_ssize_t j, v
    cdef bint finite = pack_rows(
        &loader.columns, first_row, n_rows, shift + 1, pack.values + PACK_STRIDE, PACK_STRIDE
    )
    pack.n_rows = round_up(n_rows, DOUBLES_PER_LINE)
    for v in range(round_up(n_rows, LANES) // LANES, pack.n_rows // LANES):
        for j in range(loader.width):
            packed(pack, j)[v] = vsplat(0)
    if is_weighted(loader):
        finite &= pack_rows(&loader.weights, first_row, n_rows, &no_shift, pack.values, PACK_STRIDE)
        if has_negative_weight(pack):
            return False
    elif loader.n_ones != n_rows:
        for v in range(n_rows // LANES):
            packed(pack, 0)[v] = vsplat(1)
        if n_rows % LANES:
            packed(pack, 0)[n_rows // LANES] = vfirst(vsplat(1), n_rows % LANES)
        loader.n_ones = n_rows
    if not finite:
        loader.n_ones = 0
        if not drop_missing(loader):
            return False
    n_rows -= loader.counts[DROPPED] - dropped_before
    if is_weighted(loader):
        n_rows = count_weights(loader, take_roots)
    loader.counts[USED] += n_rows
    if not n_rows:
        pack.n_rows = 0
    return True
