/* Vector primitives for text: all that differs between the kernels' CSV parsers.
   `words` holds LANES 64-bit lanes, each eight bytes of text or one integer. Little-endian. */
#pragma once
#include <string.h>

#include "vector.h"

#define VECTOR_OF(type) type __attribute__((vector_size(8 * LANES), aligned(1), may_alias))
typedef uint32_t __attribute__((may_alias)) half_word;
typedef VECTOR_OF(uint64_t) words;
typedef VECTOR_OF(uint32_t) words_as_32;
typedef VECTOR_OF(uint16_t) words_as_16;
typedef VECTOR_OF(uint8_t) words_as_8;
typedef VECTOR_OF(int8_t) words_as_signed_8;

#if LANES == 8
#define X86(operation, a, b) (words) _mm512_##operation((__m512i)(a), (__m512i)(b))
#elif LANES == 4
#define X86(operation, a, b) (words) _mm256_##operation((__m256i)(a), (__m256i)(b))
#elif defined(__x86_64__)
#define X86(operation, a, b) (words) _mm_##operation((__m128i)(a), (__m128i)(b))
#endif

/* ---- Sixty-four bytes as the bits of one integer ---- */

PRIMITIVE int count_bits(uint64_t bits) { return __builtin_popcountll(bits); }
#if defined(__BMI__)
PRIMITIVE int lowest_bit(uint64_t bits) { return _tzcnt_u64(bits); }
#else /* Any position at all will do if no bit is set. */
PRIMITIVE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits | 1ULL << 63); }
#endif

/* Bit i says whether p[i] is `byte` or `other`. */
PRIMITIVE uint64_t find_either(const uint8_t *p, uint8_t byte, uint8_t other) {
#if LANES == 8
    __m512i text = _mm512_loadu_si512(p);
    return _mm512_cmpeq_epi8_mask(text, _mm512_set1_epi8(byte)) | _mm512_cmpeq_epi8_mask(text, _mm512_set1_epi8(other));
#else
    uint64_t bits = 0;
    for (int i = 0; i < 64; i += 8 * LANES) {
        words_as_8 text = *(const words_as_8 *)(p + i);
        words equal = (words)((text == byte) | (text == other));
#if LANES == 4
        bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8((__m256i)equal) << i;
#elif defined(__x86_64__)
        bits |= (uint64_t)_mm_movemask_epi8((__m128i)equal) << i;
#else
        equal &= 0x8040201008040201;
        bits |= (equal[0] * 0x0101010101010101 >> 56 | equal[1] * 0x0101010101010101 >> 56 << 8) << i;
#endif
    }
    return bits;
#endif
}

PRIMITIVE uint64_t find_byte(const uint8_t *p, uint8_t byte) { return find_either(p, byte, byte); }

/* Bit i is the parity of bits 0 to i. */
PRIMITIVE uint64_t running_parity(uint64_t bits) {
#if defined(__PCLMUL__)
    return _mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi64_si128(bits), _mm_set1_epi8(-1), 0));
#else
    for (int shift = 1; shift < 64; shift *= 2) bits ^= bits << shift;
    return bits;
#endif
}

/* Store base + i for every set bit i. May write anything to the rest of out[0:64].
   `few` is a hint that there are usually no more than four. */
PRIMITIVE void store_positions(uint32_t *out, uint32_t base, uint64_t bits, int few) {
#if LANES == 8
    if (!few) {
        words_as_32 at = base + (words_as_32){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        for (int i = 0; i < 4; i++, bits >>= 16, at += 16) {
            _mm512_storeu_si512(out, _mm512_mask_compress_epi32((__m512i)at, bits, (__m512i)at));
            out += count_bits(bits & 0xFFFF);
        }
        return;
    }
#endif
    /* A fixed number at a time, present or not, so that the branch is predictable. */
#define STORE(count)                                                                \
    for (int i = 0; i < count; i++, bits &= bits - 1) {                             \
        *out++ = base + lowest_bit(bits);                                           \
        __asm__("" ::: "memory"); /* packing these into a vector store is slower */ \
    }
    if (!few) STORE(6)
    do STORE(4) while (bits);
#undef STORE
}

/* ---- Lanes of eight bytes ---- */

/* The eight bytes at p, through an ordinary register: compilers' gathers are slower. */
PRIMITIVE uint64_t load_word(const void *p) {
    uint64_t word;
    memcpy(&word, p, 8);
    __asm__("" : "+r"(word));
    return word;
}

PRIMITIVE void prefetch_near(const void *p) { __builtin_prefetch(p); }

PRIMITIVE words wsplat(uint64_t x) { return x + (words){0}; }
PRIMITIVE words wload(const uint64_t *p) { return *(const words *)p; }
PRIMITIVE void wstore(uint64_t *p, words w) { *(words *)p = w; }
PRIMITIVE vec as_reals(words w) { return (vec)w; }
PRIMITIVE words as_words(vec v) { return (words)v; }
PRIMITIVE int wany(words w) { return vany((vec)w); }
/* The value of an integer below 2^52. */
#if LANES == 8
PRIMITIVE vec to_reals(words w) { return _mm512_cvtepi64_pd((__m512i)w); }
#else
PRIMITIVE vec to_reals(words w) { return (vec)(w | 0x4330000000000000) - 0x1p52; }
#endif

/* The two words at text + one half (0 is the lower) of bounds[lane], as `first` and `second`. */
PRIMITIVE void load_word_pairs(const uint8_t *text, const uint64_t *bounds, int half, words *first, words *second) {
    const half_word *offsets = (const half_word *)bounds + half;
#define PAIR(lane) _mm_loadu_si128((const __m128i *)(text + offsets[2 * (lane)]))
#define TWO_PAIRS(lane) _mm256_set_m128i(PAIR(lane + 2), PAIR(lane))
#if LANES == 8
    __m512i even = _mm512_inserti64x4(_mm512_castsi256_si512(TWO_PAIRS(0)), TWO_PAIRS(4), 1);
    __m512i odd = _mm512_inserti64x4(_mm512_castsi256_si512(TWO_PAIRS(1)), TWO_PAIRS(5), 1);
#elif LANES == 4
    __m256i even = TWO_PAIRS(0), odd = TWO_PAIRS(1);
#else
    words even = *(const words *)(text + offsets[0]), odd = *(const words *)(text + offsets[2]);
#endif
#if defined(X86)
    *first = X86(unpacklo_epi64, even, odd), *second = X86(unpackhi_epi64, even, odd);
#else
    *first = (words){even[0], odd[0]}, *second = (words){even[1], odd[1]};
#endif
}

/* table[places[lane]] in each lane. The table must have LANES entries to spare at both ends. */
PRIMITIVE vec look_up(const double *table, const uint64_t *places) {
#if LANES == 8
    words offsets = wload(places) - places[0] + 8;
    if (__builtin_expect(!wany(offsets >> 4), 1))
        return _mm512_permutex2var_pd(vload(table + places[0] - 8), (__m512i)offsets, vload(table + places[0]));
#endif
    vec found;
    for (int lane = 0; lane < LANES; lane++) found[lane] = table[places[lane]];
    return found;
}

/* Comparisons give a mask: all bits set in the lanes, or bytes, where they hold.
   wless is for differences that fit in 63 bits, and bytes_less for bytes below 128. */
PRIMITIVE words bytes_less(words a, words b) { return (words)((words_as_signed_8)a < (words_as_signed_8)b); }
PRIMITIVE words bytes_equal(words w, uint8_t byte) { return (words)((words_as_8)w == byte); }
#if LANES == 2 && defined(__x86_64__) /* SSE2 cannot compare 64-bit lanes */
PRIMITIVE words wless(words a, words b) { return -((a - b) >> 63); }
PRIMITIVE words wnonzero(words w) { return -((w | -w) >> 63); }
#else
PRIMITIVE words wless(words a, words b) { return (words)((vbits)a < (vbits)b); }
PRIMITIVE words wnonzero(words w) { return (words)(w != 0); }
#endif
PRIMITIVE words wselect(words mask, words yes, words no) { return (mask & yes) | (~mask & no); }

/* Byte by byte, a < b ? yes : no. */
PRIMITIVE words bytes_where_less(words a, words b, words yes, words no) {
#if LANES == 8
    return (words)_mm512_mask_blend_epi8(_mm512_cmplt_epi8_mask((__m512i)a, (__m512i)b), (__m512i)no, (__m512i)yes);
#elif LANES == 4
    return (words)_mm256_blendv_epi8((__m256i)no, (__m256i)yes, (__m256i)bytes_less(a, b));
#else
    return wselect(bytes_less(a, b), yes, no);
#endif
}

/* Each lane's lowest byte in all eight. */
PRIMITIVE words spread_byte(words w) {
#if LANES > 2
    words lane_starts;
    for (int lane = 0; lane < LANES; lane++) lane_starts[lane] = lane % 2 * 0x0808080808080808;
    return X86(shuffle_epi8, w, lane_starts);
#else
    return (w &= 0xFF, w |= w << 8, w |= w << 16, w | w << 32);
#endif
}

/* bytes_above_nine is not zero where some byte is. byte_sum is for sums below 256.
   bytes_decrement is for lanes below 256, and leaves 0 as it is.
   eight_digits reads bytes from 0 to 9 as one decimal number, the first byte leading. */
#if defined(X86)
PRIMITIVE words bytes_above_nine(words w) { return X86(subs_epu8, w, wsplat(0x0909090909090909)); }
PRIMITIVE words bytes_decrement(words w) { return X86(subs_epu8, w, wsplat(1)); }
PRIMITIVE words bytes_max(words a, words b) { return X86(max_epu8, a, b); }
PRIMITIVE words byte_sum(words w) { return X86(sad_epu8, w, wsplat(0)); }
PRIMITIVE words eight_digits(words w) {
#if LANES > 2
    w = X86(maddubs_epi16, w, wsplat(0x010A010A010A010A));
#else
    w = (words)((words_as_16)w * 0x0A01 >> 8);
#endif
    w = X86(madd_epi16, w, wsplat(0x0001006400010064));
    return X86(mul_epu32, w, wsplat(10000)) + (w >> 32);
}
#else
PRIMITIVE words bytes_above_nine(words w) { return (words)((words_as_8)w > 9); }
PRIMITIVE words bytes_decrement(words w) { return w + wnonzero(w); }
PRIMITIVE words bytes_max(words a, words b) { return wselect((words)((words_as_8)a < (words_as_8)b), b, a); }
PRIMITIVE words byte_sum(words w) { return (w += w >> 32, w += w >> 16, w += w >> 8, w & 0xFF); }
PRIMITIVE words eight_digits(words w) {
    w = (words)((words_as_32)((words_as_16)w * 0x0A01 >> 8) * 0x00640001 >> 16);
    return (words)((words_as_32)(w & 0xFFFFFFFF) * 10000) + (w >> 32);
}
#endif
