"""Dealing rows into folds, and sorting a block's rows by their fold."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from gramfit._core.common.arrays cimport CACHE_LINE, buffer_of
from gramfit._core.vector cimport prefetch

cnp.import_array()

ctypedef fused word:
    uint32_t
    uint64_t

cdef enum:
    BYTES_AHEAD = 4096


def deal(uint64_t first_row, Py_ssize_t n_rows, int32_t n_folds):
    """A fold for each of these rows, which depends only on the row's number.

    Each round of `n_folds` rows gives every fold one, starting at a fold that SplitMix64 draws
    from the round's number. So the folds are of one size, and follow no cycle.
    """
    cdef Py_ssize_t skipped = first_row % n_folds, at = 0, seat
    cdef int32_t[::1] folds = np.empty(n_rows + 2 * n_folds, np.int32)
    cdef const int32_t[::1] seats = np.arange(2 * n_folds, dtype=np.int32) % np.int32(n_folds)
    cdef uint64_t round_ = first_row // n_folds, mixed
    with nogil:
        while at < skipped + n_rows:
            round_ += 1
            mixed = round_ * 0x9E3779B97F4A7C15ULL
            mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9ULL
            mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EBULL
            seat = (mixed >> 32) * n_folds >> 32
            memcpy(&folds[at], &seats[seat], n_folds * sizeof(int32_t))
            at += n_folds
    return np.asarray(folds)[skipped:skipped + n_rows]


cdef class RowOrder:
    """The stable order of rows by their codes, none of which is negative: a counting sort.

    `order` has the rows' positions, and `runs` each code that occurs with its range in `order`.
    """

    cdef readonly cnp.ndarray order
    cdef readonly dict runs
    cdef int32_t[::1] places  # where each row goes

    def __init__(self, cnp.ndarray codes):
        cdef const int32_t[:] values = codes
        cdef Py_ssize_t n_rows = len(codes), i
        if not 0 < n_rows < 2**31 or codes.min() < 0:
            raise ValueError("expected some codes, none of them negative")
        cdef Py_ssize_t n_codes = codes.max() + 1
        cdef int32_t[::1] starts = np.zeros(n_codes + 1, np.int32)
        self.order, self.places = np.empty(n_rows, np.int64), np.empty(n_rows, np.int32)
        cdef int64_t[::1] order = self.order
        cdef int32_t* places = &self.places[0]
        with nogil:
            for i in range(n_rows):
                places[i] = starts[values[i] + 1]
                starts[values[i] + 1] += 1
            for i in range(n_codes):
                starts[i + 1] += starts[i]
            for i in range(n_rows):
                places[i] += starts[values[i]]
                order[places[i]] = i
        self.runs = {
            i: range(starts[i], starts[i + 1]) for i in range(n_codes) if starts[i] < starts[i + 1]
        }

    def sorted(self, values):
        """`values[order]`. The rows are read in their own order, as memory is quickest that way."""
        if not isinstance(values, cnp.ndarray) or not values.size:
            return values[self.order]
        cdef cnp.ndarray given = values if values.ndim == 2 else values[:, None]
        cdef Py_ssize_t n_rows = given.shape[0], n_columns = given.shape[1], size = given.itemsize
        cdef Py_ssize_t down = given.strides[0], across = given.strides[1], j
        cdef bint has_whole_rows = n_columns > 1 and across == size
        if n_rows != len(self.order):
            raise ValueError("the rows do not match the codes")
        if not has_whole_rows and not (size in (4, 8) and cnp.PyArray_ISALIGNED(given)):
            return values[self.order]
        memory = buffer_of(values.nbytes // 8 + 1)
        layout = "C" if has_whole_rows else "F"
        result = np.ndarray(values.shape, values.dtype, memory, order=layout)
        cdef const char* source = cnp.PyArray_BYTES(given)
        cdef char* out = cnp.PyArray_BYTES(result)
        cdef const int32_t* places = &self.places[0]
        with nogil:
            if has_whole_rows:
                scatter_rows(source, down, n_columns * size, places, n_rows, out)
            for j in range(0 if has_whole_rows else n_columns):
                if size == 8:
                    scatter(source + j * across, down, places, n_rows, <uint64_t*> out + j * n_rows)
                else:
                    scatter(source + j * across, down, places, n_rows, <uint32_t*> out + j * n_rows)
        return result


cdef void scatter(
    const char* items, Py_ssize_t stride, const int32_t* places, Py_ssize_t count, word* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[places[i]] = (<const word*> (items + i * stride))[0]


cdef void scatter_rows(
    const char* rows, Py_ssize_t stride, Py_ssize_t length, const int32_t* places, Py_ssize_t count,
    char* out,
) noexcept nogil:
    cdef Py_ssize_t i, line
    for i in range(count):
        for line in range(length // CACHE_LINE + 1):
            prefetch(rows + i * stride + BYTES_AHEAD + line * CACHE_LINE)
        memcpy(out + places[i] * length, rows + i * stride, length)
