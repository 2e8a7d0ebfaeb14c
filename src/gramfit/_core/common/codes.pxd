# Reaching the memory of arrays of level codes.

cimport numpy as cnp
from libc.stdint cimport int32_t


cdef inline int32_t* codes_in(cnp.ndarray array) except? NULL:
    """The memory of a C-ordered int32 array; NULL for None."""
    if array is None:
        return NULL
    if cnp.PyArray_TYPE(array) != cnp.NPY_INT32 or not cnp.PyArray_ISCARRAY_RO(array):
        raise TypeError("expected a C-ordered int32 array")
    return <int32_t*> cnp.PyArray_DATA(array)
