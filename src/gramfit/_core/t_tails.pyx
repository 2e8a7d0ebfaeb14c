"""Two-sided p-values of many t statistics that share their degrees of freedom, ν.

p = I_x(ν/2, 1/2) with x = ν / (ν + t²). The regularised incomplete beta function is

    I_x(a, b) = xᵃ (1 - x)ᵇ / (a B(a, b)) / (1 + d₁ x / (1 + d₂ x / (1 + ...)))

where x < (a + 1) / (a + b + 2), and 1 - I_{1-x}(b, a) elsewhere. The continued fraction is cut at a
length that depends only on ν, so that a vector of statistics takes the same steps.
"""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from gramfit._core.common.arrays cimport doubles, scratch
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    TILE_VECTORS = 4  # independent fractions, to hide the latency of each
    TILE = TILE_VECTORS * LANES


cdef struct TDistribution:
    int df
    double beta  # B(ν/2, 1/2)
    Py_ssize_t n_terms
    const double* tail_terms  # d, for I_x(ν/2, 1/2)
    const double* centre_terms  # for I_{1-x}(1/2, ν/2)


cdef double* fraction_terms(double a, double b, Py_ssize_t count, list keep_alive) except NULL:
    cdef double* terms = scratch(keep_alive, count)
    cdef Py_ssize_t i, m
    for i in range(count):
        m = (i + 1) // 2
        terms[i] = (m * (b - m) if i % 2 else -(a + m) * (a + b + m)) / ((a + i) * (a + i + 1))
    return terms


cdef inline vec whole_power(vec base, int exponent) noexcept nogil:
    cdef vec result = vsplat(1)
    while exponent:
        if exponent & 1:
            result *= base
        base, exponent = base * base, exponent >> 1
    return result


cdef inline void find_tails(const TDistribution* law, vec* values) noexcept nogil:
    """Replace a tile of t statistics by their p-values."""
    cdef vec[<int> TILE_VECTORS] arguments, in_tail, tops, bottoms
    cdef vec one = vsplat(1), df = vsplat(law.df), square, x, rest, term
    cdef Py_ssize_t i
    cdef int v
    for v in range(TILE_VECTORS):
        square = values[v] * values[v]
        x, rest = df / (df + square), one / (one + df / square)
        in_tail[v] = vless(x, (df + vsplat(2)) / (df + vsplat(5)))
        arguments[v], tops[v], bottoms[v] = vselect(in_tail[v], x, rest), one, one
        values[v] = whole_power(x, law.df // 2) * vsqrt(rest * x if law.df % 2 else rest)
    for i in reversed(range(law.n_terms)):
        for v in range(TILE_VECTORS):
            term = vselect(in_tail[v], vsplat(law.tail_terms[i]), vsplat(law.centre_terms[i]))
            tops[v], bottoms[v] = vfma(term * arguments[v], bottoms[v], tops[v]), tops[v]
    for v in range(TILE_VECTORS):
        term = values[v] * (bottoms[v] / tops[v]) * vsplat(2 / law.beta)
        values[v] = vselect(in_tail[v], term / df, one - term)


def two_sided(cnp.ndarray statistics, int df, double beta):
    """The p-values. `beta` is B(df / 2, 1 / 2). They lose about `df` roundings."""
    if df < 1:
        raise ValueError("expected at least one degree of freedom")
    cdef Py_ssize_t size = statistics.size, start = 0, n_bytes
    cdef Py_ssize_t n_terms = <Py_ssize_t> min(40 + 7 * sqrt(df), 140)
    keep_alive = []
    cdef TDistribution law = TDistribution(
        df, beta, n_terms,
        fraction_terms(0.5 * df, 0.5, n_terms, keep_alive),
        fraction_terms(0.5, 0.5 * df, n_terms, keep_alive),
    )
    cdef const double* source = doubles(statistics)
    result = cnp.PyArray_EMPTY(statistics.ndim, statistics.shape, cnp.NPY_FLOAT64, False)
    cdef double* out = doubles(result)
    cdef vec[<int> TILE_VECTORS] tile
    with nogil:
        memset(tile, 0, sizeof(tile))
        while start < size:
            n_bytes = min(size - start, <Py_ssize_t> TILE) * sizeof(double)
            memcpy(tile, source + start, n_bytes)
            find_tails(&law, tile)
            memcpy(out + start, tile, n_bytes)
            start += TILE
    return result
