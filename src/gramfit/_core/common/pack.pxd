# Copying a few hundred rows of the caller's arrays into a pack: float64, one column after another,
# minus a shift. Whatever the input's dtype, order or stride, later loops see only this layout and
# run their vectors along the rows.

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.stdlib cimport llabs

from gramfit._core.vector cimport vec

cdef enum:
    ROW_PREFETCH = 1024  # how many doubles ahead to ask for row-major memory
    MIN_STRIP_COLUMNS = 48  # chosen rows this wide are fetched as the strips of lookahead.pxd

cdef struct Piece:  # one array, 1-D or 2-D
    const char* data
    Py_ssize_t n_columns
    Py_ssize_t row_stride  # in bytes
    Py_ssize_t column_stride
    int item_size
    char kind  # NumPy's letter: b, i, u or f
    bint is_aligned
    bint is_swapped

cdef struct Columns:  # arrays of equal length, side by side
    Piece* pieces
    Py_ssize_t n_pieces
    Py_ssize_t n_columns
    Py_ssize_t n_rows
    const int64_t* chosen  # NULL, or the positions of the only `n_rows` rows that count
    double* staging
    bint is_cached  # whether they are so few that prefetching would only cost time

cdef struct RowMajor:  # rows of float64
    const double* rows
    Py_ssize_t row_stride  # in doubles
    Py_ssize_t n_columns
    bint is_cached

cdef int describe(list arrays, Columns* columns, list keep_alive) except -1
cdef int choose_rows(Columns* columns, cnp.ndarray positions) except -1
cdef bint pack_rows(
    const Columns* columns, Py_ssize_t first_row, Py_ssize_t n_rows,
    const double* shift, double* out, Py_ssize_t stride,
) noexcept nogil
cdef vec pack_row_major(
    const RowMajor* source, Py_ssize_t n_rows, const double* shift, double* out, Py_ssize_t stride
) noexcept nogil


cdef inline bint is_row_major(const Piece* piece) noexcept nogil:
    return piece.n_columns > 1 and llabs(piece.column_stride) < llabs(piece.row_stride)


cdef inline bint is_packable(const Piece* piece, Py_ssize_t stride) noexcept nogil:
    """Whether items `stride` bytes apart can be loaded as vectors, as they are."""
    return (stride == 8 and piece.kind == b"f" and piece.item_size == 8
            and piece.is_aligned and not piece.is_swapped)
