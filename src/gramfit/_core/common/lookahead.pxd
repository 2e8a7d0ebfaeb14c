# Fetching the next rows from memory while the tiles work on these. Without it the processor
# alternates between waiting for memory and computing, and a fit takes the sum of the two times.
#
# The next rows' bytes are cut into strips, each as long as one packed column. A tile given a
# strip prefetches a line of it for each line of the pack that it reads.

from gramfit._core.common.pack cimport MIN_STRIP_COLUMNS, Columns, Piece, is_row_major

cdef enum:
    MAX_STRIPS_PER_COLUMN = 2  # a strided view spans more memory than it uses
    STRIP_ROOM = 2 * MAX_STRIPS_PER_COLUMN  # doubles, for each column

cdef struct Strip:
    const char* start  # in the pack that begins at row 0
    Py_ssize_t row_stride

cdef struct Lookahead:
    Strip* strips
    Py_ssize_t n_strips
    Py_ssize_t n_requests  # for each pack; its strips are spread evenly over these
    Py_ssize_t first_row  # of the pack to fetch
    Py_ssize_t position  # of the next strip to hand out
    Py_ssize_t credit  # a strip is due each time that this passes `n_requests`


cdef inline Lookahead new_lookahead(Strip* room) noexcept nogil:
    return Lookahead(room, 0, 0, 0, 0, 0)


cdef inline void plan_strips(
    Lookahead* ahead, const Columns* columns, Py_ssize_t pack_rows
) noexcept nogil:
    """Add the strips that hold a pack of these columns."""
    cdef const Piece* piece
    cdef Py_ssize_t i, j, n_strips, step
    for i in range(columns.n_pieces):
        piece = &columns.pieces[i]
        n_strips = (piece.row_stride + 7) // 8
        step = 8 * pack_rows
        if n_strips == 1 and not is_row_major(piece):
            n_strips = piece.n_columns
            step = piece.column_stride
        if n_strips <= MAX_STRIPS_PER_COLUMN * piece.n_columns:
            for j in range(n_strips):
                # Rows seldom start a cache line. The line that they share with earlier rows is
                # there already, so aim at the far end of each line's worth.
                ahead.strips[ahead.n_strips] = Strip(piece.data + j * step + 56, piece.row_stride)
                ahead.n_strips += 1


cdef inline void plan_chosen_strips(
    Lookahead* ahead, const Columns* columns, Py_ssize_t first_row, Py_ssize_t pack_rows
) noexcept nogil:
    """Make the strips those that hold one pack of chosen rows, in the first piece."""
    cdef const Piece* piece = columns.pieces
    cdef Py_ssize_t i, j, per_row = (piece.n_columns + pack_rows - 1) // pack_rows
    cdef const char* row
    ahead.n_strips = 0
    for i in range(first_row, min(first_row + pack_rows, columns.n_rows)):
        row = piece.data + columns.chosen[i] * piece.row_stride
        for j in range(per_row if piece.n_columns >= MIN_STRIP_COLUMNS else 0):
            ahead.strips[ahead.n_strips] = Strip(row + 8 * j * pack_rows, 0)
            ahead.n_strips += 1


cdef inline void aim_at(Lookahead* ahead, Py_ssize_t first_row) noexcept nogil:
    ahead.first_row, ahead.position, ahead.credit = first_row, 0, ahead.n_requests - 1


cdef inline const char* strip_at(const Lookahead* ahead, Py_ssize_t i) noexcept nogil:
    return ahead.strips[i].start + ahead.first_row * ahead.strips[i].row_stride


cdef inline void take_strip(Lookahead* ahead, const char** strip) noexcept nogil:
    """Set `strip` to the next one, if that is due: bursts of prefetches would stall the tiles."""
    ahead.credit += ahead.n_strips
    if ahead.credit >= ahead.n_requests and ahead.position < ahead.n_strips:
        strip[0] = strip_at(ahead, ahead.position)
        ahead.position += 1
        ahead.credit -= ahead.n_requests
