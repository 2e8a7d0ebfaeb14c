# A cell of text, and the steps that read it from left to right.

from libc.stdint cimport uint8_t
from libc.string cimport memcmp, strlen

cdef struct Span:
    const uint8_t* start
    const uint8_t* stop

cdef struct Notation:
    uint8_t quote
    uint8_t decimal  # 0 while it is undecided: only whole numbers are read
    const uint8_t* missing  # the markers of a missing value, each after its length; then a 0
    const char* date_pattern

cdef int first_code  # the place in UNITS of the first unit that is made of letters alone

cdef int read_number(Span cell, uint8_t decimal, double* value) noexcept nogil


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return c'0' <= byte <= c'9'


cdef inline Span strip(Span cell) noexcept nogil:
    while cell.start < cell.stop and cell.start[0] in b" \t":
        cell.start += 1
    while cell.start < cell.stop and (cell.stop - 1)[0] in b" \t":
        cell.stop -= 1
    return cell


cdef inline Span unwrap(Span cell, uint8_t quote) noexcept nogil:
    """The cell without its padding and quotes."""
    cell = strip(cell)
    if cell.stop - cell.start >= 2 and cell.start[0] == quote and (cell.stop - 1)[0] == quote:
        return strip(Span(cell.start + 1, cell.stop - 1))
    return cell


cdef inline bint take(Span* cell, const char* word) noexcept nogil:
    """Step over `word` if the cell starts with it."""
    cdef Py_ssize_t length = strlen(word)
    if cell.stop - cell.start < length or memcmp(cell.start, word, length):
        return False
    cell.start += length
    return True


cdef inline int take_sign(Span* cell) noexcept nogil:
    if take(cell, b"-") or take(cell, b"\xe2\x88\x92"):  # or the typographer's minus
        return -1
    return take(cell, b"+")


cdef inline bint is_word(Span cell, const char* lower_case) noexcept nogil:
    cdef Py_ssize_t i
    if cell.stop - cell.start != <Py_ssize_t>strlen(lower_case):
        return False
    for i in range(cell.stop - cell.start):
        if cell.start[i] | 0x20 != lower_case[i]:
            return False
    return True


cdef inline bint is_missing(Span cell, const uint8_t* marker) noexcept nogil:
    while marker[0] and cell.start < cell.stop:
        if marker[1] == cell.start[0] and marker[0] == cell.stop - cell.start:
            if not memcmp(marker + 1, cell.start, marker[0]):
                return True
        marker += 1 + marker[0]
    return cell.start == cell.stop
