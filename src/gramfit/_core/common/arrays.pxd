# Making NumPy arrays from compiled code, and reaching their memory.

cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t

cdef enum:
    CACHE_LINE = 64
    DOUBLES_PER_LINE = 8

cdef cnp.ndarray new_zeros(int n_axes, Py_ssize_t a, Py_ssize_t b=*, Py_ssize_t c=*)
cdef cnp.ndarray new_integers(cnp.npy_intp length)
cdef cnp.ndarray buffer_of(cnp.npy_intp length)


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t multiple) noexcept nogil:
    return (value + multiple - 1) // multiple * multiple


cdef inline cnp.ndarray new_planes(Py_ssize_t count, Py_ssize_t height, Py_ssize_t width):
    """Uninitialised. To read a page of fresh zeros and then write to it would stall every core."""
    cdef cnp.npy_intp[3] shape = [count, height, width]
    return cnp.PyArray_EMPTY(3, shape, cnp.NPY_FLOAT64, False)


cdef inline double* doubles(cnp.ndarray array) except NULL:
    """The memory of a C-ordered float64 array."""
    if cnp.PyArray_TYPE(array) != cnp.NPY_FLOAT64 or not cnp.PyArray_ISCARRAY_RO(array):
        raise TypeError("expected a C-ordered float64 array")
    return <double*> cnp.PyArray_DATA(array)


cdef inline int64_t* integers(cnp.ndarray array) except NULL:
    """The memory of a C-ordered int64 array."""
    if not (cnp.PyArray_ISSIGNED(array) and cnp.PyArray_ITEMSIZE(array) == 8
            and cnp.PyArray_ISCARRAY_RO(array)):
        raise TypeError("expected a C-ordered int64 array")
    return <int64_t*> cnp.PyArray_DATA(array)


cdef inline double* scratch(list keep_alive, cnp.npy_intp length) except NULL:
    """Uninitialised doubles from the start of a cache line, valid for as long as `keep_alive`."""
    cdef cnp.ndarray memory = buffer_of(length + DOUBLES_PER_LINE)
    keep_alive.append(memory)
    return <double*> ((<uintptr_t> cnp.PyArray_DATA(memory) + CACHE_LINE - 1) & -CACHE_LINE)
