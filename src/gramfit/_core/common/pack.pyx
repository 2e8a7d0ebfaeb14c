"""Packing arrays of any dtype and layout, as pack.pxd describes."""

cimport numpy as cnp
from libc.math cimport INFINITY, ldexp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from gramfit._core.common.arrays cimport CACHE_LINE, DOUBLES_PER_LINE, integers, scratch
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    # Row-major input of another dtype first becomes float64, in batches of so many rows or values.
    STAGED_ROWS = 32
    STAGED_VALUES = 512
    REALIGNED_ITEMS = 128
    # While a column is copied, its own later rows are prefetched; with many, the next column's.
    COLUMN_PREFETCH = 768  # doubles
    MANY_COLUMNS = 32
    CHOSEN_LINES_AHEAD = 128
    MAX_CACHED_VALUES = 1 << 17

ctypedef fused number:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double
    long double


cdef int describe(list arrays, Columns* columns, list keep_alive) except -1:
    """Fill `columns` from a list of real arrays, so that they can be read without the GIL."""
    cdef cnp.ndarray array
    cdef Piece* piece
    cdef Py_ssize_t widest_staged = 0
    columns.pieces = <Piece*> scratch(keep_alive, len(arrays) * sizeof(Piece) // sizeof(double))
    columns.n_pieces = columns.n_columns = 0
    columns.n_rows, columns.chosen = -1, NULL
    for array in arrays:
        if not (cnp.PyArray_ISBOOL(array) or cnp.PyArray_ISINTEGER(array)
                or cnp.PyArray_ISFLOAT(array)) or not 1 <= array.ndim <= 2:
            raise TypeError("expected a 1-D or 2-D array of real numbers")
        if columns.n_rows != -1 and columns.n_rows != array.shape[0]:
            raise ValueError("the arrays differ in length")
        columns.n_rows = array.shape[0]
        piece = &columns.pieces[columns.n_pieces]
        piece.data = <const char*> cnp.PyArray_DATA(array)
        piece.n_columns = array.shape[1] if array.ndim == 2 else 1
        piece.row_stride = array.strides[0]
        piece.column_stride = array.strides[1] if piece.n_columns > 1 else 0
        piece.item_size = cnp.PyArray_ITEMSIZE(array)
        piece.kind = (<cnp.dtype> cnp.PyArray_DESCR(array)).kind
        piece.is_aligned = cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_ALIGNED)
        piece.is_swapped = cnp.PyArray_ISBYTESWAPPED(array)
        if is_row_major(piece) and not is_packable(piece, piece.column_stride):
            widest_staged = max(widest_staged, piece.n_columns)
        columns.n_pieces += 1
        columns.n_columns += piece.n_columns
    columns.is_cached = columns.n_rows * columns.n_columns <= MAX_CACHED_VALUES
    cdef Py_ssize_t size = max(STAGED_ROWS * widest_staged, <Py_ssize_t> STAGED_VALUES)
    columns.staging = scratch(keep_alive, size) if widest_staged else NULL
    return 0


cdef int choose_rows(Columns* columns, cnp.ndarray positions) except -1:
    """Have only the rows at these ascending positions count."""
    cdef const int64_t* chosen = integers(positions)
    cdef const Piece* piece
    cdef Py_ssize_t count = len(positions), i
    if count and not 0 <= chosen[0] <= chosen[count - 1] < columns.n_rows:
        raise IndexError("a position is outside the rows")
    for i in range(columns.n_pieces):
        piece = &columns.pieces[i]
        if not is_packable(piece, piece.column_stride if piece.n_columns > 1 else 8):
            raise TypeError("rows can be chosen only from float64 columns, or whole rows")
    columns.chosen, columns.n_rows = chosen, count
    return 0


cdef inline void widen(
    const number* items, Py_ssize_t stride, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    if stride == sizeof(number):  # a loop of its own, for the compiler to vectorise
        for i in range(count):
            out[i] = <double> items[i]
    else:
        for i in range(count):
            out[i] = <double> (<const number*> (<const char*> items + i * stride))[0]


cdef void widen_halves(
    const char* items, Py_ssize_t stride, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t half, bits
    cdef double value
    for i in range(count):
        half = (<const uint16_t*> (items + i * stride))[0]
        bits = (half & 0x8000) << 48 | (half & 0x7FFF) << 42
        if half & 0x7C00 == 0x7C00:  # infinity or NaN
            bits |= 0x7FFULL << 52
        memcpy(&value, &bits, 8)
        out[i] = value * ldexp(1, 1023 - 15)  # the difference of the exponents' biases


cdef void convert_native(
    const Piece* piece, const char* items, Py_ssize_t stride, Py_ssize_t count, double* out
) noexcept nogil:
    cdef int size = piece.item_size
    if piece.kind == b"f":
        if size == 8: widen(<const double*> items, stride, count, out)
        elif size == 4: widen(<const float*> items, stride, count, out)
        elif size == 2: widen_halves(items, stride, count, out)
        else: widen(<const long double*> items, stride, count, out)
    elif piece.kind == b"i":
        if size == 8: widen(<const int64_t*> items, stride, count, out)
        elif size == 4: widen(<const int32_t*> items, stride, count, out)
        elif size == 2: widen(<const int16_t*> items, stride, count, out)
        else: widen(<const int8_t*> items, stride, count, out)
    else:
        if size == 8: widen(<const uint64_t*> items, stride, count, out)
        elif size == 4: widen(<const uint32_t*> items, stride, count, out)
        elif size == 2: widen(<const uint16_t*> items, stride, count, out)
        else: widen(<const uint8_t*> items, stride, count, out)


cdef inline void realign(
    int size, bint swap, const char* items, Py_ssize_t stride, Py_ssize_t count, char* out
) noexcept nogil:
    cdef char[16] item
    cdef Py_ssize_t i
    cdef int byte
    for i in range(count):
        memcpy(item, items + i * stride, size)
        for byte in range(size):
            out[i * size + byte] = item[size - 1 - byte] if swap else item[byte]


cdef void convert(
    const Piece* piece, const char* items, Py_ssize_t stride, Py_ssize_t count, double* out
) noexcept nogil:
    """Write `count` of the piece's items, `stride` bytes apart, to `out` as float64."""
    cdef long double[<int> REALIGNED_ITEMS] buffer
    cdef char* native = <char*> buffer
    cdef Py_ssize_t batch
    cdef int size = piece.item_size
    if piece.is_aligned and not piece.is_swapped:
        convert_native(piece, items, stride, count, out)
        return
    while count > 0:
        batch = min(count, <Py_ssize_t> REALIGNED_ITEMS)
        if size == 8 and piece.is_swapped: realign(8, True, items, stride, batch, native)
        elif size == 4 and piece.is_swapped: realign(4, True, items, stride, batch, native)
        elif size == 8: realign(8, False, items, stride, batch, native)
        else: realign(size, piece.is_swapped, items, stride, batch, native)
        convert_native(piece, native, size, batch, out)
        items += batch * stride
        out += batch
        count -= batch


cdef inline vec pack_column(
    const double* values, Py_ssize_t n_rows, double shift, double* out, const double* upcoming
) noexcept nogil:
    cdef vec centre = vsplat(shift), total = vsplat(0), other_total = vsplat(0), first, second
    cdef Py_ssize_t row = 0
    while row + 2 * LANES <= n_rows:
        prefetch(upcoming + row)
        if LANES == DOUBLES_PER_LINE:
            prefetch(upcoming + row + LANES)
        first = vload(values + row) - centre
        second = vload(values + row + LANES) - centre
        vstore(out + row, first)
        vstore(out + row + LANES, second)
        total += first
        other_total += second
        row += 2 * LANES
    while row < n_rows:
        first = vload_first(values + row, min(n_rows - row, <Py_ssize_t> LANES)) - centre
        first = vfirst(first, n_rows - row)
        vstore(out + row, first)
        total += first
        row += LANES
    return total + other_total


cdef inline vec pack_square(
    int most_columns, int n_columns, Py_ssize_t n_rows, const double* rows, Py_ssize_t row_stride,
    const int64_t* chosen, const double* shift, double* out, Py_ssize_t stride,
) noexcept nogil:
    """Transpose up to LANES × LANES values. A constant `most_columns` prunes the shuffles."""
    cdef vec[<int> LANES] square
    cdef vec total = vsplat(0), column
    cdef int i
    for i in range(LANES):
        if i >= n_rows:
            square[i] = vload_first(shift, n_columns)  # becomes zero
        elif n_columns == LANES:
            square[i] = vhold(vload(rows + (chosen[i] if chosen else i) * row_stride))
        else:
            square[i] = vload_first(rows + (chosen[i] if chosen else i) * row_stride, n_columns)
    vtranspose(square)
    for i in range(most_columns):
        if i < n_columns:
            column = square[i] - vsplat(shift[i])
            vstore(out + i * stride, column)
            total = total + column if i else column
    return total


cdef inline vec pack_row_group(
    Py_ssize_t n_rows, const double* rows, Py_ssize_t row_stride, Py_ssize_t n_columns,
    const int64_t* chosen, const double* shift, double* out, Py_ssize_t stride,
) noexcept nogil:
    cdef vec total = vsplat(0)
    while n_columns >= LANES:
        total += pack_square(LANES, LANES, n_rows, rows, row_stride, chosen, shift, out, stride)
        rows += LANES
        shift += LANES
        out += LANES * stride
        n_columns -= LANES
    if n_columns > 4:
        total += pack_square(LANES, n_columns, n_rows, rows, row_stride, chosen, shift, out, stride)
    elif LANES >= 4 and n_columns > 2:
        total += pack_square(4, n_columns, n_rows, rows, row_stride, chosen, shift, out, stride)
    elif n_columns > 0:
        total += pack_square(2, n_columns, n_rows, rows, row_stride, chosen, shift, out, stride)
    return total


cdef inline vec pack_row_groups(
    RowMajor source, Py_ssize_t n_groups, const double* shift, double* out, Py_ssize_t stride
) noexcept nogil:
    cdef const double* rows = source.rows
    cdef Py_ssize_t step = source.row_stride, width = source.n_columns, _group, line
    cdef Py_ssize_t distance = max(<Py_ssize_t> ROW_PREFETCH, LANES * step)
    cdef Py_ssize_t n_lines = (min(step, 2 * width) * LANES + 7) // DOUBLES_PER_LINE
    cdef vec total = vsplat(0)
    for _group in range(n_groups):
        if not source.is_cached:
            for line in range(n_lines):
                prefetch(rows + distance + line * DOUBLES_PER_LINE)
        total += pack_row_group(LANES, rows, step, width, NULL, shift, out, stride)
        rows += LANES * step
        out += LANES
    return total


cdef inline RowMajor of_width(const RowMajor* source, Py_ssize_t width) noexcept nogil:
    return RowMajor(source.rows, width, width, source.is_cached)


cdef vec pack_row_major(
    const RowMajor* source, Py_ssize_t n_rows, const double* shift, double* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t step = source.row_stride, n_groups = n_rows // LANES, done = n_groups * LANES
    cdef Py_ssize_t width = step if step == source.n_columns else 0
    cdef vec total
    # The narrowest are compiled on their own, as loops over so few columns would cost the most.
    if width == 2: total = pack_row_groups(of_width(source, 2), n_groups, shift, out, stride)
    elif width == 3: total = pack_row_groups(of_width(source, 3), n_groups, shift, out, stride)
    elif width == 4: total = pack_row_groups(of_width(source, 4), n_groups, shift, out, stride)
    else: total = pack_row_groups(source[0], n_groups, shift, out, stride)
    if done < n_rows:
        total += pack_row_group(
            n_rows - done, source.rows + done * step, step, source.n_columns, NULL, shift,
            out + done, stride,
        )
    return total


cdef vec pack_staged(
    const Piece* piece, const char* rows, Py_ssize_t n_rows, double* staging,
    const double* shift, double* out, Py_ssize_t stride,
) noexcept nogil:
    cdef Py_ssize_t width = piece.n_columns, step = piece.column_stride, batch, i
    cdef RowMajor staged = RowMajor(staging, width, width, is_cached=True)
    cdef Py_ssize_t most_rows = max(STAGED_VALUES // (STAGED_ROWS * width), 1) * STAGED_ROWS
    cdef vec total = vsplat(0)
    while n_rows > 0:
        batch = min(n_rows, most_rows)
        if piece.row_stride == width * step:
            for i in range(batch * piece.row_stride // CACHE_LINE):
                prefetch(rows + 8 * ROW_PREFETCH + i * CACHE_LINE)
            convert(piece, rows, step, batch * width, staging)
        else:
            for i in range(batch):
                convert(piece, rows + i * piece.row_stride, step, width, staging + i * width)
        total += pack_row_major(&staged, batch, shift, out, stride)
        rows += batch * piece.row_stride
        out += batch
        n_rows -= batch
    return total


cdef vec pack_chosen(
    const Piece* piece, const int64_t* chosen, Py_ssize_t n_rows, Py_ssize_t n_left,
    const double* shift, double* out, Py_ssize_t stride,
) noexcept nogil:
    """From a column or whole rows of float64. Of the `n_left` positions, later ones are fetched."""
    cdef const double* rows = <const double*> piece.data
    cdef Py_ssize_t step = piece.row_stride // 8, width = piece.n_columns, done = 0, i, line
    cdef Py_ssize_t n_lines = width // DOUBLES_PER_LINE + 1
    cdef Py_ssize_t ahead = max(<Py_ssize_t> LANES, CHOSEN_LINES_AHEAD // n_lines)
    cdef vec total = vsplat(0)
    if width == 1:
        for i in range(n_rows):
            out[i] = rows[chosen[i] * step]
        return pack_column(out, n_rows, shift[0], out, out)
    while done + LANES <= n_rows:
        for i in range(done + ahead, min(done + ahead + LANES, n_left)):
            for line in range(n_lines if width < MIN_STRIP_COLUMNS else 0):
                prefetch_far(rows + chosen[i] * step + line * DOUBLES_PER_LINE)
            prefetch_far(rows + chosen[i] * step + width - 1)
        total += pack_row_group(LANES, rows, step, width, chosen + done, shift, out + done, stride)
        done += LANES
    if done < n_rows:
        n_rows -= done
        total += pack_row_group(n_rows, rows, step, width, chosen + done, shift, out + done, stride)
    return total


cdef bint pack_rows(
    const Columns* columns, Py_ssize_t first_row, Py_ssize_t n_rows,
    const double* shift, double* out, Py_ssize_t stride,
) noexcept nogil:
    """out[column * stride + row] = value - shift[column], with zeros up to a whole vector.

    True when all the values are certainly finite.
    """
    cdef const Piece* piece
    cdef const char* rows
    cdef const char* column
    cdef const char* upcoming
    cdef RowMajor source
    cdef vec total = vsplat(0)
    cdef Py_ssize_t i, j
    for i in range(columns.n_pieces):
        piece = &columns.pieces[i]
        rows = piece.data + first_row * piece.row_stride
        if columns.chosen:
            total += pack_chosen(
                piece, columns.chosen + first_row, n_rows, columns.n_rows - first_row, shift, out,
                stride,
            )
        elif not is_row_major(piece):
            for j in range(piece.n_columns):
                column = rows + j * piece.column_stride
                upcoming = column + COLUMN_PREFETCH * piece.row_stride
                if piece.n_columns > MANY_COLUMNS:
                    upcoming = column + piece.column_stride
                if not is_packable(piece, piece.row_stride):
                    convert(piece, column, piece.row_stride, n_rows, out + j * stride)
                    column = <const char*> (out + j * stride)
                total += pack_column(
                    <const double*> column, n_rows, shift[j], out + j * stride,
                    <const double*> upcoming,
                )
        elif is_packable(piece, piece.column_stride):
            source = RowMajor(
                <const double*> rows, piece.row_stride // 8, piece.n_columns, columns.is_cached
            )
            total += pack_row_major(&source, n_rows, shift, out, stride)
        else:
            total += pack_staged(piece, rows, n_rows, columns.staging, shift, out, stride)
        shift += piece.n_columns
        out += piece.n_columns * stride
    return vall(vless(vabs(total), vsplat(INFINITY)))
