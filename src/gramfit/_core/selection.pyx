"""Copies some of the rows of a block."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from gramfit._core.common.arrays cimport integers

import numpy as np

cnp.import_array()

ctypedef fused word:
    uint32_t
    uint64_t

cdef enum:
    RUN = 16  # rows that are copied as vectors if none between them is left out


cdef void gather(
    const word* values, Py_ssize_t across, Py_ssize_t n_columns,
    const int64_t* rows, Py_ssize_t n_rows, word* out,
) noexcept nogil:
    """`across` is the distance from one column of `values` to the next."""
    cdef Py_ssize_t start = 0, count, i, j
    while start < n_rows:
        count = min(<Py_ssize_t> RUN, n_rows - start)
        if count == RUN and rows[start + RUN - 1] - rows[start] == RUN - 1:
            for j in range(n_columns):
                memcpy(out + j * n_rows, values + j * across + rows[start], RUN * sizeof(word))
        else:
            for j in range(n_columns):
                for i in range(count):
                    out[j * n_rows + i] = values[j * across + rows[start + i]]
        start += count
        out += count


def take_rows(cnp.ndarray values, cnp.ndarray rows):
    """`values[rows]` for a 1-D or 2-D array and positions in ascending order."""
    cdef Py_ssize_t size = values.itemsize, n_rows = len(rows)
    cdef bint has_whole_columns = values.strides[0] == size and cnp.PyArray_ISALIGNED(values)
    if not has_whole_columns or size not in (4, 8) or not n_rows:
        return values[rows]
    cdef const int64_t* positions = integers(rows)
    if positions[0] < 0 or positions[n_rows - 1] >= values.shape[0]:
        raise IndexError("a position is outside the rows")
    cdef bint is_table = values.ndim == 2
    cdef Py_ssize_t n_columns = values.shape[1] if is_table else 1
    cdef Py_ssize_t across = values.strides[1] // size if is_table else 0
    cdef cnp.ndarray taken = np.empty((n_columns, n_rows), values.dtype)
    cdef const void* source = cnp.PyArray_DATA(values)
    cdef void* out = cnp.PyArray_DATA(taken)
    with nogil:
        if size == 8:
            gather(<const uint64_t*> source, across, n_columns, positions, n_rows, <uint64_t*> out)
        else:
            gather(<const uint32_t*> source, across, n_columns, positions, n_rows, <uint32_t*> out)
    return taken.T if is_table else taken[0]
