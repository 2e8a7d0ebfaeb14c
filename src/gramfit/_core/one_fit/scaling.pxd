# Making a chunk's values ready for compensated sums, without rounding them.
#
# A survey finds each column's range. Columns are then scaled by a power of two if their magnitude
# is extreme, and shifted to mid-range if that subtraction is exact. Where that leaves too much to
# cancel in centring, the chunk is taken once more, shifted by its means, with two doubles a value.

from libc.math cimport INFINITY, fabs, frexp, ldexp, sqrt

from gramfit._core.one_fit.loader cimport PackLoader
from gramfit._core.one_fit.table cimport DDMatrix, square_at
from gramfit._core.one_fit.tiles cimport PACK_STRIDE, Pack, packed
from gramfit._core.vector cimport *

cdef enum:
    UNSCALED_EXPONENTS = 100
    UNSCALED_WEIGHT_EXPONENTS = 60
    LEAST_EXPONENT = -1000  # so that 2 ** -exponent is finite
    MAX_CANCELLATION = 256


cdef inline void clear_ranges(PackLoader* loader) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(loader.width):
        loader.least[j], loader.most[j] = vsplat(INFINITY), vsplat(-INFINITY)


cdef inline void widen_ranges(PackLoader* loader) noexcept nogil:
    """Take in the rows in use of the loader's pack."""
    cdef vec* weights = packed(&loader.pack, 0)
    cdef vec value, low, high
    cdef Py_ssize_t n_vectors = loader.pack.n_rows // LANES, j, v
    for j in range(loader.width):
        low, high = loader.least[j], loader.most[j]
        for v in range(n_vectors):
            # A full mask is a NaN, which vmin and vmax pass over.
            value = vor(packed(&loader.pack, j)[v], vequal(weights[v], vsplat(0)))
            low, high = vmin(value, low), vmax(value, high)
        loader.least[j], loader.most[j] = low, high


cdef inline void choose_scaling(
    const PackLoader* loaders, Py_ssize_t n_loaders, DDMatrix* table, double* shift
) noexcept nogil:
    """Set the table's exponents and the shifts from the surveyed ranges."""
    cdef Py_ssize_t i, j
    cdef double least, most
    cdef int exponent, lane
    for j in range(table.width):
        least, most = INFINITY, -INFINITY
        for i in range(n_loaders):
            for lane in range(LANES):
                least = min(least, vlane(loaders[i].least[j], lane))
                most = max(most, vlane(loaders[i].most[j], lane))
        shift[j] = table.exponents[j] = 0
        if least > most:
            continue
        frexp(max(-least, most), &exponent)
        if j == 0:
            table.exponents[j] = exponent // 2 if abs(exponent) > UNSCALED_WEIGHT_EXPONENTS else 0
            continue
        if abs(exponent) > UNSCALED_EXPONENTS:
            table.exponents[j] = max(exponent, <int> LEAST_EXPONENT)
            least, most = ldexp(least, -table.exponents[j]), ldexp(most, -table.exponents[j])
        # Sterbenz's lemma: subtracting a number within a factor of two is exact.
        if most - least <= 1.9 * min(fabs(least), fabs(most)):
            shift[j] = least + (most - least) / 2


cdef inline void set_bound(Pack* pack, Py_ssize_t column, vec squares) noexcept nogil:
    pack.bounds[column] = 2 * vlane(vpower_of_two(vsplat(sqrt(vsum(squares)))), 0)


cdef inline void prepare_pack(
    bint split, Pack* pack, const DDMatrix* table, const double* shift
) noexcept nogil:
    """Turn raw values into √w·(x·scale - shift), without rounding, and bound their norms."""
    cdef Py_ssize_t n_vectors = pack.n_rows // LANES, j, v
    cdef vec* roots = packed(pack, 0)
    cdef vec* root_lows = <vec*> pack.low_parts
    cdef vec* column
    cdef vec* lows
    cdef vec scale = vsplat(ldexp(1, -table.exponents[0])), squares = vsplat(0)
    cdef vec raw, value, low, product, offset, is_used
    for v in range(n_vectors):
        value = roots[v] * scale * scale
        squares += value
        if split:
            roots[v] = vsqrt(value)
            product = roots[v] * roots[v]
            low = (value - product) - vproduct_error(roots[v], roots[v], product)
            root_lows[v] = vand(vless(vsplat(0), value), low / (roots[v] + roots[v]))
    set_bound(pack, 0, squares)
    for j in range(1, table.width):
        column = packed(pack, j)
        lows = <vec*> (pack.low_parts + j * PACK_STRIDE)
        scale = vsplat(ldexp(1, -table.exponents[j]) if table.exponents[j] else 1)
        offset = vsplat(-shift[j])
        squares = vsplat(0)
        for v in range(n_vectors):
            is_used = vless(vsplat(0), roots[v])
            raw = column[v] * scale
            value = vand(is_used, raw + offset)
            if split:
                low = value - raw
                low = vand(is_used, (raw - (value - low)) + (offset - low))
                product = value * roots[v]
                low = value * root_lows[v] + low * roots[v]
                lows[v] = vproduct_error(value, roots[v], product) + low
                value = product
            column[v] = value
            squares = vfma(value, value, squares)
        set_bound(pack, j, squares)


cdef inline bint shift_is_too_far(const DDMatrix* table, const double* shift) noexcept nogil:
    """Whether centring the table cancelled too many of its digits."""
    cdef Py_ssize_t j
    cdef double gap
    for j in range(1, table.width):
        gap = table.hi[j] - shift[j]
        if table.hi[0] * gap * gap > MAX_CANCELLATION * table.hi[square_at(table, j)]:
            return True
    return False
