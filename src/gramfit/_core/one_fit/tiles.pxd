# Packs, and the blocks of a table to which their products are added.

from gramfit._core.common.lookahead cimport Lookahead
from gramfit._core.one_fit.table cimport DDMatrix
from gramfit._core.vector cimport vec

cdef extern from "tuning.h":
    enum:
        TILE_HEIGHT
        TILE_WIDTH
        EXACT_TILE
        PACK_ROWS
        HELD_TILES
        BAND_COLUMNS
        SHORT_PACK_COLUMNS
        # The extra cache lines spread the columns of even a short pack over all the cache's sets.
        PACK_STRIDE "(PACK_ROWS + 9 * 8)"

cdef enum Arithmetic:
    ADD  # plain float64, into the high parts
    SUBTRACT
    EXACT  # compensated
    EXACT_SPLIT  # compensated, and each packed value has a low part

cdef struct Pack:
    double* values  # values[column * PACK_STRIDE + row]
    double* low_parts  # likewise, for EXACT_SPLIT
    double* bounds  # for exact arithmetic: a power of two above each column's norm
    Py_ssize_t n_rows  # a multiple of DOUBLES_PER_LINE

cdef struct Products:  # where they go, and how they are summed
    DDMatrix table
    Arithmetic arithmetic
    Py_ssize_t run_rows  # plain sums go to the table after this many rows; whole cache lines

cdef struct TableBlock:  # the entries of a rectangle that lie on or above the diagonal
    Py_ssize_t top  # `top` and `left` are multiples of the tiles' height
    Py_ssize_t bottom
    Py_ssize_t left
    Py_ssize_t right

cdef void add_block(
    const Products* products, const Pack* pack, const TableBlock* block, Lookahead* ahead
) noexcept nogil
cdef void add_squares(
    const Products* products, const Pack* pack, Py_ssize_t left, Py_ssize_t right
) noexcept nogil


cdef inline vec* packed(const Pack* pack, Py_ssize_t column) noexcept nogil:
    return <vec*> (pack.values + column * PACK_STRIDE)


cdef inline Py_ssize_t count_bands(Py_ssize_t width) noexcept nogil:
    return (width + BAND_COLUMNS - 1) // BAND_COLUMNS


cdef inline Py_ssize_t block_height(Py_ssize_t width) noexcept nogil:
    """A taller block uses its band longer, and shorter ones give more threads a share."""
    return BAND_COLUMNS * max(1, count_bands(width) // 3)


cdef inline Py_ssize_t count_blocks(Py_ssize_t height, Py_ssize_t width) noexcept nogil:
    """Some of them lie below the diagonal, and are empty."""
    return count_bands(width) * ((height + block_height(width) - 1) // block_height(width))


cdef inline TableBlock block_at(
    Py_ssize_t index, Py_ssize_t height, Py_ssize_t width
) noexcept nogil:
    """The last blocks are the smallest, so that threads finish together."""
    cdef Py_ssize_t per_band = count_blocks(height, width) // count_bands(width)
    cdef Py_ssize_t left = (count_bands(width) - 1 - index // per_band) * BAND_COLUMNS
    cdef Py_ssize_t right = min(left + BAND_COLUMNS, width)
    cdef Py_ssize_t top = index % per_band * block_height(width)
    return TableBlock(top, min(top + block_height(width), height, right), left, right)
