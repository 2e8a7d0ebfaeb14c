"""Moments to coefficients: Cholesky in double-double, with the rules for aliased columns.

Large, well-conditioned problems take the blocked float64 factorisation instead, refined where
its rounding could matter. Everything here is in the table's scaled units, except `coef`.
"""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.math cimport NAN, fabs, ldexp, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from gramfit._core.common.arrays cimport *
from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.backward cimport Candidates, drop_weakest
from gramfit._core.one_fit.cholesky cimport *
from gramfit._core.one_fit.elimination cimport *
from gramfit._core.one_fit.error_bound cimport *
from gramfit._core.one_fit.refinement cimport refine
from gramfit._core.one_fit.table cimport *
from gramfit._core.one_fit.team cimport Team, count_work

cnp.import_array()

# A float64 factor gives the standard errors. This limit keeps 9 digits of them.
cdef double MAX_INVERSE_EIGENVALUE = 4e3
# The solve may add this share to the errors that the sums are allowed; beyond it, it is refined.
cdef double UNREFINED_SHARE = 0.125
cdef double MAX_SOLVED_RSS_ERROR = 2e-9

LIFT = DIAGONAL_LIFT

cdef struct Problem:
    DDMatrix matrix  # the normal equations, in the layout of a table of moments
    DDMatrix factor  # n_regressors × (n_regressors + n_responses); lo is NULL when it is plain
    DDMatrix slopes  # n_regressors × n_responses
    Py_ssize_t n_regressors
    Py_ssize_t n_responses
    double* squares  # of each column in `matrix`
    double* tolerances  # the norm of what rounding may have added to each regressor
    double* penalties  # what ridge added to each regressor's square
    double* sizes  # each regressor's root mean square, in the data's units
    unsigned char* excluded  # NULL, or which regressors are aliased whatever their residual
    double inverse_eigenvalue  # of a float64 factor; 0 where the sums' own test covered it
    bint owns_factor  # false if it came with the sums
    double* work
    Team* team


cdef DDMatrix planes_of(cnp.ndarray array):
    """An array of one plane (plain) or two (high and low parts) as a table."""
    cdef DDMatrix table = DDMatrix(
        doubles(array), NULL, NULL, array.shape[1], array.shape[2], array.shape[2]
    )
    if array.shape[0] == 2:
        table.lo = table.hi + table.height * table.width
    return table


cdef inline double times_power_of_two(double value, int64_t exponent) noexcept nogil:
    return ldexp(value, exponent) if exponent else value


cdef inline double stored_square(const DDMatrix* moments, Py_ssize_t j) noexcept nogil:
    """Column j's uncentred sum of squares."""
    return max(moments.hi[square_at(moments, j)] + moments.hi[0] * moments.hi[j] * moments.hi[j], 0)


cdef void set_up(
    Problem* problem, const DDMatrix* moments, bint intercept, double ridge,
    const double* penalties, const double* roundings,
) noexcept nogil:
    """Form the normal equations. `matrix` is a copy of the moments if it needs changing."""
    cdef DDMatrix* matrix = &problem.matrix
    cdef Py_ssize_t j, at
    cdef double norm, penalty, per_row = 1 / sqrt(moments.hi[0])
    if not intercept:
        subtract_outer(matrix, dd_scale(get(moments, 0), -1), moments.hi, moments.lo)
    for j in range(1, matrix.width):
        at = square_at(matrix, j)
        if j <= problem.n_regressors:
            norm = sqrt(stored_square(moments, j))
            problem.sizes[j - 1] = times_power_of_two(norm * per_row, moments.exponents[j])
            penalty = penalties[j - 1] if penalties else 0
            if ridge:
                penalty = ldexp(ridge, -2 * (moments.exponents[0] + moments.exponents[j]))
                penalty = min(penalty, ldexp(1, 900))
            if penalty:
                put(matrix, at, dd_add(get(matrix, at), dd_of(penalty, 0)))
                norm = 0  # a penalised column has a coefficient however it was rounded
            problem.penalties[j - 1] = penalty
            problem.tolerances[j - 1] = alias_tolerance(
                roundings[j - 1] if roundings else FLOAT64_ROUNDING,
                norm, sqrt(max(matrix.hi[at], 0)),
            )
        problem.squares[j - 1] = max(matrix.hi[at], 0)


cdef bint is_far_from_aliasing(const Problem* problem) noexcept nogil:
    """Whether no column can be aliased, given that the matrix is well-conditioned."""
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(problem.n_regressors):
        total += problem.tolerances[j] * problem.tolerances[j] / problem.squares[j]
    return total * MAX_INVERSE_EIGENVALUE < 0.01  # false for the NaN of a constant column


cdef inline PlainFactor plain_factor(const Problem* problem) noexcept nogil:
    return PlainFactor(
        problem.factor.hi, problem.n_regressors, problem.factor.width, problem.squares, problem.work
    )


cdef int factorise_plainly(Problem* problem) except -1 nogil:
    """Fill a float64 factor. False if it would not be accurate enough."""
    cdef PlainFactor factor = plain_factor(problem)
    if not factorise(&factor, &problem.matrix, False, problem.team):
        return False
    problem.inverse_eigenvalue = inverse_eigenvalue(&factor, NULL, problem.work)
    return problem.inverse_eigenvalue <= MAX_INVERSE_EIGENVALUE


cdef inline void scale_row(double* hi, double* lo, Py_ssize_t n, dd divisor) noexcept nogil:
    cdef dd reciprocal = dd_div(dd_of(1, 0), divisor), entry
    cdef Py_ssize_t j
    for j in range(n):
        entry = dd_mul(dd_of(hi[j], lo[j]), reciprocal)
        hi[j], lo[j] = entry.hi, entry.lo


cdef double finish_pivot(Problem* problem, Py_ssize_t i, double* slopes) noexcept nogil:
    """Scale row i of the factor and of its inverse, or zero both if column i is aliased.

    `slopes` holds minus the column's slopes on those before it, and becomes row i of R⁻ᵀ. Returns
    that row's square, with the columns at unit length.
    """
    cdef DDMatrix* factor = &problem.factor
    cdef Py_ssize_t at = i * factor.width + i, n = factor.width - i, j
    cdef double noise = 0, square
    slopes[i] = 1
    for j in range(i + 1):
        noise += fabs(slopes[j]) * problem.tolerances[j]
    cdef bint is_independent = factor.hi[at] > noise * noise
    if is_independent and problem.excluded and problem.excluded[i]:
        is_independent = False
        for j in range(i):  # what it shares with earlier columns is chance: it counts as zeros
            put(factor, j * factor.width + i, dd_of(0, 0))
    if not is_independent:
        memset(factor.hi + at, 0, n * sizeof(double))
        memset(factor.lo + at, 0, n * sizeof(double))
        memset(slopes, 0, (i + 1) * sizeof(double))
        return 0
    square = scaled_square(slopes, problem.squares, i + 1) / factor.hi[at]
    cdef dd pivot = dd_sqrt(get(factor, at))
    put(factor, at, pivot)
    scale_row(factor.hi + at + 1, factor.lo + at + 1, n - 1, pivot)
    for j in range(i + 1):
        slopes[j] /= pivot.hi
    return square


cdef double factorise_exactly(Problem* problem, double* zeros) except -1 nogil:
    """Fill the factor, leaving zeros for an aliased column.

    The same steps turn an identity matrix into R⁻ᵀ, in a square of `zeros`, which gives the rule
    on aliasing its slopes. Returns the Frobenius norm of R⁻¹ with the columns at unit length.
    """
    cdef DDMatrix* factor = &problem.factor
    cdef Py_ssize_t p = problem.n_regressors, width = factor.width, i, at, source
    cdef DDMatrix inverse = DDMatrix(zeros, NULL, NULL, p, p, p)
    cdef Elimination of_factor = Elimination(factor, UPPER, factor, 0, 0, 0, 0)
    cdef Elimination of_inverse = Elimination(&inverse, LOWER, factor, 0, 0, 0, 0)
    cdef double inverse_square = 0
    for i in range(p):
        at, source = i * width + i, square_at(&problem.matrix, i + 1)
        memcpy(factor.hi + at, problem.matrix.hi + source, (width - i) * sizeof(double))
        memcpy(factor.lo + at, problem.matrix.lo + source, (width - i) * sizeof(double))
    while of_factor.stop < p:
        of_factor.start = of_inverse.start = of_factor.stop
        of_factor.stop = of_inverse.stop = min(of_factor.start + FINISHED_ROWS, p)
        for i in range(of_factor.start, of_factor.stop):
            eliminate(&of_factor, i, of_factor.start, i, 0, width)
            eliminate(&of_inverse, i, of_factor.start, i, 0, i)
            inverse_square += finish_pivot(problem, i, inverse.hi + i * p)
        eliminate_from_others(&of_factor, of_factor.stop, p, problem.team)
        eliminate_from_others(&of_inverse, of_factor.stop, p, problem.team)
    return sqrt(inverse_square)


cdef list negligible_columns(
    const Problem* problem, const DDMatrix* moments, const double* roundings
):
    """The regressors that are small enough to be only rounding, or None."""
    cdef double largest = 0, limit, stored
    cdef Py_ssize_t j
    cdef list found = None
    for j in range(problem.n_regressors):
        largest = max(largest, problem.sizes[j])
    for j in range(problem.n_regressors):
        limit = negligible_size(roundings[j] if roundings else FLOAT64_ROUNDING, min(largest, 1))
        if MIN_ROUNDING_ALONE <= problem.sizes[j] <= MAX_NEGLIGIBLE_SHARE:
            limit, stored = max(limit, MAX_ROUNDING_ALONE), stored_square(moments, 1 + j)
            stored = ldexp(stored, 2 * (moments.exponents[0] + moments.exponents[1 + j]))
            if stored < 1 and fabs(past_32_bits(stored)) <= GRAIN_RESOLUTION * stored:
                limit = MAX_NEGLIGIBLE_SHARE
        if MIN_ROUNDING_SIZE <= problem.sizes[j] <= limit and problem.squares[j]:
            found = found or []
            found.append(j)
    return found


cdef Problem reordered(const Problem* problem, const int64_t* order, list keep_alive) except *:
    """The same problem with its regressors and responses in this order, and a factor of zeros."""
    cdef Problem other = problem[0]
    cdef const DDMatrix* matrix = &problem.matrix
    cdef Py_ssize_t p = problem.n_regressors, width = matrix.width - 1, i, j, at
    other.matrix.hi = scratch(keep_alive, 2 * matrix.height * matrix.width)
    other.matrix.lo = other.matrix.hi + matrix.height * matrix.width
    other.squares, other.tolerances = scratch(keep_alive, p), scratch(keep_alive, p)
    keep_alive.append(new_zeros(3, 2, p, width))
    other.factor = planes_of(keep_alive[len(keep_alive) - 1])
    for i in range(p):
        other.squares[i] = problem.squares[order[i]]
        other.tolerances[i] = problem.tolerances[order[i]]
        for j in range(i, width):
            at = (1 + min(order[i], order[j])) * matrix.stride + 1 + max(order[i], order[j])
            put(&other.matrix, (1 + i) * matrix.stride + 1 + j, get(matrix, at))
    return other


cdef cnp.ndarray only_rounding(
    const Problem* problem, const DDMatrix* moments, list negligible, Py_ssize_t df_total
):
    """A mask of the negligible regressors that have no clear effect, or None if all have one.

    They are judged after all the others, so that none takes the place of a real column.
    """
    cdef Py_ssize_t p = problem.n_regressors, m = problem.n_responses, count = len(negligible)
    cdef Py_ssize_t first = p - count, i, j, r
    cdef dd residual, effect
    order = np.concatenate([np.delete(np.arange(p), negligible), negligible, np.arange(p, p + m)])
    keep_alive = []
    cdef Problem trial = reordered(problem, integers(order), keep_alive)
    inverse = new_zeros(2, p, p)
    cdef double* inverse_data = doubles(inverse)
    with nogil:
        factorise_exactly(&trial, inverse_data)
    inverse = inverse[first:, first:].T.copy()
    cdef Candidates fit = Candidates(
        count, m, df_total, doubles(inverse), scratch(keep_alive, m * count),
        scratch(keep_alive, m), problem.squares + p, scratch(keep_alive, m),
    )
    for i in range(p):
        fit.df -= factor_entry(&trial.factor, i, i).hi != 0
    for r in range(m):
        residual = get(&problem.matrix, square_at(&problem.matrix, 1 + p + r))
        for i in range(p):
            effect = factor_entry(&trial.factor, i, p + r)
            residual = dd_sub_product(residual, effect, effect)
        for j in range(count):
            fit.effects[r * count + j] = factor_entry(&trial.factor, first + j, p + r).hi
        fit.residuals[r], fit.stored[r] = max(residual.hi, 0), stored_square(moments, 1 + p + r)
    while drop_weakest(&fit):
        count_work(problem.team, count * count * (m + 3))
    excluded = np.zeros(p, bool)
    excluded[negligible] = ~inverse.any(axis=1)
    return excluded if excluded.any() else None


cdef double largest_singular_value(const Problem* problem) noexcept nogil:
    """A close lower bound, for the kept columns at unit length: R's longest row."""
    cdef const double* row
    cdef double longest = 1, total
    cdef Py_ssize_t stride = problem.factor.width, i, j
    for i in range(problem.n_regressors):
        row = problem.factor.hi + i * stride
        total = 0
        for j in range(i, problem.n_regressors):
            if problem.factor.hi[j * stride + j] != 0:
                total += row[j] * row[j] / problem.squares[j]
        longest = max(longest, total)
    return sqrt(longest)


cdef int back_substitute_rows(
    const DDMatrix* factor, DDMatrix* x, Shape shape, Team* team
) except -1 nogil:
    """x = R⁻¹x in the factor's precision, with zeros for aliased rows. `shape` describes x."""
    cdef Elimination job = Elimination(x, shape, factor, x.height, x.height, 0, 0)
    cdef Py_ssize_t i, at, n
    while job.start > 0:
        job.start, job.stop = max(job.start - FINISHED_ROWS, 0), job.start
        for i in reversed(range(job.start, job.stop)):
            n = x.width - i if shape == UPPER else x.width
            at = (i + 1) * x.width - n
            if factor.hi[i * factor.width + i] == 0:
                memset(x.hi + at, 0, n * sizeof(double))
                memset(x.lo + at, 0, n * sizeof(double))
            else:
                eliminate(&job, i, i + 1, job.stop, 0, x.width)
                scale_row(x.hi + at, x.lo + at, n, factor_entry(factor, i, i))
        eliminate_from_others(&job, 0, job.start, team)
    return 0


cdef int find_slopes(Problem* problem) except -1 nogil:
    cdef DDMatrix* factor = &problem.factor
    cdef DDMatrix* slopes = &problem.slopes
    cdef Py_ssize_t p = problem.n_regressors, m = problem.n_responses, i, r
    cdef PlainFactor plain = plain_factor(problem)
    if not factor.lo:
        for r in range(m):
            regress_column(&plain, p + r, problem.work)
            for i in range(p):
                slopes.hi[i * m + r] = problem.work[i]
        return 0
    for i in range(p):
        for r in range(m):
            put(slopes, i * m + r, get(factor, i * factor.width + p + r))
    return back_substitute_rows(factor, slopes, FULL, problem.team)


cdef bint needs_refining(
    const Problem* problem, const DDMatrix* moments, Py_ssize_t r, double explained
) noexcept nogil:
    """Apply the bounds of error_bound.pxd to the rounding of a float64 solve."""
    cdef Py_ssize_t p = problem.n_regressors, i
    cdef double size = problem.squares[p + r], residual = size - explained, slope
    cdef double error = solver_roundings(p) * UNIT_ROUNDOFF / UNREFINED_SHARE
    for i in range(p):
        slope = problem.slopes.hi[i * problem.n_responses + r]
        size += slope * slope * problem.squares[i]
        residual -= slope * slope * problem.penalties[i]
    cdef double terms = sqrt(size / moments.hi[square_at(moments, 1 + p + r)])
    return (
        error * problem.inverse_eigenvalue * terms > MAX_SLOPE_ERROR
        or error * size > MAX_SOLVED_RSS_ERROR * residual
    )


cdef dd explain(Problem* problem, const DDMatrix* moments, Py_ssize_t r) noexcept nogil:
    """By how much response r's slopes lower the cost. Refines them if they need it."""
    cdef Py_ssize_t p = problem.n_regressors, i
    cdef dd explained = dd_of(0, 0), effect
    for i in range(p):
        effect = factor_entry(&problem.factor, i, p + r)
        explained = dd_add_product(explained, effect, effect)
    if problem.factor.lo or not needs_refining(problem, moments, r, explained.hi):
        return explained
    cdef PlainFactor factor = plain_factor(problem)
    explained = refine(&problem.matrix, &factor, &problem.slopes, r)
    if problem.owns_factor:  # the effects have the error that the slopes had
        for i in range(p):
            problem.work[i] = problem.slopes.hi[i * problem.n_responses + r]
            factor_row(&factor, i)[p + r] = 0
        add_effects(&factor, p + r, problem.work)
    return explained


cdef double clear_unresolved(Problem* problem, Py_ssize_t r) noexcept nogil:
    """Zero the slopes that are only the solver's error. Returns the size of all the terms."""
    cdef DDMatrix* slopes = &problem.slopes
    cdef Py_ssize_t p = problem.n_regressors, i
    cdef double* terms = problem.work
    cdef double size = sqrt(problem.squares[p + r])
    for i in range(p):
        terms[i] = fabs(slopes.hi[i * slopes.width + r]) * sqrt(problem.squares[i])
        size += terms[i]
    for i in range(p):
        if terms[i] <= ZERO_RESOLUTION * size and not problem.penalties[i]:
            put(slopes, i * slopes.width + r, dd_of(0, 0))
    return size


cdef void write_squares(Problem* problem, Py_ssize_t r, dd explained, double* out) noexcept nogil:
    """Response r's residual, explained and total sums of squares."""
    cdef Py_ssize_t p = problem.n_regressors, m = problem.n_responses, i
    cdef dd total = get(&problem.matrix, square_at(&problem.matrix, 1 + p + r))
    cdef double size = clear_unresolved(problem, r)
    cdef dd slope, penalty
    for i in range(p):
        if problem.penalties[i]:  # the cost includes the penalty
            slope, penalty = get(&problem.slopes, i * m + r), dd_of(problem.penalties[i], 0)
            explained = dd_add_product(explained, dd_mul(slope, penalty), slope)
    cdef double residual = dd_sub(total, explained).hi
    if residual <= (RESIDUAL_RESOLUTION * size) ** 2:
        residual, explained = 0, total
    out[r], out[m + r], out[2 * m + r] = residual, explained.hi, total.hi


cdef void write_coefficients(
    Problem* problem, const DDMatrix* moments, bint intercept, Py_ssize_t r, double* out
) noexcept nogil:
    """Response r's coefficients, in the data's units."""
    cdef Py_ssize_t p = problem.n_regressors, m = problem.n_responses, i
    cdef int64_t unit = moments.exponents[1 + p + r]
    cdef dd level = get(moments, 1 + p + r), slope
    cdef double size = fabs(level.hi), value
    for i in range(p):
        slope = get(&problem.slopes, i * m + r)
        level = dd_sub_product(level, slope, get(moments, 1 + i))
        size += fabs(slope.hi * moments.hi[1 + i])
        value = times_power_of_two(slope.hi, unit - moments.exponents[1 + i])
        out[(intercept + i) * m + r] = value if factor_entry(&problem.factor, i, i).hi else NAN
    if intercept and fabs(level.hi) > ZERO_RESOLUTION * size:
        out[r] = times_power_of_two(level.hi, unit)


def solve(
    sums, *, Py_ssize_t n_responses, bint intercept, ridge, cnp.ndarray roundings,
    cnp.ndarray excluded, cnp.ndarray tolerances, checkpoint, together, Py_ssize_t threads,
):
    """Regress the last columns of some `Sums` on the others.

    `ridge` is a number, or an array of what to add to each regressor's square in scaled units.
    `excluded` is None, or a mask of regressors to alias in place of those found to be only
    rounding. `tolerances` is None, or those of the columns before others were eliminated from them.
    `checkpoint` and `together` are as one_fit/team.pxd describes. Returns (coef, slopes, squares,
    factor, means, condition), as gramfit.estimators.solution.Solution describes them.
    """
    cdef cnp.ndarray entries = sums.table, exponents = sums.exponents, factor = sums.factor
    cdef Team team = Team(<PyObject*> checkpoint, <PyObject*> together, threads, 0, 0)
    cdef DDMatrix moments = table_of(entries, exponents)
    cdef Py_ssize_t width = moments.width - 1, p = width - n_responses, r
    if not 0 <= p < full_rows(&moments) or (roundings is not None and roundings.shape[0] < p):
        raise ValueError("the table does not hold this regression")
    cdef Problem problem
    keep_alive = []
    problem.n_regressors, problem.n_responses = p, n_responses
    problem.team = &team
    problem.work = scratch(keep_alive, cholesky_work_size(p, width) + 4 * width)
    problem.squares = problem.work + cholesky_work_size(p, width)
    problem.tolerances = problem.squares + width
    problem.penalties = problem.tolerances + width
    problem.sizes, problem.excluded = problem.penalties + width, NULL
    cdef const double* penalties = NULL
    if isinstance(ridge, cnp.ndarray):
        keep_alive.append(ridge.reshape(p))
        penalties, ridge = doubles(keep_alive[len(keep_alive) - 1]), 0.0
    cdef bint is_penalised = penalties != NULL or ridge != 0
    if is_penalised or not intercept:
        entries, factor = entries.copy(), None
    problem.matrix = table_of(entries, exponents)
    cdef const double* rounding_data = NULL if roundings is None else doubles(roundings)
    set_up(&problem, &moments, intercept, ridge, penalties, rounding_data)
    if tolerances is not None:
        tolerances = tolerances.reshape(p)
        problem.tolerances = doubles(tolerances)
    elif excluded is None and n_responses and not is_penalised:  # which keeps such slopes small
        negligible = negligible_columns(&problem, &moments, rounding_data)
        if negligible is not None:
            excluded = only_rounding(&problem, &moments, negligible, sums.n - intercept)
    if excluded is not None and excluded.any():
        excluded = np.ascontiguousarray(excluded, bool).reshape(p)
        problem.excluded = <unsigned char*> cnp.PyArray_DATA(excluded)

    cdef bint plain = p > MAX_ALWAYS_EXACT and not problem.excluded and tolerances is None
    plain = plain and is_far_from_aliasing(&problem)
    cdef double* matrix = NULL
    cdef PlainFactor given
    problem.inverse_eigenvalue = 0
    problem.owns_factor = factor is None or factor.shape[1] != p or factor.shape[2] != width
    if plain and problem.owns_factor:
        factor = new_planes(1, p, width)
        problem.factor = planes_of(factor)
        with nogil:
            plain = factorise_plainly(&problem)
    if not plain:
        factor, inverse = new_zeros(3, 2, p, width), new_zeros(2, p, p)
        matrix = doubles(inverse)
    coef, slopes = new_zeros(2, intercept + p, n_responses), new_zeros(3, 2, p, n_responses)
    squares, means = new_zeros(2, 3, n_responses), new_zeros(2, 2, moments.width)
    problem.factor, problem.slopes = planes_of(factor), planes_of(slopes)
    cdef double* coef_data = doubles(coef)
    cdef double* squares_data = doubles(squares)
    cdef double condition = sqrt(MAX_INVERSE_EIGENVALUE)
    cdef size_t means_size = (moments.width if intercept else 1) * sizeof(double)
    memcpy(doubles(means), moments.hi, means_size)
    memcpy(doubles(means) + moments.width, moments.lo, means_size)
    with nogil:
        if not plain:
            condition = factorise_exactly(&problem, matrix) * largest_singular_value(&problem)
        elif not problem.owns_factor and p >= MIN_ALWAYS_REUSED:
            given = plain_factor(&problem)
            problem.inverse_eigenvalue = inverse_eigenvalue(&given, NULL, problem.work)
        find_slopes(&problem)
        for r in range(n_responses):
            write_squares(&problem, r, explain(&problem, &moments, r), squares_data)
            write_coefficients(&problem, &moments, intercept, r, coef_data)
    return coef, slopes, squares, factor, means, condition


cdef class ColumnRules:
    """The steps of `solve` that need only each column's mean and square, for another solver.

    `table` need have only those two rows. `products` is the table of the normal equations.
    """

    cdef readonly cnp.ndarray products, squares, tolerances
    cdef readonly bint has_negligible
    cdef Problem problem
    cdef DDMatrix moments
    cdef bint intercept
    cdef list keep_alive

    def __init__(
        self, cnp.ndarray table, Py_ssize_t n_responses, bint intercept, cnp.ndarray roundings,
        cnp.ndarray exponents,
    ):
        cdef Py_ssize_t width = table.shape[2] - 1, p = width - n_responses
        if not 0 <= p <= width or (roundings is not None and roundings.shape[0] < p):
            raise ValueError("the table does not hold this regression")
        cdef const double* rounding_data = NULL if roundings is None else doubles(roundings)
        cdef Problem* problem = &self.problem
        self.products = table if intercept else table.copy()
        self.keep_alive, self.intercept = [table, exponents], intercept
        self.moments = table_of(table, exponents)
        problem.matrix = table_of(self.products, exponents)
        self.squares, self.tolerances = new_zeros(1, width), new_zeros(1, p)
        problem.n_regressors, problem.n_responses = p, n_responses
        problem.squares, problem.tolerances = doubles(self.squares), doubles(self.tolerances)
        problem.work = scratch(self.keep_alive, 3 * p)
        problem.penalties, problem.sizes = problem.work + p, problem.work + 2 * p
        set_up(problem, &self.moments, intercept, 0, NULL, rounding_data)
        self.has_negligible = negligible_columns(problem, &self.moments, rounding_data) is not None

    def finish(self, cnp.ndarray slopes, rss, kept):
        """(coef, squares), as `solve` gives them. Slopes that are only rounding become 0."""
        cdef Problem* problem = &self.problem
        cdef Py_ssize_t p = problem.n_regressors, m = problem.n_responses, r
        cdef cnp.ndarray pivots = kept.astype(np.float64).reshape(p)
        problem.factor = DDMatrix(doubles(pivots), NULL, NULL, p, 0, 0)  # only its diagonal is read
        slopes = slopes.reshape(2, p, m)
        problem.slopes = planes_of(slopes)
        coef, squares = new_zeros(2, self.intercept + p, m), new_zeros(2, 3, m)
        cdef dd total
        for r in range(m):
            total = get(&problem.matrix, square_at(&problem.matrix, 1 + p + r))
            write_squares(problem, r, dd_sub(total, dd_of(rss[r], 0)), doubles(squares))
            write_coefficients(problem, &self.moments, self.intercept, r, doubles(coef))
        return coef, squares


def count_kept(cnp.ndarray factor not None):
    """How many regressors are not aliased. NumPy's count would take a twentieth of a small fit."""
    if cnp.PyArray_TYPE(factor) != cnp.NPY_FLOAT64 or factor.ndim != 3 or not factor.shape[0]:
        raise TypeError("expected the planes of a float64 factor")
    cdef Py_ssize_t count = 0, i
    for i in range(min(factor.shape[1], factor.shape[2])):
        count += (<const double*> cnp.PyArray_GETPTR3(factor, 0, i, i))[0] != 0
    return count


def check_signals():
    PyErr_CheckSignals()


def invert(cnp.ndarray factor):
    """R⁻¹, as high and low parts, with zeros in the rows and columns of aliased regressors."""
    cdef DDMatrix triangle = planes_of(factor)
    inverse = new_zeros(3, 2, triangle.height, triangle.height)
    cdef DDMatrix x = planes_of(inverse)
    checkpoint = check_signals
    cdef Team team = Team(<PyObject*> checkpoint, NULL, n_threads=1, member=0, work_done=0)
    cdef Py_ssize_t i
    with nogil:
        for i in range(x.height):
            x.hi[i * x.width + i] = 1
        back_substitute_rows(&triangle, &x, UPPER, &team)
    return inverse


def divide(cnp.ndarray factor, cnp.ndarray values):
    """values = R⁻¹ values, as high and low parts, with zeros in the rows of aliased regressors."""
    cdef DDMatrix triangle = planes_of(factor), x = planes_of(values)
    if not x.lo or x.height != triangle.height:
        raise ValueError("the values do not match the factor")
    checkpoint = check_signals
    cdef Team team = Team(<PyObject*> checkpoint, NULL, n_threads=1, member=0, work_done=0)
    with nogil:
        back_substitute_rows(&triangle, &x, FULL, &team)
