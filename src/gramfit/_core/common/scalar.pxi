# Double-double arithmetic on doubles. Loops over it are simple enough for compilers to vectorise.

from libc.math cimport sqrt as real_sqrt

from gramfit._core.vector cimport product_error as real_product_error

ctypedef double real

include "common/double_double.pxi"
