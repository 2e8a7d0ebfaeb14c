"""New arrays, and the spare buffers that all of the core's modules share."""

cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject

cnp.import_array()

cdef enum:
    MIN_SPARE_BYTES = 128 * 1024
    MAX_SPARE_BYTES = 24 * 1024 * 1024

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject* held)


cdef cnp.ndarray new_zeros(int n_axes, Py_ssize_t a, Py_ssize_t b=0, Py_ssize_t c=0):
    cdef cnp.npy_intp[3] shape = [a, b, c]
    return cnp.PyArray_ZEROS(n_axes, shape, cnp.NPY_FLOAT64, False)


cdef cnp.ndarray new_integers(cnp.npy_intp length):
    return cnp.PyArray_ZEROS(1, &length, cnp.NPY_INT64, False)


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
