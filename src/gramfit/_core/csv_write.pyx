# distutils: language = c++
# distutils: extra_compile_args = -std=c++17
"""Writes rows of delimited text with numbers added, in the fewest digits that read back exactly."""

cimport numpy as cnp
from libc.math cimport isnan
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memchr, memcpy

import numpy as np

cnp.import_array()

cdef extern from "<charconv>" namespace "std" nogil:
    cdef cppclass to_chars_result:
        char* ptr
    to_chars_result to_chars(char* first, char* last, double value)

cdef enum:
    NUMBER_BYTES = 32  # with its separator and quotes


cdef struct Style:
    char sep
    char decimal
    const char* missing
    Py_ssize_t missing_length


cdef struct CopiedRows:
    const char* text
    const uint32_t* ends
    const int32_t* order  # the fields to copy; NULL for all, as they stand
    Py_ssize_t n_fields


cdef inline char* put(char* out, const char* text, Py_ssize_t length) noexcept nogil:
    memcpy(out, text, length)
    return out + length


cdef inline char* put_number(char* out, double value, const Style* style) noexcept nogil:
    cdef char* start = out
    cdef char* point
    if isnan(value):
        return put(out, style.missing, style.missing_length)
    if style.decimal == c'.':
        return to_chars(out, out + NUMBER_BYTES, value).ptr
    out = put(out, b'"', style.decimal == style.sep)
    out = to_chars(out, out + NUMBER_BYTES, value).ptr
    point = <char*>memchr(start, c'.', out - start)
    if point:
        point[0] = style.decimal
    return put(out, b'"', style.decimal == style.sep)


cdef inline char* put_fields(
    char* out, const CopiedRows* rows, Py_ssize_t first, char sep
) noexcept nogil:
    """Copy a row's fields, each followed by the separator."""
    cdef const uint32_t* ends = rows.ends + first
    cdef Py_ssize_t field, i, _
    if rows.order:
        for i in range(rows.n_fields):
            field = rows.order[i]
            out = put(out, rows.text + ends[field] + 1, ends[field + 1] - ends[field] - 1)
            out = put(out, &sep, 1)
        return out
    field = 1
    while field < rows.n_fields and rows.text[ends[field]] not in b"\r\n":
        field += 1
    out = put(out, rows.text + ends[0] + 1, ends[field] - ends[0] - 1)
    for _ in range(field, rows.n_fields + 1):  # blank fields at the end may have been left off
        out = put(out, &sep, 1)
    return out


def format_rows(
    numbers, char sep, char decimal, bytes missing, bytes newline,
    cnp.ndarray buffer=None, cnp.ndarray ends=None, cnp.ndarray rows=None,
    Py_ssize_t n_fields=0, cnp.ndarray order=None,
):
    """A line for each row of `numbers`, after `n_fields` of the row of text, if any is given."""
    cdef cnp.ndarray values = np.ascontiguousarray(numbers, np.float64)
    cdef Py_ssize_t n_rows = len(values), n_columns = cnp.PyArray_DIM(values, 1), row, column
    cdef Style style = Style(sep, decimal, missing, len(missing))
    cdef CopiedRows source = CopiedRows(NULL, NULL, NULL, n_fields)
    cdef const uint32_t* firsts = NULL
    cdef const char* line_end = newline
    cdef Py_ssize_t line_end_length = len(newline)
    size = (n_rows + 1) * (n_columns * (NUMBER_BYTES + len(missing)) + n_fields + line_end_length)
    if buffer is not None:
        if len(rows) != n_rows:
            raise ValueError("there must be one row of numbers for each row of text")
        source.text = <char*>cnp.PyArray_DATA(buffer)
        source.ends, firsts = <uint32_t*>cnp.PyArray_DATA(ends), <uint32_t*>cnp.PyArray_DATA(rows)
        if order is not None:
            source.order = <int32_t*>cnp.PyArray_DATA(order)
        size += source.ends[len(ends) - 1]
    cdef cnp.ndarray text = np.empty(size, np.uint8)
    cdef char* start = <char*>cnp.PyArray_DATA(text)
    cdef char* out = start
    cdef const double* value = <double*>cnp.PyArray_DATA(values)
    with nogil:
        for row in range(n_rows):
            if firsts:
                out = put_fields(out, &source, firsts[row], sep)
            for column in range(n_columns):
                out = put(out, &sep, column > 0)
                out = put_number(out, value[row * n_columns + column], &style)
            out = put(out, line_end, line_end_length)
    return text[: out - start]
