# The Cholesky factor R of the columns that have a slope, which join and leave one at a time.
#
# A column joins by a forward substitution and leaves by Givens rotations, each in size² steps.
# The factor has low parts, and the substitutions use the vectors', only once it `is_exact`.

from libc.string cimport memmove

from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.cholesky cimport dot
from gramfit._core.one_fit.table cimport *

cdef struct DDVector:
    double* hi
    double* lo

cdef struct Support:
    DDMatrix factor  # upper triangular, in its first `size` rows and columns
    Py_ssize_t* columns  # the regressor at each position
    Py_ssize_t size
    bint is_exact


cdef inline dd entry(DDVector vector, Py_ssize_t at) noexcept nogil:
    return dd_of(vector.hi[at], vector.lo[at])


cdef inline void store(DDVector vector, Py_ssize_t at, dd value) noexcept nogil:
    vector.hi[at], vector.lo[at] = value.hi, value.lo


cdef inline DDVector row_from(const DDMatrix* matrix, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return DDVector(matrix.hi + i * matrix.stride + j, matrix.lo + i * matrix.stride + j)


cdef inline dd inner_product(DDVector a, DDVector b, Py_ssize_t n) noexcept nogil:
    cdef double[8] hi, lo  # several sums, which the compiler puts in lanes
    cdef Py_ssize_t whole = n - n % 8, j, lane
    cdef dd total = dd_of(0, 0), part
    for lane in range(8):
        hi[lane] = lo[lane] = 0
    for j in range(0, whole, 8):
        for lane in range(8):
            part = dd_add_product(dd_of(hi[lane], lo[lane]), entry(a, j + lane), entry(b, j + lane))
            hi[lane], lo[lane] = part.hi, part.lo
    for lane in range(8):
        total = dd_add(total, dd_of(hi[lane], lo[lane]))
    for j in range(whole, n):
        total = dd_add_product(total, entry(a, j), entry(b, j))
    return total


cdef inline void substitute_forward(const Support* support, DDVector x) noexcept nogil:
    """x = R⁻ᵀx."""
    cdef Py_ssize_t i, n
    cdef DDVector row
    for i in range(support.size):
        row, n = row_from(&support.factor, i, i), support.size - i - 1
        if support.is_exact:
            store(x, i, dd_div(entry(x, i), entry(row, 0)))
            subtract_multiple(x.hi + i + 1, x.lo + i + 1, entry(x, i), row.hi + 1, row.lo + 1, n)
        else:
            store(x, i, dd_of(x.hi[i] / row.hi[0], 0))
            subtract_plain_multiple(x.hi + i + 1, x.hi[i], row.hi + 1, n)


cdef inline void substitute_back(const Support* support, DDVector x) noexcept nogil:
    """x = R⁻¹x."""
    cdef Py_ssize_t i, n
    cdef DDVector row, known
    cdef dd left
    for i in reversed(range(support.size)):
        row, n = row_from(&support.factor, i, i), support.size - i - 1
        known = DDVector(x.hi + i + 1, x.lo + i + 1)
        if support.is_exact:
            left = dd_sub(entry(x, i), inner_product(DDVector(row.hi + 1, row.lo + 1), known, n))
            store(x, i, dd_div(left, entry(row, 0)))
        else:
            x.hi[i] = (x.hi[i] - dot(row.hi + 1, known.hi, n)) / row.hi[0]


cdef inline void append(
    Support* support, Py_ssize_t column, DDVector above, dd square
) noexcept nogil:
    """Given R⁻ᵀ times the column's products with the support, and what they leave of its square."""
    cdef Py_ssize_t last = support.size, i
    for i in range(last):
        support.factor.hi[i * support.factor.stride + last] = above.hi[i]
    for i in range(last if support.is_exact else 0):
        support.factor.lo[i * support.factor.stride + last] = above.lo[i]
    store(row_from(&support.factor, last, last), 0, dd_sqrt(square))
    support.columns[last] = column
    support.size += 1


cdef inline void rotate(
    DDVector upper, DDVector lower, Py_ssize_t n, bint is_exact
) noexcept nogil:
    """Turn two rows of n entries so that the lower one starts with zero."""
    cdef dd a = entry(upper, 0) if is_exact else dd_of(upper.hi[0], 0)
    cdef dd b = entry(lower, 0) if is_exact else dd_of(lower.hi[0], 0)
    cdef dd length = dd_sqrt(dd_add_product(dd_mul(a, a), b, b))
    cdef dd cosine = dd_div(a, length), sine = dd_div(b, length)
    cdef Py_ssize_t j
    for j in range(0 if is_exact else n):
        upper.hi[j], lower.hi[j] = (
            cosine.hi * upper.hi[j] + sine.hi * lower.hi[j],
            cosine.hi * lower.hi[j] - sine.hi * upper.hi[j],
        )
    for j in range(n if is_exact else 0):
        a, b = entry(upper, j), entry(lower, j)
        store(upper, j, dd_add_product(dd_mul(cosine, a), sine, b))
        store(lower, j, dd_sub_product(dd_mul(cosine, b), sine, a))


cdef inline void remove(Support* support, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t last = support.size - 1, i, first
    cdef DDVector row
    for i in range(last + 1):
        first = max(position, i - 1)
        row = row_from(&support.factor, i, first)
        memmove(row.hi, row.hi + 1, (last - first) * sizeof(double))
        if support.is_exact:
            memmove(row.lo, row.lo + 1, (last - first) * sizeof(double))
    for i in range(position, last):
        support.columns[i] = support.columns[i + 1]
        row = row_from(&support.factor, i, i)
        rotate(row, row_from(&support.factor, i + 1, i), last - i, support.is_exact)
    support.size = last
