"""The rows' Gram matrix K = Z Zᵀ, for more columns than rows, and solving with it in float64.

`gram` sums K from the transposed data, so each column of its table stands for a row of Z.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport INFINITY
from libc.string cimport memset

from gramfit._core.common.arrays cimport doubles, scratch
from gramfit._core.common.scalar_math cimport *
from gramfit._core.one_fit.cholesky cimport *
from gramfit._core.one_fit.table cimport *
from gramfit._core.one_fit.team cimport Team, count_work

cnp.import_array()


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
            put(&with_origin, j, get(&table, min(j, origin) * width + max(j, origin)))
        for i in range(1, width):
            own = dd_sub(get(&with_origin, origin), get(&with_origin, i))
            for j in range(i, width):
                put(&table, i * width + j, dd_add(
                    dd_sub(get(&table, i * width + j), get(&with_origin, j)), own
                ))
        for j in range(1, width):
            put(&table, min(j, origin) * width + max(j, origin), dd_of(0, 0))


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
