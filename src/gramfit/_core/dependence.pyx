"""How aliased columns depend on the kept ones, and the least-norm solution that follows.

With the kept columns first, X = X₁ [I B] and B = R₁₁⁻¹ R₁₂. If w solves the problem on X₁ alone,
every (u, v) with u + B v = w fits as well, and the shortest has v = Bᵀu.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from gramfit._core.common.arrays cimport doubles, new_zeros, scratch
from gramfit._core.common.scalar_math cimport FLOAT64_ROUNDING, alias_tolerance

cnp.import_array()

cdef enum:
    ROWS_BETWEEN_SIGNALS = 64

cdef double MAX_MULTIPLE = 30  # in B, for the equations of the least norm to be well-conditioned
cdef double MIN_REMAINDER = 1e-14  # a difference below this share of its terms is their rounding


cdef struct Tableau:  # the equations u + B v = w
    Py_ssize_t rank
    Py_ssize_t n_aliased
    Py_ssize_t n_responses
    Py_ssize_t width  # n_aliased + n_responses
    int64_t* order  # the column of X behind each of u, then each of v
    double* entries  # rank × width: [B | w]
    double* work


cdef int open_tableau(Tableau* tableau, Py_ssize_t p, Py_ssize_t m, list keep_alive) except -1:
    """Make room for any rank."""
    cdef Py_ssize_t most_multiples = p * p // 4
    tableau.n_responses = m
    tableau.order = <int64_t*> scratch(keep_alive, 2 * p + 3 * most_multiples + 3 * p * m)
    tableau.entries = <double*> (tableau.order + p)
    tableau.work = tableau.entries + most_multiples + p * m
    return 0


cdef void sort_columns(
    Tableau* tableau, const double* triangle, Py_ssize_t p, Py_ssize_t stride
) noexcept nogil:
    """Put the kept columns first. R has a row of zeros for each of the others."""
    cdef Py_ssize_t rank = 0, n_aliased = 0, j
    for j in range(p):
        if triangle[j * stride + j]:
            tableau.order[rank] = j
            rank += 1
    for j in range(p):
        if not triangle[j * stride + j]:
            tableau.order[rank + n_aliased] = j
            n_aliased += 1
    tableau.rank, tableau.n_aliased = rank, n_aliased
    tableau.width = n_aliased + tableau.n_responses


cdef inline void add_multiple(
    double* values, double factor, const double* other, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        values[j] += factor * other[j]


cdef inline void divide(double* values, double divisor, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        values[j] /= divisor


cdef inline int check_signals(Py_ssize_t row) except -1 nogil:
    if row % ROWS_BETWEEN_SIGNALS == ROWS_BETWEEN_SIGNALS - 1:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef int find_multiples(
    Tableau* tableau, const double* triangle, Py_ssize_t stride, const double* norms,
    const double* tolerances,
) except -1 nogil:
    """B, by back-substitution. `tolerances` bound each column's rounding, in the units of `norms`.

    A term that is lost in the rounding becomes 0: it would tie together unrelated columns whose
    units lie far apart.
    """
    cdef Py_ssize_t rank = tableau.rank, k = tableau.n_aliased, width = tableau.width, i, j
    cdef const int64_t* order = tableau.order
    cdef double* noise = tableau.work
    cdef const double* source
    cdef double* row
    for j in range(k):
        noise[j] = tolerances[order[rank + j]]
    for i in reversed(range(rank)):
        check_signals(i * (k > 1))
        source, row = triangle + order[i] * stride, tableau.entries + i * width
        for j in range(k):
            row[j] = source[order[rank + j]]
        for j in range(i + 1, rank):
            add_multiple(row, -source[order[j]], tableau.entries + j * width, k)
        divide(row, source[order[i]], k)
        for j in range(k):
            noise[j] += tolerances[order[i]] * fabs(row[j])
    for i in range(rank):
        row = tableau.entries + i * width
        for j in range(k):
            if fabs(row[j]) * norms[order[i]] <= noise[j]:
                row[j] = 0
    return 0


cdef bint exchange_largest(Tableau* tableau) noexcept nogil:
    """A Gauss-Jordan step, which puts a large column in the place of a small one if B needs it."""
    cdef Py_ssize_t width = tableau.width, top = -1, left = 0, i, j
    cdef double pivot = MAX_MULTIPLE, factor, change, rest
    cdef double* row
    for i in range(tableau.rank):
        for j in range(tableau.n_aliased):
            if fabs(pivot) < fabs(tableau.entries[i * width + j]) < INFINITY:
                pivot, top, left = tableau.entries[i * width + j], i, j
    if top < 0:
        return False
    cdef double* pivot_row = tableau.entries + top * width
    pivot_row[left] = 1
    divide(pivot_row, pivot, width)
    for i in range(tableau.rank):
        if i != top:
            row = tableau.entries + i * width
            factor, row[left] = row[left], 0
            for j in range(width):
                change = factor * pivot_row[j]
                rest = row[j] - change
                row[j] = rest if fabs(rest) > MIN_REMAINDER * fabs(change) else 0
    left += tableau.rank
    tableau.order[top], tableau.order[left] = tableau.order[left], tableau.order[top]
    return True


cdef int factorise_smaller_side(const Tableau* tableau, double* factor) except -1 nogil:
    """The upper Cholesky factor of I + BᵀB or of I + B Bᵀ, whichever is smaller."""
    cdef Py_ssize_t rank = tableau.rank, k = tableau.n_aliased, n = min(rank, k), i, j
    cdef const double* tall = tableau.entries
    cdef Py_ssize_t stride = tableau.width
    cdef double* row
    if k > rank:
        for i in range(rank):
            for j in range(k):
                factor[n * n + j * n + i] = tableau.entries[i * stride + j]
        tall, stride = factor + n * n, n
    for i in range(n):
        check_signals(i)
        row = factor + i * n + i
        memset(row, 0, (n - i) * sizeof(double))
        row[0] = 1
        for j in range(max(rank, k)):
            add_multiple(row, tall[j * stride + i], tall + j * stride + i, n - i)
        for j in range(i):
            add_multiple(row, -factor[j * n + i], factor + j * n + i, n - i)
        divide(row, sqrt(row[0]), n - i)
    return 0


cdef void substitute(const double* factor, Py_ssize_t n, double* x, Py_ssize_t m) noexcept nogil:
    """x = (RᵀR)⁻¹ x, for m columns."""
    cdef Py_ssize_t i, j
    for i in range(n):
        divide(x + i * m, factor[i * n + i], m)
        for j in range(i + 1, n):
            add_multiple(x + j * m, -factor[i * n + j], x + i * m, m)
    for i in reversed(range(n)):
        for j in range(i + 1, n):
            add_multiple(x + i * m, -factor[i * n + j], x + j * m, m)
        divide(x + i * m, factor[i * n + i], m)


cdef void u_from_v(const Tableau* tableau, const double* v, double* u) noexcept nogil:
    """u = w - B v."""
    cdef Py_ssize_t m = tableau.n_responses, i, j
    cdef const double* row
    for i in range(tableau.rank):
        row = tableau.entries + i * tableau.width
        memcpy(u + i * m, row + tableau.n_aliased, m * sizeof(double))
        for j in range(tableau.n_aliased):
            add_multiple(u + i * m, -row[j], v + j * m, m)


cdef void v_from_u(const Tableau* tableau, const double* u, double* v) noexcept nogil:
    """v = Bᵀu."""
    cdef Py_ssize_t m = tableau.n_responses, i, j
    memset(v, 0, tableau.n_aliased * m * sizeof(double))
    for i in range(tableau.rank):
        for j in range(tableau.n_aliased):
            add_multiple(v + j * m, tableau.entries[i * tableau.width + j], u + i * m, m)


cdef int make_shortest(Tableau* tableau, double* x) except -1 nogil:
    """Replace a solution (p × m) on the kept columns by the one of least norm."""
    cdef Py_ssize_t rank = tableau.rank, k = tableau.n_aliased, m = tableau.n_responses
    cdef Py_ssize_t n = min(rank, k), n_exchanges = 0, i, _
    cdef double* w = tableau.entries + k
    cdef double* u = tableau.work
    cdef double* v = u + rank * m
    cdef double* step = v + k * m
    cdef double* factor = step + n * m
    cdef double* unknown = u if k > rank else v
    for i in range(rank):
        memcpy(w + i * tableau.width, x + tableau.order[i] * m, m * sizeof(double))
    while exchange_largest(tableau):
        n_exchanges += 1
        check_signals(n_exchanges)
    factorise_smaller_side(tableau, factor)
    memset(u, 0, (rank + k) * m * sizeof(double))
    for _ in range(2):  # the second round makes up for the rounding of the first
        if k > rank:
            v_from_u(tableau, u, v)
            u_from_v(tableau, v, step)
        else:
            u_from_v(tableau, v, u)
            v_from_u(tableau, u, step)
        add_multiple(step, -1, unknown, n * m)
        substitute(factor, n, step, m)
        add_multiple(unknown, 1, step, n * m)
    if k > rank:
        v_from_u(tableau, u, v)
    else:
        u_from_v(tableau, v, u)
    for i in range(rank + k):
        memcpy(x + tableau.order[i] * m, u + i * m, m * sizeof(double))
    return 0


def null_space(cnp.ndarray triangle, cnp.ndarray norms, cnp.ndarray tolerances, cnp.ndarray slopes):
    """(p, k): for each aliased column, 1 for itself and minus its multiples of the kept ones.

    `slopes` (p, m), unless it is None, is made the solution of least norm.
    """
    cdef Py_ssize_t p = norms.size, m = 0 if slopes is None else slopes.shape[1], i, j
    if triangle.size != p * p or tolerances.size != p or (m and slopes.size != p * m):
        raise ValueError("the arrays do not match the triangle")
    cdef Tableau tableau
    keep_alive = []
    open_tableau(&tableau, p, m, keep_alive)
    sort_columns(&tableau, doubles(triangle), p, p)
    find_multiples(&tableau, doubles(triangle), p, doubles(norms), doubles(tolerances))
    cdef Py_ssize_t k = tableau.n_aliased
    result = new_zeros(2, p, k)
    cdef double* out = doubles(result)
    for j in range(k):
        out[tableau.order[tableau.rank + j] * k + j] = 1
    for i in range(tableau.rank):
        add_multiple(out + tableau.order[i] * k, -1, tableau.entries + i * tableau.width, k)
    if m:
        make_shortest(&tableau, doubles(slopes))
    return result


cdef double cancellation_in(const Tableau* tableau, const double* norms) noexcept nogil:
    """How many times larger than an aliased column the terms that make it up can be."""
    cdef double worst = 0, term
    cdef Py_ssize_t i, j
    for i in range(tableau.rank):
        for j in range(tableau.n_aliased):
            term = fabs(tableau.entries[i * tableau.width + j]) * norms[tableau.order[i]]
            if term > worst * norms[tableau.order[tableau.rank + j]]:
                worst = term / norms[tableau.order[tableau.rank + j]]
    return worst


def shorten(cnp.ndarray factors, cnp.ndarray x, cnp.ndarray roundings):
    """Give each solution in `x` (count, p, m) the least norm, from [R | effects] in `factors`.

    `roundings` are the columns' relative ones, or None for float64. Returns for each problem
    how much cancels in making up its aliased columns, if it has more than one.
    """
    if x.ndim != 3 or factors.size != x.size + x.shape[0] * x.shape[1] * x.shape[1]:
        raise ValueError("the solutions do not match the factors")
    cdef Py_ssize_t count = x.shape[0], p = x.shape[1], m = x.shape[2], at, i, j
    if roundings is not None and roundings.size != p:
        raise ValueError("expected a rounding for each column")
    cdef const double* rounding = NULL if roundings is None else doubles(roundings)
    cdef const double* triangle = doubles(factors)
    cdef double* solutions = doubles(x)
    cdef Tableau tableau
    keep_alive = []
    open_tableau(&tableau, p, m, keep_alive)
    cdef double* norms = scratch(keep_alive, 2 * p)  # the largest entries, which cannot overflow
    cdef double* tolerances = norms + p
    result = new_zeros(1, count)
    cdef double* cancellations = doubles(result)
    with nogil:
        for at in range(count):
            sort_columns(&tableau, triangle, p, p + m)
            if tableau.n_aliased:
                memset(norms, 0, p * sizeof(double))
                for i in range(p):
                    for j in range(i, p):
                        norms[j] = max(norms[j], fabs(triangle[i * (p + m) + j]))
                    tolerances[i] = alias_tolerance(
                        rounding[i] if rounding else FLOAT64_ROUNDING, norms[i], norms[i]
                    )
                find_multiples(&tableau, triangle, p + m, norms, tolerances)
                if tableau.n_aliased > 1:
                    cancellations[at] = cancellation_in(&tableau, norms)
                make_shortest(&tableau, solutions + at * p * m)
            triangle += p * (p + m)
    return result
