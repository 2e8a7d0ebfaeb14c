"""Finds the fields and records of delimited text, 64 bytes at a time.

The text starts with the line break that ended the previous record. The result is three indexes:

    ends     the position of every separator and line break outside quotes
    breaks   which of `ends` are line breaks; line i lies between breaks[i] and breaks[i + 1]
    rows     those of `breaks` that a row of data follows

So cell c of row r is text[ends[rows[r] + c] + 1 : ends[rows[r] + c + 1]]. CRLF needs no case of its
own: it is a line break and then a blank line, and blank lines are not rows.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from gramfit._core.bytes cimport *

cnp.import_array()

# Parsers read up to this many bytes before and after the text, and write as far past an index.
MARGIN = 128


cdef struct Splitter:
    uint8_t* bytes
    Py_ssize_t stop
    uint8_t sep  # a space stands for runs of spaces and tabs
    uint8_t quote
    uint32_t* ends
    uint32_t* breaks
    Py_ssize_t n_ends
    Py_ssize_t n_breaks
    Py_ssize_t n_newlines  # as an editor counts them: inside quotes too, and CRLF once
    Py_ssize_t runaway  # where the first field starts whose quote was left open, or -1
    const char* comment  # the mark that starts a comment
    Py_ssize_t comment_length  # 0 if there are no comments
    bint skips_comments  # or else stops at one, as at any line that is not a row


cdef inline bint is_delimiter(const Splitter* text, uint8_t byte) noexcept nogil:
    return (
        (byte == text.sep) | (byte == c'\n') | (byte == c'\r')
        | (byte == c'\t') & (text.sep == c' ')
    )


cdef inline bint is_padding(const Splitter* text, uint8_t byte) noexcept nogil:
    return (byte == c' ' or byte == c'\t') and not is_delimiter(text, byte)


cdef bint starts_field(const Splitter* text, Py_ssize_t position) noexcept nogil:
    """Whether only padding lies between a delimiter and this position."""
    while is_padding(text, text.bytes[position - 1]):
        position -= 1
    return is_delimiter(text, text.bytes[position - 1])


cdef void check_closing(Splitter* text, Py_ssize_t position, Py_ssize_t n_ends) noexcept nogil:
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


cdef struct Quoting:
    # The state after the last byte of a block.
    uint64_t inside  # all bits set, or none
    uint64_t closing


cdef inline uint64_t find_quoted(
    Splitter* text, Py_ssize_t base, uint64_t quotes, uint64_t delimiters,
    Quoting* state, uint64_t* trailed,
) noexcept nogil:
    """The bytes of a block that are inside quotes; in `trailed`, those after a closing quote."""
    cdef uint64_t inside, closing, stray
    cdef uint64_t may_open = delimiters << 1 | is_delimiter(text, text.bytes[base - 1])
    # A quote opens only at the start of a field, or as the second of a doubled pair.
    while True:
        inside = running_parity(quotes) ^ state.inside
        closing = quotes & ~inside
        stray = quotes & inside & ~(may_open | closing << 1 | state.closing)
        if not stray:
            break
        if starts_field(text, base + lowest_bit(stray)):
            may_open |= stray & -stray
        else:
            quotes ^= stray & -stray
    trailed[0] = (closing << 1 | state.closing) & ~(delimiters | quotes)
    state.closing, state.inside = closing >> 63, -(inside >> 63)
    return inside


cdef inline bint is_half_of_crlf(const uint8_t* line_break) noexcept nogil:
    return line_break[0] == c'\n' and (line_break - 1)[0] == c'\r'


cdef inline uint32_t count_before(uint64_t delimiters, uint64_t newlines) noexcept nogil:
    """How many of a block's delimiters come before the first of its newlines."""
    return count_bits(delimiters & (newlines - 1) & ~newlines)


cdef struct Shape:
    # What a loop may take for granted. Each use is a constant, so it gets a loop of its own.
    bint is_spaced  # runs of spaces and tabs separate fields
    bint is_unquoted  # the loop stops at the first block with a quote
    # These two are only hints.
    bint has_long_fields  # at most four to a block
    bint has_long_lines  # at most one line break to a block


cdef inline Py_ssize_t find_ends(Splitter* text, Py_ssize_t base, Shape shape) noexcept nogil:
    """Index blocks of 64 bytes from `base` on, and return where that stopped."""
    cdef:
        const uint8_t* block
        const uint8_t* bytes = text.bytes
        uint32_t* ends = text.ends
        uint32_t* breaks = text.breaks + text.n_breaks
        Py_ssize_t stop = text.stop, n_ends = text.n_ends, count, i
        Py_ssize_t n_at_once = 1 if shape.has_long_lines else 2
        uint8_t sep = text.sep, quote = text.quote
        uint64_t newlines, delimiters, repeated, quotes, inside, halves, trailed
        Quoting quoting = Quoting(0, 0)

    while base < stop:
        block = bytes + base
        prefetch_near(block + 1024)
        quotes = find_byte(block, quote)
        if shape.is_unquoted and quotes:
            break
        newlines = find_either(block, c'\r', c'\n')
        delimiters = find_byte(block, sep) | newlines
        repeated = trailed = 0
        if shape.is_spaced:
            delimiters |= find_byte(block, c'\t')
            repeated = ~newlines & (delimiters << 1 | is_delimiter(text, bytes[base - 1]))
        if not shape.is_unquoted and quotes | quoting.inside | quoting.closing:
            inside = find_quoted(text, base, quotes, delimiters, &quoting, &trailed)
            if newlines & inside:
                halves = find_byte(block, c'\n') & find_byte(block - 1, c'\r')
                text.n_newlines += count_bits(newlines & inside & ~halves)
            delimiters &= ~inside
            newlines &= ~inside
        delimiters &= ~repeated

        store_positions(ends + n_ends, base, delimiters, shape.has_long_fields)
        # Breaks are stored whether present or not, so that the branch is predictable.
        count = count_bits(newlines)
        while True:
            for i in range(n_at_once):
                breaks[i] = n_ends + count_before(delimiters, newlines)
                newlines &= newlines - 1
            if count <= n_at_once:
                break
            breaks, count = breaks + n_at_once, count - n_at_once
        breaks += count
        n_ends += count_bits(delimiters)
        while trailed:
            check_closing(text, base + lowest_bit(trailed), n_ends)
            trailed &= trailed - 1
        base += 64
    text.n_ends, text.n_breaks = n_ends, breaks - text.breaks
    return base


cdef Shape sampled_shape(const Splitter* text, Py_ssize_t start) noexcept nogil:
    """The hints that the first blocks bear out."""
    cdef Py_ssize_t base, n_fields = 0, stop = min(start + 2048, text.stop)
    cdef bint has_long_lines = True
    for base in range(start, stop, 64):
        n_fields += count_bits(find_either(text.bytes + base, text.sep, c'\n'))
        has_long_lines &= count_bits(find_either(text.bytes + base, c'\r', c'\n')) <= 1
    return Shape(False, False, 16 * n_fields < stop - start, has_long_lines)


cdef void index_text(Splitter* text, Py_ssize_t start) noexcept nogil:
    # The last block is filled up with a byte that means nothing, and then put back.
    cdef uint8_t beyond[64]
    memcpy(beyond, text.bytes + text.stop, 64)
    memset(text.bytes + text.stop, c'x', 64)
    cdef Shape shape = sampled_shape(text, start)
    if text.sep == c' ':
        start = find_ends(text, start, Shape(True, False, False, False))
    elif not shape.has_long_lines:
        start = find_ends(text, start, Shape(False, True, False, False))
    elif shape.has_long_fields:
        start = find_ends(text, start, Shape(False, True, True, True))
    else:
        start = find_ends(text, start, Shape(False, True, False, True))
    if shape.has_long_fields:  # from the first quote on
        find_ends(text, start, Shape(False, False, True, False))
    else:
        find_ends(text, start, Shape(False, False, False, False))
    memcpy(text.bytes + text.stop, beyond, 64)


cdef inline bint is_blank(const Splitter* text, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Whether there is nothing but separators, padding and quotes between two of the ends."""
    cdef Py_ssize_t i
    cdef uint8_t byte
    for i in range(text.ends[first] + 1, text.ends[last]):
        byte = text.bytes[i]
        if byte != text.sep and byte != text.quote and byte != c' ' and byte != c'\t':
            return False
    return True


cdef bint is_comment(const Splitter* text, Py_ssize_t first) noexcept nogil:
    """Whether the line after one of the ends starts with the comment mark, or may be a comment."""
    cdef const uint8_t* start = text.bytes + text.ends[first] + 1
    cdef const uint8_t* stop = text.bytes + text.ends[first + 1]
    while start < stop and start[0] in b" \t":
        start += 1
    cdef bint has_other_mark = stop - start >= 2 and not memcmp(start, b"//", 2) or start[0] == c'%'
    if not text.skips_comments and has_other_mark:
        return True
    if start[0] != <uint8_t>text.comment[0] or text.bytes + text.stop - start < text.comment_length:
        return False
    if memcmp(start, text.comment, text.comment_length):
        return False
    if start[0] != c'#' or text.sep == c' ' and stop - start == 1:
        return True
    # A spreadsheet's #N/A, #DIV/0! or #NAME? is a cell.
    if stop - start == 4 and not memcmp(start, b"#N/A", 4):
        return False
    return not (c'A' <= start[1] <= c'Z' and c'A' <= start[2] <= c'Z' and (stop - 1)[0] in b"!?")


cdef Py_ssize_t find_rows(
    Splitter* text, Py_ssize_t least, Py_ssize_t named, Py_ssize_t most,
    uint32_t* rows, Py_ssize_t* n_rows,
) noexcept nogil:
    """List the lines that are rows. Stop at one with the wrong number of fields, and return it."""
    cdef Py_ssize_t line, first, last, count = 0, n_halves = 0
    # Most lines are settled by their width and their first byte, which one of these must not be.
    cdef uint8_t is_doubtful[256]
    cdef uint8_t lead
    memset(is_doubtful, 0, 256)
    for lead in b" \t\r\n/%":
        is_doubtful[lead] = True
    is_doubtful[text.sep] = is_doubtful[text.quote] = is_doubtful[<uint8_t>text.comment[0]] = True
    cdef bint is_spaced = text.sep == c' '
    for line in range(text.n_breaks - 1):
        first, last = text.breaks[line], text.breaks[line + 1]
        lead = text.bytes[text.ends[first] + 1]
        if last - first == least and not is_doubtful[lead] and not is_spaced:
            rows[count] = first
            count += 1
            continue
        if is_blank(text, first, last):
            n_halves += is_half_of_crlf(text.bytes + text.ends[last])
            continue
        if is_doubtful[lead] and text.comment_length and is_comment(text, first):
            if text.skips_comments:
                continue
            n_rows[0] = count
            return line
        if is_spaced and text.bytes[text.ends[last] - 1] in b" \t":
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
    text.n_newlines += text.n_breaks - n_halves
    return -1


cdef bint is_numeral(const uint8_t* start, const uint8_t* stop) noexcept nogil:
    """Whether some text has a digit, and no letter but an exponent's."""
    cdef bint has_digit = False
    while start < stop:
        if c'a' <= start[0] | 0x20 <= c'z' and start[0] | 0x20 != c'e':
            return False
        has_digit |= c'0' <= start[0] <= c'9'
        start += 1
    return has_digit


cdef inline bint may_hold_row(
    const Splitter* text, const uint8_t* cell, Py_ssize_t length, Py_ssize_t width
) noexcept nogil:
    """Whether some text has a line break, and enough separators for `width` fields."""
    cdef uint64_t within, newlines = 0
    cdef Py_ssize_t at, n_separators = 0
    for at in range(0, length, 64):
        within = ~(<uint64_t>0 if length - at >= 64 else ~<uint64_t>0 << (length - at))
        n_separators += count_bits(find_byte(cell + at, text.sep) & within)
        newlines |= find_either(cell + at, c'\n', c'\r') & within
    return newlines != 0 and n_separators >= width - 1


cdef bint holds_rows(
    const Splitter* text, const uint32_t* ends, Py_ssize_t width, Py_ssize_t field
) noexcept nogil:
    """Whether a quoted cell, read without its quotes, would be rows like the one it is in.

    Each of its lines must then have the row's width, and mostly numbers where the row has them.
    """
    cdef Py_ssize_t at, column = field, start = ends[field] + 1, n_alike = 0, n_unlike = 0
    cdef bint is_break
    for at in range(start, ends[field + 1]):
        if not is_delimiter(text, text.bytes[at]):
            continue
        is_break = text.bytes[at] in b"\r\n"
        if at > start or not (column == 0 if is_break else text.sep == c' '):
            if is_break != (column == width - 1):
                return False
            if column != field and at > start and is_numeral(
                text.bytes + ends[column] + 1, text.bytes + ends[column + 1]
            ):
                if is_numeral(text.bytes + start, text.bytes + at):
                    n_alike += 1
                else:
                    n_unlike += not (at - start == 2 and text.bytes[start] == c'N')  # NA
            column = 0 if is_break else column + 1
        start = at + 1
    return column == field and n_alike > 2 * n_unlike


cdef bint spans_dittos(
    const Splitter* text, const uint8_t* cell, Py_ssize_t length, bint is_first, bint is_last
) noexcept nogil:
    """Whether each of a quoted cell's quotes, read as text, would be a whole cell of its column."""
    cdef uint8_t after = cell[1], before = cell[length - 2]
    return (
        text.sep != c' '
        and not (is_first and is_last)
        and cell[0] == cell[length - 1] == text.quote
        and (after in b"\r\n" if is_last else after == text.sep)
        and (before in b"\r\n" if is_first else before == text.sep)
    )


cdef Py_ssize_t find_stray_quotes(
    const Splitter* text, const uint32_t* rows, Py_ssize_t n_rows, Py_ssize_t least
) noexcept nogil:
    """Where the first cell starts that is rows caught between two stray quotes, or -1."""
    cdef const uint32_t* ends
    cdef const uint8_t* cell
    cdef Py_ssize_t row, width, field, length
    for row in range(n_rows):
        ends, width = text.ends + rows[row], least
        while text.bytes[ends[width]] not in b"\r\n":
            width += 1
        cell, length = text.bytes + ends[0] + 1, ends[width] - ends[0] - 1
        if not may_hold_row(text, cell, length, 2 * width - 1):  # the separators of two rows
            continue
        for field in range(width):
            cell, length = text.bytes + ends[field] + 1, ends[field + 1] - ends[field] - 1
            if (
                (cell[0] == text.quote or cell[0] == c' ' and cell[1] == text.quote)
                and may_hold_row(text, cell, length, width)
                and (
                    holds_rows(text, ends, width, field)
                    or spans_dittos(text, cell, length, field == 0, field == width - 1)
                )
            ):
                return ends[field] + 1
    return -1


def split(
    cnp.ndarray buffer, Py_ssize_t start, Py_ssize_t stop, dialect,
    cnp.ndarray ends, cnp.ndarray breaks, cnp.ndarray rows,
):
    """Index buffer[start:stop] as `dialect` describes it, writing `ends`, `breaks` and `rows`.

    Returns the numbers of breaks, rows and newlines; the first line that is neither blank nor a
    row; and the positions of the first quote left open and of the first pair of stray quotes. Each
    of the last three is -1 if there is none. After a line that is not a row, no rows are listed and
    the count of newlines is void.
    """
    cdef bytes comment = dialect.comment
    cdef Py_ssize_t least, named, most
    least, named, most = dialect.widths
    cdef bint doubts_quotes = dialect.doubts_quotes
    if not MARGIN <= start < stop <= len(buffer) - MARGIN:
        raise ValueError("the text needs a margin on both sides")
    if min(len(ends), len(breaks), len(rows)) < stop - start + MARGIN:
        raise ValueError("the indexes are too short")
    cdef Splitter text = Splitter(
        <uint8_t*>cnp.PyArray_DATA(buffer), stop, dialect.sep, dialect.quote,
        <uint32_t*>cnp.PyArray_DATA(ends), <uint32_t*>cnp.PyArray_DATA(breaks), 0, 0, 0, -1,
        comment, len(comment), dialect.skips_comments,
    )
    if text.bytes[start] not in b"\r\n":
        raise ValueError("the text must start with a line break")
    cdef uint32_t* row_data = <uint32_t*>cnp.PyArray_DATA(rows)
    cdef Py_ssize_t n_rows, ragged, stray = -1
    with nogil:
        index_text(&text, start)
        # So far, only the newlines inside quotes are counted.
        doubts_quotes &= text.n_newlines > 0
        ragged = find_rows(&text, least, named, most, row_data, &n_rows)
        if doubts_quotes:
            stray = find_stray_quotes(&text, row_data, n_rows, least)
    return text.n_breaks, n_rows, text.n_newlines, ragged, text.runaway, stray


cdef inline uint64_t find_letter(const uint8_t* block, uint8_t letter) noexcept nogil:
    return find_byte(block, letter) | find_byte(block, letter ^ 0x20)


cdef bint ends_word(const uint8_t* text, const uint8_t* ending, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        if text[i] | 0x20 != ending[i] | 0x20:
            return False
    if text[length] >= 0x80:  # in UTF-8, these bytes start spaces and punctuation
        return text[length] in (0xC2, 0xE2, 0xE3, 0xEF)
    return not c'a' <= text[length] | 0x20 <= c'z'


def find_endings(cnp.ndarray buffer, Py_ssize_t start, Py_ssize_t stop, list endings):
    """The positions in buffer[start:stop] where a word ends in one of `endings`, in either case.

    Each ending has from 2 to 32 bytes. The positions are in no order.
    """
    if not MARGIN <= start <= stop <= len(buffer) - MARGIN:
        raise ValueError("the text needs a margin on both sides")
    cdef const uint8_t* text = <uint8_t*>cnp.PyArray_DATA(buffer)
    cdef const uint8_t* ending
    cdef Py_ssize_t base, at, length
    cdef uint64_t starts
    found = []
    for word in endings:
        ending, length = <bytes>word, len(word)
        with nogil:
            for base in range(start, stop, 64):
                starts = find_letter(text + base, ending[0])
                starts &= find_letter(text + base + 1, ending[1])
                while starts:
                    at = base + lowest_bit(starts)
                    starts &= starts - 1
                    if at + length < stop and ends_word(text + at, ending, length):
                        with gil:
                            found.append(at)
    return found


def spans(cnp.ndarray ends, cnp.ndarray rows, Py_ssize_t field):
    """Where a field that every row has starts and stops in each, as two int64 arrays."""
    cdef cnp.npy_intp n_rows = len(rows), row
    cdef const uint32_t* before = <uint32_t*>cnp.PyArray_DATA(ends) + field
    cdef const uint32_t* row_data = <uint32_t*>cnp.PyArray_DATA(rows)
    if field < 0 or (n_rows and row_data[n_rows - 1] + field + 1 >= len(ends)):
        raise IndexError("the rows do not have this field")
    cdef cnp.ndarray starts = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INT64, 0)
    cdef cnp.ndarray stops = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INT64, 0)
    cdef int64_t* start = <int64_t*>cnp.PyArray_DATA(starts)
    cdef int64_t* stop = <int64_t*>cnp.PyArray_DATA(stops)
    with nogil:
        for row in range(n_rows):
            start[row], stop[row] = before[row_data[row]] + 1, before[row_data[row] + 1]
    return starts, stops
