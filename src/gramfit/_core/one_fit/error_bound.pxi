# The error bound that decides whether plain sums are kept. docs/accuracy.md derives it.
#
# If no product is rounded more than g times on its way into the table, entry (i, j) is off by at
# most g u dᵢ dⱼ, with u = 2⁻⁵³ and d the norms of the shifted columns. With μ₁ ≥ μ₂ the inverses of
# the two least eigenvalues of the regressors' matrix, scaled by d, the relative errors are
#
#     of a slope:  g u μ₁ √(2 + μ₂)          of the RSS:  g u (d_y² + Σ bᵢ² dᵢ²) / RSS
#
# A kernel need only say what its g is, in `count_roundings`. Needs cholesky.pxi.

cdef double UNIT_ROUNDOFF = ldexp(1, -53)
cdef double MAX_SLOPE_ERROR = 3e-12
cdef double MAX_RSS_ERROR = 3e-9

cdef enum:
    VALUE_ROUNDINGS = 4  # each factor of a product is shifted, then weighted
    CENTRING_ROUNDINGS = 4  # for a table that is centred in float64
    MIN_LANE_STEPS = 8  # shorter running sums gain little accuracy, and cost much time
    MIN_PACKS_PER_CARRY = 4


cdef inline Py_ssize_t packs_per_carry(Py_ssize_t pack_rows) noexcept nogil:
    """How many packs are added up in float64 before their sum is carried into double-double."""
    return max(pack_rows // (4 * LANES), <Py_ssize_t> MIN_PACKS_PER_CARRY)


cdef inline Py_ssize_t count_roundings(Py_ssize_t pack_rows, Py_ssize_t n_packs) noexcept nogil:
    """g, for a product that goes down a lane, across the lanes, and into a sum of `n_packs`."""
    cdef int n_folds = 3 if LANES == 8 else 2 if LANES == 4 else 1
    return VALUE_ROUNDINGS + (pack_rows + LANES - 1) // LANES + n_folds + n_packs


cdef Py_ssize_t shorter_pack(Py_ssize_t pack_rows, double tolerated) noexcept nogil:
    """The rows of a pack that rounds no more than is tolerated; 0 if none is short enough."""
    while pack_rows >= 2 * MIN_LANE_STEPS * LANES:
        pack_rows //= 2
        if count_roundings(pack_rows, packs_per_carry(pack_rows)) <= tolerated:
            return pack_rows
    return 0


cdef double tolerated_roundings(
    const Table* table, Py_ssize_t n_regressors, const double* squares, const double* factor,
    double enough, double* work,
) noexcept nogil:
    """The largest g that keeps both bounds within their limits, or any value from `enough` on."""
    cdef Py_ssize_t stride = table.width - 1, n = n_regressors
    cdef double for_rss = MAX_RSS_ERROR / cancellation(table, n, squares, factor, work)
    cdef double first = inverse_eigenvalue(factor, stride, n, squares, NULL, work), second = first
    if enough * UNIT_ROUNDOFF * first * sqrt(2 + first) > MAX_SLOPE_ERROR:
        second = inverse_eigenvalue(factor, stride, n, squares, work, work + n)
    return min(for_rss, MAX_SLOPE_ERROR / (first * sqrt(2 + second))) / UNIT_ROUNDOFF
