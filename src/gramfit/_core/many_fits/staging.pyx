"""Copying and screening rows for the lanes, as staging.pxd describes."""

cimport numpy as cnp
from libc.math cimport INFINITY, ldexp
from libc.stdint cimport int32_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport CACHE_LINE, DOUBLES_PER_LINE, round_up, scratch
from gramfit._core.common.pack cimport Columns, describe, pack_rows
from gramfit._core.common.vector_math cimport dd
from gramfit._core.many_fits.lanes cimport column_at, has_moderate_size
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    STAGE_BYTES = 16 * 1024
    PLACES_AHEAD = 32

# Within these magnitudes nothing overflows or underflows, in the sums or in the solver.
cdef double MAX_VALUE = ldexp(1, 250)
cdef double MAX_WEIGHT = ldexp(1, 100)


cdef int open_stager(Stager* stager, list columns, weights, list keep_alive) except -1:
    stager.columns = <Columns*> scratch(keep_alive, 2 * sizeof(Columns) // sizeof(double))
    describe(columns, stager.columns, keep_alive)
    stager.n_rows, stager.weights = stager.columns.n_rows, NULL
    if weights is not None:
        stager.weights = stager.columns + 1
        describe([weights], stager.weights, keep_alive)
        if stager.weights.n_columns != 1 or stager.weights.n_rows != stager.n_rows:
            raise ValueError("expected one weight for each row")
    stager.width = 1 + stager.columns.n_columns
    stager.row_size = round_up(stager.width, LANES)
    # An odd number of lines, so that the columns do not compete for the same cache sets.
    stager.pack_rows = (STAGE_BYTES // (CACHE_LINE * stager.row_size) | 1) * DOUBLES_PER_LINE
    cdef Py_ssize_t size = (stager.pack_rows + 2) * stager.row_size
    stager.pack = scratch(keep_alive, size)
    stager.zeros = stager.pack + stager.pack_rows * stager.row_size
    stager.has_tiny = <char*> (stager.zeros + stager.row_size)
    memset(stager.pack, 0, size * sizeof(double))
    stager.saw_tiny = stager.saw_missing = stager.saw_bad_value = False
    return 0


cdef inline void screen_rows(Stager* stager, vec* rows, Py_ssize_t stride) noexcept nogil:
    """Zero or mark the unusual ones among LANES rows, whose columns are `stride` vectors apart."""
    cdef vec weight = rows[0], moderate = has_moderate_size(weight, MAX_WEIGHT)
    cdef vec complete, bad, used, size
    cdef Py_ssize_t j
    for j in range(1, stager.width):
        moderate = vand(moderate, has_moderate_size(vabs(rows[j * stride]), MAX_VALUE))
    if vall(vand(moderate, vless(vsplat(0), weight))):
        return
    complete, bad = vequal(weight, weight), vless(weight, vsplat(0))
    for j in range(stager.width):
        complete = vand(complete, vequal(rows[j * stride], rows[j * stride]))
        bad = vor(bad, vequal(vabs(rows[j * stride]), vsplat(INFINITY)))
    stager.saw_missing |= not vall(complete)
    stager.saw_bad_value |= vany(bad)
    used = vand(complete, vless(vsplat(0), weight))
    moderate = has_moderate_size(weight, MAX_WEIGHT)
    for j in range(1, stager.width):
        rows[j * stride] = vand(rows[j * stride], used)
        size = vabs(rows[j * stride])
        moderate = vand(moderate, vless(size, vsplat(MAX_VALUE)))
        if vany(vand(vless(vsplat(0), size), vless(size, vsplat(1 / MAX_VALUE)))):
            stager.saw_tiny = stager.has_tiny[j] = True
    rows[0] = vand(vselect(moderate, weight, -weight), used)


cdef void mark_underflow(const Stager* stager, dd* table) noexcept nogil:
    """Make the weight NaN where a column may hold nothing but tiny values."""
    cdef vec weight = table[0].hi, least = weight * vsplat(1 / (MAX_VALUE * MAX_VALUE))
    cdef vec mean, stored
    cdef Py_ssize_t j
    for j in range(1, stager.width):
        if stager.has_tiny[j]:
            mean = table[column_at(j)].hi
            stored = vfma(weight * mean, mean, table[column_at(j) + j].hi)
            table[0].hi = vor(table[0].hi, vless(stored, least))


cdef inline void copy_rows(
    Stager* stager, Py_ssize_t start, Py_ssize_t stop, const int32_t* places, double* out
) noexcept nogil:
    cdef Py_ssize_t stride = stager.pack_rows, size = stager.row_size, done = 0, n_rows, v, part, at
    cdef double* pack = stager.pack
    cdef vec[<int> LANES] square
    cdef int lane, n_lanes
    while start + done < stop:
        n_rows = min(stop - start - done, stride)
        pack_rows(stager.columns, start + done, n_rows, stager.zeros, pack + stride, stride)
        if stager.weights:
            pack_rows(stager.weights, start + done, n_rows, stager.zeros, pack, stride)
        for v in range((n_rows + LANES - 1) // LANES):
            if not stager.weights:
                vstore(pack + v * LANES, vsplat(1))
            screen_rows(stager, <vec*> pack + v, stride // LANES)
            n_lanes = min(n_rows - v * LANES, <Py_ssize_t> LANES)
            if places and start + done + PLACES_AHEAD + LANES <= stop:
                for lane in range(LANES):
                    prefetch(out + places[done + PLACES_AHEAD + lane] * size)
            for part in range(size // LANES):
                for lane in range(LANES):
                    square[lane] = vload(pack + (part * LANES + lane) * stride + v * LANES)
                vtranspose(square)
                for lane in range(LANES):
                    if lane < n_lanes:
                        at = places[done + lane] if places else done + lane
                        vstore(out + at * size + part * LANES, square[lane])
            done += n_lanes


cdef void stage_rows(
    Stager* stager, Py_ssize_t start, Py_ssize_t stop, const int32_t* places, double* out
) noexcept nogil:
    """Write row start + i to row places[i] of `out`, or to row i if `places` is NULL."""
    if places:
        copy_rows(stager, start, stop, places, out)
    else:
        copy_rows(stager, start, stop, NULL, out)
