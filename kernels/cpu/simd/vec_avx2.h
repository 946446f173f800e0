/* vec_avx2.h: the vector layer on AVX2 with FMA and F16C. vec.h describes it. */
#ifndef KERNELS_CPU_SIMD_VEC_AVX2_H
#define KERNELS_CPU_SIMD_VEC_AVX2_H

#include <immintrin.h>

#define ISA(name) name##_avx2
#define ISA_NAME "avx2"
#define ISA_DETAIL "AVX2"

enum { LANES = 8, HELD_TILES = 1, INT8_ROWS = 2, FLOAT_ROWS = 6, SIGNED_INT8 = 1 };

typedef float vfloat __attribute__((vector_size(32)));
typedef int32_t vint __attribute__((vector_size(32)));

KERNEL vfloat vsplat(float x) { return _mm256_set1_ps(x); }
KERNEL vint vsplat_int(int32_t x) { return (vint)_mm256_set1_epi32(x); }
KERNEL vfloat vfma(vfloat a, vfloat b, vfloat c) { return _mm256_fmadd_ps(a, b, c); }
KERNEL vfloat vmax(vfloat a, vfloat b) { return _mm256_max_ps(a, b); }
KERNEL vfloat vmin(vfloat a, vfloat b) { return _mm256_min_ps(a, b); }
KERNEL vfloat vfrom_int(vint x) { return _mm256_cvtepi32_ps((__m256i)x); }
KERNEL vint vround(vfloat x) { return (vint)_mm256_cvtps_epi32(x); }

KERNEL float vsum(vfloat x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

KERNEL float vlargest(vfloat x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ps(half, _mm_movehdup_ps(half))[0];
}

KERNEL unsigned vat_least(vfloat a, vfloat b) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

KERNEL vfloat vload_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
KERNEL void vstore_f16(void *p, vfloat x) {
    _mm_storeu_si128(p, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
KERNEL vint vload_int8(const void *p) { return (vint)_mm256_cvtepi8_epi32(_mm_loadu_si64(p)); }
KERNEL void vstore_int8(void *p, vint x) {
    const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x),
                                          _mm256_extracti128_si256((__m256i)x, 1));
    _mm_storeu_si64(p, _mm_packs_epi16(words, words));
}

KERNEL vint vload_table(const void *p) {
    return (vint)_mm256_broadcastsi128_si256(_mm_loadu_si128(p));
}
KERNEL vint vlook_up(vint table, vint x) {
    return (vint)_mm256_shuffle_epi8((__m256i)table, (__m256i)x);
}

/* x, as a value that the compiler knows nothing of. Otherwise GCC reorders a long sum of integers
 * so that all its terms come first, and spills them. */
KERNEL vint vpinned(vint x) {
#ifdef __AVX2__
    __asm__("" : "+x"(x));
#endif
    return x;
}

#define HAS_WORD_DOT
typedef int16_t vwords __attribute__((vector_size(32)));
typedef uint16_t vunsigned_words __attribute__((vector_size(32)));

KERNEL vint vdot_words(vwords a, vwords b) {
    return (vint)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* vpmaddubsw adds two products into 16 bits, where they can stay for as many steps as are sure
 * not to overflow: 8 * 2 * 15 * 127, 4 * 2 * 31 * 127 and 2 * 2 * 63 * 127 are all below 2^15.
 * A full unsigned byte would saturate at once, so INT8 is signed and lends its sign to x. */
#define HAS_NARROW_SUMS
KERNEL int dot_run(int bits) { return bits == 4 ? 8 : bits == 5 ? 4 : bits == 6 ? 2 : 1; }

KERNEL vint vdot_start(vint sum, int bits) {
    (void)sum, (void)bits;
    return vsplat_int(0);
}

KERNEL vint vdot(vint partial, vint w, vint x, int bits) {
    if (bits == 8)
        return (vint)_mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)w),
                                          _mm256_sign_epi8((__m256i)x, (__m256i)w));
    return vpinned(
        (vint)_mm256_add_epi16((__m256i)partial, _mm256_maddubs_epi16((__m256i)w, (__m256i)x)));
}

KERNEL vint vdot_finish(vint sum, vint partial, int bits) {
    (void)bits;
    return vpinned(sum + (vint)_mm256_madd_epi16((__m256i)partial, _mm256_set1_epi16(1)));
}

#endif
