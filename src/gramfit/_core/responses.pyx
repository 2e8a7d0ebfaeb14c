"""Many responses on a few regressors, with one response in each lane of a vector.

All that concerns the regressors alone is worked out once, by `gram` and `solver`. These kernels add
the responses' columns to that table and to that solution. Threads may share an instance, each
taking its own range of responses.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport ldexp, sqrt
from libc.string cimport memset

from gramfit._core.common.arrays cimport DOUBLES_PER_LINE, doubles, scratch
from gramfit._core.common.pack cimport Columns, describe, pack_rows
from gramfit._core.common.vector_math cimport (
    dd, dd_add, dd_add_product, dd_div, dd_mul, dd_of, dd_sqrt, dd_sub, dd_sub_product, two_sum,
)
from gramfit._core.many_fits.lane_solver cimport allocate_solver, clear_solver_noise, remove_penalty
from gramfit._core.many_fits.lane_sums cimport CHUNK_ROWS, add_product, bound_of
from gramfit._core.many_fits.lanes cimport (
    dd_from, dd_where, has_moderate_size, load_pair, or_nan, store_pair, vector_scratch,
)
from gramfit._core.many_fits.sweep cimport LaneSolver
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    TILE_VECTORS = 4  # independent running sums, to hide the latency of each
    BLOCK_RESPONSES = 64  # packed at a time; a multiple of every kernel's tile
    PACK_STRIDE = BLOCK_RESPONSES + DOUBLES_PER_LINE

# A response of a size beyond this, or below its reciprocal, needs scaling, which lanes do not do.
cdef double MAX_SIZE = ldexp(1, 100)


cdef struct Regressors:
    Py_ssize_t n_rows
    Py_ssize_t width  # with the column of ones
    bint is_weighted
    Py_ssize_t heaviest  # row
    const double* weights
    const double* highs  # width × n_rows: √w·[1, x - the high part of its mean]
    const double* lows
    const double* bounds  # a power of two above the norm of each of those columns
    double* table  # high parts, as in gramfit.sums.dense.Sums
    Py_ssize_t table_stride
    Py_ssize_t to_lows  # from a high part in the table to its low part


cdef struct ResponseTile:  # TILE_VECTORS vectors of responses
    dd* deviations  # n_rows × TILE_VECTORS: √w·(y - shift)
    vec[<int> TILE_VECTORS] shifts
    vec[<int> TILE_VECTORS] bounds


cdef inline dd splat_pair(const double* high, Py_ssize_t to_low) noexcept nogil:
    return dd_of(vsplat(high[0]), vsplat(high[to_low]))


cdef inline bint centre_tile(
    bint is_weighted, const Regressors* x, const double* values, ResponseTile* tile
) noexcept nogil:
    """Shift packed responses by their float64 means. False if one needs scaling."""
    cdef vec[<int> TILE_VECTORS] firsts, totals, largest, squares
    cdef vec value, weight, is_moderate = vnot(vsplat(0))
    cdef dd deviation
    cdef Py_ssize_t i
    cdef int v
    for v in range(TILE_VECTORS):  # about a row of its own, a constant has an exact mean
        firsts[v] = vload(values + x.heaviest * PACK_STRIDE + v * LANES)
        totals[v] = largest[v] = squares[v] = vsplat(0)
    for i in range(x.n_rows):
        weight = vsplat(x.weights[i] if is_weighted else 1)
        for v in range(TILE_VECTORS if not is_weighted or x.weights[i] else 0):
            value = vload(values + i * PACK_STRIDE + v * LANES)
            totals[v] = vfma(weight, value - firsts[v], totals[v])
            largest[v] = vmax(vabs(value), largest[v])
    for v in range(TILE_VECTORS):
        tile.shifts[v] = firsts[v] + totals[v] / vsplat(x.table[0])
        is_moderate = vand(is_moderate, has_moderate_size(largest[v], MAX_SIZE))
    for i in range(x.n_rows):
        for v in range(TILE_VECTORS):
            deviation = two_sum(vload(values + i * PACK_STRIDE + v * LANES), -tile.shifts[v])
            if is_weighted:
                deviation = dd_mul(deviation, splat_pair(x.highs + i, x.lows - x.highs))
            tile.deviations[i * TILE_VECTORS + v] = deviation
            squares[v] = vfma(deviation.hi, deviation.hi, squares[v])
    for v in range(TILE_VECTORS):
        tile.bounds[v] = bound_of(squares[v])
        is_moderate = vand(is_moderate, vequal(squares[v], squares[v]))
    return vall(is_moderate)


cdef inline void multiply_responses(
    bint by_itself, const Regressors* x, Py_ssize_t j, const ResponseTile* tile, dd* out
) noexcept nogil:
    """The compensated dot product of each response with column j, or with itself."""
    cdef vec[<int> TILE_VECTORS] starts, sums, errors
    cdef const double* column = x.highs + j * x.n_rows
    cdef Py_ssize_t first = 0, i
    cdef dd a, b, run
    cdef int v
    for v in range(TILE_VECTORS):
        out[v], starts[v] = dd_from(vsplat(0)), vsplat(2) * tile.bounds[v]
        starts[v] *= tile.bounds[v] if by_itself else vsplat(x.bounds[j])
    while first < x.n_rows:
        for v in range(TILE_VECTORS):
            sums[v], errors[v] = starts[v], vsplat(0)
        for i in range(first, min(first + CHUNK_ROWS, x.n_rows)):
            for v in range(TILE_VECTORS):
                b = tile.deviations[i * TILE_VECTORS + v]
                a = b if by_itself else splat_pair(column + i, x.lows - x.highs)
                errors[v] += vfma(a.hi, b.lo, vfma(a.lo, b.hi, add_product(&sums[v], a.hi, b.hi)))
        for v in range(TILE_VECTORS):
            run = two_sum(sums[v] - starts[v], errors[v])
            out[v] = dd_add(out[v], run) if first else run  # adding to zero would only take time
        first += CHUNK_ROWS


cdef inline void store_tile(
    const dd* values, double* out, Py_ssize_t to_lows, Py_ssize_t count
) noexcept nogil:
    cdef int v
    for v in range(TILE_VECTORS):
        if count > v * LANES:
            store_pair(out + v * LANES, to_lows, values[v], count - v * LANES)


cdef bint sum_tile(
    const Regressors* x, const double* values, ResponseTile* tile, double* out, Py_ssize_t count
) noexcept nogil:
    """Write the table's columns for `count` packed responses. False if one needs scaling.

    With d = y - shift and gap = Σ w d / Σ w: the mean is shift + gap, and a centred cross-product
    is Σ w u d - gap Σ w u, where u is a shifted regressor or d itself.
    """
    cdef dd[<int> TILE_VECTORS] totals, gaps, entries
    cdef dd weight = splat_pair(x.table, x.to_lows), own_total
    cdef Py_ssize_t j
    cdef int v
    if not (
        centre_tile(True, x, values, tile) if x.is_weighted else centre_tile(False, x, values, tile)
    ):
        return False
    multiply_responses(False, x, 0, tile, totals)
    for v in range(TILE_VECTORS):
        gaps[v] = dd_div(totals[v], weight)
        entries[v] = dd_add(dd_from(tile.shifts[v]), gaps[v])
    store_tile(entries, out, x.to_lows, count)
    for j in range(1, x.width):
        multiply_responses(False, x, j, tile, entries)
        own_total = dd_mul(weight, dd_from(vsplat(x.table[x.to_lows + j])))
        for v in range(TILE_VECTORS):
            entries[v] = dd_sub_product(entries[v], gaps[v], own_total)
        store_tile(entries, out + j * x.table_stride, x.to_lows, count)
    multiply_responses(True, x, 0, tile, entries)
    for v in range(TILE_VECTORS):
        entries[v] = dd_sub_product(entries[v], gaps[v], totals[v])
    store_tile(entries, out + x.width * x.table_stride, x.to_lows, count)
    return True


cdef void prepare_column(
    const double* weights, double shift, Py_ssize_t n_rows, double* values, double* lows,
    double* bound,
) noexcept nogil:
    """Turn values into √w·(value - shift), with low parts, and bound their norm."""
    cdef vec squares = vsplat(0), weight
    cdef Py_ssize_t i = 0
    cdef dd value
    cdef int count
    while i < n_rows:
        count = min(n_rows - i, <Py_ssize_t> LANES)
        weight = vload_first(weights + i, count)
        value = two_sum(vload_first(values + i, count), vsplat(-shift))
        value = dd_where(vless(vsplat(0), weight), dd_mul(value, dd_sqrt(dd_from(weight))))
        store_pair(values + i, lows - values, value, count)
        squares = vfma(value.hi, value.hi, squares)
        i += LANES
    bound[0] = vlane(bound_of(vsplat(vsum(squares))), 0)


@cython.final
cdef class ResponseSummer:
    """Fills the responses' columns of a table whose regressors' columns are done, and unscaled.

    No regressor or weight may be missing.
    """

    cdef Regressors x
    cdef list memory

    def __cinit__(self, list regressors, weights, cnp.ndarray table):
        cdef Regressors* x = &self.x
        cdef Py_ssize_t n_rows = len(regressors[0]), j
        columns = np.vstack([np.ones(n_rows), *[piece.T for piece in regressors]], dtype=float)
        columns = np.array([columns, columns], order="C")
        x.n_rows, x.width, x.is_weighted = n_rows, columns.shape[1], weights is not None
        if table.ndim != 3 or (<object> table).shape[:2] != (2, x.width + 1):
            raise ValueError("the table does not match the regressors")
        weights = np.array(weights if x.is_weighted else np.ones(n_rows), float).reshape(n_rows)
        self.memory = [columns, weights, table]
        cdef double* highs = doubles(columns)
        cdef double* bounds = scratch(self.memory, x.width)
        x.weights, x.heaviest = doubles(weights), weights.argmax()
        x.highs, x.lows, x.bounds = highs, highs + x.width * n_rows, bounds
        x.table, x.table_stride, x.to_lows = doubles(table), table.shape[2], table.size // 2
        for j in range(x.width):
            prepare_column(
                x.weights, x.table[j] if j else 0, n_rows,
                highs + j * n_rows, highs + (x.width + j) * n_rows, bounds + j,
            )

    def sum(self, cnp.ndarray responses, part):
        """Sum a slice of the columns. False if one is not finite, or needs scaling."""
        cdef const Regressors* x = &self.x
        cdef Py_ssize_t start = part.start, stop = part.stop, count, at
        cdef Columns by_response
        keep_alive = []
        describe([responses.T], &by_response, keep_alive)  # so a pack holds a row's responses
        if (by_response.n_columns != x.n_rows or by_response.n_rows != x.table_stride - x.width
                or not 0 <= start <= stop <= by_response.n_rows):
            raise ValueError("the responses do not match the table")
        cdef double* pack = scratch(keep_alive, (PACK_STRIDE + 1) * x.n_rows)
        cdef double* zeros = pack + PACK_STRIDE * x.n_rows
        cdef ResponseTile tile
        cdef bint is_done = True
        tile.deviations = <dd*> vector_scratch(keep_alive, 2 * TILE_VECTORS * x.n_rows)
        with nogil:
            memset(pack, 0, (PACK_STRIDE + 1) * x.n_rows * sizeof(double))
            while is_done and start < stop:
                count, at = min(stop - start, <Py_ssize_t> BLOCK_RESPONSES), 0
                is_done = pack_rows(&by_response, start, count, zeros, pack, PACK_STRIDE)
                while is_done and at < count:
                    is_done = sum_tile(
                        x, pack + at, &tile, x.table + x.width + start + at, count - at
                    )
                    at += TILE_VECTORS * LANES
                start += count
        return is_done


cdef struct ResponseSolution:  # the arrays of gramfit.estimators.solution.Solution
    Py_ssize_t n_responses
    double* coef
    double* slopes
    double* squares
    double* factor
    double* means


cdef struct SharedFactor:  # what the responses have in common
    const double* table
    Py_ssize_t table_stride
    Py_ssize_t to_lows
    const double* triangle  # R, p × p: high parts, then low parts
    const dd* reciprocals  # of its diagonal; 0 for an aliased regressor
    const dd* totals  # each regressor's Σ w x


cdef void solve_vector(
    const SharedFactor* shared, LaneSolver* solver, dd* column, Py_ssize_t first, Py_ssize_t left,
    const ResponseSolution* out,
) noexcept nogil:
    """Solve Rᵀ·effects = Xᵀy and R·slopes = effects, for a vector of responses from `first` on.

    `column` is laid out as a response's column of a swept table: intercept, slopes, residual.
    """
    cdef Py_ssize_t p = solver.n_regressors, m = out.n_responses, last = p + 1, i, k
    cdef const double* source = shared.table + last + first
    cdef const double* triangle = shared.triangle
    cdef int count = min(left, <Py_ssize_t> LANES)
    cdef dd total, mean, entry
    for i in range(last + 1):
        column[i] = load_pair(source + i * shared.table_stride, shared.to_lows, left)
    if not solver.intercept:  # undo the centring
        mean, column[0] = column[0], dd_from(vsplat(0))
        for i in range(1, last):
            column[i] = dd_add_product(column[i], shared.totals[i - 1], mean)
        entry = dd_mul(splat_pair(shared.table, shared.to_lows), mean)
        column[last] = dd_add_product(column[last], entry, mean)
    store_pair(out.means + last + first, last + m, column[0], left)
    total = column[last]
    solver.means[last], solver.scales[last] = column[0].hi, vsqrt(vmax(total.hi, vsplat(0)))
    for i in range(p):
        entry = column[1 + i]
        for k in range(i):
            entry = dd_sub_product(entry, splat_pair(triangle + k * p + i, p * p), column[1 + k])
        column[1 + i] = entry = dd_mul(entry, shared.reciprocals[i])
        column[last] = dd_sub_product(column[last], entry, entry)
        store_pair(out.factor + i * (p + m) + p + first, p * (p + m), entry, left)
    for i in reversed(range(p)):
        entry = column[1 + i]
        for k in range(i + 1, p):
            entry = dd_sub_product(entry, splat_pair(triangle + i * p + k, p * p), column[1 + k])
        column[1 + i] = entry = dd_mul(entry, shared.reciprocals[i])
        if solver.intercept:
            mean = splat_pair(shared.table + 1 + i, shared.to_lows)
            column[0] = dd_sub_product(column[0], entry, mean)
    if solver.ridge:
        remove_penalty(True, solver, column, last)
    clear_solver_noise(solver, column, last)
    if solver.intercept:
        vstore_first(out.coef + first, column[0].hi, count)
    for i in range(p):
        store_pair(out.slopes + i * m + first, p * m, column[1 + i], left)
        entry.hi = or_nan(vequal(shared.reciprocals[i].hi, vsplat(0)), column[1 + i].hi)
        vstore_first(out.coef + (solver.intercept + i) * m + first, entry.hi, count)
    vstore_first(out.squares + first, column[last].hi, count)
    vstore_first(out.squares + m + first, vmax(dd_sub(total, column[last]).hi, vsplat(0)), count)
    vstore_first(out.squares + 2 * m + first, total.hi, count)


def solve(cnp.ndarray table, cnp.ndarray triangle, double ridge, solution, part):
    """Write a slice of the responses into a gramfit.estimators.solution.Solution.

    `table` is unscaled, and `triangle` is the double-double factor of its regressors.
    """
    cdef Py_ssize_t p = triangle.shape[1], m = table.shape[2] - 1 - p, i, k
    cdef Py_ssize_t start = part.start, stop = part.stop
    cdef bint intercept = solution.intercept
    arrays = solution.coef, solution.slopes, solution.squares, solution.factor, solution.means
    sizes = [(intercept + p) * m, 2 * p * m, 3 * m, 2 * p * (p + m), 2 * (1 + p + m)]
    if (table.size != 2 * (p + 2) * (1 + p + m) or triangle.size != 2 * p * p
            or [array.size for array in arrays] != sizes or not 0 <= start <= stop <= m):
        raise ValueError("the arrays do not match the table")
    cdef ResponseSolution out = ResponseSolution(
        m, doubles(solution.coef), doubles(solution.slopes), doubles(solution.squares),
        doubles(solution.factor), doubles(solution.means),
    )
    cdef LaneSolver solver
    keep_alive = []
    solver.intercept, solver.ridge = intercept, ridge
    allocate_solver(&solver, p, 1, keep_alive)
    cdef dd* reciprocals = <dd*> vector_scratch(keep_alive, 2 * (3 * p + 2))
    cdef dd* totals = reciprocals + p
    cdef dd* column = totals + p
    cdef SharedFactor shared = SharedFactor(
        doubles(table), table.shape[2], table.size // 2, doubles(triangle), reciprocals, totals
    )
    cdef dd pivot, mean
    cdef double square
    with nogil:
        for i in range(p):
            pivot = splat_pair(shared.triangle + i * p + i, p * p)
            reciprocals[i] = dd_where(vless(vsplat(0), pivot.hi), dd_div(dd_from(vsplat(1)), pivot))
            mean = splat_pair(shared.table + 1 + i, shared.to_lows)
            totals[i], square = dd_mul(splat_pair(shared.table, shared.to_lows), mean), 0
            for k in range(i + 1):
                square += shared.triangle[k * p + i] ** 2
            solver.scales[1 + i] = vsplat(sqrt(square))
            solver.means[1 + i] = mean.hi if intercept else vsplat(0)
        while start < stop:
            solve_vector(&shared, &solver, column, start, stop - start, &out)
            start += LANES
