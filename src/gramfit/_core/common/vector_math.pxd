# Double-double arithmetic and the solver's rules, for a double in each lane of a vector.

from gramfit._core.vector cimport vec, vproduct_error as real_product_error, vsqrt as real_sqrt

ctypedef vec real

include "common/double_double.pxi"
include "common/rules.pxi"


cdef inline dd dd_gather(dd total, dd term) noexcept nogil:
    """`dd_add` without normalising, so that the next term need not wait. For up to millions."""
    cdef dd high = two_sum(total.hi, term.hi)
    return dd_of(high.hi, total.lo + (high.lo + term.lo))
