# The affine map of rows, for kernels that apply it to packs of their own.

cimport cython
cimport numpy as cnp

from gramfit._core.common.lookahead cimport Lookahead
from gramfit._core.vector cimport *

cdef struct Map:
    const double* weights  # n_outputs × (n_shared + 1): the transposed matrix, and a 1
    const double* low_weights
    const double* offset  # n_outputs, then as many low parts
    const double* centre
    Py_ssize_t n_inputs
    Py_ssize_t n_shared  # the first inputs; after those, each output may have one of its own
    Py_ssize_t n_outputs
    Py_ssize_t band  # output j depends on the inputs up to j + band
    bint exact

cdef struct RowSlice:  # some rows of the pack, and of the output
    const double* values
    Py_ssize_t stride
    double* out
    Py_ssize_t out_stride
    Py_ssize_t n_rows


@cython.final
cdef class AffineMap:
    cdef Map map
    cdef list memory


cdef void map_slice(const Map* map, const RowSlice* rows, Lookahead ahead) noexcept nogil
cdef Py_ssize_t choose_pack_rows(Py_ssize_t n_inputs) noexcept
cdef bint is_output(cnp.ndarray out, Py_ssize_t n_outputs) noexcept


cdef inline void store_rows(double* out, vec values, Py_ssize_t n_rows) noexcept nogil:
    if n_rows >= LANES:
        vstore(out, values)
    elif n_rows > 0:
        vstore_first(out, values, n_rows)
