"""Leave-one-out residuals of many ridge fits at once (Allen's PRESS): (y - fit) / (1 - w h).

In the coordinates z of `estimators/leave_one_out.py`, each fit is linear in z, and each h in the
squares of z. So a pack of rows goes through three affine maps and never leaves the cache.
"""

cimport numpy as cnp
from libc.string cimport memset

from gramfit._core.common.arrays cimport DOUBLES_PER_LINE, doubles, new_zeros, scratch
from gramfit._core.common.lookahead cimport *
from gramfit._core.common.pack cimport Columns, describe, pack_rows
from gramfit._core.rows cimport (
    AffineMap, Map, RowSlice, choose_pack_rows, is_output, map_slice, store_rows,
)
from gramfit._core.vector cimport *

cnp.import_array()

cdef struct Pack:  # columns of `n_rows` values, `stride` apart
    Py_ssize_t n_rows
    Py_ssize_t stride
    double* x
    double* z
    double* y  # centred
    double* weights
    double* fits  # for each penalty, those of all the responses
    double* leverages  # for each penalty


cdef double* zeroed(list keep_alive, Py_ssize_t length) except NULL:
    """Tiles read past the last row, where stray subnormal numbers would slow them."""
    return <double*> memset(scratch(keep_alive, length), 0, length * sizeof(double))


cdef inline void apply(
    const Map* map, const Pack* pack, const double* values, double* out, Lookahead ahead
) noexcept nogil:
    cdef RowSlice rows = RowSlice(values, pack.stride, out, pack.stride, pack.n_rows)
    map_slice(map, &rows, ahead)


cdef void square_columns(const Pack* pack, Py_ssize_t n_columns) noexcept nogil:
    cdef vec* column
    cdef Py_ssize_t j, v
    for j in range(n_columns):
        column = <vec*> (pack.z + j * pack.stride)
        for v in range((pack.n_rows + LANES - 1) // LANES):
            column[v] = column[v] * column[v]


cdef double finish_fit(
    const Pack* pack, Py_ssize_t penalty, Py_ssize_t response, Py_ssize_t fit, double* out
) noexcept nogil:
    """The weighted sum of one fit's squared residuals, which go to `out` unless it is NULL."""
    cdef const vec* y = <const vec*> (pack.y + response * pack.stride)
    cdef const vec* fitted = <const vec*> (pack.fits + fit * pack.stride)
    cdef const vec* leverage = <const vec*> (pack.leverages + penalty * pack.stride)
    cdef const vec* weights = <const vec*> pack.weights
    cdef vec total = vsplat(0), residual
    cdef Py_ssize_t v, n_left
    for v in range((pack.n_rows + LANES - 1) // LANES):
        n_left = pack.n_rows - v * LANES
        residual = (y[v] - fitted[v]) / (vsplat(1) - weights[v] * leverage[v])
        if n_left < LANES:
            residual = vfirst(residual, n_left)
        total = vfma(weights[v] * residual, residual, total)
        if out:
            store_rows(out + v * LANES, residual, n_left)
    return vsum(total)


def sum_squared_residuals(
    cnp.ndarray x, list y_and_weights, cnp.ndarray centres, *,
    AffineMap rotation, AffineMap fits not None, AffineMap leverages not None, cnp.ndarray out,
):
    """For each output of `fits`, the weighted sum of these rows' squared residuals.

    `x` is finite, and is z itself if `rotation` is None. `centres` has those of the responses, then
    0 for the weights, which may be left out of the list. `out`, if given, receives the residuals.
    """
    cdef Columns regressors, responses
    keep_alive = []
    describe([x], &regressors, keep_alive)
    describe(y_and_weights, &responses, keep_alive)
    cdef Py_ssize_t p = regressors.n_columns, m = centres.size - 1, n_rows = regressors.n_rows
    cdef Py_ssize_t n_penalties = leverages.map.n_outputs, n_fits = fits.map.n_outputs
    cdef const Map* rotate = &rotation.map if rotation is not None else NULL
    if (
        not p == fits.map.n_inputs == leverages.map.n_inputs
        or (rotate and (rotate.exact or not p == rotate.n_inputs == rotate.n_outputs))
        or n_fits != n_penalties * m or responses.n_columns - m not in (0, 1)
        or responses.n_rows != n_rows
        or (out is not None and not (is_output(out, n_fits) and out.shape[0] == n_rows))
    ):
        raise ValueError("the arrays do not match the maps")

    cdef Py_ssize_t max_rows = choose_pack_rows(2 * p + n_fits + n_penalties)
    cdef Py_ssize_t stride = max_rows + DOUBLES_PER_LINE, start = 0, fit, row
    cdef Pack pack = Pack(
        n_rows=0, stride=stride, x=zeroed(keep_alive, p * stride), z=zeroed(keep_alive, p * stride),
        y=zeroed(keep_alive, (m + 1) * stride), weights=NULL,
        fits=zeroed(keep_alive, n_fits * stride),
        leverages=zeroed(keep_alive, n_penalties * stride),
    )
    pack.weights = pack.y + m * stride
    for row in range(stride):
        pack.weights[row] = 1
    cdef const double* zeros = zeroed(keep_alive, p)
    cdef const double* y_shift = doubles(centres)
    cdef Lookahead ahead = new_lookahead(<Strip*> scratch(keep_alive, STRIP_ROOM * p))
    cdef Lookahead no_fetching = ahead
    plan_strips(&ahead, &regressors, max_rows)
    totals = new_zeros(1, n_fits)
    cdef double* squares = doubles(totals)
    cdef double* residuals = <double*> cnp.PyArray_DATA(out) if out is not None else NULL
    cdef Py_ssize_t out_stride = out.strides[1] // 8 if out is not None else 0

    with nogil:
        while start < n_rows:
            pack.n_rows = min(max_rows, n_rows - start)
            pack_rows(&responses, start, pack.n_rows, y_shift, pack.y, stride)
            if rotate:
                pack_rows(&regressors, start, pack.n_rows, rotate.centre, pack.x, stride)
                aim_at(&ahead, start + pack.n_rows)
                apply(rotate, &pack, pack.x, pack.z, ahead)
            else:
                pack_rows(&regressors, start, pack.n_rows, zeros, pack.z, stride)
            apply(&fits.map, &pack, pack.z, pack.fits, no_fetching)
            square_columns(&pack, p)
            apply(&leverages.map, &pack, pack.z, pack.leverages, no_fetching)
            for fit in range(n_fits):
                squares[fit] += finish_fit(
                    &pack, fit // m, fit % m, fit,
                    residuals + fit * out_stride + start if residuals else NULL,
                )
            start += pack.n_rows
    return totals
