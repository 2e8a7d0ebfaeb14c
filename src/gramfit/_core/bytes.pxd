# The primitives of bytes.h. Cython is told that `words` is an integer, so that operators compile;
# never assign it a plain number, use wsplat.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from gramfit._core.vector cimport vec


cdef extern from "bytes.h" nogil:
    int count_bits(uint64_t bits)
    int lowest_bit(uint64_t bits)
    uint64_t find_byte(const uint8_t* p, uint8_t byte)
    uint64_t find_either(const uint8_t* p, uint8_t byte, uint8_t other)
    uint64_t running_parity(uint64_t bits)
    void store_positions(uint32_t* out, uint32_t base, uint64_t bits, bint few)

    ctypedef unsigned long long words

    uint64_t load_word(const void* p)
    void prefetch_near(const void* p)
    words wsplat(uint64_t x)
    words wload(const uint64_t* p)
    void wstore(uint64_t* p, words w)
    vec as_reals(words w)
    words as_words(vec v)
    vec to_reals(words w)
    void load_word_pairs(
        const uint8_t* text, const uint64_t* bounds, int half, words* first, words* second
    )
    vec look_up(const double* table, const uint64_t* places)
    bint wany(words w)

    words bytes_equal(words w, uint8_t byte)
    words bytes_less(words a, words b)
    words wless(words a, words b)
    words wnonzero(words w)
    words wselect(words mask, words yes, words no)
    words bytes_where_less(words a, words b, words yes, words no)
    words bytes_decrement(words w)
    words bytes_max(words a, words b)
    words spread_byte(words w)
    words bytes_above_nine(words w)
    words byte_sum(words w)
    words eight_digits(words w)
