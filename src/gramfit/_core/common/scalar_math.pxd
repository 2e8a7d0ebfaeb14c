# Double-double arithmetic and the solver's rules, for doubles.

from libc.math cimport sqrt as real_sqrt

from gramfit._core.vector cimport product_error as real_product_error

ctypedef double real

include "common/double_double.pxi"
include "common/rules.pxi"
