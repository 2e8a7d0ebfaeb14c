"""Which float32 columns hold rounded values, and which hold only values that are exact as stored.

A value counts as exact if the last bits of its significand are zero, or if it is a whole number
small enough to have had a fraction. Years, counts, indicators and halves are exact.
"""

cimport numpy as cnp
from libc.math cimport fabsf
from libc.stdint cimport uint32_t
from libc.string cimport memchr, memcpy

import numpy as np

cdef enum:
    RUN_ROWS = 256  # between checks of whether the answer is known


cdef inline char is_rounded(const char* place, uint32_t last_bits, float whole) noexcept nogil:
    """From `whole` upwards, the stored type has no fractions."""
    cdef float value
    cdef uint32_t bits
    memcpy(&value, place, sizeof(float))
    memcpy(&bits, place, sizeof(float))
    value = fabsf(value)
    cdef float nearest_whole = (value + <float> 8388608) - <float> 8388608  # 2 ** 23
    return ((bits & last_bits) != 0) & ((value >= whole) | (value != nearest_whole)) & (value >= 0)


cdef inline void mark_row(
    const char* row, Py_ssize_t n_columns, uint32_t last_bits, float whole, char* marks
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n_columns):
        marks[j] |= is_rounded(row + j * sizeof(float), last_bits, whole)


cdef inline char any_rounded(
    const char* column, Py_ssize_t stride, Py_ssize_t n_rows, uint32_t last_bits, float whole
) noexcept nogil:
    cdef char found = False
    cdef Py_ssize_t i
    for i in range(n_rows):
        found |= is_rounded(column + i * stride, last_bits, whole)
    return found


def rounded_columns(cnp.ndarray values):
    """For each column of a 1-D or 2-D array of float32 or float16, whether a value is rounded."""
    cdef bint is_half = values.itemsize == 2
    cdef uint32_t last_bits = 0x1FFFF if is_half else 0xFF  # 4 bits of float16, 8 of float32
    cdef float whole = 1024 if is_half else 8388608
    values = values.astype(np.float32, copy=False)
    cdef Py_ssize_t n_rows = values.shape[0], down = values.strides[0], start = 0, count, i, j
    cdef Py_ssize_t n_columns = values.shape[1] if values.ndim == 2 else 1
    cdef Py_ssize_t across = values.strides[1] if values.ndim == 2 else 0
    cdef cnp.ndarray result = np.zeros(n_columns, bool)
    cdef char* marks = cnp.PyArray_BYTES(result)
    cdef const char* rows = cnp.PyArray_BYTES(values)
    with nogil:
        while start < n_rows and memchr(marks, 0, n_columns):
            count = min(n_rows - start, <Py_ssize_t> (RUN_ROWS if start else 4))
            if across == sizeof(float) and n_columns >= 16:
                for i in range(count):
                    mark_row(rows + i * down, n_columns, last_bits, whole, marks)
            else:
                for j in range(n_columns):
                    if marks[j]:
                        continue
                    if down == sizeof(float):  # a constant stride lets the loop be vectorised
                        marks[j] = any_rounded(rows + j * across, 4, count, last_bits, whole)
                    else:
                        marks[j] = any_rounded(rows + j * across, down, count, last_bits, whole)
            rows += count * down
            start += count
    return result
