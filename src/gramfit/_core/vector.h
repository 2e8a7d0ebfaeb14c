/* Vector primitives for float64: all that differs between the kernels. Needs GCC or Clang.
   `vec` holds LANES doubles, takes + - * / directly, and may be read from any double's address. */
#pragma once
#include <math.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
#endif

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__FMA__) || defined(__aarch64__)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

/* A register tile stays in registers only when its sizes are constants at the call. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define PRIMITIVE static CYTHON_INLINE
#define UNROLLED _Pragma("GCC unroll 8")

typedef double vec __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef int64_t vbits __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

PRIMITIVE vec vsplat(double x) { return x - (vec){0}; }
PRIMITIVE vec vload(const double *p) { return *(const vec *)p; }
PRIMITIVE void vstore(double *p, vec v) { *(vec *)p = v; }
PRIMITIVE double vlane(vec v, int lane) { return v[lane]; }
PRIMITIVE vec vabs(vec v) { return (vec)((vbits)v & INT64_MAX); }
PRIMITIVE void prefetch(const void *p) { __builtin_prefetch(p); }
PRIMITIVE void prefetch_far(const void *p) { __builtin_prefetch(p, 0, 2); } /* into L2 */

/* Keeps a loaded value in a register, where the compiler would load it again for each use. */
#if defined(__x86_64__)
PRIMITIVE vec vhold(vec v) { __asm__("" : "+v"(v)); return v; }
#else
PRIMITIVE vec vhold(vec v) { return v; }
#endif

/* Comparisons give a mask: all bits set in the lanes where they hold. */
PRIMITIVE vec vless(vec a, vec b) { return (vec)(a < b); }
PRIMITIVE vec vequal(vec a, vec b) { return (vec)(a == b); }
PRIMITIVE vec vand(vec a, vec b) { return (vec)((vbits)a & (vbits)b); }
PRIMITIVE vec vor(vec a, vec b) { return (vec)((vbits)a | (vbits)b); }
PRIMITIVE vec vnot(vec mask) { return (vec)~(vbits)mask; }
PRIMITIVE vec vselect(vec mask, vec yes, vec no) {
    return (vec)(((vbits)mask & (vbits)yes) | (~(vbits)mask & (vbits)no));
}

/* vmin and vmax return b where either is NaN. vload_first and vstore_first touch `count` lanes.
   vfold packs the partial sums of two vectors into one. Folding LANES vectors in pairs, at steps
   0, 1..., leaves the total of vector i in lane i. */
#if LANES == 8
PRIMITIVE vec vfma(vec a, vec b, vec c) { return _mm512_fmadd_pd(a, b, c); }
PRIMITIVE vec vsqrt(vec a) { return _mm512_sqrt_pd(a); }
PRIMITIVE vec vmin(vec a, vec b) { return _mm512_min_pd(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return _mm512_max_pd(a, b); }
PRIMITIVE int vany(vec mask) { return _mm512_test_epi64_mask((__m512i)mask, (__m512i)mask) != 0; }
PRIMITIVE int vcount(vec mask) { return __builtin_popcount(_mm512_movepi64_mask((__m512i)mask)); }
PRIMITIVE vec vload_first(const double *p, int count) { return _mm512_maskz_loadu_pd((1 << count) - 1, p); }
PRIMITIVE void vstore_first(double *p, vec v, int count) { _mm512_mask_storeu_pd(p, (1 << count) - 1, v); }
PRIMITIVE vec vfold(vec a, vec b, int step) {
    if (step == 0) return _mm512_unpacklo_pd(a, b) + _mm512_unpackhi_pd(a, b);
    return _mm512_shuffle_f64x2(a, b, 0x88) + _mm512_shuffle_f64x2(a, b, 0xDD);
}
/* These shuffles keep their operands, where a two-source permute would need a copy of one. */
PRIMITIVE void vtranspose(vec *v) {
    vec once[8], twice[8];
    UNROLLED for (int i = 0; i < 8; i += 2) {
        once[i / 2] = _mm512_unpacklo_pd(v[i], v[i + 1]);
        once[i / 2 + 4] = _mm512_unpackhi_pd(v[i], v[i + 1]);
    }
    UNROLLED for (int i = 0; i < 8; i += 2) {
        twice[i / 2] = _mm512_shuffle_f64x2(once[i], once[i + 1], 0x88);
        twice[i / 2 + 4] = _mm512_shuffle_f64x2(once[i], once[i + 1], 0xDD);
    }
    UNROLLED for (int i = 0; i < 8; i += 2) {
        v[i / 2] = _mm512_shuffle_f64x2(twice[i], twice[i + 1], 0x88);
        v[i / 2 + 4] = _mm512_shuffle_f64x2(twice[i], twice[i + 1], 0xDD);
    }
}
#elif LANES == 4
PRIMITIVE vec vfma(vec a, vec b, vec c) { return _mm256_fmadd_pd(a, b, c); }
PRIMITIVE vec vsqrt(vec a) { return _mm256_sqrt_pd(a); }
PRIMITIVE vec vmin(vec a, vec b) { return _mm256_min_pd(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return _mm256_max_pd(a, b); }
PRIMITIVE int vany(vec mask) { return !_mm256_testz_si256((__m256i)mask, (__m256i)mask); }
PRIMITIVE int vcount(vec mask) { return __builtin_popcount(_mm256_movemask_pd(mask)); }
PRIMITIVE __m256i first_lanes(int count) { return (__m256i)((vbits){0, 1, 2, 3} < (int64_t)count); }
PRIMITIVE vec vload_first(const double *p, int count) {
    if (__builtin_constant_p(count) && count == 4) return vload(p);
    return _mm256_maskload_pd(p, first_lanes(count));
}
PRIMITIVE void vstore_first(double *p, vec v, int count) { /* a masked store is slow before Zen 4 */
    if (count >= 4) return vstore(p, v);
    if (count >= 2) _mm_storeu_pd(p, _mm256_castpd256_pd128(v));
    if (count & 1) p[count - 1] = count == 1 ? v[0] : v[2];
}
PRIMITIVE vec vfold(vec a, vec b, int step) {
    if (step == 0) return _mm256_unpacklo_pd(a, b) + _mm256_unpackhi_pd(a, b);
    return _mm256_permute2f128_pd(a, b, 0x20) + _mm256_permute2f128_pd(a, b, 0x31);
}
PRIMITIVE void vtranspose(vec *v) {
    vec a = _mm256_unpacklo_pd(v[0], v[1]), b = _mm256_unpackhi_pd(v[0], v[1]);
    vec c = _mm256_unpacklo_pd(v[2], v[3]), d = _mm256_unpackhi_pd(v[2], v[3]);
    v[0] = _mm256_permute2f128_pd(a, c, 0x20), v[1] = _mm256_permute2f128_pd(b, d, 0x20);
    v[2] = _mm256_permute2f128_pd(a, c, 0x31), v[3] = _mm256_permute2f128_pd(b, d, 0x31);
}
#else
#if defined(__aarch64__)
PRIMITIVE vec vfma(vec a, vec b, vec c) { return vfmaq_f64(c, a, b); }
#else
PRIMITIVE vec vfma(vec a, vec b, vec c) { return a * b + c; } /* rounds twice: see HAS_FMA */
#endif
PRIMITIVE vec vsqrt(vec a) { return (vec){sqrt(a[0]), sqrt(a[1])}; }
PRIMITIVE vec vmin(vec a, vec b) { return vselect(vless(a, b), a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return vselect(vless(b, a), a, b); }
PRIMITIVE int vany(vec mask) { return (((vbits)mask)[0] | ((vbits)mask)[1]) != 0; }
PRIMITIVE int vcount(vec mask) { return -(((vbits)mask)[0] + ((vbits)mask)[1]); }
PRIMITIVE vec vload_first(const double *p, int count) { return (vec){p[0], count > 1 ? p[1] : 0}; }
PRIMITIVE void vstore_first(double *p, vec v, int count) { if (count > 1) p[1] = v[1]; p[0] = v[0]; }
PRIMITIVE vec vfold(vec a, vec b, int step) { return (vec){a[0], b[0]} + (vec){a[1], b[1]}; }
PRIMITIVE void vtranspose(vec *v) {
    vec first = {v[0][0], v[1][0]}, second = {v[0][1], v[1][1]};
    v[0] = first, v[1] = second;
}
#endif

PRIMITIVE int vall(vec mask) { return !vany(vnot(mask)); }

/* v with zeros from lane `count` on. */
PRIMITIVE vec vfirst(vec v, int64_t count) {
    static const double lane_numbers[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    return vand(v, vless(vload(lane_numbers), vsplat(count)));
}

PRIMITIVE double vsum(vec v) {
    for (int step = 0; 1 << step < LANES; step++) v = vfold(v, v, step);
    return v[0];
}

/* Lane i of the result is the sum of the lanes of vectors[i], for a constant count <= LANES. */
PRIMITIVE vec vtotals(const vec *vectors, int count) {
    vec sums[LANES], zero = {0};
    UNROLLED for (int i = 0; i < LANES; i++) sums[i] = i < count ? vectors[i] : zero;
    UNROLLED for (int step = 0; step < __builtin_ctz(LANES); step++) {
        count = (count + 1) / 2;
        UNROLLED for (int i = 0; i < LANES / 2; i++)
            sums[i] = i < count ? vfold(sums[2 * i], sums[2 * i + 1], step) : zero;
    }
    return sums[0];
}

/* The power of two at or below |v|, and its exponent; for normal numbers. */
PRIMITIVE vec vpower_of_two(vec v) { return (vec)((vbits)v & 0x7FF0000000000000); }
PRIMITIVE vec vexponent(vec v) {
    return (vec)(((vbits)v >> 52 & 0x7FF) | 0x4330000000000000) - (0x1p52 + 1023);
}
PRIMITIVE vec vmantissa(vec v) { return (vec)(((vbits)v & 0xFFFFFFFFFFFFF) | 0x3FF0000000000000); }

/* a * b - product, exactly, where product is a * b rounded. Without FMA, Dekker's method. */
#if HAS_FMA
PRIMITIVE double product_error(double a, double b, double product) { return __builtin_fma(a, b, -product); }
PRIMITIVE vec vproduct_error(vec a, vec b, vec product) { return vfma(a, b, -product); }
#else
PRIMITIVE vec upper_half(vec a) { vec scaled = a * 134217729.0; return scaled - (scaled - a); }
PRIMITIVE vec vproduct_error(vec a, vec b, vec product) {
    vec a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1;
    return ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2;
}
PRIMITIVE double product_error(double a, double b, double product) {
    return vproduct_error(vsplat(a), vsplat(b), vsplat(product))[0];
}
#endif
