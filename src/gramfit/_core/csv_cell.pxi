# The careful path: everything that one cell of a numeric or date column may hold.

from libc.math cimport INFINITY, NAN
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod
from libc.string cimport memcmp, strlen

cdef enum:
    # No halfway point between doubles has more digits, so the rest only need to be told from zero.
    MAX_DIGITS = 780
    N_UNITS = 11

UNITS = ("", "%", "$", "€", "£", "¥", "₩", "￦", "₹", "원", "円")
cdef list unit_bytes = [unit.encode() for unit in UNITS]
cdef const char* units[N_UNITS]
for index in range(N_UNITS):
    units[index] = <bytes>unit_bytes[index]


cdef struct Span:
    const uint8_t* start
    const uint8_t* stop


cdef struct Spelling:
    uint8_t quote
    uint8_t decimal  # 0 while it is undecided: only whole numbers are read
    const uint8_t* missing  # the markers of a missing value, each after its length; then a 0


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


cdef inline bint take_wide_space(Span* cell) noexcept nogil:
    """Step over a no-break, narrow no-break or thin space."""
    return take(cell, b"\xc2\xa0") or take(cell, b"\xe2\x80\xaf") or take(cell, b"\xe2\x80\x89")


cdef inline void skip_spaces(Span* cell) noexcept nogil:
    while cell.start < cell.stop and (take(cell, b" ") or take_wide_space(cell)):
        pass


cdef inline int take_sign(Span* cell) noexcept nogil:
    if take(cell, b"-") or take(cell, b"\xe2\x88\x92"):  # or the typographer's minus
        return -1
    return take(cell, b"+")


cdef int take_unit(Span* cell) noexcept nogil:
    """Step over a per cent or currency sign, and return its place in UNITS."""
    cdef int unit
    for unit in range(1, N_UNITS):
        if cell.start < cell.stop and cell.start[0] == <uint8_t>units[unit][0]:
            if take(cell, units[unit]):
                return unit
    return 0


cdef inline bint is_word(Span cell, const char* lower_case) noexcept nogil:
    cdef Py_ssize_t i
    if cell.stop - cell.start != <Py_ssize_t>strlen(lower_case):
        return False
    for i in range(cell.stop - cell.start):
        if cell.start[i] | 0x20 != lower_case[i]:
            return False
    return True


cdef bint is_missing(Span cell, const uint8_t* marker) noexcept nogil:
    while marker[0] and cell.start < cell.stop:
        if marker[0] == cell.stop - cell.start and not memcmp(marker + 1, cell.start, marker[0]):
            return True
        marker += 1 + marker[0]
    return cell.start == cell.stop


cdef struct Decimal:
    # The number is digits * 10**exponent.
    char digits[MAX_DIGITS + 32]
    Py_ssize_t n_digits
    Py_ssize_t exponent


cdef inline Py_ssize_t take_digits(Span* cell, Decimal* number) noexcept nogil:
    """Append a run of digits to `number`, and return its length."""
    cdef const uint8_t* p = cell.start
    cdef Py_ssize_t n_digits = number.n_digits, length
    while p < cell.stop and is_digit(p[0]):
        if n_digits == MAX_DIGITS:
            number.exponent += 1
            if p[0] != c'0':
                number.digits[MAX_DIGITS - 1] = c'1'
        elif n_digits or p[0] != c'0':
            number.digits[n_digits] = p[0]
            n_digits += 1
        p += 1
    length = p - cell.start
    cell.start, number.n_digits = p, n_digits
    return length


cdef inline int take_group_mark(Span* cell, uint8_t decimal) noexcept nogil:
    """Step over a thousands separator that has a digit after it, and return which it is."""
    cdef Span rest = cell[0]
    cdef int mark = rest.start[0] if rest.start < rest.stop else 0
    if mark in b" '" or mark in b".," and decimal and mark != decimal:
        rest.start += 1
    elif mark < 0x80 or not (take_wide_space(&rest) or take(&rest, b"\xe2\x80\x99")):
        return 0
    if rest.start == rest.stop or not is_digit(rest.start[0]):
        return 0
    cell[0] = rest
    return mark


cdef bint take_decimal(Span* cell, uint8_t decimal, Decimal* number) noexcept nogil:
    """Read an unsigned number: digits, perhaps in groups, a fraction and an exponent."""
    cdef Py_ssize_t length, group = 3, power = 0
    cdef int mark, sign
    number.n_digits = number.exponent = 0
    length = take_digits(cell, number)
    if 1 <= length <= 3 and number.n_digits == length:
        mark = take_group_mark(cell, decimal)
        while mark:
            group = take_digits(cell, number)
            # Groups of two are the Indian 12,34,567; the last always has three.
            if group != 3 and (group != 2 or mark != c',' or length == 3):
                return False
            sign = take_group_mark(cell, decimal)
            if sign and sign != mark:
                return False
            mark = sign
    if group != 3:
        return False
    if decimal and cell.start < cell.stop and cell.start[0] == decimal:
        cell.start += 1
        group = take_digits(cell, number)
        number.exponent -= group
        length += group
    if length and cell.start < cell.stop and cell.start[0] in b"eE":
        cell.start += 1
        sign = take_sign(cell)
        if cell.start == cell.stop or not is_digit(cell.start[0]):
            return False
        while cell.start < cell.stop and is_digit(cell.start[0]):
            power = min(10 * power + cell.start[0] - c'0', 1_000_000_000)
            cell.start += 1
        number.exponent += -power if sign < 0 else power
    return length > 0


cdef double nearest_double(Decimal* number) noexcept nogil:
    cdef uint64_t whole = 0
    cdef Py_ssize_t i
    if number.n_digits == 0:
        return 0
    if number.n_digits <= 15 and -22 <= number.exponent <= 0:  # both exact: one rounding
        for i in range(number.n_digits):
            whole = 10 * whole + number.digits[i] - c'0'
        return whole / power_high[UNIT_POWER - number.exponent]
    # With no decimal mark in it, the text means the same in every locale.
    snprintf(number.digits + number.n_digits, 32, "e%zd", number.exponent)
    return strtod(number.digits, NULL)


cdef int read_number(Span cell, uint8_t decimal, double* value) noexcept nogil:
    """Read an unwrapped cell. Return its unit's place in UNITS, or -1 if it is not a number."""
    cdef Decimal number
    cdef int sign, unit = 0
    if is_word(cell, b"true") or is_word(cell, b"false"):
        value[0] = is_word(cell, b"true")
        return 0
    skip_spaces(&cell)
    sign = take_sign(&cell)
    if is_word(cell, b"inf") or is_word(cell, b"infinity"):
        value[0] = -INFINITY if sign < 0 else INFINITY
        return 0
    if is_word(cell, b"nan"):
        value[0] = NAN
        return 0
    if cell.start < cell.stop and not is_digit(cell.start[0]):
        unit = take_unit(&cell)
        if unit:
            skip_spaces(&cell)
            sign = sign or take_sign(&cell)
    if not take_decimal(&cell, decimal, &number):
        return -1
    if cell.start < cell.stop:
        skip_spaces(&cell)
        unit = unit or take_unit(&cell)
        if cell.start < cell.stop:
            return -1
    value[0] = -nearest_double(&number) if sign < 0 else nearest_double(&number)
    return unit


cdef inline int take_integer(Span* cell, int length, int most) noexcept nogil:
    """Read exactly `length` digits; -1 if they are not there or make more than `most`."""
    cdef int value = 0, i
    if cell.stop - cell.start < length:
        return -1
    for i in range(length):
        if not is_digit(cell.start[i]):
            return -1
        value = 10 * value + cell.start[i] - c'0'
    cell.start += length
    return value if value <= most else -1


cdef bint take_time(Span* cell, double* seconds) noexcept nogil:
    """Read hh:mm[:ss[.f]][zone] as seconds after midnight UTC."""
    cdef int hour = take_integer(cell, 2, 24), minute = -1, second = 0, sign
    cdef double fraction = 0, scale = 1
    if take(cell, b":"):
        minute = take_integer(cell, 2, 59)
    if take(cell, b":"):
        second = take_integer(cell, 2, 60)
        if take(cell, b".") or take(cell, b","):
            while cell.start < cell.stop and is_digit(cell.start[0]):
                if scale < 1e15:
                    fraction, scale = 10 * fraction + (cell.start[0] - c'0'), 10 * scale
                cell.start += 1
    if hour < 0 or minute < 0 or second < 0 or hour == 24 and minute + second > 0:
        return False
    seconds[0] = 3600 * hour + 60 * minute + second + fraction / scale
    take(cell, b" ")
    sign = take_sign(cell)
    if not sign:
        return take(cell, b"Z") or take(cell, b"UTC") or cell.start == cell.stop
    hour = take_integer(cell, 2, 23)
    minute = take_integer(cell, 2, 59) if take(cell, b":") or cell.start < cell.stop else 0
    seconds[0] -= sign * (3600 * hour + 60 * minute)
    return hour >= 0 and minute >= 0


cdef int[13] DAYS_BEFORE_MONTH = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365]


cdef bint read_date(Span cell, double* days) noexcept nogil:
    """Read an ISO 8601 month, date, or date and time as days since 1970-01-01 UTC."""
    cdef int year = take_integer(&cell, 4, 9999), month = -1, day = 1, leap, longest, past
    cdef double seconds = 0
    if year > 0 and take(&cell, b"-"):
        month = take_integer(&cell, 2, 12)
    if month < 1:
        return False
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if take(&cell, b"-"):
        longest = DAYS_BEFORE_MONTH[month] - DAYS_BEFORE_MONTH[month - 1] + leap * (month == 2)
        day = take_integer(&cell, 2, longest)
        if (take(&cell, b"T") or take(&cell, b" ")) and not take_time(&cell, &seconds):
            return False
    past = year - 1
    past = 365 * past + past // 4 - past // 100 + past // 400 - 719162
    past += DAYS_BEFORE_MONTH[month - 1] + leap * (month > 2) + day - 1
    days[0] = (86400.0 * past + seconds) / 86400
    return day >= 1 and cell.start == cell.stop
