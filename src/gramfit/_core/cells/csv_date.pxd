# Each reader returns False if the cell is not a date.

from gramfit._core.cells.csv_cell cimport Span

cdef bint read_date(Span cell, double* days) noexcept nogil
cdef bint read_patterned_date(Span cell, const char* pattern, double* days) noexcept nogil
