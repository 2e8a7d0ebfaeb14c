"""Copying rows: some of those of a block, those of a small table, or one given as a dict."""

cimport numpy as cnp
from cpython.float cimport PyFloat_Check
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from gramfit._core.common.arrays cimport doubles, integers, new_zeros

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


def copy_columns(list columns, cnp.ndarray out, Py_ssize_t start, Py_ssize_t max_rows):
    """Put 1-D float64 or int64 arrays of one length in `out[:, start:]`, and give that length.

    Gives 0 if the columns are anything else, or longer than `max_rows`.
    """
    cdef Py_ssize_t n_rows = -1, i, stride
    cdef double* place = doubles(out) + start
    cdef const char* values
    cdef cnp.ndarray column
    if out.ndim != 2 or out.shape[0] != len(columns) or not 0 <= start <= out.shape[1] - max_rows:
        raise ValueError("there is no room for the columns")
    for item in columns:
        if not cnp.PyArray_CheckExact(item):
            return 0
        column = item
        if column.ndim != 1 or column.shape[0] > max_rows or n_rows not in (-1, column.shape[0]):
            return 0
        if not cnp.PyArray_ISBEHAVED_RO(column):
            return 0
        n_rows, values, stride = column.shape[0], cnp.PyArray_BYTES(column), column.strides[0]
        if cnp.PyArray_TYPE(column) == cnp.NPY_FLOAT64:
            for i in range(n_rows):
                place[i] = (<const double*> (values + i * stride))[0]
        elif cnp.PyArray_TYPE(column) == cnp.NPY_INT64:
            for i in range(n_rows):
                place[i] = (<const int64_t*> (values + i * stride))[0]
        else:
            return 0
        place += out.shape[1]
    return max(n_rows, 0)


def row_of(dict record, list names):
    """These values as one row, if each is a Python number or a list of one; otherwise None."""
    cdef cnp.ndarray row = new_zeros(2, 1, len(names))
    cdef double* out = doubles(row)
    cdef bint any_list = False
    for name in names:
        value = record.get(name)
        if type(value) is list and len(<list> value) == 1:
            value, any_list = (<list> value)[0], True
        if not PyFloat_Check(value) and not (isinstance(value, int) and abs(value) < 2**63):
            return None
        out[0] = value
        out += 1
    if len(record) > len(names) and not any_list:  # single values repeat beside a longer column
        for value in record.values():
            if not (value is None or isinstance(value, (float, int, str))):
                return None
    return row
