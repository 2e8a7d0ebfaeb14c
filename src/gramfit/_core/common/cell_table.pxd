# The distinct combinations of levels (cells) of some factors, sorted by the level of the first.

from libc.stdint cimport int32_t, int64_t

from gramfit._core.common.arrays cimport doubles, integers
from gramfit._core.common.codes cimport codes_in

cdef struct Cells:
    Py_ssize_t n_levels  # of the first factor
    Py_ssize_t n_others  # the other factors
    Py_ssize_t n_parts  # of a weight: 1 for a count, 2 for high and low parts, 0 if all are alike
    const int64_t* starts  # each level's first cell, and then the count of cells
    const int32_t* others  # (cells, n_others): the levels of the other factors
    const double* weights  # (cells, n_parts)


cdef inline Cells cells_of(table) except *:
    """From a `CellTable`."""
    cdef Cells cells
    cells.n_levels, cells.starts = len(table.starts) - 1, integers(table.starts)
    cells.n_others, cells.others = table.others.shape[1], codes_in(table.others)
    cells.n_parts, cells.weights = table.weights.shape[1], doubles(table.weights)
    if len(table.weights) < len(table.others):
        cells.n_parts = 0
    return cells
