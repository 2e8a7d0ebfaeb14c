# Singular values of one small square matrix in each lane, by one-sided Jacobi rotations.
#
# Rotating pairs of rows until all are orthogonal disturbs each column only in proportion to its own
# size, so small singular values keep their digits whatever the columns' units.

from gramfit._core.vector cimport *

cdef enum:
    MAX_SWEEPS = 60

# What is left of a cosine moves a singular value by at most that share, and far less unless two
# are equal.
cdef extern from *:
    const double MAX_COSINE "2e-15"


cdef inline bint rotate_rows(vec* a, vec* b, Py_ssize_t n) noexcept nogil:
    """Make two rows orthogonal; false if they were so in every lane."""
    cdef vec aa = vsplat(0), bb = vsplat(0), ab = vsplat(0)
    cdef vec oblique, gap, tangent, cosine, sine, old
    cdef Py_ssize_t j
    for j in range(n):
        aa, bb, ab = vfma(a[j], a[j], aa), vfma(b[j], b[j], bb), vfma(a[j], b[j], ab)
    oblique = vless(vfma(aa * bb, vsplat(MAX_COSINE * MAX_COSINE), vsplat(1e-300)), ab * ab)
    if not vany(oblique):
        return False
    gap = vsplat(0.5) * (bb - aa)
    tangent = ab / (vabs(gap) + vsqrt(vfma(gap, gap, ab * ab)))
    tangent = vand(oblique, vselect(vless(gap, vsplat(0)), -tangent, tangent))
    cosine = vsplat(1) / vsqrt(vfma(tangent, tangent, vsplat(1)))
    sine = tangent * cosine
    for j in range(n):
        old = a[j]
        a[j], b[j] = vfma(cosine, old, -sine * b[j]), vfma(cosine, b[j], sine * old)
    return True


cdef inline void find_singular_values(vec* matrix, Py_ssize_t n, vec* values) noexcept nogil:
    """Overwrite the n × n matrix, and write its singular values, largest first."""
    cdef vec largest = vsplat(1e-300), unit, square
    cdef Py_ssize_t i, j, total, _
    cdef bint rotated
    for i in range(n * n):
        largest = vmax(vabs(matrix[i]), largest)
    unit = vpower_of_two(largest)
    largest = vsplat(1) / unit
    for i in range(n * n):
        matrix[i] *= largest
    for _ in range(MAX_SWEEPS):
        rotated = False
        for total in range(1, 2 * n - 2):  # pairs with one sum share no row, so they overlap
            for i in range(max(0, total - n + 1), (total + 1) // 2):
                rotated |= rotate_rows(matrix + i * n, matrix + (total - i) * n, n)
        if not rotated:
            break
    for i in range(n):
        square = vsplat(0)
        for j in range(n):
            square = vfma(matrix[i * n + j], matrix[i * n + j], square)
        values[i] = vsqrt(square) * unit
        for j in range(i, 0, -1):
            values[j - 1], values[j] = (
                vmax(values[j], values[j - 1]), vmin(values[j], values[j - 1])
            )
