# Fetching the next rows from memory while the tiles work on these. Without it the processor
# alternates between waiting for memory and computing, and a fit takes the sum of the two times.
#
# The next rows' bytes are cut into strips, each as long as one packed column. Every tile takes its
# share of the strips and prefetches a line of each per line of the pack that it reads.

cdef enum:
    MAX_STRIPS_PER_COLUMN = 2  # a strided view spans more memory than it uses

cdef struct Lookahead:
    const char** strips
    Py_ssize_t n_left
    Py_ssize_t per_tile


cdef void plan_strips(
    Lookahead* ahead, const Columns* columns, Py_ssize_t first_row, Py_ssize_t n_rows
) noexcept nogil:
    """Add the strips that hold these rows."""
    cdef const Piece* piece
    cdef const char* start
    cdef Py_ssize_t i, j, n_strips, step
    for i in range(columns.n_pieces):
        piece = &columns.pieces[i]
        start = piece.data + first_row * piece.row_stride
        n_strips = (piece.row_stride + 7) // 8
        step = 8 * n_rows
        if n_strips == 1 and not is_row_major(piece):
            n_strips = piece.n_columns
            step = piece.column_stride
        if n_strips <= MAX_STRIPS_PER_COLUMN * piece.n_columns:
            for j in range(n_strips):
                ahead.strips[ahead.n_left] = start + j * step
                ahead.n_left += 1


cdef inline Lookahead take_strips(Lookahead* ahead) noexcept nogil:
    """One tile's share."""
    cdef Lookahead share = ahead[0]
    share.n_left = min(ahead.per_tile, ahead.n_left)
    ahead.strips += share.n_left
    ahead.n_left -= share.n_left
    return share


cdef inline void prefetch_strips(Lookahead share, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(share.n_left):
        prefetch(share.strips[i] + 8 * row)
