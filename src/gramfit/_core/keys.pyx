"""Numbers the distinct values of a column: a hash table from a value as stored to its code.

Threads share one table. A block is first looked up without the GIL, which settles every key met
before. Rows left over are then settled under the GIL, so there is only ever one writer. A slot is
written once and marked as filled last, and a table that grows leaves its old slots to those who
are still reading them, so readers need no lock.

Integers that lie close together, as most identifiers do, index an array instead of being hashed.
"""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_AsUTF8, PyUnicode_DecodeASCII
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy, memset

cnp.import_array()

cdef extern from *:
    """
    #define load_acquire(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
    #define store_release(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
    #define GOLDEN 0x9E3779B97F4A7C15ULL /* 2^64 / phi spreads consecutive keys evenly */
    #define SCRAMBLE 0xD6E8FEB86659FD93ULL
    """
    int32_t load_acquire(const int32_t *place) nogil
    void store_release(int32_t *place, int32_t value) nogil
    void __builtin_prefetch(const void *place) nogil
    const uint64_t GOLDEN, SCRAMBLE

cdef enum:
    MISSING = -1
    UNSEEN = -2
    VACANT = 0  # the tag of a slot not yet filled
    WORD = 1  # the tag of a 64-bit number
    SHORT_TEXT = 2  # text held in the key has this tag plus its length
    SHORT_BYTES = 16
    LONG_TEXT = SHORT_TEXT + SHORT_BYTES + 1
    FIRST_BITS = 6
    ROOMY_SLOTS = 1 << 18  # smaller tables are kept emptier, so that probes seldom collide
    CACHED_BITS = 15  # past this size, slots are fetched ahead
    ROWS_AHEAD = 16
    RECENT_OBJECTS = 1024
    MAX_SPREAD = 16  # entries in the array of integers, for each row seen
    MIN_ENTRIES = 4096
    FIRST_RUN = 1 << 14
    SPANS_AT_ONCE = 64
    UNSEEN_AT_ONCE = 2048  # rows settled under the GIL, before the rest are looked up without it

cdef struct Key:
    # A number or short text itself; for long text, its hash and its length.
    uint64_t low, high
    int32_t tag

cdef struct Slot:
    # As in the key, but long text has in `high` the bytes object that spells it.
    uint64_t low, high
    int32_t tag, code

cdef struct Slots:
    Slot *first
    int bits

# The 16 bytes that start n before the middle keep the first n bytes of a key.
cdef unsigned char KEEP[2 * SHORT_BYTES]
memset(KEEP, 0xFF, SHORT_BYTES)

cdef extern from "Python.h":
    char *spelling_of "PyBytes_AS_STRING" (PyObject *) nogil
    Py_ssize_t length_of "Py_SIZE" (PyObject *) nogil


cdef inline uint64_t word_at(const void *place) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, place, 8)
    return word


cdef inline Key text_key(const char *text, int64_t length, int64_t readable) noexcept nogil:
    cdef char padded[SHORT_BYTES]
    cdef uint64_t digest = length
    cdef int64_t at = 0
    if length > SHORT_BYTES:
        while at < length - 8:
            digest = (digest ^ word_at(text + at)) * SCRAMBLE
            digest ^= digest >> 32
            at += 8
        return Key((digest ^ word_at(text + length - 8)) * SCRAMBLE, length, LONG_TEXT)
    if readable < SHORT_BYTES:
        memset(padded, 0, SHORT_BYTES)
        memcpy(padded, text, length)
        text = padded
    cdef const unsigned char *keep = KEEP + SHORT_BYTES - length
    return Key(
        word_at(text) & word_at(keep), word_at(text + 8) & word_at(keep + 8), SHORT_TEXT + length
    )


cdef inline uint64_t home(Slots slots, uint64_t low, uint64_t high, int32_t tag) noexcept nogil:
    """Where the search for a key starts."""
    if tag != WORD and tag != LONG_TEXT:
        low = (low + high * GOLDEN) * SCRAMBLE
    return ((low ^ (low >> 32)) * GOLDEN) >> (64 - slots.bits)


cdef inline void fetch_slot(Slots slots, uint64_t word) noexcept nogil:
    __builtin_prefetch(slots.first + home(slots, word, 0, WORD))


cdef inline int32_t find(Slots slots, Key key, const char *text) noexcept nogil:
    return find_from(home(slots, key.low, key.high, key.tag), slots, key, text)


cdef inline int32_t find_from(uint64_t at, Slots slots, Key key, const char *text) noexcept nogil:
    cdef const Slot *slot
    cdef int32_t tag
    while True:
        slot = slots.first + at
        tag = load_acquire(&slot.tag)
        if tag == key.tag and slot.low == key.low:
            if key.tag == LONG_TEXT:
                if spells(<PyObject *> <uintptr_t> slot.high, text, key.high):
                    return slot.code
            elif key.tag == WORD or slot.high == key.high:
                return slot.code
        elif tag == VACANT:
            return UNSEEN
        at = (at + 1) & ((<uint64_t> 1 << slots.bits) - 1)


cdef void find_spans(
    Slots slots, const char *text, Py_ssize_t size, const int64_t *starts, const int64_t *ends,
    Py_ssize_t count, int32_t *codes,
) noexcept nogil:
    """Write the codes of up to SPANS_AT_ONCE spans, whose slots are all fetched first."""
    cdef Key keys[SPANS_AT_ONCE]
    cdef uint64_t homes[SPANS_AT_ONCE]
    cdef Py_ssize_t i, ahead = ends[count - 1] - starts[0]  # about where the next call will read
    for i in range(count):
        keys[i] = text_key(text + starts[i], ends[i] - starts[i], size - starts[i])
        homes[i] = home(slots, keys[i].low, keys[i].high, keys[i].tag)
        __builtin_prefetch(slots.first + homes[i])
        __builtin_prefetch(&slots.first[homes[i]].code)
        __builtin_prefetch(text + starts[i] + ahead)
    for i in range(count):
        codes[i] = find_from(homes[i], slots, keys[i], text + starts[i])


cdef inline bint spells(PyObject *spelling, const char *text, Py_ssize_t length) noexcept nogil:
    return length_of(spelling) == length and memcmp(spelling_of(spelling), text, length) == 0


cdef inline void place(Slots slots, Slot entry) noexcept nogil:
    cdef uint64_t at = home(slots, entry.low, entry.high, entry.tag)
    while slots.first[at].tag != VACANT:
        at = (at + 1) & ((<uint64_t> 1 << slots.bits) - 1)
    cdef Slot *slot = slots.first + at
    slot.low, slot.high, slot.code = entry.low, entry.high, entry.code
    store_release(&slot.tag, entry.tag)


cdef inline bint is_word(const char *text, Py_ssize_t length, const char *word) noexcept nogil:
    """Whether ASCII text is this lower-case word, in any case."""
    cdef Py_ssize_t at = 0
    while at < length and (text[at] | 0x20) == word[at]:
        at += 1
    return at == length and not word[at]


cdef bint is_plain_name(const char *text, Py_ssize_t length) noexcept nogil:
    """Whether text is ASCII, starts with a letter, ends without a space and spells no value."""
    cdef Py_ssize_t at
    for at in range(length):
        if not c' ' <= text[at] <= c'~':
            return False
    if length == 0 or is_word(text, length, b"inf"):
        return False
    if is_word(text, length, b"true") or is_word(text, length, b"false"):
        return False
    return c'a' <= text[0] | 0x20 <= c'z' and text[length - 1] != c' '


cdef cnp.ndarray new_codes(cnp.npy_intp n_rows):
    return cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INT32, 0)


def plain_integers(cnp.ndarray buffer, cnp.ndarray starts, cnp.ndarray ends):
    """The value of each span that is only digits, 15 at most, with no leading zero; else -1."""
    cdef cnp.npy_intp n_rows = len(starts), row, at
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INT64, 0)
    cdef const unsigned char *text = <unsigned char *> cnp.PyArray_BYTES(buffer)
    cdef const int64_t *start = <int64_t *> cnp.PyArray_DATA(starts)
    cdef const int64_t *end = <int64_t *> cnp.PyArray_DATA(ends)
    cdef int64_t *values = <int64_t *> cnp.PyArray_DATA(result)
    cdef int64_t value, length
    cdef unsigned char digit, largest
    with nogil:
        for row in range(n_rows):
            values[row], length = -1, end[row] - start[row]
            if not 0 < length <= 15 or (text[start[row]] == c'0' and length > 1):
                continue
            value = largest = 0
            for at in range(start[row], end[row]):
                digit = text[at] - c'0'
                value, largest = 10 * value + digit, max(largest, digit)
            if largest <= 9:
                values[row] = value
    return result


cdef class LevelDictionary:
    """Gives each distinct level the next code.

    `level_of(value)` is a value's level, or None. Levels with equal `identity_of` share a code, and
    the one that is not text stands for them. An int or a plain name is its own level and
    identity.
    """

    cdef readonly list levels
    cdef dict codes  # of the identities, and of text as it was written
    cdef object level_of, identity_of
    cdef Py_ssize_t n_indexed  # how many of the levels are in `codes`

    def __init__(self, level_of, identity_of):
        self.levels, self.codes, self.level_of, self.identity_of = [], {}, level_of, identity_of

    cdef int32_t code_of_level(self, level) except UNSEEN:
        if level is None:
            return MISSING
        identity = level if type(level) is int else self.identity_of(level)
        return self.code_by_identity(level, identity)

    cdef int32_t code_by_identity(self, level, identity) except UNSEEN:
        while self.n_indexed < len(self.levels):
            self.codes[self.levels[self.n_indexed]] = self.n_indexed
            self.n_indexed += 1
        cdef int32_t code = self.codes.setdefault(identity, len(self.levels))
        if code == len(self.levels):
            self.levels.append(level)
            self.n_indexed += 1
        elif type(self.levels[code]) is str:
            self.levels[code] = level
        return code

    cdef int32_t code_of_unseen_integer(self, value) except UNSEEN:
        """While all levels come from the one table of integers, that table is index enough."""
        if self.n_indexed:
            return self.code_of_level(value)
        self.levels.append(value)
        return len(self.levels) - 1

    cdef int32_t code_of(self, value) except UNSEEN:
        if type(value) is int:
            return self.code_of_level(value)
        if type(value) is not str:
            return self.code_of_level(self.level_of(value))
        code = self.codes.get(value)
        if code is None:
            if value.isascii() and is_plain_name(PyUnicode_AsUTF8(value), len(value)):
                return self.code_by_identity(value, value)
            code = self.codes[value] = self.code_of_level(self.level_of(value))
        return code

    def of_objects(self, cnp.ndarray values):
        """The codes of a 1-D array of objects."""
        cdef cnp.ndarray result = new_codes(len(values))
        cdef int32_t *codes = <int32_t *> cnp.PyArray_DATA(result)
        # Equal strings in a column are mostly one object, whose address is then key enough.
        cdef PyObject *recent[RECENT_OBJECTS]
        cdef int32_t recent_codes[RECENT_OBJECTS]
        cdef PyObject *value
        cdef Py_ssize_t row, at
        memset(recent, 0, sizeof(recent))
        for row in range(len(values)):
            value = <PyObject *> <uintptr_t> word_at(cnp.PyArray_GETPTR1(values, row))
            at = ((<uintptr_t> value * GOLDEN) >> 32) % RECENT_OBJECTS
            if recent[at] != value:
                recent[at], recent_codes[at] = value, self.code_of(<object> value)
            codes[row] = recent_codes[at]
        return result


cdef class HashTable:
    """Remembers the codes that `dictionary` gave to values stored in one way."""

    cdef LevelDictionary dictionary
    cdef cnp.ndarray memory  # of the slots
    cdef Slots slots
    cdef Py_ssize_t n_keys
    cdef list spellings  # keeps long text alive
    # Until integers lie too far apart: 1 + the code of each from `origin` on, or 0 if it is unseen.
    cdef cnp.ndarray by_value
    cdef int64_t origin, n_rows_seen

    def __init__(self, LevelDictionary dictionary):
        self.dictionary, self.spellings = dictionary, []
        self.resize(FIRST_BITS)

    cdef resize(self, int bits):
        cdef cnp.npy_intp size = sizeof(Slot) << bits, at
        cdef cnp.ndarray memory = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
        cdef Slots slots = Slots(<Slot *> cnp.PyArray_DATA(memory), bits)
        memset(slots.first, 0, size)  # PyArray_ZEROS would let another writer take the GIL
        if self.n_keys:
            for at in range(<cnp.npy_intp> 1 << self.slots.bits):
                if self.slots.first[at].tag != VACANT:
                    place(slots, self.slots.first[at])
        self.memory, self.slots = memory, slots

    cdef add(self, Key key, int32_t code):
        cdef Py_ssize_t slots_per_key = max(2, min(16, ROOMY_SLOTS >> self.slots.bits))
        if (self.n_keys + 1) * slots_per_key > <Py_ssize_t> 1 << self.slots.bits:
            self.resize(self.slots.bits + 1)
        place(self.slots, Slot(key.low, key.high, key.tag, code))
        self.n_keys += 1

    cdef bint by_values(self, const char *first, Py_ssize_t stride, cnp.ndarray result) except -1:
        """Write the codes of integers from `by_value`, or give it up for the hash table.

        While it is new, runs are short, so that few rows are left to settle under the GIL.
        """
        cdef Py_ssize_t start = 0, stop, n_earlier = self.n_rows_seen
        self.n_rows_seen += len(result)
        while start < len(result):
            stop = start + max(<Py_ssize_t> FIRST_RUN, n_earlier + start)
            if not self.run_by_values(first + start * stride, stride, result[start:stop]):
                return False
            start = stop
        return True

    cdef bint run_by_values(
        self, const char *first, Py_ssize_t stride, cnp.ndarray result
    ) except -1:
        cdef int32_t *codes = <int32_t *> cnp.PyArray_DATA(result)
        cdef cnp.ndarray memory = self.by_value  # holds `entries` if the array grows meanwhile
        cdef int32_t *entries = NULL if memory is None else <int32_t *> cnp.PyArray_DATA(memory)
        cdef uint64_t size = 0 if memory is None else len(memory), origin = self.origin, at
        cdef int64_t lowest = INT64_MAX, highest = INT64_MIN, value  # of those that are unseen
        cdef Py_ssize_t n_rows = len(result), row
        with nogil:
            for row in range(n_rows):
                value = <int64_t> word_at(first + row * stride)
                at = <uint64_t> value - origin
                codes[row] = load_acquire(entries + at) - 1 if at < size else -1
                if codes[row] < 0:
                    lowest, highest = min(lowest, value), max(highest, value)
        if lowest > highest:
            return True
        if self.n_keys or not self.cover(lowest, highest):
            return False
        entries = <int32_t *> cnp.PyArray_DATA(self.by_value)
        for row in range(n_rows):
            if codes[row] < 0:
                value = <int64_t> word_at(first + row * stride)
                if not entries[value - self.origin]:
                    code = self.dictionary.code_of_unseen_integer(value)
                    store_release(entries + (value - self.origin), code + 1)
                codes[row] = entries[value - self.origin] - 1
        return True

    cdef bint cover(self, lowest, highest) except -1:
        """Widen `by_value` to these Python integers; if it cannot, move its codes to the slots."""
        cdef cnp.ndarray old = self.by_value, new
        cdef cnp.npy_intp n_old = 0 if old is None else len(old), size, at
        cdef const int32_t *entries = <int32_t *> cnp.PyArray_DATA(old) if n_old else NULL
        if n_old:
            if self.origin <= lowest and highest - self.origin < n_old:
                return True
            lowest, highest = min(lowest, self.origin), max(highest, self.origin + (n_old - 1))
        span = highest - lowest + 1
        if span > MIN_ENTRIES + MAX_SPREAD * self.n_rows_seen or max(-lowest, highest) > 2**60:
            for at in range(n_old):
                if entries[at]:
                    self.add(Key(self.origin + at, 0, WORD), entries[at] - 1)
            self.by_value = None
            return False
        origin = lowest - span // 2 if n_old and lowest < self.origin else lowest
        size = span + span // 2
        new = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT32, 0)
        memset(cnp.PyArray_DATA(new), 0, size * sizeof(int32_t))  # as in `resize`
        if n_old:
            at = self.origin - origin
            memcpy(<int32_t *> cnp.PyArray_DATA(new) + at, entries, n_old * sizeof(int32_t))
        self.by_value, self.origin = new, origin
        return True

    def has_integer(self, int64_t value):
        if self.by_value is None:
            return find(self.slots, Key(value, 0, WORD), NULL) != UNSEEN
        at = int(value) - int(self.origin)
        return 0 <= at < len(self.by_value) and bool(self.by_value[at])

    def of_words(self, cnp.ndarray words, decode):
        """The codes of a 1-D array of 64-bit numbers. `decode(int)` gives the value that some bits
        stand for. In one table of a dictionary it may be None, for signed integers."""
        cdef Py_ssize_t n_rows = len(words), stride = cnp.PyArray_STRIDE(words, 0), row
        cdef const char *first = cnp.PyArray_BYTES(words)
        cdef cnp.ndarray result = new_codes(n_rows)
        if decode is None and not self.n_keys and self.by_values(first, stride, result):
            return result
        cdef int32_t *codes = <int32_t *> cnp.PyArray_DATA(result)
        cdef bint any_unseen = False
        cdef Key key
        cdef Slots slots = self.slots
        memory = self.memory  # holds `slots` if the table grows meanwhile
        with nogil:
            for row in range(n_rows):
                if slots.bits > CACHED_BITS and row + ROWS_AHEAD < n_rows:
                    fetch_slot(slots, word_at(first + (row + ROWS_AHEAD) * stride))
                codes[row] = find(slots, Key(word_at(first + row * stride), 0, WORD), NULL)
                any_unseen |= codes[row] == UNSEEN
        del memory
        for row in range(n_rows if any_unseen else 0):
            if row + ROWS_AHEAD < n_rows and codes[row + ROWS_AHEAD] == UNSEEN:
                fetch_slot(self.slots, word_at(first + (row + ROWS_AHEAD) * stride))
            if codes[row] == UNSEEN:
                key = Key(word_at(first + row * stride), 0, WORD)
                codes[row] = find(self.slots, key, NULL)
                if codes[row] == UNSEEN:
                    if decode is None:
                        codes[row] = self.dictionary.code_of_unseen_integer(<int64_t> key.low)
                    else:
                        codes[row] = self.dictionary.code_of(decode(<int64_t> key.low))
                    self.add(key, codes[row])
        return result

    def of_spans(
        self, cnp.ndarray buffer, cnp.ndarray starts, cnp.ndarray ends, decode, reserved=None
    ):
        """The codes of `decode(buffer[start:end])`, for contiguous bytes and int64 offsets.

        Given a set of `reserved` names, any other plain name stands for itself without a call.
        """
        cdef Py_ssize_t n_rows = len(starts), size = cnp.PyArray_NBYTES(buffer)
        cdef Py_ssize_t row = 0, n_unseen, i, at, length, count
        cdef Py_ssize_t unseen[UNSEEN_AT_ONCE]
        cdef const char *text = cnp.PyArray_BYTES(buffer)
        cdef const int64_t *start = <int64_t *> cnp.PyArray_DATA(starts)
        cdef const int64_t *end = <int64_t *> cnp.PyArray_DATA(ends)
        cdef cnp.ndarray result = new_codes(n_rows)
        cdef int32_t *codes = <int32_t *> cnp.PyArray_DATA(result)
        cdef Slots slots
        while row < n_rows:
            slots, memory, n_unseen = self.slots, self.memory, 0  # `memory` keeps them alive
            with nogil:
                while row < n_rows and n_unseen + SPANS_AT_ONCE <= UNSEEN_AT_ONCE:
                    count = min(n_rows - row, <Py_ssize_t> SPANS_AT_ONCE)
                    find_spans(slots, text, size, start + row, end + row, count, codes + row)
                    for at in range(row, row + count):
                        if codes[at] == UNSEEN:
                            unseen[n_unseen] = at
                            n_unseen += 1
                    row += count
            del memory
            for i in range(n_unseen):
                at = unseen[i]
                length = end[at] - start[at]
                codes[at] = self.code_of_span(text + start[at], length, decode, reserved)
        return result

    cdef int32_t code_of_span(
        self, const char *text, Py_ssize_t length, decode, reserved
    ) except UNSEEN:
        cdef Key key = text_key(text, length, length)
        cdef int32_t code = find(self.slots, key, text)
        if code != UNSEEN:
            return code
        name = None
        if reserved is not None and is_plain_name(text, length):
            name = PyUnicode_DecodeASCII(text, length, NULL)
        if name is None or name in reserved:
            code = self.dictionary.code_of(decode(PyBytes_FromStringAndSize(text, length)))
        else:
            code = self.dictionary.code_by_identity(name, name)
        if key.tag == LONG_TEXT:
            spelling = PyBytes_FromStringAndSize(text, length)
            self.spellings.append(spelling)
            key.high = <uintptr_t> <PyObject *> spelling
        self.add(key, code)
        return code
