# Double-double arithmetic and the solver's rules, for a double in each lane of a vector.

from gramfit._core.vector cimport vec, vproduct_error as real_product_error, vsqrt as real_sqrt

ctypedef vec real

include "common/double_double.pxi"
include "common/rules.pxi"
