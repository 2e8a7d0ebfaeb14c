# One output of an affine map, straight from float64 arrays. With a single use for each value,
# packing it would take longer than reading it.

from libc.string cimport memset

from gramfit._core.common.pack cimport ROW_PREFETCH, Columns, Piece, is_packable, is_row_major
from gramfit._core.vector cimport *

cdef enum:
    DIRECT_ROWS = 4096  # the output of these rows stays in L1
    DIRECT_COLUMNS = 5  # columns read side by side
    DIRECT_PREFETCH = 128  # doubles ahead


cdef inline bint is_direct(const Columns* columns) noexcept nogil:
    cdef const Piece* piece
    cdef Py_ssize_t i
    for i in range(columns.n_pieces):
        piece = &columns.pieces[i]
        if not is_packable(piece, piece.column_stride if is_row_major(piece) else piece.row_stride):
            return False
    return True


cdef inline void add_columns(
    int count, const double** columns, const double* centre, const double* weights,
    Py_ssize_t n_rows, double* sums,
) noexcept nogil:
    """sums += (columns - centre) @ weights, for whole vectors of rows."""
    cdef vec[<int> DIRECT_COLUMNS] offsets, factors
    cdef vec total
    cdef Py_ssize_t row = 0
    cdef int j
    for j in range(count):
        offsets[j], factors[j] = vsplat(centre[j]), vsplat(weights[j])
    while row < n_rows:
        total = vload(sums + row)
        for j in range(count):
            prefetch(columns[j] + row + DIRECT_PREFETCH)
            total = vfma(factors[j], vload(columns[j] + row) - offsets[j], total)
        vstore(sums + row, total)
        row += LANES


cdef inline void add_column_group(
    int count, const double** columns, const double* centre, const double* weights,
    Py_ssize_t n_rows, double* sums,
) noexcept nogil:
    if count == 1: add_columns(1, columns, centre, weights, n_rows, sums)
    elif count == 2: add_columns(2, columns, centre, weights, n_rows, sums)
    elif count == 3: add_columns(3, columns, centre, weights, n_rows, sums)
    elif count == 4: add_columns(4, columns, centre, weights, n_rows, sums)
    elif count == 5: add_columns(5, columns, centre, weights, n_rows, sums)


cdef inline void add_rows(
    const double* rows, Py_ssize_t row_stride, Py_ssize_t n_columns,
    const double* centre, const double* weights, Py_ssize_t n_rows, double* sums,
) noexcept nogil:
    """As add_columns, with the vectors along each row."""
    cdef Py_ssize_t distance = max(<Py_ssize_t> ROW_PREFETCH, LANES * row_stride), row = 0, j
    cdef vec[<int> LANES] totals
    cdef vec mean, factor, values
    cdef int i, n_last = n_columns % LANES
    while row < n_rows:
        for i in range(LANES):
            totals[i] = vsplat(0)
        j = 0
        while j + LANES <= n_columns:
            mean, factor = vload(centre + j), vload(weights + j)
            for i in range(LANES):
                prefetch(rows + distance + j * LANES + i * LANES)
                totals[i] = vfma(factor, vload(rows + i * row_stride + j) - mean, totals[i])
            j += LANES
        if n_last:
            mean, factor = vload_first(centre + j, n_last), vload_first(weights + j, n_last)
            for i in range(LANES):
                if i < n_last:
                    prefetch(rows + distance + j * LANES + i * LANES)
                values = vload_first(rows + i * row_stride + j, n_last)
                totals[i] = vfma(factor, values - mean, totals[i])
        vstore(sums + row, vload(sums + row) + vtotals(totals, LANES))
        rows += LANES * row_stride
        row += LANES


cdef inline bint direct_output(
    const Columns* columns, Py_ssize_t first_row, Py_ssize_t n_rows,
    const double* centre, const double* weights, double offset, double* out,
) noexcept nogil:
    """out = offset + (x - centre) @ weights, for whole vectors of rows. True if all are finite."""
    cdef double[<int> DIRECT_ROWS] sums
    cdef (const double*)[<int> DIRECT_COLUMNS] group
    cdef const Piece* piece
    cdef const char* rows
    cdef vec result, check = vsplat(0)
    cdef Py_ssize_t i, j, done = 0
    cdef int n_grouped = 0
    memset(sums, 0, n_rows * sizeof(double))
    for i in range(columns.n_pieces):
        piece = &columns.pieces[i]
        rows = piece.data + first_row * piece.row_stride
        if is_row_major(piece):
            j = done + n_grouped
            add_rows(
                <const double*> rows, piece.row_stride // 8, piece.n_columns,
                centre + j, weights + j, n_rows, sums,
            )
            add_column_group(n_grouped, group, centre + done, weights + done, n_rows, sums)
            done, n_grouped = j + piece.n_columns, 0
            continue
        for j in range(piece.n_columns):
            group[n_grouped] = <const double*> (rows + j * piece.column_stride)
            n_grouped += 1
            if n_grouped == DIRECT_COLUMNS:
                add_column_group(n_grouped, group, centre + done, weights + done, n_rows, sums)
                done, n_grouped = done + n_grouped, 0
    add_column_group(n_grouped, group, centre + done, weights + done, n_rows, sums)
    for i in range(n_rows // LANES):
        result = vload(sums + i * LANES) + vsplat(offset)
        vstore(out + i * LANES, result)
        check = vor(check, result - result)
    return vall(vequal(check, vsplat(0)))
