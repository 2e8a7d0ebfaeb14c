# Sparse rows in compressed form (CSR), as gramfit.support.sparse.SparseRows holds them.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from gramfit._core.common.arrays cimport doubles, integers

cdef struct Compressed:
    const int64_t* starts  # row i has the entries from starts[i] up to starts[i + 1]
    const int32_t* columns
    const double* values
    Py_ssize_t n_rows
    Py_ssize_t n_columns


cdef inline int32_t* small_integers(cnp.ndarray array) except NULL:
    """The memory of a C-ordered int32 array."""
    if not (cnp.PyArray_ISSIGNED(array) and cnp.PyArray_ITEMSIZE(array) == 4
            and cnp.PyArray_ISCARRAY_RO(array)):
        raise TypeError("expected a C-ordered int32 array")
    return <int32_t*> cnp.PyArray_DATA(array)


cdef inline Compressed compressed(rows) except *:
    """Valid for as long as `rows`."""
    return Compressed(
        integers(rows.starts), small_integers(rows.columns), doubles(rows.values),
        rows.shape[0], rows.shape[1],
    )
