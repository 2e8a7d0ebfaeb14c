# Backward elimination: drop the weakest candidate column until all the rest have a clear effect.
#
# With the candidates last, let T be their block of R⁻¹ and z their effects. Leaving out candidate j
# adds (Tⱼ·z)² / ‖Tⱼ‖² to the residual sum of squares, and takes the direction Tⱼ out of the other
# rows of T.

from libc.math cimport INFINITY, sqrt
from libc.string cimport memset

from gramfit._core.common.scalar_math cimport clear_gain
from gramfit._core.one_fit.cholesky cimport dot
from gramfit._core.one_fit.table cimport subtract_plain_multiple

cdef struct Candidates:
    Py_ssize_t count
    Py_ssize_t n_responses
    Py_ssize_t df  # residual degrees of freedom, with the candidates that remain
    double* inverse  # T, count × count; a row of zeros for a candidate that is out
    double* effects  # n_responses × count
    double* residuals  # the next three are sums of squares of each response
    double* centred
    double* stored


cdef inline double gain(const Candidates* fit, const double* row, Py_ssize_t r) noexcept nogil:
    """What a candidate explains of response r beside all other columns. Its row has length 1."""
    return dot(row, fit.effects + r * fit.count, fit.count) ** 2


cdef inline double clarity(const Candidates* fit, const double* row) noexcept nogil:
    """A candidate's gain over the gain that is clear, for the response where that is most."""
    cdef double most = 0, needed
    cdef Py_ssize_t r
    for r in range(fit.n_responses):
        needed = clear_gain(
            fit.residuals[r], max(fit.df, 1), fit.count * fit.n_responses,
            fit.centred[r], fit.stored[r],
        )
        if needed > 0:
            most = max(most, gain(fit, row, r) / needed)
    return most


cdef inline bint normalise(double* row, Py_ssize_t n) noexcept nogil:
    """Scale to length 1. False for a row of zeros."""
    cdef double length = sqrt(dot(row, row, n))
    cdef Py_ssize_t i
    for i in range(n if length else 0):
        row[i] /= length
    return length != 0


cdef inline bint drop_weakest(Candidates* fit) noexcept nogil:
    """False if there is none to drop."""
    cdef Py_ssize_t n = fit.count, j, r
    cdef double* weakest = NULL
    cdef double* row
    cdef double least = INFINITY, own
    for j in range(n):
        row = fit.inverse + j * n
        if normalise(row, n):
            own = clarity(fit, row)
            if own <= least:
                weakest, least = row, own
    if not weakest or (least > 1 and fit.df > 0):
        return False
    for r in range(fit.n_responses):
        fit.residuals[r] += gain(fit, weakest, r)
    for j in range(n):
        row = fit.inverse + j * n
        if row != weakest:
            subtract_plain_multiple(row, dot(row, weakest, n), weakest, n)
    memset(weakest, 0, n * sizeof(double))
    fit.df += 1
    return True
