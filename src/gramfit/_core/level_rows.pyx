"""Rows laid out as vectors, to be added to their levels' sums or to lose their levels' effects.

A row's width is a multiple of 8, which suits the vectors of every kernel.
"""

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int32_t

from gramfit._core.common.arrays cimport doubles
from gramfit._core.common.codes cimport codes_in
from gramfit._core.common.vector_math cimport dd, dd_gather, dd_of, two_product, two_sum
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    ROWS_AHEAD = 48  # of the row whose level is prefetched


def pack(list columns, cnp.ndarray out):
    """Fill `out` (rows, width) with contiguous float64 columns, ones for None, and then zeros."""
    cdef Py_ssize_t n_rows = out.shape[0], width = out.shape[1], first, start, i
    cdef const double* sources[LANES]
    cdef double fills[LANES]
    cdef double* rows = doubles(out)
    cdef vec[LANES] tile
    cdef int count
    for first in range(0, width, LANES):
        for i in range(LANES):
            column = columns[first + i] if first + i < len(columns) else None
            if column is not None and len(column) != n_rows:
                raise ValueError("the columns differ in length")
            sources[i] = NULL if column is None else doubles(column)
            fills[i] = first + i < len(columns)
        with nogil:
            start = 0
            while start < n_rows:
                count = min(n_rows - start, <Py_ssize_t> LANES)
                for i in range(LANES):
                    tile[i] = vsplat(fills[i])
                    if sources[i]:
                        tile[i] = vload_first(sources[i] + start, count)
                vtranspose(tile)
                for i in range(count):
                    vstore(rows + (start + i) * width + first, tile[i])
                start += LANES


cdef check_levels(cnp.ndarray levels, cnp.ndarray rows, cnp.ndarray table):
    if len(levels) != len(rows) or rows.shape[1] != table.shape[table.ndim - 1]:
        raise ValueError("the rows do not match their levels or the table")
    if levels.max(initial=-1) >= len(table):
        raise IndexError("there is no such level")


def add_to_levels(cnp.ndarray sums, cnp.ndarray levels, cnp.ndarray rows, cnp.ndarray weights):
    """Add each row, times its weight if there are any, to `sums` (levels, 2, width), exactly."""
    check_levels(levels, rows, sums)
    if levels.min(initial=0) < 0:
        raise IndexError("a level is missing")
    cdef Py_ssize_t n_rows = rows.shape[0], width = rows.shape[1], row, _
    cdef const int32_t* level_of = codes_in(levels)
    cdef const double* weight_of = NULL if weights is None else doubles(weights)
    cdef const double* values = doubles(rows)
    cdef double* table = doubles(sums)
    cdef double* place
    cdef dd total, term
    cdef int32_t level
    with nogil:
        for _ in range(width // LANES):
            row = 0
            while row < n_rows:
                place = table + level_of[min(row + ROWS_AHEAD, n_rows - 1)] * 2 * width
                prefetch(place)
                prefetch(place + width)
                level = level_of[row]
                place = table + level * 2 * width
                total = dd_of(vload(place), vload(place + width))
                while row < n_rows and level_of[row] == level:  # a run stays in registers
                    term = dd_of(vload(values + row * width), vsplat(-0.0))
                    if weight_of:
                        term = two_product(term.hi, vsplat(weight_of[row]))
                    total = dd_gather(total, term)
                    row += 1
                total = two_sum(total.hi, total.lo)
                vstore(place, total.hi)
                vstore(place + width, total.lo)
            table += LANES
            values += LANES


def subtract_effects(cnp.ndarray rows, cnp.ndarray effects, cnp.ndarray levels):
    """Take from each row, in place, its level's row of `effects`. A level of -1 makes it NaN."""
    check_levels(levels, rows, effects)
    cdef Py_ssize_t n_rows = rows.shape[0], width = rows.shape[1], row, lane
    cdef const int32_t* level_of = codes_in(levels)
    cdef const double* table = doubles(effects)
    cdef double* values = doubles(rows)
    cdef vec effect
    with nogil:
        for row in range(n_rows):
            prefetch(table + level_of[min(row + ROWS_AHEAD, n_rows - 1)] * width)
            lane = 0
            while lane < width:
                effect = vsplat(NAN)
                if level_of[row] >= 0:
                    effect = vload(table + level_of[row] * width + lane)
                vstore(values + lane, vload(values + lane) - effect)
                lane += LANES
            values += width
