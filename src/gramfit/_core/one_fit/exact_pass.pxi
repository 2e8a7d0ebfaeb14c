# Summing a chunk in compensated arithmetic. Needs screen.pxi.
#
# A survey finds each column's range. Columns are then scaled by a power of two if their magnitude
# is extreme, and shifted to mid-range if that subtraction is exact. Where that leaves too much to
# cancel in centring, the chunk is taken once more, shifted by its means, with two doubles a value.

from libc.math cimport fabs, frexp

cdef enum:
    UNSCALED_EXPONENTS = 100
    UNSCALED_WEIGHT_EXPONENTS = 60
    LEAST_EXPONENT = -1000  # so that 2 ** -exponent is finite
    MAX_CANCELLATION = 256

cdef struct Frame:  # one entry for the weights, then one for each column
    double* least
    double* most
    double* shift
    double* zeros


cdef bint survey(
    PackLoader* loader, Py_ssize_t start, Py_ssize_t stop, Frame* frame
) noexcept nogil:
    """Find each column's range over the rows in use. False on an infinity or a negative weight."""
    cdef Py_ssize_t width = 1 + loader.columns.n_columns, n_rows, j, v
    cdef vec* weights = packed(&loader.pack, 0)
    cdef vec* least = <vec*> frame.least
    cdef vec* most = <vec*> frame.most
    cdef vec value, low, high
    for j in range(width):
        least[j], most[j] = vsplat(INFINITY), vsplat(-INFINITY)
    while start < stop:
        n_rows = min(stop - start, loader.pack_rows)
        if not load_pack(loader, start, n_rows, frame.zeros):
            return False
        start += n_rows
        for j in range(width):
            low, high = least[j], most[j]
            for v in range(loader.pack.n_rows // LANES):
                # A full mask is a NaN, which vmin and vmax pass over.
                value = vor(packed(&loader.pack, j)[v], vequal(weights[v], vsplat(0)))
                low, high = vmin(value, low), vmax(value, high)
            least[j], most[j] = low, high
    return True


cdef void choose_frame(Frame* frame, DDMatrix* table) noexcept nogil:
    """Set the table's exponents and the frame's shifts from the surveyed ranges."""
    cdef Py_ssize_t j, lane
    cdef double least, most
    cdef int exponent
    for j in range(table.width):
        least, most = INFINITY, -INFINITY
        for lane in range(LANES):
            least = min(least, frame.least[j * LANES + lane])
            most = max(most, frame.most[j * LANES + lane])
        frame.shift[j] = table.exponents[j] = 0
        if least > most:
            continue
        frexp(max(-least, most), &exponent)
        if j == 0:
            table.exponents[j] = exponent // 2 if abs(exponent) > UNSCALED_WEIGHT_EXPONENTS else 0
            continue
        if abs(exponent) > UNSCALED_EXPONENTS:
            table.exponents[j] = max(exponent, <int> LEAST_EXPONENT)
            least, most = ldexp(least, -table.exponents[j]), ldexp(most, -table.exponents[j])
        # Sterbenz's lemma: subtracting a number within a factor of two is exact.
        if most - least <= 1.9 * min(fabs(least), fabs(most)):
            frame.shift[j] = least + (most - least) / 2


cdef inline void set_bound(Pack* pack, Py_ssize_t column, vec squares) noexcept nogil:
    pack.bounds[column] = 2 * vlane(vpower_of_two(vsplat(sqrt(vsum(squares)))), 0)


cdef inline void prepare_pack(
    bint split, Pack* pack, const DDMatrix* table, const double* shift
) noexcept nogil:
    """Turn raw values into √w·(x·scale - shift), without rounding, and bound their norms."""
    cdef Py_ssize_t n_vectors = pack.n_rows // LANES, j, v
    cdef vec* roots = packed(pack, 0)
    cdef vec* root_lows = <vec*> pack.low_parts
    cdef vec* column
    cdef vec* lows
    cdef vec scale = vsplat(ldexp(1, -table.exponents[0])), squares = vsplat(0)
    cdef vec raw, value, low, product, offset, is_used
    for v in range(n_vectors):
        value = roots[v] * scale * scale
        squares += value
        if split:
            roots[v] = vsqrt(value)
            product = roots[v] * roots[v]
            low = (value - product) - vproduct_error(roots[v], roots[v], product)
            root_lows[v] = vand(vless(vsplat(0), value), low / (roots[v] + roots[v]))
    set_bound(pack, 0, squares)
    for j in range(1, table.width):
        column = packed(pack, j)
        lows = <vec*> (pack.low_parts + j * PACK_STRIDE)
        scale = vsplat(ldexp(1, -table.exponents[j]) if table.exponents[j] else 1)
        offset = vsplat(-shift[j])
        squares = vsplat(0)
        for v in range(n_vectors):
            is_used = vless(vsplat(0), roots[v])
            raw = column[v] * scale
            value = vand(is_used, raw + offset)
            if split:
                low = value - raw
                low = vand(is_used, (raw - (value - low)) + (offset - low))
                product = value * roots[v]
                low = value * root_lows[v] + low * roots[v]
                lows[v] = vproduct_error(value, roots[v], product) + low
                value = product
            column[v] = value
            squares = vfma(value, value, squares)
        set_bound(pack, j, squares)


cdef int exact_pass(
    PackLoader* loader, Py_ssize_t start, Py_ssize_t stop, const Frame* frame,
    bint split, DDMatrix* table
) except -1 nogil:
    cdef Py_ssize_t n_rows
    memset(table.hi, 0, 2 * table.height * table.width * sizeof(double))
    reset_counts(loader)
    while start < stop:
        n_rows = min(stop - start, loader.pack_rows)
        load_pack(loader, start, n_rows, frame.zeros)
        start += n_rows
        if split:
            prepare_pack(True, &loader.pack, table, frame.shift)
            add_products(EXACT_SPLIT, loader, table, look_ahead(loader, start, stop))
        else:
            prepare_pack(False, &loader.pack, table, frame.shift)
            add_products(EXACT, loader, table, look_ahead(loader, start, stop))
    centre(table, frame.shift, True)
    return 0


cdef int sum_exactly(
    PackLoader* loader, Py_ssize_t start, Py_ssize_t stop, Frame* frame, DDMatrix* table
) except -1 nogil:
    """Fill the table with these rows' moments. False on an infinity or a negative weight."""
    cdef Py_ssize_t j
    cdef double cancelled
    cdef bint again = False
    if not survey(loader, start, stop, frame):
        return False
    choose_frame(frame, table)
    exact_pass(loader, start, stop, frame, is_weighted(loader), table)
    for j in range(1, table.width):
        cancelled = table.hi[0] * (table.hi[j] - frame.shift[j]) ** 2
        again |= cancelled > MAX_CANCELLATION * table.hi[square_at(table, j)]
    if again:
        memcpy(frame.shift, table.hi, table.width * sizeof(double))
        exact_pass(loader, start, stop, frame, True, table)
    return True
