"""The careful path: everything that one cell of a numeric column may hold."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint64_t, uint8_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod

from gramfit._core.cells.powers cimport UNIT_POWER, power_high

cdef enum:
    # No halfway point between doubles has more digits, so the rest only need to be told from zero.
    MAX_DIGITS = 780
    MAX_UNITS = 256

# The marks that a number may be written with: signs first, then those made of letters alone.
SIGNS = """% $ € £ ¥ ₩ ￦ ₹ 원 円 元 ￥ ₽ ₺ ₪ ฿ ₫ ₱ ₦ ₴ ₸ ₡ ₵ ৳ ₨ ₭ ₮ ₲ ₼ ₾ ₿ ＄ ¢ ‰ US$ U$S U$ $US $U A$
AU$ AR$ B$ BZ$ C$ CA$ $CA CAN$ Can$ CL$ CO$ COL$ EC$ FJ$ HK$ J$ MX$ Mex$ MOP$ N$ NT$ NZ$ R$ RD$ S$
SG$ TT$ Z$ USD$ AUD$ CAD$ NZD$ CN¥ JP¥ E£ GB£ GH₵""".split() + ["US $", "AU $", "C $", "NZ $"]
CODES = """USD EUR GBP JPY CNY RMB KRW INR CHF CAD AUD NZD HKD SGD TWD SEK NOK DKK PLN CZK HUF RON
RUB UAH TRY BRL MXN ARS CLP COP ZAR NGN KES EGP AED SAR ILS THB IDR MYR PHP VND PKR BDT BGN BHD CNH
DZD ETB GHS ISK JOD KWD KZT LKR NPR OMR QAR RSD TND TZS UGX UYU XAF XOF BTC kr kr. Kr Kr. zł Kč Ft
lei TL Rs Rs. Rp Rp. RM Fr. SFr. S/ S/. Bs. KSh Ksh Tk FCFA Euro руб руб. грн лв лв.""".split()
UNITS = ("", *SIGNS, *CODES)
first_code = 1 + len(SIGNS)
cdef list unit_bytes = [unit.encode() for unit in UNITS]
cdef const uint8_t* units[MAX_UNITS]
# Units with the same first byte form a chain, from the longest to the shortest, that ends in 0.
cdef uint8_t first_unit[256]
cdef uint8_t next_unit[MAX_UNITS]
assert len(UNITS) <= MAX_UNITS
for unit_text in sorted(unit_bytes[1:], key=len):
    index = unit_bytes.index(unit_text)
    units[index] = <bytes>unit_bytes[index]
    next_unit[index], first_unit[unit_text[0]] = first_unit[unit_text[0]], index


cdef inline bint take_wide_space(Span* cell) noexcept nogil:
    """Step over a no-break, narrow no-break or thin space."""
    return take(cell, b"\xc2\xa0") or take(cell, b"\xe2\x80\xaf") or take(cell, b"\xe2\x80\x89")


cdef inline void skip_spaces(Span* cell) noexcept nogil:
    while cell.start < cell.stop and (take(cell, b" ") or take_wide_space(cell)):
        pass


cdef int take_unit(Span* cell) noexcept nogil:
    """Step over a per cent or currency sign, and return its place in UNITS."""
    cdef int unit = first_unit[cell.start[0]] if cell.start < cell.stop else 0
    cdef Py_ssize_t i
    while unit:
        i = 1
        while units[unit][i] and cell.start + i < cell.stop and cell.start[i] == units[unit][i]:
            i += 1
        if not units[unit][i]:
            cell.start += i
            break
        unit = next_unit[unit]
    return unit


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
    cdef bint is_loss = False  # in parentheses, as accountants write a negative amount
    if is_word(cell, b"true"):
        value[0] = 1
        return 0
    if is_word(cell, b"false"):
        value[0] = 0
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
        is_loss = take(&cell, b"(")
        if sign or is_loss:
            skip_spaces(&cell)
        unit = take_unit(&cell)
        if unit and cell.start < cell.stop and not is_digit(cell.start[0]):
            skip_spaces(&cell)
            is_loss = is_loss or take(&cell, b"(")
            sign = sign or take_sign(&cell)
            skip_spaces(&cell)
            if not sign and take(&cell, b"\xe2\x80\x93"):  # an en dash
                sign = -1
        if cell.start == cell.stop:  # a dash beside a currency is an amount of zero
            value[0] = 0
            return unit if unit > 1 and sign < 0 and not is_loss else -1
    if not take_decimal(&cell, decimal, &number):
        return -1
    if is_loss:
        skip_spaces(&cell)
        unit = unit or take_unit(&cell)
        if sign or not take(&cell, b")"):
            return -1
        sign = -1
    if cell.start < cell.stop:
        # Ledgers write the sign last, as in 5.00-. Without decimals that may be a range or a grade.
        if not sign and number.exponent == -2 and (cell.start - 3)[0] == decimal:
            sign = -take(&cell, b"-")
        skip_spaces(&cell)
        unit = unit or take_unit(&cell)
        if cell.start < cell.stop:
            return -1
    value[0] = -nearest_double(&number) if sign < 0 else nearest_double(&number)
    return unit
