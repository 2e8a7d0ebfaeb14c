# Double-double arithmetic: a value is hi + lo, about 106 bits.
#
# This file and rules.pxi are templates over `real`, since Cython has no generic structs. Do not
# include them: cimport scalar_math.pxd for doubles, or vector_math.pxd for vectors.

cdef struct dd:
    real hi
    real lo


cdef inline dd dd_of(real hi, real lo) noexcept nogil:
    cdef dd result
    result.hi = hi
    result.lo = lo
    return result


cdef inline dd two_sum(real a, real b) noexcept nogil:
    """a + b, exactly."""
    cdef real total = a + b
    cdef real b_share = total - a
    return dd_of(total, (a - (total - b_share)) + (b - b_share))


cdef inline dd two_product(real a, real b) noexcept nogil:
    """a * b, exactly."""
    cdef real product = a * b
    return dd_of(product, real_product_error(a, b, product))


cdef inline dd normalised(real large, real small) noexcept nogil:
    cdef real total = large + small
    return dd_of(total, small - (total - large))


cdef inline dd dd_add(dd a, dd b) noexcept nogil:
    """The error is 2**-105 of the operands, not of the result: all that sums of data need."""
    cdef dd total = two_sum(a.hi, b.hi)
    return normalised(total.hi, total.lo + (a.lo + b.lo))


cdef inline dd dd_sub(dd a, dd b) noexcept nogil:
    return dd_add(a, dd_of(-b.hi, -b.lo))


cdef inline dd dd_mul(dd a, dd b) noexcept nogil:
    cdef dd product = two_product(a.hi, b.hi)
    return normalised(product.hi, product.lo + (a.hi * b.lo + a.lo * b.hi))


cdef inline dd dd_add_product(dd total, dd a, dd b) noexcept nogil:
    """total + a * b."""
    cdef dd product = two_product(a.hi, b.hi)
    return dd_add(total, dd_of(product.hi, product.lo + (a.hi * b.lo + a.lo * b.hi)))


cdef inline dd dd_sub_product(dd total, dd a, dd b) noexcept nogil:
    """total - a * b."""
    return dd_add_product(total, dd_of(-a.hi, -a.lo), b)


cdef inline dd dd_div(dd a, dd b) noexcept nogil:
    cdef real quotient = a.hi / b.hi
    cdef dd back = two_product(quotient, b.hi)
    cdef real remainder = ((a.hi - back.hi) - back.lo) + (a.lo - quotient * b.lo)
    return normalised(quotient, remainder / b.hi)


cdef inline dd dd_sqrt(dd a) noexcept nogil:
    """For a > 0."""
    cdef real root = real_sqrt(a.hi)
    cdef dd back = two_product(root, root)
    return normalised(root, (((a.hi - back.hi) - back.lo) + a.lo) / (root + root))
