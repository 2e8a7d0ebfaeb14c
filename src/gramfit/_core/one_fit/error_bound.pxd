# The error bound that decides whether plain sums are kept. docs/accuracy.md derives it.
#
# If no product is rounded more than g times on its way into the table, entry (i, j) is off by at
# most g u dᵢ dⱼ, with u = 2⁻⁵³ and d the norms of the shifted columns. Let μ₁ ≥ μ₂ be the inverses
# of the two least eigenvalues of the p regressors' matrix, scaled by d, and a = max(1, √p / 4).
# The relative errors are then
#
#     of a slope    g u a μ₁ √(2 + μ₂ + Σ cᵢ² dᵢ² / TSS)
#     of the RSS    g u (d_y + Σ |bᵢ| dᵢ)² / RSS
#
# where c is the pilot fit, if there is one; y and b are then its residuals and their slopes.

from libc.math cimport INFINITY, fabs, sqrt


from gramfit._core.one_fit.cholesky cimport *
from gramfit._core.one_fit.tiles cimport PACK_ROWS
from gramfit._core.vector cimport LANES

cdef extern from *:
    const double UNIT_ROUNDOFF "0x1p-53"
    const double MAX_SLOPE_ERROR "3e-12"
    const double MAX_RSS_ERROR "1e-8"  # sums reach a quarter of g, and σ has half of that error

cdef enum:
    VALUE_ROUNDINGS = 4  # each factor of a product is shifted, then weighted
    CENTRING_ROUNDINGS = 4  # of a matrix that is centred in float64, to be factorised
    MIN_RUN_STEPS = 8  # shorter running sums gain little accuracy, and cost much time
    MAX_RUN_STEPS = 64
    MIN_RUNS_PER_CARRY = 8
    MIN_ALWAYS_REUSED = 256  # regressors; from here the solver takes any factor, and refines
    MAX_ALWAYS_EXACT = 32  # regressors; up to here a solve in double-double costs microseconds

cdef struct Tolerance:  # the largest g that each figure allows
    double of_slopes
    double of_rss
    double of_solved_slopes  # if they come from the float64 factor, unrefined


cdef inline Py_ssize_t runs_per_carry(Py_ssize_t run_rows) noexcept nogil:
    """How many running sums are added up in float64 before that is carried into double-double."""
    return max(run_rows // (4 * LANES), <Py_ssize_t> MIN_RUNS_PER_CARRY)


cdef inline Py_ssize_t count_roundings(Py_ssize_t run_rows) noexcept nogil:
    """g, for a product that goes down a lane, across the lanes, and into a sum of runs."""
    cdef int n_folds = 3 if LANES == 8 else 2 if LANES == 4 else 1
    return VALUE_ROUNDINGS + run_rows // LANES + n_folds + runs_per_carry(run_rows)


cdef inline Py_ssize_t solver_roundings(Py_ssize_t n_regressors) noexcept nogil:
    """What a float64 factorisation and back-substitution add to g, unless they are refined."""
    if n_regressors <= MAX_ALWAYS_EXACT:
        return 0
    return CENTRING_ROUNDINGS + min(n_regressors, PANEL_ROWS + n_regressors // LANES)


cdef inline Py_ssize_t shorten_run(Py_ssize_t run_rows, double tolerated) noexcept nogil:
    """The longest run that rounds no more than is tolerated, or else the shortest of all."""
    cdef Py_ssize_t shortest = max(<int> MIN_RUN_STEPS * LANES, <int> PACK_ROWS // 8)
    while run_rows > shortest and count_roundings(run_rows) > tolerated:
        run_rows //= 2
    return run_rows


cdef inline double tolerance_of_rss(
    const PlainFactor* factor, Py_ssize_t column, const double* slopes, double rss
) noexcept nogil:
    cdef double norms = sqrt(factor.squares[column])
    cdef Py_ssize_t i
    for i in range(factor.n_regressors):
        norms += sqrt(factor.squares[i]) * fabs(slopes[i])
    return MAX_RSS_ERROR * rss / (UNIT_ROUNDOFF * norms * norms) if norms else INFINITY


cdef inline double alike_factor(Py_ssize_t n_regressors) noexcept nogil:
    return max(1, sqrt(n_regressors) / 4)


cdef inline double allowed_for_slopes(double first, double second) noexcept nogil:
    """The largest g a, given μ₁, and μ₂ with any pilot's term."""
    return MAX_SLOPE_ERROR / (UNIT_ROUNDOFF * first * sqrt(2 + second))


cdef inline double largest_cosine(Py_ssize_t n_regressors) noexcept nogil:
    """The most between two regressors that even the shortest runs allow, as μ₁ ≥ 1 / (1 - |c|)."""
    cdef Py_ssize_t fewest = count_roundings(shorten_run(PACK_ROWS, 0))
    return 1 - fewest * alike_factor(n_regressors) / allowed_for_slopes(1, 1)


cdef inline void set_tolerance_of_slopes(
    Tolerance* tolerance, const PlainFactor* factor, double pilot_size, Py_ssize_t n_roundings
) noexcept nogil:
    """μ₂ is estimated only where `n_roundings` would not be tolerated with μ₁ in its place."""
    cdef Py_ssize_t p = factor.n_regressors
    cdef double first = inverse_eigenvalue(factor, NULL, factor.work)
    cdef double allowed = allowed_for_slopes(first, first + pilot_size), second
    if alike_factor(p) * n_roundings + solver_roundings(p) > allowed:
        second = inverse_eigenvalue(factor, factor.work, factor.work + p)
        allowed = allowed_for_slopes(first, second + pilot_size)
    tolerance.of_slopes = allowed / alike_factor(p)
    tolerance.of_solved_slopes = (allowed - solver_roundings(p)) / alike_factor(p)


cdef inline double sample_shrinkage(Py_ssize_t n_columns, Py_ssize_t n_rows) noexcept nogil:
    """The most by which sampling lowers a least eigenvalue, by the law of Marchenko and Pastur."""
    cdef double root = 1 - sqrt(<double> n_columns / n_rows)
    return root * root
