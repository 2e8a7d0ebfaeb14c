"""Applying a fit to rows: out = offset + (x - centre) @ matrix.

Predictions, residuals and whitened rows are all this map, with different matrices.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN
from libc.string cimport memset

from gramfit._core.common.arrays cimport (
    CACHE_LINE, DOUBLES_PER_LINE, doubles, new_zeros, round_up, scratch,
)
from gramfit._core.common.lookahead cimport *
from gramfit._core.common.pack cimport Columns, describe, pack_rows
from gramfit._core.common.vector_math cimport dd, dd_add_product, dd_of, two_sum
from gramfit._core.one_fit.direct cimport DIRECT_ROWS, direct_output, is_direct
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    TILE_OUTPUTS = 6
    TILE_VECTORS = 4
    PACK_BYTES = 24 * 1024
    MIN_PACK_ROWS = 64
    MAX_PACK_ROWS = 512

cdef struct MapTask:
    const Map* map
    const Columns* inputs
    double* out
    Py_ssize_t out_stride
    Py_ssize_t pack_rows
    double* pack  # followed by room for a shift and for strips


cdef inline void store_output(
    int n_vectors, const Map* map, Py_ssize_t j, const RowSlice* rows, Py_ssize_t row,
    const vec* totals,
) noexcept nogil:
    """Add the offset, and any input of its own, to a tile of output j."""
    cdef const double* own = rows.values + (map.n_shared + j) * rows.stride + row
    cdef double* out = rows.out + j * rows.out_stride + row
    cdef vec total
    cdef int v
    for v in range(n_vectors):
        total = totals[v] + vload(own + v * LANES) if map.n_shared < map.n_inputs else totals[v]
        store_rows(out + v * LANES, total + vsplat(map.offset[j]), rows.n_rows - row - v * LANES)


cdef inline void plain_tiles(
    int count, bint fetches, const Map* map, Py_ssize_t first, const RowSlice* rows, Lookahead ahead
) noexcept nogil:
    """Compute `count` outputs from `first` on, for the slice's rows."""
    cdef Py_ssize_t n_inputs = min(map.n_shared, first + count + map.band), row = 0, i, line
    cdef Py_ssize_t stride = rows.stride, weight_stride = map.n_shared + 1
    cdef const double* weights = map.weights + first * weight_stride
    cdef vec[<int> TILE_OUTPUTS][<int> TILE_VECTORS] sums, totals
    cdef vec[<int> TILE_VECTORS] inputs
    cdef const double* values
    cdef vec weight
    cdef int n_vectors = 2 if count > 2 and REGISTERS < 32 else TILE_VECTORS, j, v
    cdef int n_lines = (n_vectors * LANES + DOUBLES_PER_LINE - 1) // DOUBLES_PER_LINE * fetches
    while row < rows.n_rows:
        for j in range(count):
            for v in range(n_vectors):
                sums[j][v] = vsplat(0)
        values = rows.values + row
        for i in range(n_inputs):
            for line in range(n_lines):
                prefetch(strip_at(&ahead, min(i, ahead.n_strips - 1)) + 8 * row + CACHE_LINE * line)
            for v in range(n_vectors):
                inputs[v] = vhold(vload(values + v * LANES))
            for j in range(count):
                weight = vsplat(weights[j * weight_stride + i])
                for v in range(n_vectors):
                    sums[j][v] = vfma(weight, inputs[v], sums[j][v])
            values += stride
        for j in range(count):  # `sums` could not be in registers if its address were taken
            for v in range(n_vectors):
                totals[j][v] = sums[j][v]
        for j in range(count):
            store_output(n_vectors, map, first + j, rows, row, totals[j])
        row += n_vectors * LANES


cdef inline void plain_outputs(
    int count, const Map* map, Py_ssize_t first, const RowSlice* rows, Lookahead ahead
) noexcept nogil:
    """With this branch inside its loop, the compiler would not keep the tile in registers."""
    if ahead.n_strips:
        plain_tiles(count, True, map, first, rows, ahead)
    else:
        plain_tiles(count, False, map, first, rows, ahead)


cdef void exact_output(const Map* map, Py_ssize_t j, const RowSlice* rows) noexcept nogil:
    """As plain_outputs, in double-double, from a pack that has not been centred."""
    cdef Py_ssize_t n_inputs = min(map.n_shared, j + 1 + map.band), row = 0, i, at, column
    cdef dd[<int> TILE_VECTORS] sums
    cdef dd weight, value
    cdef const double* values
    cdef int v
    while row < rows.n_rows:
        for v in range(TILE_VECTORS):
            sums[v] = dd_of(vsplat(map.offset[j]), vsplat(map.offset[map.n_outputs + j]))
        for i in range(n_inputs + (map.n_shared < map.n_inputs)):
            at, column = j * (map.n_shared + 1) + i, i + j * (i == map.n_shared)
            weight = dd_of(vsplat(map.weights[at]), vsplat(map.low_weights[at]))
            values = rows.values + column * rows.stride + row
            for v in range(TILE_VECTORS):
                value = two_sum(vload(values + v * LANES), vsplat(-map.centre[column]))
                sums[v] = dd_add_product(sums[v], weight, value)
        for v in range(TILE_VECTORS):
            store_rows(
                rows.out + j * rows.out_stride + row + v * LANES, sums[v].hi,
                rows.n_rows - row - v * LANES,
            )
        row += TILE_VECTORS * LANES


cdef void map_slice(const Map* map, const RowSlice* rows, Lookahead ahead) noexcept nogil:
    cdef Py_ssize_t j = map.n_outputs
    while j > 0:
        if map.exact:
            j -= 1
            exact_output(map, j, rows)
        elif j >= TILE_OUTPUTS:
            j -= TILE_OUTPUTS
            plain_outputs(TILE_OUTPUTS, map, j, rows, ahead)
        elif j >= 2:
            j -= 2
            plain_outputs(2, map, j, rows, ahead)
        else:
            j -= 1
            plain_outputs(1, map, j, rows, ahead)
        ahead.n_strips = 0


cdef bint has_infinity(const RowSlice* rows, Py_ssize_t n_columns) noexcept nogil:
    cdef vec largest = vsplat(0)
    cdef Py_ssize_t j, v
    for j in range(n_columns):
        for v in range((rows.n_rows + LANES - 1) // LANES):
            largest = vmax(vabs(vload(rows.values + j * rows.stride + v * LANES)), largest)
    return vany(vequal(largest, vsplat(INFINITY)))


cdef void share_missing(const Map* map, double* pack, const RowSlice* rows) noexcept nogil:
    """Where any output's own input is NaN, make them all so."""
    cdef vec* own = <vec*> (pack + map.n_shared * rows.stride)
    cdef Py_ssize_t stride = rows.stride // LANES, j, v
    cdef vec is_complete
    for v in range((rows.n_rows + LANES - 1) // LANES):
        is_complete = vnot(vsplat(0))
        for j in range(map.n_outputs):
            is_complete = vand(is_complete, vequal(own[j * stride + v], own[j * stride + v]))
        for j in range(map.n_outputs):
            own[j * stride + v] = vselect(is_complete, own[j * stride + v], vsplat(NAN))


cdef Py_ssize_t map_packed(
    const MapTask* task, Py_ssize_t start, Py_ssize_t stop, bint compute
) noexcept nogil:
    """Returns the start of the first pack that holds an infinity, or `stop`."""
    cdef const Map* map = task.map
    cdef Py_ssize_t stride = task.pack_rows + DOUBLES_PER_LINE
    cdef double* zeros = task.pack + stride * map.n_inputs
    cdef const double* shift = <const double*> zeros if map.exact else map.centre
    cdef Lookahead ahead = new_lookahead(<Strip*> (zeros + map.n_inputs))
    plan_strips(&ahead, task.inputs, task.pack_rows)
    cdef RowSlice rows = RowSlice(task.pack, stride, NULL, task.out_stride, 0)
    memset(task.pack, 0, (stride + 1) * map.n_inputs * sizeof(double))
    while start < stop:
        rows.out, rows.n_rows = task.out + start, min(task.pack_rows, stop - start)
        if not pack_rows(task.inputs, start, rows.n_rows, shift, task.pack, stride):
            if has_infinity(&rows, map.n_inputs):
                return start
            if map.n_shared < map.n_inputs:
                share_missing(map, task.pack, &rows)
        start += rows.n_rows
        if compute:
            aim_at(&ahead, start)
            map_slice(map, &rows, ahead)
    return stop


cdef Py_ssize_t map_directly(const MapTask* task, Py_ssize_t n_rows) noexcept nogil:
    """As map_packed, for one output and at least a vector of rows."""
    cdef const Map* map = task.map
    cdef Py_ssize_t start, stop = 0
    while stop < n_rows:
        start = min(stop, n_rows - LANES)  # a ragged end overlaps the rows before it
        stop = start + min((n_rows - start) // LANES * LANES, <Py_ssize_t> DIRECT_ROWS)
        if not direct_output(
            task.inputs, start, stop - start, map.centre, map.weights, map.offset[0],
            task.out + start,
        ):
            start = map_packed(task, start, stop, False)
            if start < stop:
                return start
    return n_rows


cdef Py_ssize_t choose_pack_rows(Py_ssize_t n_inputs) noexcept:
    cdef Py_ssize_t n_rows = PACK_BYTES // (8 * max(1, n_inputs)) // MIN_PACK_ROWS * MIN_PACK_ROWS
    return min(max(n_rows, <Py_ssize_t> MIN_PACK_ROWS), <Py_ssize_t> MAX_PACK_ROWS)


cdef bint is_output(cnp.ndarray out, Py_ssize_t n_outputs) noexcept:
    if out.ndim != 2 or cnp.PyArray_TYPE(out) != cnp.NPY_FLOAT64 or not cnp.PyArray_ISBEHAVED(out):
        return False
    return out.shape[1] == n_outputs and (out.shape[0] < 2 or n_outputs == 0 or out.strides[0] == 8)


@cython.final
cdef class AffineMap:
    """offset + (x - centre) @ matrix. `matrix` and `offset` hold high parts, then low parts.

    `band` promises zeros: output j depends only on the inputs up to j + band. If `centre` is longer
    than `matrix`, the other inputs are one for each output, and are added to it.
    """

    def __cinit__(
        self, cnp.ndarray matrix, cnp.ndarray centre, cnp.ndarray offset, bint exact,
        Py_ssize_t band,
    ):
        cdef Py_ssize_t n_shared = matrix.shape[1], n_outputs = matrix.shape[2], part, i, j
        if (matrix.shape[0] != 2 or offset.size != 2 * n_outputs
                or centre.size not in (n_shared, n_shared + n_outputs)):
            raise ValueError("the centre and the offset do not match the matrix")
        self.memory = [centre, offset, new_zeros(3, 2, n_outputs, n_shared + 1)]
        cdef const double* entries = doubles(matrix)
        cdef double* weights = doubles(self.memory[2])
        self.map = Map(
            weights=weights, low_weights=weights + n_outputs * (n_shared + 1),
            offset=doubles(offset), centre=doubles(centre), n_inputs=centre.size,
            n_shared=n_shared, n_outputs=n_outputs, band=band, exact=exact,
        )
        for part in range(2):
            for j in range(n_outputs):
                for i in range(n_shared):
                    weights[i] = entries[(part * n_shared + i) * n_outputs + j]
                weights[n_shared] = part == 0
                weights += n_shared + 1

    def apply(self, list columns, cnp.ndarray out):
        """Fill `out` (rows × outputs, each column contiguous). A row with a NaN gives NaN.

        Returns None, or a range of rows that holds an infinity.
        """
        cdef const Map* map = &self.map
        cdef Columns inputs
        keep_alive = []
        describe(columns, &inputs, keep_alive)
        if not is_output(out, map.n_outputs):
            raise ValueError("expected a float64 output with contiguous columns")
        cdef Py_ssize_t n_rows = out.shape[0], stop
        if inputs.n_columns != map.n_inputs or (inputs.n_pieces and inputs.n_rows != n_rows):
            raise ValueError("the arrays do not match the map")

        cdef MapTask task = MapTask(
            map, &inputs, <double*> cnp.PyArray_DATA(out), out.strides[1] // 8,
            min(choose_pack_rows(map.n_inputs), round_up(n_rows, TILE_VECTORS * LANES)), NULL,
        )
        cdef Py_ssize_t per_input = task.pack_rows + DOUBLES_PER_LINE + 1 + STRIP_ROOM
        task.pack = scratch(keep_alive, per_input * map.n_inputs)
        with nogil:
            if map.n_outputs == 1 and not map.exact and n_rows >= LANES and is_direct(&inputs):
                stop = map_directly(&task, n_rows)
            else:
                stop = map_packed(&task, 0, n_rows, True)
        return range(stop, min(stop + task.pack_rows, n_rows)) if stop < n_rows else None
