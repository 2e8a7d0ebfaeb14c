"""Finds the fields and records of delimited text, 64 bytes at a time.

The text starts with the line break that ended the previous record. The result is three indexes:

    ends     the position of every separator and line break outside quotes
    breaks   which of `ends` are line breaks; line i lies between breaks[i] and breaks[i + 1]
    rows     those of `breaks` that a row of data follows

So cell c of row r is text[ends[rows[r] + c] + 1 : ends[rows[r] + c + 1]]. CRLF needs no case of its
own: it is a line break and then a blank line, and blank lines are not rows.
"""

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from gramfit._core.bytes cimport count_bits, find_byte, lowest_bit, running_parity, store_positions

cnp.import_array()

# Parsers read up to this many bytes before and after the text, and write as far past an index.
MARGIN = 128


cdef struct Text:
    const uint8_t* bytes
    Py_ssize_t stop
    uint8_t sep  # a space stands for runs of spaces and tabs
    uint8_t quote
    uint32_t* ends
    uint32_t* breaks
    Py_ssize_t n_breaks
    Py_ssize_t n_newlines  # as an editor counts them: inside quotes too, and CRLF once
    Py_ssize_t runaway  # where the first field starts whose quote was left open, or -1


cdef inline bint is_delimiter(const Text* text, uint8_t byte) noexcept nogil:
    return byte == text.sep or byte == c'\n' or byte == c'\r'


cdef inline bint is_padding(const Text* text, uint8_t byte) noexcept nogil:
    return (byte == c' ' or byte == c'\t') and byte != text.sep


cdef bint starts_field(const Text* text, Py_ssize_t position) noexcept nogil:
    """Whether only padding lies between a delimiter and this position."""
    while is_padding(text, text.bytes[position - 1]):
        position -= 1
    return is_delimiter(text, text.bytes[position - 1])


cdef void check_closing(Text* text, Py_ssize_t position, Py_ssize_t n_ends) noexcept nogil:
    """Judge the text at `position`, which follows a closing quote.

    On one line that is harmless ("Weird Al" Yankovic). Across lines, a quote was left open and has
    swallowed rows as far as the next field that is quoted.
    """
    cdef Py_ssize_t after = position, i
    while after < text.stop and is_padding(text, text.bytes[after]):
        after += 1
    if text.runaway >= 0 or after >= text.stop or is_delimiter(text, text.bytes[after]):
        return
    while text.ends[n_ends - 1] > position:
        n_ends -= 1
    for i in range(text.ends[n_ends - 1] + 1, position):
        if text.bytes[i] == c'\n' or text.bytes[i] == c'\r':
            text.runaway = text.ends[n_ends - 1] + 1
            return


cdef inline void find_ends(Text* text, Py_ssize_t base, bint spaced) noexcept nogil:
    cdef:
        const uint8_t* block
        const uint8_t* bytes = text.bytes
        uint32_t* ends = text.ends
        uint32_t* breaks = text.breaks
        Py_ssize_t stop = text.stop, n_ends = 0, n_breaks = 0, n_newlines = 0
        uint8_t sep = text.sep, quote = text.quote
        uint64_t valid = ~0ULL, returns, feeds, newlines, seps, delimiters
        uint64_t quotes, inside, closing, may_open, stray, trailed
        # What the last byte of the previous block was.
        uint64_t was_return = 0, was_delimiter = 0, was_closing = 0, was_inside = 0

    while base < stop:
        block = bytes + base
        if stop - base < 64:
            valid = (1ULL << (stop - base)) - 1
        returns = find_byte(block, c'\r') & valid
        feeds = find_byte(block, c'\n') & valid
        seps = find_byte(block, sep) & valid
        quotes = find_byte(block, quote) & valid
        newlines = returns | feeds
        n_newlines += count_bits(returns | feeds & ~(returns << 1 | was_return))
        was_return = returns >> 63
        if spaced:
            seps |= find_byte(block, c'\t') & valid
        delimiters = seps | newlines
        may_open = delimiters << 1 | was_delimiter
        was_delimiter = delimiters >> 63
        if spaced:
            seps &= ~may_open

        trailed = 0
        if quotes | was_inside | was_closing:
            # A quote opens only at the start of a field, or as the second of a doubled pair.
            while True:
                inside = running_parity(quotes) ^ was_inside
                closing = quotes & ~inside
                stray = quotes & inside & ~(may_open | closing << 1 | was_closing)
                if not stray:
                    break
                if starts_field(text, base + lowest_bit(stray)):
                    may_open |= stray & -stray
                else:
                    quotes ^= stray & -stray
            trailed = (closing << 1 | was_closing) & ~(delimiters | quotes) & valid
            was_closing, was_inside = closing >> 63, -(inside >> 63)
            seps &= ~inside
            newlines &= ~inside

        delimiters = seps | newlines
        store_positions(ends + n_ends, base, delimiters)
        # Two at a time, present or not, so that the branch is predictable.
        while True:
            breaks[n_breaks] = n_ends + count_bits(delimiters & (newlines - 1) & ~newlines)
            n_breaks += newlines != 0
            newlines &= newlines - 1
            breaks[n_breaks] = n_ends + count_bits(delimiters & (newlines - 1) & ~newlines)
            n_breaks += newlines != 0
            newlines &= newlines - 1
            if not newlines:
                break
        n_ends += count_bits(delimiters)
        while trailed:
            check_closing(text, base + lowest_bit(trailed), n_ends)
            trailed &= trailed - 1
        base += 64
    text.n_breaks, text.n_newlines = n_breaks, n_newlines


cdef inline bint is_blank(const Text* text, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Whether there is nothing but separators, padding and quotes between two of the ends."""
    cdef Py_ssize_t i
    cdef uint8_t byte
    for i in range(text.ends[first] + 1, text.ends[last]):
        byte = text.bytes[i]
        if byte != text.sep and byte != text.quote and byte != c' ' and byte != c'\t':
            return False
    return True


cdef Py_ssize_t find_rows(
    const Text* text, Py_ssize_t least, Py_ssize_t named, Py_ssize_t most,
    uint32_t* rows, Py_ssize_t* n_rows,
) noexcept nogil:
    """List the lines that are rows. Stop at one with the wrong number of fields, and return it."""
    cdef Py_ssize_t line, first, last, count = 0
    for line in range(text.n_breaks - 1):
        first, last = text.breaks[line], text.breaks[line + 1]
        if is_blank(text, first, last):
            continue
        if text.sep == c' ' and text.bytes[text.ends[last] - 1] in b" \t":
            last -= 1
        if last - first != least and (
            not least < last - first <= most
            or last - first > named and not is_blank(text, first + named, last)
        ):
            n_rows[0] = count
            return line
        rows[count] = first
        count += 1
    n_rows[0] = count
    return -1


def split(
    cnp.ndarray buffer, Py_ssize_t start, Py_ssize_t stop, uint8_t sep, uint8_t quote,
    (Py_ssize_t, Py_ssize_t, Py_ssize_t) widths,
    cnp.ndarray ends, cnp.ndarray breaks, cnp.ndarray rows,
):
    """Index buffer[start:stop], filling `ends`, `breaks` and `rows`.

    With widths = (least, named, most), a row has from `least` to `most` fields, and those past
    `named` are blank. Returns the numbers of breaks, rows and newlines, then the first line that is
    neither blank nor a row and the position of the first runaway quote (each -1 if there is none).
    """
    if not MARGIN <= start < stop <= len(buffer) - MARGIN:
        raise ValueError("the text needs a margin on both sides")
    if min(len(ends), len(breaks), len(rows)) < stop - start + MARGIN:
        raise ValueError("the indexes are too short")
    cdef Text text = Text(
        <uint8_t*>cnp.PyArray_DATA(buffer), stop, sep, quote,
        <uint32_t*>cnp.PyArray_DATA(ends), <uint32_t*>cnp.PyArray_DATA(breaks), 0, 0, -1,
    )
    if text.bytes[start] not in b"\r\n":
        raise ValueError("the text must start with a line break")
    cdef uint32_t* row_data = <uint32_t*>cnp.PyArray_DATA(rows)
    cdef Py_ssize_t n_rows, ragged
    with nogil:
        if sep == c' ':
            find_ends(&text, start, True)
        else:
            find_ends(&text, start, False)
        ragged = find_rows(&text, widths[0], widths[1], widths[2], row_data, &n_rows)
    return text.n_breaks, n_rows, text.n_newlines, ragged, text.runaway
