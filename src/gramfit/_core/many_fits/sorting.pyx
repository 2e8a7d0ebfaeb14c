"""Sorting a block's rows by group, and its groups by size, so that lanes finish together."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memset

from gramfit._core.common.arrays cimport (
    CACHE_LINE, DOUBLES_PER_LINE, buffer_of, doubles, integers, new_integers, scratch,
)
from gramfit._core.many_fits.staging cimport Stager, stage_rows

cnp.import_array()


cdef tuple sort_rows(
    const int32_t* codes, Py_ssize_t n_rows, Py_ssize_t many_rows, int32_t* places
):
    """Order the groups by size, up to `many_rows`, and give each row its place; code -1 goes last.

    Returns the groups' codes, the edges of their rows, and how many have fewer than `many_rows`.
    """
    cdef Py_ssize_t n_groups = 0, row, code, size, at
    cdef int32_t largest = -1, least = -1
    with nogil:
        for row in range(n_rows):
            largest, least = max(largest, codes[row]), min(least, codes[row])
    if least < -1:
        raise ValueError("a code is below -1")
    keep_alive = []
    cdef int32_t* sizes = <int32_t*> scratch(keep_alive, largest // 2 + 2) + 1
    cdef int64_t* firsts = <int64_t*> scratch(keep_alive, many_rows + 2)  # by size
    with nogil:
        memset(sizes - 1, 0, (largest + 2) * sizeof(int32_t))
        memset(firsts, 0, (many_rows + 2) * sizeof(int64_t))
        for row in range(n_rows):
            sizes[codes[row]] += 1
        for code in range(largest + 1):
            if sizes[code]:
                firsts[min(<Py_ssize_t> sizes[code], many_rows) + 1] += 1
        for size in range(many_rows + 1):
            firsts[size + 1] += firsts[size]
    n_groups, n_small = firsts[many_rows + 1], firsts[many_rows]
    found, bounds = new_integers(n_groups), new_integers(n_groups + 1)
    cdef int64_t* groups = integers(found)
    cdef int64_t* edges = integers(bounds)
    with nogil:
        for code in range(largest + 1):
            if sizes[code]:
                size = min(<Py_ssize_t> sizes[code], many_rows)
                groups[firsts[size]] = code
                firsts[size] += 1
        for at in range(n_groups):  # `sizes` becomes each group's next place
            edges[at + 1] = edges[at] + sizes[groups[at]]
            sizes[groups[at]] = edges[at]
        (sizes - 1)[0] = edges[n_groups]
        for row in range(n_rows):
            places[row] = sizes[codes[row]]
            sizes[codes[row]] += 1
    return found, bounds, n_small


cdef cnp.ndarray aligned_rows(list space, Py_ssize_t n_rows, Py_ssize_t size):
    """An uninitialised array that starts on a cache line, in the memory that `space` keeps."""
    cdef Py_ssize_t length = n_rows * size
    if not space or len(space[0]) < length + DOUBLES_PER_LINE:
        space[:] = [buffer_of(length + length // 8 + DOUBLES_PER_LINE)]
    cdef Py_ssize_t skip = -<uintptr_t> doubles(space[0]) % CACHE_LINE // sizeof(double)
    return space[0][skip : skip + length].reshape(n_rows, size)


cdef const int32_t* codes_of(cnp.ndarray codes, Py_ssize_t n_rows) except NULL:
    if (cnp.PyArray_TYPE(codes) != cnp.NPY_INT32 or not cnp.PyArray_ISCARRAY_RO(codes)
            or codes.size != n_rows):
        raise ValueError("expected a contiguous int32 code for each row")
    return <const int32_t*> cnp.PyArray_DATA(codes)


cdef const int32_t* groups_of(
    cnp.ndarray groups, Py_ssize_t n_rows, Py_ssize_t n_groups
) except NULL:
    if groups.min(initial=-1) < -1 or groups.max(initial=-1) >= n_groups:
        raise IndexError("there is no such group")
    return codes_of(groups, n_rows)


cdef tuple stage_by_code(Stager* stager, cnp.ndarray codes, Py_ssize_t many_rows, list space):
    """The results of `sort_rows`, then the sorted rows, in the memory that `space` keeps."""
    cdef Py_ssize_t n_rows = stager.n_rows
    if n_rows >> 31 or many_rows < 1:
        raise ValueError("too many rows for one call")
    keep_alive = []
    cdef int32_t* places = <int32_t*> scratch(keep_alive, n_rows // 2 + 1)
    found, bounds, n_small = sort_rows(codes_of(codes, n_rows), n_rows, many_rows, places)
    staged = aligned_rows(space, n_rows, stager.row_size)
    cdef double* rows = doubles(staged)
    with nogil:
        stage_rows(stager, 0, n_rows, places, rows)
    return found, bounds, n_small, staged
