# Copying rows to where lanes can pick them up: float64, each row contiguous, its weight first.
#
# A row that is not used (it holds a NaN, or weighs nothing) becomes all zeros. Lanes do not scale
# their columns, so a row with a huge value or an extreme weight is marked by negating its weight:
# `weight_of` reads that as NaN, which reaches exactly the fits that hold the row. Tiny values spoil
# only a fit in which they fill a column, which `mark_underflow` finds.

from libc.stdint cimport int32_t

from gramfit._core.common.pack cimport Columns
from gramfit._core.common.vector_math cimport dd
from gramfit._core.vector cimport *

cdef enum:
    TILE_ROWS = 256  # staged at a time, by those who take rows in their order

cdef struct Stager:
    Columns* columns
    Columns* weights  # NULL if there are none
    Py_ssize_t n_rows
    Py_ssize_t width  # the weight and the columns
    Py_ssize_t row_size  # `width`, rounded up to whole vectors
    Py_ssize_t pack_rows
    double* pack  # row_size columns of pack_rows values
    double* zeros  # a row
    char* has_tiny  # for each column
    bint saw_tiny
    bint saw_missing
    bint saw_bad_value  # an infinity or a negative weight

cdef int open_stager(Stager* stager, list columns, weights, list keep_alive) except -1
cdef void stage_rows(
    Stager* stager, Py_ssize_t start, Py_ssize_t stop, const int32_t* places, double* out
) noexcept nogil
cdef void mark_underflow(const Stager* stager, dd* table) noexcept nogil


cdef inline vec weight_of(const vec* row) noexcept nogil:
    return vor(row[0], vless(row[0], vsplat(0)))  # a full mask is a NaN
