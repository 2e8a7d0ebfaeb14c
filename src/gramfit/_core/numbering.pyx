"""Numbers codes, or pairs of codes, in order of first appearance. A negative code is missing."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from gramfit._core.common.arrays cimport integers
from gramfit._core.common.codes cimport codes_in
from gramfit._core.vector cimport prefetch

cnp.import_array()

cdef enum:
    ROWS_AHEAD = 48  # of the row whose entry is prefetched
    FIRST_BITS = 6

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15

cdef struct Entry:
    int32_t left, right
    int32_t number  # -1 if the entry is vacant


cdef class CodeNumbers:
    """For one column, whose codes index a table."""

    cdef cnp.ndarray table
    cdef readonly Py_ssize_t count

    def __cinit__(self):
        self.table = np.full(1, -1, np.int32)  # its last entry always stays -1

    def find(self, cnp.ndarray codes):
        """-1 for a code that has no number."""
        return self.table.take(np.minimum(codes, len(self.table) - 1))

    def add(self, cnp.ndarray codes):
        """Each row's number, and the rows that brought new ones."""
        cdef Py_ssize_t n_rows = len(codes), row, n_new = 0, size = codes.max(initial=0) + 2
        if size > len(self.table):
            self.table = np.append(self.table, np.full(size, -1, np.int32))
        numbers, new_rows = np.empty(n_rows, np.int32), np.empty(n_rows, np.int64)
        cdef const int32_t* code = codes_in(codes)
        cdef int32_t* table = codes_in(self.table)
        cdef int32_t* out = codes_in(numbers)
        cdef int64_t* new = integers(new_rows)
        with nogil:
            for row in range(n_rows):
                if code[row] < 0:
                    out[row] = -1
                    continue
                prefetch(table + code[min(row + ROWS_AHEAD, n_rows - 1)])
                if table[code[row]] < 0:
                    table[code[row]], new[n_new] = self.count + n_new, row
                    n_new += 1
                out[row] = table[code[row]]
        self.count += n_new
        return numbers, new_rows[:n_new]


cdef inline Entry* home(Entry* table, int bits, int32_t left, int32_t right) noexcept nogil:
    cdef uint64_t key = (<uint64_t> left << 32 | <uint64_t> right) * GOLDEN_RATIO
    return table + (((key ^ key >> 32) * GOLDEN_RATIO) >> (64 - bits))


cdef inline Entry* entry_of(Entry* table, int bits, int32_t left, int32_t right) noexcept nogil:
    """The pair's entry, or the vacant one where it belongs."""
    cdef Entry* entry = home(table, bits, left, right)
    while entry.number >= 0 and (entry.left != left or entry.right != right):
        entry += 1
        if entry == table + (<Py_ssize_t> 1 << bits):
            entry = table
    return entry


cdef class PairNumbers:
    """For two columns, in a hash table that stays at least a third empty."""

    cdef cnp.ndarray table
    cdef int bits
    cdef readonly Py_ssize_t count

    def __cinit__(self):
        self.table, self.bits = np.full((1 << FIRST_BITS, 3), -1, np.int32), FIRST_BITS

    def find(self, cnp.ndarray left, cnp.ndarray right):
        """-1 for a pair that has no number."""
        return self.look_up(left, right, NULL)

    def add(self, cnp.ndarray left, cnp.ndarray right):
        """Each row's number, and the rows that brought new ones."""
        cdef Py_ssize_t before = self.count
        self.reserve(before + len(left))
        new_rows = np.empty(len(left), np.int64)
        return self.look_up(left, right, integers(new_rows)), new_rows[: self.count - before]

    cdef look_up(self, cnp.ndarray left_codes, cnp.ndarray right_codes, int64_t* new_rows):
        """Adds the pairs that are new, unless `new_rows` is NULL."""
        cdef Py_ssize_t n_rows = len(left_codes), row, ahead, n_new = 0
        if len(right_codes) != n_rows:
            raise ValueError("the columns differ in length")
        numbers = np.empty(n_rows, np.int32)
        cdef const int32_t* left = codes_in(left_codes)
        cdef const int32_t* right = codes_in(right_codes)
        cdef int32_t* out = codes_in(numbers)
        cdef Entry* table = <Entry*> codes_in(self.table)
        cdef Entry* entry
        with nogil:
            for row in range(n_rows):
                ahead = min(row + ROWS_AHEAD, n_rows - 1)
                prefetch(home(table, self.bits, left[ahead], right[ahead]))
                entry = entry_of(table, self.bits, left[row], right[row])
                if entry.number < 0 and new_rows and left[row] >= 0 and right[row] >= 0:
                    entry[0] = Entry(left[row], right[row], self.count + n_new)
                    new_rows[n_new] = row
                    n_new += 1
                out[row] = entry.number
        self.count += n_new
        return numbers

    cdef reserve(self, Py_ssize_t count):
        cdef int bits = int(count + count // 2).bit_length()
        if bits <= self.bits:
            return
        larger = np.full((1 << bits, 3), -1, np.int32)
        cdef const Entry* old = <Entry*> codes_in(self.table)
        cdef Entry* new = <Entry*> codes_in(larger)
        cdef Py_ssize_t at
        with nogil:
            for at in range(<Py_ssize_t> 1 << self.bits):
                if old[at].number >= 0:
                    entry_of(new, bits, old[at].left, old[at].right)[0] = old[at]
        self.table, self.bits = larger, bits
