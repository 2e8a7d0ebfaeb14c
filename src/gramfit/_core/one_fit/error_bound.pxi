# The error bound that decides whether plain sums are kept. docs/accuracy.md derives it.
#
# If no product is rounded more than g times on its way into the table, entry (i, j) is off by at
# most g u dᵢ dⱼ, with u = 2⁻⁵³ and d the norms of the shifted columns. Let μ₁ ≥ μ₂ be the inverses
# of the two least eigenvalues of the p regressors' matrix, scaled by d, and a = max(1, √p / 4).
# The relative errors are then
#
#     of a slope                            g u a μ₁ √(2 + μ₂)
#     of the RSS                            g u (d_y + Σ |bᵢ| dᵢ)² / RSS
#     of an RSS taken from the residuals    (g a √μ₁ + 2 p + 12) u √((d_y² + Σ bᵢ² dᵢ²) / RSS)
#
# A kernel need only say what its g is, in `count_roundings`. Needs cholesky.pxi.

cdef double UNIT_ROUNDOFF = ldexp(1, -53)
cdef double MAX_SLOPE_ERROR = 3e-12
cdef double MAX_RSS_ERROR = 1e-8  # sums reach at most a quarter of g, and σ has half of that error
cdef double MAX_RESIDUALS_ERROR = 2e-9

cdef enum:
    VALUE_ROUNDINGS = 4  # each factor of a product is shifted, then weighted
    CENTRING_ROUNDINGS = 4  # for a table that is centred in float64
    MIN_LANE_STEPS = 8  # shorter running sums gain little accuracy, and cost much time
    MIN_PACKS_PER_CARRY = 4
    MAX_ALWAYS_EXACT = 32  # regressors; up to here a solve in double-double costs microseconds

cdef struct Tolerance:
    double of_sums  # the largest g at which the sums can be kept
    double of_rss  # beyond this g, the RSS must be taken from the residuals
    bint covers_solve  # whether slopes from the float64 factor need no refinement


cdef inline Py_ssize_t packs_per_carry(Py_ssize_t pack_rows) noexcept nogil:
    """How many packs are added up in float64 before their sum is carried into double-double."""
    return max(pack_rows // (4 * LANES), <Py_ssize_t> MIN_PACKS_PER_CARRY)


cdef inline Py_ssize_t count_roundings(Py_ssize_t pack_rows, Py_ssize_t n_packs) noexcept nogil:
    """g, for a product that goes down a lane, across the lanes, and into a sum of `n_packs`."""
    cdef int n_folds = 3 if LANES == 8 else 2 if LANES == 4 else 1
    return VALUE_ROUNDINGS + (pack_rows + LANES - 1) // LANES + n_folds + n_packs


cdef inline Py_ssize_t roundings_with_carries(Py_ssize_t pack_rows) noexcept nogil:
    return count_roundings(pack_rows, packs_per_carry(pack_rows))


cdef inline Py_ssize_t solver_roundings(Py_ssize_t n_regressors) noexcept nogil:
    """What a float64 factorisation and back-substitution add to g, unless they are refined."""
    if n_regressors <= MAX_ALWAYS_EXACT:
        return 0
    return min(n_regressors, PANEL_ROWS + n_regressors // LANES)


cdef Py_ssize_t shorter_pack(Py_ssize_t pack_rows, double tolerated) noexcept nogil:
    """The rows of a pack that rounds no more than is tolerated; 0 if none is short enough."""
    while pack_rows >= 2 * MIN_LANE_STEPS * LANES:
        pack_rows //= 2
        if roundings_with_carries(pack_rows) <= tolerated:
            return pack_rows
    return 0


cdef Tolerance tolerance_of(
    const DDMatrix* table, Py_ssize_t n_regressors, const double* squares, const double* factor,
    Py_ssize_t n_roundings, double* work,
) noexcept nogil:
    """μ₂ is estimated only where `n_roundings` would not be tolerated with μ₁ in its place."""
    cdef Py_ssize_t stride = table.width - 1, p = n_regressors
    cdef Cancellation cancelled = cancellation(table, p, squares, factor, work)
    cdef double alike = max(1, sqrt(p) / 4), allowed = MAX_SLOPE_ERROR / UNIT_ROUNDOFF
    cdef double first = inverse_eigenvalue(factor, stride, p, squares, NULL, work), second = first
    if (alike * n_roundings + solver_roundings(p)) * first * sqrt(2 + first) > allowed:
        second = inverse_eigenvalue(factor, stride, p, squares, work, work + p)
    cdef double for_slopes = allowed / (first * sqrt(2 + second))
    cdef double for_rss = MAX_RSS_ERROR / (UNIT_ROUNDOFF * cancelled.of_norms)
    cdef double for_residuals = MAX_RESIDUALS_ERROR / (UNIT_ROUNDOFF * sqrt(cancelled.of_squares))
    for_residuals = (for_residuals - 2 * p - 12) / (alike * sqrt(max(first, 1)))
    return Tolerance(
        min(for_slopes / alike, max(for_rss, for_residuals)),
        for_rss,
        for_slopes >= alike * n_roundings + solver_roundings(p),
    )
