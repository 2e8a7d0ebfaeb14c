# Iterative refinement of slopes b that a float64 factor R gave:  b += (RᵀR)⁻¹ (Xᵀy - XᵀX b),
# with the difference taken in double-double. Needs cholesky.pxi.

cdef dd exact_dot(const double* hi, const double* lo, const double* x, Py_ssize_t n) noexcept nogil:
    """(hi + lo) · x."""
    cdef vec sums = vsplat(0), errors = vsplat(0), entries, factors, products
    cdef dd total = dd_of(0, 0)
    cdef Py_ssize_t i
    for i in range(n // LANES):
        entries, factors = vload(hi + i * LANES), vload(x + i * LANES)
        products = entries * factors
        errors += vfma(vload(lo + i * LANES), factors, vproduct_error(entries, factors, products))
        errors += add_exactly(&sums, products)
    for i in range(LANES):
        total = dd_add(total, dd_of(vlane(sums, i), vlane(errors, i)))
    for i in range(n - n % LANES, n):
        total = dd_add_product(total, dd_of(hi[i], lo[i]), dd_of(x[i], 0))
    return total


cdef dd explained_by(
    const DDMatrix* matrix, Py_ssize_t p, Py_ssize_t response, const double* b, double* work
) noexcept nogil:
    """2 bᵀXᵀy - bᵀXᵀXb, by which any p slopes lower yᵀy.

    `work` holds 2 p doubles, and is left with Xᵀy - XᵀX b in the first p.
    """
    cdef Py_ssize_t i, at
    cdef double* hi = work
    cdef double* lo = work + p
    cdef dd explained = dd_of(0, 0), entry
    for i in range(p):
        entry = get(matrix, (1 + i) * matrix.stride + 1 + p + response)
        hi[i], lo[i] = entry.hi, entry.lo
        explained = dd_add_product(explained, entry, dd_of(b[i], 0))
    for i in range(p):  # a row of the triangle serves as a row of XᵀX, then as a column
        at = square_at(matrix, 1 + i)
        entry = dd_sub(dd_of(hi[i], lo[i]), exact_dot(matrix.hi + at, matrix.lo + at, b + i, p - i))
        hi[i] = entry.hi
        explained = dd_add_product(explained, entry, dd_of(b[i], 0))
        subtract_multiple(
            hi + i + 1, lo + i + 1, dd_of(b[i], 0), matrix.hi + at + 1, matrix.lo + at + 1,
            p - i - 1,
        )
    return explained


cdef dd refine(
    const DDMatrix* matrix, const DDMatrix* factor, DDMatrix* slopes,
    Py_ssize_t response, double* work
) noexcept nogil:
    """Take one step for one response. `work` holds 3 doubles for each regressor.

    Returns the explained sum of squares, whose error is of second order in that of the slopes.
    """
    cdef Py_ssize_t p = slopes.height, i
    cdef double* step = work + p
    for i in range(p):
        work[i] = slopes.hi[i * slopes.width + response]
    cdef dd explained = explained_by(matrix, p, response, work, step)
    forward_substitute(factor.hi, factor.width, p, step)
    back_substitute(factor.hi, factor.width, p, step)
    for i in range(p):
        put(slopes, i * slopes.width + response, two_sum(work[i], step[i]))
    return explained
