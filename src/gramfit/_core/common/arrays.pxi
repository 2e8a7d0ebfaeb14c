# Making NumPy arrays from compiled code, and reaching their memory.

cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset

from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    CACHE_LINE = 64
    DOUBLES_PER_LINE = 8
    MIN_SPARE_BYTES = 128 * 1024
    MAX_SPARE_BYTES = 24 * 1024 * 1024

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject* held)


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t multiple) noexcept nogil:
    return (value + multiple - 1) // multiple * multiple


cdef cnp.ndarray new_zeros(int n_axes, Py_ssize_t a, Py_ssize_t b=0, Py_ssize_t c=0):
    cdef cnp.npy_intp[3] shape = [a, b, c]
    return cnp.PyArray_ZEROS(n_axes, shape, cnp.NPY_FLOAT64, False)


cdef cnp.ndarray new_integers(cnp.npy_intp length):
    return cnp.PyArray_ZEROS(1, &length, cnp.NPY_INT64, False)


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


cdef list spare_buffers = []


cdef cnp.ndarray buffer_of(cnp.npy_intp length):
    """At least `length` uninitialised doubles.

    The allocator hands middle-sized blocks back to the system, and faulting their pages in again
    costs as much as filling them. So the latest are kept, and reused once nobody else holds them.
    """
    cdef bint keep = MIN_SPARE_BYTES <= 8 * length <= MAX_SPARE_BYTES // 3
    cdef PyObject* spare
    cdef Py_ssize_t i
    for i in range(len(spare_buffers) if keep else 0):
        spare = PyList_GET_ITEM(spare_buffers, i)
        if Py_REFCNT(spare) == 1 and length <= cnp.PyArray_SIZE(<cnp.ndarray> spare) <= 2 * length:
            return <cnp.ndarray> spare
    memory = cnp.PyArray_EMPTY(1, &length, cnp.NPY_FLOAT64, False)
    if keep:
        spare_buffers.append(memory)
        while sum([kept.nbytes for kept in spare_buffers]) > MAX_SPARE_BYTES:
            del spare_buffers[0]
    return memory


cdef inline double* scratch(list keep_alive, cnp.npy_intp length) except NULL:
    """Uninitialised doubles from the start of a cache line, valid for as long as `keep_alive`."""
    cdef cnp.ndarray memory = buffer_of(length + DOUBLES_PER_LINE)
    keep_alive.append(memory)
    return <double*> ((<uintptr_t> cnp.PyArray_DATA(memory) + CACHE_LINE - 1) & -CACHE_LINE)
