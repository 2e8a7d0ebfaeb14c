"""The normal equations of absorbed effects, with the first factor eliminated.

With D the indicators of all levels, the effects α of a column x solve DᵀWD α = b = DᵀWx. Given
those of the other factors, each effect of the first is a weighted mean, so only the Schur
complement remains to be solved. Every array has a last axis for the columns, which fill the lanes;
one of the shape (..., 2, width) holds high and low parts.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from gramfit._core.common.cell_table cimport Cells, cells_of
from gramfit._core.common.arrays cimport doubles, integers
from gramfit._core.common.codes cimport codes_in
from gramfit._core.common.vector_math cimport (
    dd, dd_div, dd_gather, dd_mul, dd_of, dd_sub_product, two_sum,
)
from gramfit._core.vector cimport *

cnp.import_array()


cdef inline dd load_parts(const double* high, Py_ssize_t width) noexcept nogil:
    return dd_of(vload(high), vload(high + width))


cdef inline dd splat_parts(const double* high, Py_ssize_t to_low) noexcept nogil:
    return dd_of(vsplat(high[0]), vsplat(high[to_low] if to_low else 0))


cdef inline void store_parts(double* high, Py_ssize_t width, dd value) noexcept nogil:
    vstore(high, value.hi)
    vstore(high + width, value.lo)


def centre(
    cnp.ndarray sums, Py_ssize_t n_columns, cnp.ndarray groups, cnp.ndarray means,
    cnp.ndarray scales,
):
    """Turn each level's sums into those of (x - mean) × scale, by its group's means and scales.

    Gives the two sums that follow the columns: the weights (levels, 2), and the counts of rows.
    """
    cdef Py_ssize_t width = sums.shape[2], level, lane, group
    weights, counts = np.empty((len(sums), 2)), np.empty(len(sums), np.int64)
    cdef double* total = doubles(sums)
    cdef double* weight = doubles(weights)
    cdef int64_t* count = integers(counts)
    cdef const double* mean = doubles(means)
    cdef const double* scale = doubles(scales)
    cdef const int32_t* group_of = codes_in(groups)
    cdef dd value
    cdef vec factor
    with nogil:
        for level in range(sums.shape[0]):
            weight[2 * level], weight[2 * level + 1] = total[n_columns], total[width + n_columns]
            count[level], group, lane = <int64_t> (total[n_columns + 1] + 0.5), group_of[level], 0
            while lane < width:
                value = dd_sub_product(
                    load_parts(total + lane, width),
                    splat_parts(weight + 2 * level, 1),
                    load_parts(mean + group * 2 * width + lane, width),
                )
                factor = vload(scale + group * width + lane)
                store_parts(total + lane, width, dd_of(value.hi * factor, value.lo * factor))
                lane += LANES
            total += 2 * width
    return weights, counts


def restore_units(cnp.ndarray effects, cnp.ndarray groups, cnp.ndarray units, cnp.ndarray shifts):
    """Turn each level's effects into effects × units + shifts, by those of its group."""
    cdef Py_ssize_t width = effects.shape[1], level, lane, at
    cdef double* effect = doubles(effects)
    cdef const double* unit = doubles(units)
    cdef const double* shift = doubles(shifts)
    cdef const int32_t* group_of = codes_in(groups)
    with nogil:
        for level in range(effects.shape[0]):
            for lane in range(width // LANES):
                at = group_of[level] * width + lane * LANES
                vstore(effect, vload(effect) * vload(unit + at) + vload(shift + at))
                effect += LANES


cdef inline void subtract_outer(
    double* products, Py_ssize_t n_columns, Py_ssize_t width, const double* left, dd right,
    Py_ssize_t lane,
) noexcept nogil:
    """products[i, lane:] -= left[i] × right, as far as the upper triangle needs."""
    cdef Py_ssize_t i
    cdef double* entry
    cdef dd factor
    for i in range(min(n_columns, lane + LANES)):
        entry = products + i * 2 * width + lane
        factor = splat_parts(left + i, width)
        store_parts(entry, width, dd_sub_product(load_parts(entry, width), factor, right))


def subtract_products(
    cnp.ndarray products, cnp.ndarray groups, cnp.ndarray left, cnp.ndarray right
):
    """Take leftᵀ right, over each group's levels, from `products` (groups, columns, 2, width)."""
    cdef Py_ssize_t n_columns = products.shape[1], width = products.shape[3], level, lane, at
    cdef double* out = doubles(products)
    cdef const double* lefts = doubles(left)
    cdef const double* rights = doubles(right)
    cdef const int32_t* group_of = codes_in(groups)
    with nogil:
        for level in range(left.shape[0]):
            at, lane = level * 2 * width, 0
            while lane < width:
                subtract_outer(
                    out + group_of[level] * n_columns * 2 * width, n_columns, width, lefts + at,
                    load_parts(rights + at + lane, width), lane,
                )
                lane += LANES


@cython.final
cdef class Elimination:
    """`table` is a `CellTable`, or None for one factor. The arrays are those of the first factor.

    Methods take a run of its levels, so that threads can share the work.
    """

    cdef Cells cells
    cdef const double* sums
    cdef const double* weights  # (levels, 2)
    cdef const int32_t* groups
    cdef Py_ssize_t width
    cdef tuple keep_alive

    def __cinit__(self, table, cnp.ndarray sums, cnp.ndarray weights, cnp.ndarray groups):
        if table is not None:
            self.cells = cells_of(table)
        self.sums, self.weights, self.groups = doubles(sums), doubles(weights), codes_in(groups)
        self.width, self.keep_alive = sums.shape[2], (table, sums, weights, groups)

    def multiply(self, levels, cnp.ndarray vector, cnp.ndarray out):
        """Add these levels' part of the Schur complement, times `vector`, to `out`."""
        cdef Py_ssize_t start = levels.start, stop = levels.stop, level, lane
        cdef const double* values = doubles(vector)
        cdef double* product = doubles(out)
        cdef Py_ssize_t n_others = self.cells.n_others
        with nogil:
            for level in range(start, stop):
                lane = 0
                while lane < self.width:
                    if n_others == 1:  # a constant count unrolls the inner loops
                        self.multiply_level(level, 1, values + lane, product + lane)
                    elif n_others == 2:
                        self.multiply_level(level, 2, values + lane, product + lane)
                    else:
                        self.multiply_level(level, n_others, values + lane, product + lane)
                    lane += LANES

    cdef inline void multiply_level(
        self, Py_ssize_t level, Py_ssize_t n_others, const double* values, double* product
    ) noexcept nogil:
        cdef Cells cells = self.cells
        cdef Py_ssize_t start = cells.starts[level], stop = cells.starts[level + 1], cell, j
        cdef Py_ssize_t width = self.width
        cdef vec mean = vsplat(0), fit
        cdef double* place
        if stop - start < 2:  # the level's own effect takes up all that the others give
            return
        for cell in range(start, stop):
            fit = sum_of_effects(cells.others + cell * n_others, n_others, values, width)
            mean = vfma(vsplat(cells.weights[cell * cells.n_parts]), fit, mean)
        mean = mean * vsplat(1 / self.weights[2 * level])
        for cell in range(start, stop):
            fit = sum_of_effects(cells.others + cell * n_others, n_others, values, width)
            fit = vsplat(cells.weights[cell * cells.n_parts]) * (fit - mean)
            for j in range(n_others):
                place = product + cells.others[cell * n_others + j] * width
                vstore(place, vload(place) + fit)

    def solve_first(
        self, levels, cnp.ndarray other_effects, cnp.ndarray first_effects, cnp.ndarray residuals,
        cnp.ndarray products,
    ):
        """In double-double: find these levels' effects α₁, given the other factors' effects.

        Writes α₁ to `first_effects`. Takes b₁ᵀα₁ from `products`, as `subtract_products` would, and
        these levels' part of DᵀWD α from the other factors' `residuals`.
        """
        cdef Py_ssize_t start = levels.start, stop = levels.stop, width = self.width, level, lane
        cdef Py_ssize_t n_columns = products.shape[1], n_others = self.cells.n_others
        cdef const double* others = doubles(other_effects)
        cdef double* first = doubles(first_effects)
        cdef double* residual = doubles(residuals)
        cdef double* out = doubles(products)
        cdef dd effect
        with nogil:
            for level in range(start, stop):
                lane = 0
                while lane < width:
                    if n_others == 1:
                        effect = self.solve_level(level, 1, lane, others, residual)
                    elif n_others == 2:
                        effect = self.solve_level(level, 2, lane, others, residual)
                    else:
                        effect = self.solve_level(level, n_others, lane, others, residual)
                    vstore(first + level * width + lane, effect.hi)
                    subtract_outer(
                        out + self.groups[level] * n_columns * 2 * width, n_columns, width,
                        self.sums + level * 2 * width, effect, lane,
                    )
                    lane += LANES

    cdef inline dd solve_level(
        self, Py_ssize_t level, Py_ssize_t n_others, Py_ssize_t lane, const double* others,
        double* residuals,
    ) noexcept nogil:
        cdef Cells cells = self.cells
        cdef Py_ssize_t width = self.width, start = 0, stop = 0, cell, j
        cdef dd effect = load_parts(self.sums + level * 2 * width + lane, width), fit
        cdef double* place
        cells.n_others = n_others
        others += lane
        residuals += lane
        if n_others:
            start, stop = cells.starts[level], cells.starts[level + 1]
        for cell in range(start, stop):
            fit = exact_sum_of_effects(&cells, cell, others, width)
            effect = dd_gather(effect, negated_and_weighted(&cells, cell, fit))
        effect = dd_div(two_sum(effect.hi, effect.lo), splat_parts(self.weights + 2 * level, 1))
        for cell in range(start, stop):
            fit = dd_gather(effect, exact_sum_of_effects(&cells, cell, others, width))
            fit = negated_and_weighted(&cells, cell, fit)
            for j in range(cells.n_others):
                place = residuals + cells.others[cell * cells.n_others + j] * 2 * width
                store_parts(place, width, dd_gather(load_parts(place, width), fit))
        return effect


cdef inline dd negated_and_weighted(const Cells* cells, Py_ssize_t cell, dd value) noexcept nogil:
    value = dd_of(-value.hi, -value.lo)
    if cells.n_parts < 2 and cells.weights[cell * cells.n_parts] == 1:
        return value
    return dd_mul(splat_parts(cells.weights + cell * cells.n_parts, cells.n_parts == 2), value)


cdef inline vec sum_of_effects(
    const int32_t* levels, Py_ssize_t count, const double* effects, Py_ssize_t width
) noexcept nogil:
    cdef vec total = vload(effects + levels[0] * width)
    cdef Py_ssize_t j
    for j in range(1, count):
        total = total + vload(effects + levels[j] * width)
    return total


cdef inline dd exact_sum_of_effects(
    const Cells* cells, Py_ssize_t cell, const double* effects, Py_ssize_t width
) noexcept nogil:
    cdef const int32_t* levels = cells.others + cell * cells.n_others
    cdef dd total = dd_of(vload(effects + levels[0] * width), vsplat(0)), step
    cdef Py_ssize_t j
    for j in range(1, cells.n_others):
        step = two_sum(total.hi, vload(effects + levels[j] * width))
        total = dd_of(step.hi, total.lo + step.lo)
    return total
