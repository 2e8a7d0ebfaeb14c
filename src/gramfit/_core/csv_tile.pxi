# The fast path: a tile of cells from one column, one cell to a vector lane.
#
# It reads [sign] digits [mark digits] [e [sign] digits], with up to 23 digits, and gives NaN for
# anything else, or where the rounding is in doubt. Each step is a short loop over the tile, so that
# many cells are in flight at once. Text is held in words of eight bytes, counted from the cell's
# end, which lines the digits up by place value.

cdef enum:
    TILE = 64
    MAX_WORDS = 3
    MAX_POWER = 270  # far enough from the ends of the range for error terms to be exact

cdef extern from *:
    """
    #define EVERY_BYTE 0x0101010101010101ULL
    #define LOW_HALF 0xFFFFFFFFULL
    """
    const uint64_t EVERY_BYTE
    const uint64_t LOW_HALF

# Each power, from -MAX_POWER up, as the nearest double and the remainder. NaN comes last.
cdef double powers_of_ten[2 * MAX_POWER + 2][2]


cdef void fill_powers_of_ten() except *:
    cdef object top, bottom, ten = 10
    for power in range(-MAX_POWER, MAX_POWER + 1):
        top, bottom = pow(ten, max(power, 0)), pow(ten, max(-power, 0))
        nearest = top / bottom
        numerator, denominator = nearest.as_integer_ratio()
        remainder = (top * denominator - numerator * bottom) / (bottom * denominator)
        powers_of_ten[MAX_POWER + power] = [nearest, remainder]
    powers_of_ten[2 * MAX_POWER + 1] = [NAN, NAN]


fill_powers_of_ten()


cdef struct Tile:
    uint64_t bounds[TILE]  # the position before the cell, and in the upper half its end
    uint64_t lead[TILE]  # the first bytes; later the sign bit
    uint64_t length[TILE]  # without the sign and the exponent
    uint64_t text[MAX_WORDS][TILE]
    uint64_t power[TILE]  # a place in powers_of_ten
    double high[TILE]  # the digits as a whole number, high + low
    double low[TILE]
    uint64_t scale_high[TILE]  # the bits of the power of ten
    uint64_t scale_low[TILE]
    int size  # a multiple of LANES


cdef inline words through(words marks) noexcept nogil:
    """A mask of the bytes up to and including the first marked one; of all if there is none."""
    return ((marks & EVERY_BYTE) << 8) - 1


cdef inline words digit_values(words text, words length) noexcept nogil:
    """The last `length` bytes, with digits as their values, and zeros in front."""
    return (text ^ EVERY_BYTE * 0x30) & last_bytes(length)


cdef inline words exponent_marks(words text, words length) noexcept nogil:
    return bytes_equal(text | EVERY_BYTE * 0x20, c'e') & last_bytes(length)


cdef inline void load_text(Tile* tile, const uint8_t* text, int first, int stop) noexcept nogil:
    cdef Py_ssize_t i, word
    for i in range(tile.size):
        for word in range(first, stop):
            tile.text[word][i] = load_word(text + (tile.bounds[i] >> 32) - 8 * (word + 1))


cdef inline int read_signs(Tile* tile, bint* has_exponents) noexcept nogil:
    """Set `lead` and `length`, and return how many words the longest cell needs."""
    cdef words bounds, lead, minus, length, reach = wsplat(0), marks = wsplat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        bounds, lead = wload(tile.bounds + i), wload(tile.lead + i)
        minus = bytes_equal(lead, c'-')
        length = (bounds >> 32) - (bounds & LOW_HALF) - 1 - ((minus | bytes_equal(lead, c'+')) & 1)
        wstore(tile.lead + i, minus << 63)
        wstore(tile.length + i, length)
        wstore(tile.power + i, wsplat(MAX_POWER))
        marks |= exponent_marks(wload(tile.text[0] + i), length)
        reach |= (length - 1) & wless(wsplat(0), length)
    has_exponents[0] = wany(marks)
    return 1 + wany(reach >> 3) + wany(reach >> 4)


cdef inline int read_exponents(Tile* tile) noexcept nogil:
    """Move exponents from the cells' ends to `power`; return how many words are still needed."""
    cdef words text, length, marks, present, after, minus, sign, n_after, digits, value, wrong
    cdef words reach = wsplat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < tile.size by LANES:
        text, length = wload(tile.text[0] + i), wload(tile.length + i)
        marks = exponent_marks(text, length)
        present = wnonzero(marks)
        marks &= ~(marks - 1)
        after = ~through(marks)
        n_after = byte_sum(after & EVERY_BYTE)
        minus = bytes_equal(text, c'-') & ~(after << 8) & after
        sign = minus | bytes_equal(text, c'+') & ~(after << 8) & after
        digits = (text ^ EVERY_BYTE * 0x30) & after & ~sign
        wrong = wnonzero(bytes_above_nine(digits)) | present & ~wnonzero(after & ~sign)
        value = eight_digits(digits)
        wstore(tile.power + i, wselect(wnonzero(minus), -value, value) + <uint64_t>MAX_POWER)
        n_after = (n_after + 1) & present
        length = (length - n_after) & ~wrong
        wstore(tile.length + i, length)
        wstore(tile.bounds + i, wload(tile.bounds + i) - (n_after << 32))
        reach |= (length - 1) & wless(wsplat(0), length)
    return 1 + wany(reach >> 3) + wany(reach >> 4)


cdef inline bint read_digits(Tile* tile, uint8_t decimal, int n_words) noexcept nogil:
    """Set `high`, `low` and `power`. Return whether any cell needs scaling or is refused."""
    cdef:
        words values[MAX_WORDS + 1]
        vec groups[MAX_WORDS]
        words length, marks, seen, here, moved, digits, fraction, wrong, power
        words allowed = wsplat(-(decimal != 0)), scaled = wsplat(0)
        vec upper, product, rest, high
        Py_ssize_t i, word
    for i from 0 <= i < tile.size by LANES:
        length = wload(tile.length + i)
        for word in range(n_words):
            values[word] = digit_values(wload(tile.text[word] + i), length - <uint64_t>(8 * word))
        values[n_words] = seen = fraction = wrong = wsplat(0)
        for word in range(n_words):
            # The digits before the decimal mark move up one byte, over it. A second mark stays.
            marks = bytes_equal(values[word], decimal ^ 0x30) & allowed
            here = wnonzero(marks)
            moved = seen | here & through(marks)
            seen |= here
            digits = wselect(moved, values[word] << 8 | values[word + 1] >> 56, values[word])
            fraction += ~moved & EVERY_BYTE
            wrong |= bytes_above_nine(digits)
            groups[word] = to_reals(eight_digits(digits))

        power = wload(tile.power + i) - (byte_sum(fraction) & seen)
        length += seen  # now the number of digits, as a mask is -1
        wrong = wnonzero(wrong) | wless(length, wsplat(1))
        wrong |= wless(power, wsplat(0)) | wless(wsplat(2 * MAX_POWER), power)
        if n_words == 1:
            vstore(tile.high + i, groups[0])
        else:
            upper = groups[1]
            if n_words == 3:
                upper = vfma(groups[2], vsplat(1e8), upper)
                wrong |= wless(wsplat(23), length)
            product = upper * vsplat(1e8)
            rest = vproduct_error(upper, vsplat(1e8), product) + groups[0]
            high = product + rest
            vstore(tile.high + i, high)
            vstore(tile.low + i, rest - (high - product))
        power = wselect(wrong, wsplat(2 * MAX_POWER + 1), power)
        wstore(tile.power + i, power)
        scaled |= power ^ <uint64_t>MAX_POWER
    return wany(scaled)


cdef inline bint scale(Tile* tile, bint has_low, double* out) noexcept nogil:
    """Multiply by the powers of ten, to about 100 bits. Return whether any result is NaN."""
    cdef vec high, factor, product, rest, doubt, value
    cdef words sure, refused = wsplat(0)
    cdef Py_ssize_t i
    for i in range(tile.size):
        tile.scale_high[i] = load_word(&powers_of_ten[tile.power[i]][0])
        tile.scale_low[i] = load_word(&powers_of_ten[tile.power[i]][1])
    for i from 0 <= i < tile.size by LANES:
        high, factor = vload(tile.high + i), as_reals(wload(tile.scale_high + i))
        product = high * factor
        rest = vproduct_error(high, factor, product)
        rest = vfma(high, as_reals(wload(tile.scale_low + i)), rest)
        if has_low:
            rest = vfma(vload(tile.low + i), factor, rest)
        # The result stands if both ends of its error bound round to it.
        doubt = product * vsplat(1e-29)
        value = product + (rest + doubt)
        sure = as_words(vequal(value, product + (rest - doubt)))
        refused |= ~sure
        value = as_reals(as_words(value) | wload(tile.lead + i))
        vstore(out + i, vselect(as_reals(sure), value, vsplat(NAN)))
    return wany(refused)


cdef inline bint read_tile(
    Tile* tile, const uint8_t* text, uint8_t decimal, double* out
) noexcept nogil:
    """Convert cells, given their `bounds`, `lead` and last word. Return whether any gave NaN."""
    cdef bint has_exponents
    cdef int n_words = read_signs(tile, &has_exponents)
    cdef Py_ssize_t i
    if has_exponents:
        n_words = read_exponents(tile)
        load_text(tile, text, 0, 1)
    if n_words == 1:
        if read_digits(tile, decimal, 1):
            return scale(tile, False, out)
        for i from 0 <= i < tile.size by LANES:
            vstore(out + i, vor(vload(tile.high + i), as_reals(wload(tile.lead + i))))
        return False
    if n_words == 2:
        load_text(tile, text, 1, 2)
        read_digits(tile, decimal, 2)
    else:
        load_text(tile, text, 1, 3)
        read_digits(tile, decimal, 3)
    return scale(tile, True, out)
