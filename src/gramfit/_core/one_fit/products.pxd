# One pass over some rows: fill a pack, add its products to a table, and so on.

from gramfit._core.one_fit.loader cimport PackLoader
from gramfit._core.one_fit.team cimport Team
from gramfit._core.one_fit.tiles cimport Products

cdef struct Summation:
    Products products  # plain sums go to the table's low parts, and are carried from there
    Py_ssize_t pack_rows
    Py_ssize_t first_column  # of the table; those before it are left as they are
    bint starts_afresh  # whether the next pass first zeroes the rest
    double* shift  # an entry for each column of the table
    const double* zeros  # as many
    Py_ssize_t n_regressors
    const double* pilot  # NULL, or as pilot.pxd describes
    PackLoader* loaders  # one for each thread. The first has the counts.
    Py_ssize_t n_loaders
    Team team

cdef bint load_values(
    const Summation* summation, PackLoader* loader, Py_ssize_t first_row, Py_ssize_t n_rows
) noexcept nogil
cdef int survey(Summation* summation, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
cdef int sum_products(Summation* summation, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
