# The fast path: a tile of cells from one column, one cell to a vector lane.
#
# It reads [sign] digits [mark digits] [e [sign] digits], with up to 23 digits and marks, and gives
# NaN for anything else, or where the rounding is in doubt. Each step is a short loop over the tile,
# so that many cells are in flight at once. Text is held in words of eight bytes, counted from the
# cell's end, which lines the digits up by place value. A lane with all bits set is a NaN.
# `align_on_starts` is a quicker first half for columns of long decimals.

from libc.stdint cimport uint64_t, uint8_t

from gramfit._core.bytes cimport *
from gramfit._core.cells.powers cimport MAX_POWER, UNIT_POWER, power_high, power_low
from gramfit._core.vector cimport *

cdef enum:
    TILE = 64
    MAX_WORDS = 3
    MAX_LENGTH = 23  # so that the first two words make a whole number below 2^53
    LOWER = 0  # the halves of `bounds`
    UPPER = 1

cdef extern from *:
    """
    #define EVERY_BYTE 0x0101010101010101ULL
    #define PLACES 0x0001020304050607ULL
    #define LOW_HALF 0xFFFFFFFFULL
    """
    const uint64_t EVERY_BYTE
    const uint64_t PLACES
    const uint64_t LOW_HALF

cdef struct CellTile:
    uint64_t bounds[TILE]  # the position before the cell, and in the upper half its end
    uint64_t lead[TILE]  # the first bytes; later the sign bit
    uint64_t length[TILE]  # without the sign and the exponent; 0 for a cell that is refused
    uint64_t text[MAX_WORDS][TILE]  # later digits; then each word's number, as a double
    uint64_t mark[TILE]  # one more than the number of bytes after the decimal mark; 0 if none
    uint64_t wrong[TILE]  # all bits set for a cell that is refused
    uint64_t power[TILE]  # a place in the tables of powers
    int size  # a multiple of LANES
    int n_words  # that the longest cell takes


cdef inline words places(Py_ssize_t word) noexcept nogil:
    """For each byte of a word, how many follow it in the cell."""
    return wsplat(PLACES + 8 * word * EVERY_BYTE)


cdef inline words last_bytes(words count, Py_ssize_t word) noexcept nogil:
    """A mask of a word's bytes that are among the cell's last `count`."""
    return bytes_less(places(word), spread_byte(count))


cdef inline words exponent_marks(words text, words length) noexcept nogil:
    return bytes_equal(text | EVERY_BYTE * 0x20, c'e') & last_bytes(length, 0)


cdef inline int count_words(CellTile* tile, words longest) noexcept nogil:
    """How many words the longest cell needs. Cells that need too many are refused."""
    cdef words length
    cdef Py_ssize_t i
    if wany(wless(wsplat(MAX_LENGTH), longest)):
        for i from 0 <= i < tile.size by LANES:
            length = wload(tile.length + i)
            wstore(tile.length + i, length & ~wless(wsplat(MAX_LENGTH), length))
    return 1 + wany(wless(wsplat(8), longest)) + wany(wless(wsplat(16), longest))


cdef inline void load_words(CellTile* tile, const uint8_t* text, int word) noexcept nogil:
    """Load a word of each cell, and the word before it."""
    cdef words earlier, later
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        load_word_pairs(text - 8 * (word + 2), tile.bounds + i, UPPER, &earlier, &later)
        wstore(tile.text[word] + i, later)
        wstore(tile.text[word + 1] + i, earlier)


cdef inline words read_signs(CellTile* tile, bint* has_exponents) noexcept nogil:
    """Set `lead` and `length`, and return the greatest length in each lane."""
    cdef words bounds, lead, minus, length, longest = wsplat(0), marks = wsplat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        bounds, lead = wload(tile.bounds + i), wload(tile.lead + i)
        minus = bytes_equal(lead, c'-')
        length = (bounds >> 32) - (bounds & LOW_HALF) - 1 - ((minus | bytes_equal(lead, c'+')) & 1)
        wstore(tile.lead + i, minus << 63)
        wstore(tile.length + i, length)
        wstore(tile.power + i, wsplat(UNIT_POWER))
        marks |= exponent_marks(wload(tile.text[0] + i), length)
        longest = bytes_max(longest, length)
    has_exponents[0] = wany(marks)
    return longest


cdef inline words read_exponents(CellTile* tile) noexcept nogil:
    """Move exponents from the cells' ends to `power`; return the greatest lengths left."""
    cdef words text, length, marks, present, after, minus, sign, taken, digits, value, wrong
    cdef words longest = wsplat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        text, length = wload(tile.text[0] + i), wload(tile.length + i)
        marks = exponent_marks(text, length) & EVERY_BYTE
        present = wnonzero(marks)
        after = -((marks & -marks) << 8)  # the bytes after the first mark
        minus = bytes_equal(text, c'-') & ~(after << 8) & after
        sign = minus | bytes_equal(text, c'+') & ~(after << 8) & after
        digits = (text ^ EVERY_BYTE * 0x30) & after & ~sign
        wrong = wnonzero(bytes_above_nine(digits)) | present & ~wnonzero(after & ~sign)
        value = eight_digits(digits)
        wrong |= wless(wsplat(MAX_POWER - MAX_LENGTH), value)
        value &= ~wrong
        wstore(tile.power + i, wselect(wnonzero(minus), -value, value) + <uint64_t>UNIT_POWER)
        taken = (byte_sum(after & EVERY_BYTE) + 1) & present
        length = (length - taken) & ~wrong
        wstore(tile.length + i, length)
        wstore(tile.bounds + i, wload(tile.bounds + i) - (taken << 32))
        longest = bytes_max(longest, length)
    return longest


cdef inline void find_marks(CellTile* tile, uint8_t decimal, int n_words) noexcept nogil:
    """Turn digits into their values, with zeros in front of the cell, and set `mark`."""
    cdef words length, values, found, allowed = wsplat(-(decimal != 0))
    cdef Py_ssize_t i, word
    for i from 0 <= i < tile.size by LANES:
        length, found = wload(tile.length + i), wsplat(0)
        for word in range(n_words):
            values = (wload(tile.text[word] + i) ^ EVERY_BYTE * 0x30) & last_bytes(length, word)
            wstore(tile.text[word] + i, values)
            found |= bytes_equal(values, decimal ^ 0x30) & (places(word) + EVERY_BYTE)
        # Two marks give a wrong place, but then one of them is left among the digits.
        wstore(tile.mark + i, byte_sum(found) & allowed)


cdef inline bint drop_marks(CellTile* tile, int n_words) noexcept nogil:
    """Leave only digits, lower `power` by the number of decimals, and set `wrong`.

    Return whether any cell has decimals or is refused.
    """
    cdef words mark, n_decimals, n_staying, values, digits, wrong, before
    cdef words unusual = wsplat(0)
    cdef Py_ssize_t i, word
    for i from 0 <= i < tile.size by LANES:
        mark = wload(tile.mark + i)
        n_decimals = bytes_decrement(mark)
        wstore(tile.power + i, wload(tile.power + i) - n_decimals)
        n_staying = spread_byte((mark - 1) & 0x7F)  # all of them, if there is no mark
        wrong = before = wsplat(0)
        for word in reversed(range(n_words)):
            # The digits before the decimal mark move up one byte, over it.
            values = wload(tile.text[word] + i)
            digits = bytes_where_less(places(word), n_staying, values, values << 8 | before >> 56)
            before = values
            wrong |= bytes_above_nine(digits)
            wstore(tile.text[word] + i, digits)
        # A number needs a digit beside its mark.
        wrong = wnonzero(wrong) | ~wless(mark - n_decimals, wload(tile.length + i))
        wstore(tile.wrong + i, wrong)
        unusual |= n_decimals | wrong
    return wany(unusual)


cdef inline void read_digits(CellTile* tile, int n_words) noexcept nogil:
    """Turn each word into its number, or NaN."""
    cdef words number
    cdef Py_ssize_t i, word
    for word in range(n_words):
        for i from 0 <= i < tile.size by LANES:
            number = as_words(to_reals(eight_digits(wload(tile.text[word] + i))))
            wstore(tile.text[word] + i, number if word else number | wload(tile.wrong + i))


cdef inline void join_words(CellTile* tile, int n_words) noexcept nogil:
    """Make the words' numbers one whole number: its nearest double, and the remainder."""
    cdef vec upper, product, rest, high
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        upper = as_reals(wload(tile.text[1] + i))
        if n_words == 3:
            upper = vfma(as_reals(wload(tile.text[2] + i)), vsplat(1e8), upper)
        product = upper * vsplat(1e8)
        rest = vproduct_error(upper, vsplat(1e8), product) + as_reals(wload(tile.text[0] + i))
        high = product + rest
        wstore(tile.text[0] + i, as_words(high))
        wstore(tile.text[1] + i, as_words(rest - (high - product)))


cdef inline bint scale(CellTile* tile, bint has_remainder, double* out) noexcept nogil:
    """Multiply by the powers of ten, to about 100 bits. Return whether any result is NaN."""
    cdef vec high, factor, product, rest, above, below
    cdef words unsure, refused = wsplat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        high, factor = as_reals(wload(tile.text[0] + i)), look_up(power_high, tile.power + i)
        product = high * factor
        rest = vproduct_error(high, factor, product)
        rest = vfma(high, look_up(power_low, tile.power + i), rest)
        if has_remainder:
            rest = vfma(as_reals(wload(tile.text[1] + i)), factor, rest)
        # The result stands if both ends of its error bound round to it.
        above = product + vfma(product, vsplat(1e-29), rest)
        below = product + vfma(product, vsplat(-1e-29), rest)
        unsure = ~as_words(vequal(above, below))
        refused |= unsure
        vstore(out + i, as_reals(as_words(above) | wload(tile.lead + i) | unsure))
    return wany(refused)


cdef inline bint read_words(
    CellTile* tile, uint8_t decimal, int n_words, bint has_exponents, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    find_marks(tile, decimal, n_words)
    cdef bint is_scaled = drop_marks(tile, n_words) | has_exponents
    read_digits(tile, n_words)
    if n_words > 1:
        join_words(tile, n_words)
    if is_scaled:
        return scale(tile, n_words > 1, out)
    for i from 0 <= i < tile.size by LANES:
        vstore(out + i, as_reals(wload(tile.text[0] + i) | wload(tile.lead + i)))
    return False


cdef inline bint read_tile(
    CellTile* tile, const uint8_t* text, uint8_t decimal, double* out
) noexcept nogil:
    """Convert cells, given their `bounds`, `lead` and last word. Return whether any gave NaN."""
    cdef bint has_exponents
    cdef words longest = read_signs(tile, &has_exponents)
    if has_exponents:
        longest = read_exponents(tile)
        load_words(tile, text, 0)
    cdef int n_words = count_words(tile, longest)
    tile.n_words = n_words
    if n_words > 1 + has_exponents:
        load_words(tile, text, 1)
    # A constant lets the compiler unroll the loops over words.
    if n_words == 1:
        return read_words(tile, decimal, 1, has_exponents, out)
    if n_words == 2:
        return read_words(tile, decimal, 2, has_exponents, out)
    return read_words(tile, decimal, 3, has_exponents, out)


cdef inline words leading_digits(words text, words length, Py_ssize_t word) noexcept nogil:
    """The values of a word's digits, counting from the cell's start, with zeros after its end."""
    cdef words positions = wsplat((8 * word + 7) * EVERY_BYTE - PLACES)
    return (text ^ EVERY_BYTE * 0x30) & bytes_less(positions, spread_byte(length))


cdef inline void load_from_starts(CellTile* tile, const uint8_t* text) noexcept nogil:
    """Set `lead` and three words of digits. A minus sign becomes a leading zero."""
    cdef words bounds, length, first, second, third, unused, minus
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        bounds = wload(tile.bounds + i)
        length = (bounds >> 32) - (bounds & LOW_HALF) - 1
        load_word_pairs(text + 1, tile.bounds + i, LOWER, &first, &second)
        load_word_pairs(text + 17, tile.bounds + i, LOWER, &third, &unused)
        minus = bytes_equal(first, c'-') & 0xFF
        wstore(tile.lead + i, minus << 63)
        wstore(tile.length + i, length)
        wstore(tile.text[2] + i, leading_digits(first, length, 0) & ~minus)
        wstore(tile.text[1] + i, leading_digits(second, length, 1))
        wstore(tile.text[0] + i, leading_digits(third, length, 2))


cdef inline void drop_early_marks(CellTile* tile, uint8_t decimal) noexcept nogil:
    """Set `power`. A cell without a mark in its first word gets a `mark` of 0."""
    cdef words first, marks, before
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        first = wload(tile.text[2] + i)
        marks = bytes_equal(first, decimal ^ 0x30)
        before = (marks - 1) & ~marks  # these bytes move up one, over the mark
        wstore(tile.mark + i, marks)
        wstore(tile.text[2] + i, (first & before) << 8 | first & ~before << 8)
        wstore(tile.power + i, byte_sum(before & EVERY_BYTE) + (UNIT_POWER - MAX_LENGTH))


cdef inline int align_on_starts(
    CellTile* tile, const uint8_t* text, uint8_t decimal
) noexcept nogil:
    """Prepare cells for `read_aligned`, given their `bounds`. Return how many it will refuse.

    This is for doubles written in full, whose decimal mark is among their first eight bytes. With
    zeros added at their ends, only the first word needs searching for a sign and a mark.
    """
    cdef words length, largest, wrong, n_wrong = wsplat(0)
    cdef Py_ssize_t i
    load_from_starts(tile, text)
    drop_early_marks(tile, decimal)
    for i from 0 <= i < tile.size by LANES:
        length = wload(tile.length + i)
        largest = bytes_max(wload(tile.text[0] + i), wload(tile.text[1] + i))
        wrong = wnonzero(bytes_above_nine(bytes_max(largest, wload(tile.text[2] + i))))
        wrong |= ~wnonzero(wload(tile.mark + i)) | wless(wsplat(8 * MAX_WORDS), length)
        wrong |= wless(length, wsplat(3))  # which may be a sign and a mark, without a digit
        wstore(tile.wrong + i, wrong)
        n_wrong -= wrong
    return <int> vsum(to_reals(n_wrong))


cdef inline bint read_aligned(CellTile* tile, double* out) noexcept nogil:
    """As `read_tile`, after `align_on_starts`."""
    read_digits(tile, MAX_WORDS)
    join_words(tile, MAX_WORDS)
    return scale(tile, True, out)
