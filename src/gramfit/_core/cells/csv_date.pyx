"""The careful path for dates, which are read as days since 1970-01-01 UTC."""

from libc.string cimport memcpy, memset
from libc.time cimport tm

from gramfit._core.cells.csv_cell cimport Span, is_digit, take, take_sign

cdef extern from "<time.h>" nogil:
    char* strptime(const char* text, const char* pattern, tm* out)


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


cdef bint count_days(int year, int month, int day, double seconds, double* days) noexcept nogil:
    """Return False if there is no such day."""
    cdef int leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0), past = year - 1
    if year < 1 or month < 1 or day < 1:
        return False
    past = 365 * past + past // 4 - past // 100 + past // 400 - 719162
    past += DAYS_BEFORE_MONTH[month - 1] + leap * (month > 2) + day - 1
    days[0] = (86400.0 * past + seconds) / 86400
    return day <= DAYS_BEFORE_MONTH[month] - DAYS_BEFORE_MONTH[month - 1] + leap * (month == 2)


cdef bint read_date(Span cell, double* days) noexcept nogil:
    """Read an ISO 8601 month, date, or date and time."""
    cdef int year = take_integer(&cell, 4, 9999), month = -1, day = 1
    cdef double seconds = 0
    if take(&cell, b"-"):
        month = take_integer(&cell, 2, 12)
    if take(&cell, b"-"):
        day = take_integer(&cell, 2, 31)
        if (take(&cell, b"T") or take(&cell, b" ")) and not take_time(&cell, &seconds):
            return False
    return cell.start == cell.stop and count_days(year, month, day, seconds, days)


cdef bint read_patterned_date(Span cell, const char* pattern, double* days) noexcept nogil:
    cdef char text[128]
    cdef Py_ssize_t length = cell.stop - cell.start
    cdef tm moment
    if length >= <Py_ssize_t>sizeof(text):
        return False
    memcpy(text, cell.start, length)
    text[length] = 0
    memset(&moment, 0, sizeof(moment))
    moment.tm_mday = 1
    # The C library would take "24" for the year 24.
    if strptime(text, pattern, &moment) != text + length or moment.tm_year < 1000 - 1900:
        return False
    cdef double seconds = 3600 * moment.tm_hour + 60 * moment.tm_min + moment.tm_sec
    return count_days(1900 + moment.tm_year, moment.tm_mon + 1, moment.tm_mday, seconds, days)
