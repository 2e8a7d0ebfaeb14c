"""The indicators of one category, whose products with each other follow from their weights.

With W the total weight and s the levels' shares of it, the centred product of indicators i and j is
W sᵢ (δᵢⱼ - sⱼ). Tables are laid out as gramfit.sums.dense.Sums describes.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from gramfit._core.common.arrays cimport doubles, new_zeros
from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.table cimport *

cnp.import_array()


cdef DDMatrix matrix_of(cnp.ndarray planes) except *:
    if planes.ndim != 3 or planes.shape[0] != 2:
        raise ValueError("expected a plane of high parts and one of low parts")
    cdef Py_ssize_t height = planes.shape[1], width = planes.shape[2]
    return DDMatrix(doubles(planes), doubles(planes) + height * width, NULL, height, width, width)


cdef inline DDMatrix row_of_level(double* means, Py_ssize_t width, Py_ssize_t level) noexcept nogil:
    cdef double* hi = means + 2 * width * level
    return DDMatrix(hi, hi + width, NULL, 1, width, width)


def fill_indicator_rows(cnp.ndarray entries, Py_ssize_t first):
    """Fill the rows of zeros from `first` on, in a table whose columns from there are levels."""
    cdef DDMatrix table = matrix_of(entries)
    cdef Py_ssize_t i, at
    cdef dd weight
    for i in range(first, min(table.height, table.width)):
        PyErr_CheckSignals()
        at, weight = i * table.stride + i, dd_mul(get(&table, 0), get(&table, i))
        put(&table, at, weight)
        subtract_multiple(
            table.hi + at, table.lo + at, weight, table.hi + i, table.lo + i, table.width - i
        )


def eliminate(cnp.ndarray entries, cnp.ndarray of_levels, bint intercept):
    """Take the indicators out of a square table, in place: its Schur complement, C - Σ w d dᵀ.

    `of_levels` has their columns of the table. For each level, w is the weight and d the means
    less the table's. The table is left with the products within levels, and those of the rows that
    are in none: about their own means, or about zero without an intercept.

    Returns (levels, 2, columns), as high and low parts: w, then the means less that new centre.
    """
    cdef DDMatrix table = matrix_of(entries), products = matrix_of(of_levels), gaps
    cdef Py_ssize_t width = table.width, n_levels = products.width, level, j
    if table.height != width or products.height != width:
        raise ValueError("the levels do not match the table")
    old_row, zeros = entries[:, :1].copy(), new_zeros(1, width)
    result = new_zeros(3, n_levels, 2, width)
    cdef DDMatrix old = matrix_of(old_row)
    cdef double* means = doubles(result)
    cdef dd weight, product, gap
    entries[:, 0, 1:] = 0  # with an intercept, it now holds totals about the old means
    if not intercept:
        subtract_outer(&table, dd_scale(get(&old, 0), -1), old.hi, old.lo)
    for level in range(n_levels):
        PyErr_CheckSignals()
        gaps = row_of_level(means, width, level)
        weight = dd_mul(get(&old, 0), get(&products, level))
        put(&gaps, 0, weight)
        for j in range(1, width):
            product = get(&products, j * n_levels + level)
            gap = dd_div(product, weight)
            put(&gaps, j, gap if intercept else dd_add(gap, get(&old, j)))
            if intercept:
                put(&table, j, dd_sub(get(&table, j), product))
        if intercept:
            put(&table, 0, dd_sub(get(&table, 0), weight))
        subtract_outer(&table, weight, gaps.hi, gaps.lo)
    if intercept:
        centre(&table, doubles(zeros))
        for level in range(n_levels):
            gaps = row_of_level(means, width, level)
            subtract_multiple(
                gaps.hi + 1, gaps.lo + 1, dd_of(1, 0), table.hi + 1, table.lo + 1, width - 1
            )
        for j in range(1, width):
            put(&table, j, dd_add(get(&table, j), get(&old, j)))
    return result


def back_substitute(cnp.ndarray of_levels, cnp.ndarray of_others):
    """The levels' slopes, (2, levels, responses): the residuals of the means from `eliminate`.

    `of_others` has the slopes of the table that it left, (2, regressors, responses).
    """
    cdef DDMatrix slopes = matrix_of(of_others), gaps
    cdef Py_ssize_t p = slopes.height, m = slopes.width, level, i, r
    if of_levels.ndim != 3 or of_levels.shape[1] != 2 or of_levels.shape[2] != 1 + p + m:
        raise ValueError("the slopes do not match the means")
    result = new_zeros(3, 2, of_levels.shape[0], m)
    cdef DDMatrix out = matrix_of(result)
    cdef double* means = doubles(of_levels)
    cdef dd residual
    for level in range(out.height):
        gaps = row_of_level(means, 1 + p + m, level)
        for r in range(m):
            residual = get(&gaps, 1 + p + r)
            for i in range(p):
                residual = dd_sub_product(residual, get(&gaps, 1 + i), get(&slopes, i * m + r))
            put(&out, level * m + r, residual)
    return result
