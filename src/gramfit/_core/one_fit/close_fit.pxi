# Keeping the plain sums of a close fit. Its RSS is a small difference of large sums, and so loses
# digits that its slopes keep. A second look at the rows sums the squared residuals themselves, and
# yᵀy is set to agree with them. Needs plain_pass.pxi and refinement.pxi.
#
# `fits` has a row for each response: its intercept on the shifted columns, then its p slopes.

cdef void find_fits(
    const DDMatrix* table, Py_ssize_t p, const double* shift, const double* factor, double* fits
) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(1 + p, table.width):
        regress_column(factor, table.width - 1, p, j - 1, fits + 1)
        fits[0] = (table.hi[j] - shift[j]) + table.lo[j]
        for i in range(1, 1 + p):
            fits[0] -= fits[i] * ((table.hi[i] - shift[i]) + table.lo[i])
        fits += 1 + p


cdef void sum_residuals(
    PackLoader* loader, Py_ssize_t start, Py_ssize_t stop, const double* shift,
    Py_ssize_t p, const double* fits, double* rss,
) noexcept nogil:
    """Set each response's weighted sum of squared residuals, over rows that plain_pass trusted."""
    cdef Pack* pack = &loader.pack
    cdef Py_ssize_t width = 1 + loader.columns.n_columns, m = width - 1 - p, n_rows, i, r
    cdef double* residuals
    memset(rss, 0, m * sizeof(double))
    reset_counts(loader)
    while start < stop:
        n_rows = min(stop - start, loader.pack_rows)
        load_pack(loader, start, n_rows, shift)
        if is_weighted(loader):
            apply_root_weights(pack, width)
        start += n_rows
        for r in range(m):
            residuals = <double*> packed(pack, 1 + p + r)
            for i in range(1 + p):
                subtract_plain_multiple(
                    residuals, fits[r * (1 + p) + i], <double*> packed(pack, i), pack.n_rows
                )
            rss[r] += dot(residuals, residuals, pack.n_rows)


cdef void set_rss(
    DDMatrix* table, Py_ssize_t p, const double* fits, const double* rss, double* work
) noexcept nogil:
    """Make each response's square its fit's RSS plus what the table says that the fit explains."""
    cdef Py_ssize_t r
    cdef dd explained
    for r in range(table.width - 1 - p):
        explained = explained_by(table, p, r, fits + r * (1 + p) + 1, work)
        put(table, square_at(table, 1 + p + r), dd_add(explained, dd_of(rss[r], 0)))
