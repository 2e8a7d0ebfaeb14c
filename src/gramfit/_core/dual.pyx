"""The rows' Gram matrix K = Z Zᵀ, for more columns than rows, and its two factorisations.

`gram` sums K from the transposed data, so each column of its table stands for a row of Z.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport doubles, integers, new_zeros, scratch
from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.cholesky cimport *
from gramfit._core.one_fit.table cimport *
from gramfit._core.one_fit.team cimport Team, count_work

cnp.import_array()


cdef inline dd symmetric_entry(const DDMatrix* table, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return get(table, (1 + min(i, j)) * table.stride + 1 + max(i, j))


def uncentre(cnp.ndarray entries, cnp.ndarray exponents):
    """Add back to a square table what centring took from its products, and zero its means."""
    cdef DDMatrix table = table_of(entries, exponents)
    with nogil:
        subtract_outer(&table, dd_scale(get(&table, 0), -1), table.hi, table.lo)
        memset(table.hi + 1, 0, (table.width - 1) * sizeof(double))
        memset(table.lo + 1, 0, (table.width - 1) * sizeof(double))


def subtract_row(cnp.ndarray entries, cnp.ndarray exponents, Py_ssize_t row):
    """Turn the products zᵢ·zⱼ of an unscaled square table into (zᵢ - z_row)·(zⱼ - z_row)."""
    cdef DDMatrix table = table_of(entries, exponents)
    cdef Py_ssize_t width = table.width, origin = 1 + row, i, j
    if table.height != width or not 0 < origin < width:
        raise ValueError("the table does not hold this row")
    keep_alive = []
    cdef double* hi = scratch(keep_alive, 2 * width)
    cdef DDMatrix with_origin = DDMatrix(hi, hi + width, NULL, 1, width, width)
    cdef dd own
    with nogil:
        for j in range(1, width):
            put(&with_origin, j, symmetric_entry(&table, j - 1, row))
        for i in range(1, width):
            own = dd_sub(get(&with_origin, origin), get(&with_origin, i))
            for j in range(i, width):
                put(&table, i * width + j, dd_add(
                    dd_sub(get(&table, i * width + j), get(&with_origin, j)), own
                ))
        for j in range(1, width):
            put(&table, min(j, origin) * width + max(j, origin), dd_of(0, 0))


def pivoted_root(
    cnp.ndarray entries, cnp.ndarray exponents, cnp.ndarray squares, double tolerance, checkpoint
):
    """(R, order) with RᵀR = K[order][:, order], by Cholesky with pivoting, in double-double.

    Each step takes the row of Z that has the largest share of its square left. R ends, after k
    steps, when no share is above (1 + k) tolerance².
    """
    cdef DDMatrix table = table_of(entries, exponents)
    cdef Py_ssize_t n = table.width - 1, k = 0, i, j, best
    if table.height != table.width or squares.size != n:
        raise ValueError("the squares do not match the table")
    planes, positions = new_zeros(3, 2, n + 1, n), np.arange(n, dtype=np.int64)
    cdef DDMatrix root = DDMatrix(doubles(planes), doubles(planes) + (n + 1) * n, NULL, n, n, n)
    cdef int64_t* order = integers(positions)
    cdef const double* sizes = doubles(squares)
    cdef Team team = Team(<PyObject*> checkpoint, NULL, n_threads=1, member=0, work_done=0)
    cdef Py_ssize_t left = n * n  # a last row holds what is left of the diagonal
    cdef double largest
    cdef dd entry, pivot, reciprocal
    with nogil:
        for j in range(n):
            put(&root, left + j, symmetric_entry(&table, j, j))
        while k < n:
            best, largest = -1, (1 + k) * tolerance * tolerance
            for j in range(k, n):
                if root.hi[left + j] > largest * sizes[order[j]] > 0:
                    best, largest = j, root.hi[left + j] / sizes[order[j]]
            if best < 0:
                break
            order[k], order[best] = order[best], order[k]
            for i in range(k + 1):
                j = i * n if i < k else left
                entry = get(&root, j + k)
                put(&root, j + k, get(&root, j + best))
                put(&root, j + best, entry)
            for j in range(k + 1, n):
                put(&root, k * n + j, symmetric_entry(&table, order[k], order[j]))
            for i in range(k):
                subtract_multiple(
                    root.hi + k * n + k + 1, root.lo + k * n + k + 1, get(&root, i * n + k),
                    root.hi + i * n + k + 1, root.lo + i * n + k + 1, n - k - 1,
                )
            pivot = dd_sqrt(get(&root, left + k))
            reciprocal = dd_div(dd_of(1, 0), pivot)
            put(&root, k * n + k, pivot)
            for j in range(k + 1, n):
                entry = dd_mul(get(&root, k * n + j), reciprocal)
                put(&root, k * n + j, entry)
                put(&root, left + j, dd_sub_product(get(&root, left + j), entry, entry))
            count_work(&team, 16 * k * (n - k))
            k += 1
    return planes[:, :k].copy(), positions


@cython.final
cdef class PlainCholesky:
    """The float64 factor of the upper triangle that follows the first row and column of `matrix`.

    `inverse_eigenvalue` is that of the matrix scaled by `squares`, or infinite if it has no factor.
    An unknown whose square is 0 must have zeros in the matrix, and is left as it is given.
    """

    cdef readonly double inverse_eigenvalue
    cdef PlainFactor factor
    cdef list keep_alive

    def __cinit__(
        self, cnp.ndarray matrix, cnp.ndarray squares, checkpoint, together, Py_ssize_t threads
    ):
        cdef Py_ssize_t n = squares.size
        if (<object> matrix).shape != (1 + n, 1 + n):
            raise ValueError("the squares do not match the matrix")
        cdef DDMatrix table = DDMatrix(doubles(matrix), NULL, NULL, 1 + n, 1 + n, 1 + n)
        cdef Team team = Team(<PyObject*> checkpoint, <PyObject*> together, threads, 0, 0)
        self.keep_alive = [squares]
        self.factor = PlainFactor(
            scratch(self.keep_alive, n * n), n, n, doubles(squares),
            scratch(self.keep_alive, cholesky_work_size(n, n)),
        )
        self.inverse_eigenvalue = INFINITY
        with nogil:
            if factorise(&self.factor, &table, False, &team):
                self.inverse_eigenvalue = inverse_eigenvalue(&self.factor, NULL, self.factor.work)

    def solve(self, cnp.ndarray sides, checkpoint):
        """Replace each row of `sides` by the solution that has it as its right side."""
        cdef Py_ssize_t n = self.factor.width, count = sides.shape[0], r
        if sides.size != count * n:
            raise ValueError("the right sides do not match the matrix")
        cdef double* x = doubles(sides)
        cdef Team team = Team(<PyObject*> checkpoint, NULL, n_threads=1, member=0, work_done=0)
        with nogil:
            for r in range(count):
                forward_substitute(&self.factor, x + r * n)
                back_substitute(&self.factor, x + r * n)
                count_work(&team, n * n)
