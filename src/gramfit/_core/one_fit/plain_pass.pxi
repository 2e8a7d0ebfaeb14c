# Summing a chunk in plain float64, and deciding whether the result can be kept.
# Needs screen.pxi and error_bound.pxi.

from libc.math cimport fabs

cdef enum:
    SAMPLE_ROWS = 32
    MAX_EXACTLY_CENTRED = 256  # columns; with more, the low parts cost more than they are worth

# Within these magnitudes nothing overflows or underflows, here or in the solver, without scaling.
cdef double MAX_SHIFT = ldexp(1, 150)
cdef double MAX_TOTAL_WEIGHT = ldexp(1, 100)
cdef double MAX_SQUARE = ldexp(1, 400)


cdef inline bint is_moderate(double value, double limit) noexcept nogil:
    return value == 0 or 1 / limit <= fabs(value) <= limit


cdef void sample_shift(
    PackLoader* loader, Py_ssize_t start, Py_ssize_t stop, double* shift
) noexcept nogil:
    """Shift each column by the value nearest its mean among the first rows in use.

    A value from the data, not the mean itself: constants then cancel, and integers stay integers.
    """
    cdef Py_ssize_t n_rows = min(stop - start, <Py_ssize_t> SAMPLE_ROWS), j, row
    cdef const double* weights = loader.pack.values
    cdef const double* column
    cdef double mean, distance, total_weight = 0
    memset(shift, 0, (1 + loader.columns.n_columns) * sizeof(double))
    while start < stop and total_weight == 0:
        n_rows = min(n_rows, stop - start)
        if not load_pack(loader, start, n_rows, shift):
            return
        for row in range(n_rows):
            total_weight += weights[row]
        start += n_rows
    if total_weight == 0:
        return
    for j in range(1, 1 + loader.columns.n_columns):
        column = loader.pack.values + j * PACK_STRIDE
        mean = dot(weights, column, n_rows) / total_weight
        distance = INFINITY
        for row in range(n_rows):
            if weights[row] > 0 and fabs(column[row] - mean) < distance:
                distance = fabs(column[row] - mean)
                shift[j] = column[row]


cdef void apply_root_weights(Pack* pack, Py_ssize_t width) noexcept nogil:
    cdef vec* roots = packed(pack, 0)
    cdef vec* column
    cdef Py_ssize_t n_vectors = pack.n_rows // LANES, j, v
    for v in range(n_vectors):
        roots[v] = vsqrt(roots[v])
    for j in range(1, width):
        column = packed(pack, j)
        for v in range(n_vectors):
            column[v] *= roots[v]


cdef bint squares_underflowed(
    const Pack* pack, const DDMatrix* table, const DDMatrix* recent
) noexcept nogil:
    """Whether a column looks constant only because its squares are too small for float64."""
    cdef vec bits = vsplat(0)
    cdef Py_ssize_t j, v
    for j in range(1, table.width):
        if recent.hi[square_at(table, j)] == 0 and table.hi[square_at(table, j)] == 0:
            for v in range(pack.n_rows // LANES):
                bits = vor(bits, packed(pack, j)[v])
    return vany(vless(vsplat(0), vabs(bits)))


cdef void carry(DDMatrix* table) noexcept nogil:
    """Move all that the high parts can hold out of the low parts, without rounding."""
    cdef double* hi = table.hi
    cdef double* lo = table.lo
    cdef Py_ssize_t at
    cdef dd entry
    for at in range(table.height * table.width):
        entry = two_sum(hi[at], lo[at])
        hi[at], lo[at] = entry.hi, entry.lo


cdef int plain_pass(
    PackLoader* loader, Py_ssize_t start, Py_ssize_t stop, const double* shift, DDMatrix* table
) except -1 nogil:
    """Add the cross-products of √w·[1, x - shift] to the table. False if they cannot be trusted.

    If the table has low parts the tiles add to those, and every few packs they are carried into
    the high parts. The rounding then does not grow with the number of rows.
    """
    cdef Py_ssize_t n_rows, n_packs = 0
    cdef DDMatrix recent = table[0]
    if table.lo:
        recent.hi = table.lo
    reset_counts(loader)
    while start < stop:
        n_rows = min(stop - start, loader.pack_rows)
        if not load_pack(loader, start, n_rows, shift):
            return False
        if is_weighted(loader):
            apply_root_weights(&loader.pack, table.width)
        start += n_rows
        add_products(ADD, loader, &recent, look_ahead(loader, start, stop))
        if squares_underflowed(&loader.pack, table, &recent):
            return False
        n_packs += 1
        if table.lo and (n_packs == packs_per_carry(loader.pack_rows) or start == stop):
            carry(table)
            n_packs = 0
    return True


cdef int judge_plain(
    DDMatrix* table, Py_ssize_t n_regressors, const double* shift, Py_ssize_t n_roundings,
    double* squares, double* factor, double* work, PyObject* spread, Tolerance* tolerance,
) except -1 nogil:
    """Centre and factorise what plain_pass summed, and set how much rounding it tolerates."""
    cdef Py_ssize_t j
    tolerance[0] = Tolerance(0, 0, False)
    for j in range(1, table.width):
        squares[j - 1] = table.hi[square_at(table, j)]
        if not (is_moderate(squares[j - 1], MAX_SQUARE) and is_moderate(shift[j], MAX_SHIFT)):
            return 0
    if not is_moderate(table.hi[0], MAX_TOTAL_WEIGHT):
        return 0
    centre(table, shift, table.width <= MAX_EXACTLY_CENTRED)
    if factorise_table(table, n_regressors, squares, factor, work, spread):
        tolerance[0] = tolerance_of(table, n_regressors, squares, factor, n_roundings, work)
    return 0
