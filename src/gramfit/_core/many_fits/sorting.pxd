# Rows in the order of their groups.

cimport numpy as cnp
from libc.stdint cimport int32_t

from gramfit._core.many_fits.staging cimport Stager

cdef cnp.ndarray aligned_rows(list space, Py_ssize_t n_rows, Py_ssize_t size)
cdef const int32_t* groups_of(
    cnp.ndarray groups, Py_ssize_t n_rows, Py_ssize_t n_groups
) except NULL
cdef tuple stage_by_code(Stager* stager, cnp.ndarray codes, Py_ssize_t many_rows, list space)
