# Twins: two regressors so nearly parallel that they alone rule out plain sums.
#
# If two columns have a cosine c, the scaled matrix has an eigenvalue of at most 1 - |c|. One pack
# of rows shows such a pair, where a trial of the whole matrix needs several rows for each column.
# A wrong answer costs only time.

from libc.stdint cimport int64_t
from libc.string cimport memset

from gramfit._core.one_fit.cholesky cimport PlainFactor
from gramfit._core.one_fit.loader cimport MISSING, PackLoader
from gramfit._core.one_fit.products cimport Summation, load_values
from gramfit._core.one_fit.tiles cimport PACK_ROWS, packed
from gramfit._core.vector cimport *

cdef enum:
    PACKS_PER_SAMPLE = 4

cdef struct ColumnPair:  # positions in the table; 0 for no pair
    Py_ssize_t first
    Py_ssize_t second


cdef inline ColumnPair find_twins(
    const Summation* summation, const double* squares, double cosine
) noexcept nogil:
    """The first pair of regressors with more than this cosine in the rows summed so far."""
    cdef Py_ssize_t p = summation.n_regressors, n_twins, i, j
    cdef const double* row
    cdef double limit
    for i in range(p):
        row = summation.products.table.hi + (1 + i) * summation.products.table.stride + 1
        limit, n_twins = cosine * cosine * squares[i], 0
        for j in range(i + 1, p):  # without an exit, so that the compiler puts it in lanes
            n_twins += row[j] * row[j] > limit * squares[j]
        for j in range(i + 1, p if n_twins else 0):
            if row[j] * row[j] > limit * squares[j]:
                return ColumnPair(1 + i, 1 + j)
    return ColumnPair(0, 0)


cdef inline bint has_twins(
    Summation* summation, const PlainFactor* factor, double cosine, Py_ssize_t start,
    Py_ssize_t stop,
) noexcept nogil:
    """Whether a pair has more than this cosine so far, and also in a sample of the rows to come.

    The sample clears columns that are mostly zero, which often match by chance in a few rows.
    """
    cdef ColumnPair pair = find_twins(summation, factor.squares, cosine)
    cdef PackLoader sampler = summation.loaders[0]
    cdef vec first_squares = vsplat(0), second_squares = vsplat(0), products = vsplat(0), a, b
    cdef double product = 0, limit = 0
    cdef Py_ssize_t v
    sampler.counts = <int64_t*> factor.work  # the sample's rows must not count as summed
    memset(sampler.counts, 0, (MISSING + sampler.width) * sizeof(int64_t))
    summation.loaders[0].n_ones = 0  # the pack is shared
    while pair.first and start < stop and product * product >= limit:
        if not load_values(summation, &sampler, start, min(stop - start, <Py_ssize_t> PACK_ROWS)):
            return False
        for v in range(sampler.pack.n_rows // LANES):
            a = packed(&sampler.pack, pair.first)[v] * packed(&sampler.pack, 0)[v]
            b = packed(&sampler.pack, pair.second)[v] * packed(&sampler.pack, 0)[v]
            first_squares += a * a
            second_squares += b * b
            products += a * b
        product = vsum(products)
        limit = cosine * cosine * vsum(first_squares) * vsum(second_squares)
        start += PACKS_PER_SAMPLE * PACK_ROWS
    return product * product > limit
