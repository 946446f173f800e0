/* vec_avx512.h: the vector layer on AVX-512 with VNNI. vec.h describes it. */
#ifndef KERNELS_CPU_SIMD_VEC_AVX512_H
#define KERNELS_CPU_SIMD_VEC_AVX512_H

#include <immintrin.h>

#define ISA(name) name##_avx512
#define ISA_NAME "avx512"
#define ISA_DETAIL "AVX-512 VNNI"

enum { LANES = 16, HELD_TILES = 2, INT8_ROWS = 4, FLOAT_ROWS = 4, SIGNED_INT8 = 0 };

typedef float vfloat __attribute__((vector_size(64)));
typedef int32_t vint __attribute__((vector_size(64)));

KERNEL vfloat vsplat(float x) { return _mm512_set1_ps(x); }
KERNEL vint vsplat_int(int32_t x) { return (vint)_mm512_set1_epi32(x); }
KERNEL vfloat vfma(vfloat a, vfloat b, vfloat c) { return _mm512_fmadd_ps(a, b, c); }
KERNEL vfloat vmax(vfloat a, vfloat b) { return _mm512_max_ps(a, b); }
KERNEL vfloat vmin(vfloat a, vfloat b) { return _mm512_min_ps(a, b); }
KERNEL vfloat vfrom_int(vint x) { return _mm512_cvtepi32_ps((__m512i)x); }
KERNEL vint vround(vfloat x) { return (vint)_mm512_cvtps_epi32(x); }
KERNEL float vsum(vfloat x) { return _mm512_reduce_add_ps(x); }
KERNEL float vlargest(vfloat x) { return _mm512_reduce_max_ps(x); }
KERNEL unsigned vat_least(vfloat a, vfloat b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }

KERNEL vfloat vload_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
KERNEL void vstore_f16(void *p, vfloat x) {
    _mm256_storeu_si256(p, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
KERNEL vint vload_int8(const void *p) { return (vint)_mm512_cvtepi8_epi32(_mm_loadu_si128(p)); }
KERNEL void vstore_int8(void *p, vint x) { _mm_storeu_si128(p, _mm512_cvtsepi32_epi8((__m512i)x)); }

KERNEL vint vload_table(const void *p) { return (vint)_mm512_broadcast_i32x4(_mm_loadu_si128(p)); }
KERNEL vint vlook_up(vint table, vint x) {
    return (vint)_mm512_shuffle_epi8((__m512i)table, (__m512i)x);
}

/* In assembly because GCC 12 copies the accumulator around each use of the intrinsic. */
KERNEL vint vdot(vint partial, vint w, vint x, int bits) {
    (void)bits;
#ifdef __AVX512VNNI__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(w), "v"(x));
    return partial;
#else /* the tests are emulating it */
    return (vint)_mm512_dpbusd_epi32((__m512i)partial, (__m512i)w, (__m512i)x);
#endif
}

#endif
