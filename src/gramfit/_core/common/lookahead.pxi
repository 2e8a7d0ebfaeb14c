# Fetching the next rows from memory while the tiles work on these. Without it the processor
# alternates between waiting for memory and computing, and a fit takes the sum of the two times.
#
# The next rows' bytes are cut into strips, each as long as one packed column. A tile given a
# strip prefetches a line of it for each line of the pack that it reads.

cdef enum:
    MAX_STRIPS_PER_COLUMN = 2  # a strided view spans more memory than it uses

cdef struct Lookahead:
    const char** strips
    Py_ssize_t n_strips
    Py_ssize_t position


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
                ahead.strips[ahead.n_strips] = start + j * step
                ahead.n_strips += 1


cdef inline const char* next_strip(Lookahead* ahead) noexcept nogil:
    """The strips in turn, round and round: a busy processor drops some of the prefetches."""
    if ahead.position == ahead.n_strips:
        ahead.position = 0
    ahead.position += 1
    return ahead.strips[ahead.position - 1]
