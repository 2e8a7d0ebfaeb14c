# cython: language_level=3, cdivision=True
"""Loops that only read memory, or only multiply and add: the limits for any kernel."""

from vector cimport LANES, vec, vfma, vload, vsplat, vsum

cdef enum:
    UNROLL = 4

cdef extern from *:
    enum:  # enough independent sums to hide the latency of every FMA unit
        CHAINS "(REGISTERS == 32 ? 16 : 12)"


def read(size_t address, Py_ssize_t count, int streams):
    """Add up `count` doubles, going through `streams` equal parts of them side by side."""
    cdef const double* values = <const double*>address
    cdef Py_ssize_t n_steps = count // (streams * UNROLL * LANES), step, stream, i
    cdef vec[UNROLL] sums
    cdef double total = 0
    with nogil:
        for i in range(UNROLL):
            sums[i] = vsplat(0)
        for step in range(n_steps):
            for stream in range(streams):
                for i in range(UNROLL):
                    sums[i] += vload(values + ((stream * n_steps + step) * UNROLL + i) * LANES)
        for i in range(UNROLL):
            total += vsum(sums[i])
        for i in range(n_steps * streams * UNROLL * LANES, count):
            total += values[i]
    return total


def multiply_add(Py_ssize_t n_steps, double factor):
    """Returns the number of floating-point operations done, and a sum that depends on them all."""
    cdef vec[<int> CHAINS] sums
    cdef vec factors = vsplat(factor)
    cdef double total = 0
    cdef Py_ssize_t _step, i
    with nogil:
        for i in range(CHAINS):
            sums[i] = vsplat(i)
        for _step in range(n_steps):
            for i in range(CHAINS):
                sums[i] = vfma(sums[i], factors, factors)
        for i in range(CHAINS):
            total += vsum(sums[i])
    return 2 * n_steps * <Py_ssize_t>CHAINS * <Py_ssize_t>LANES, total
