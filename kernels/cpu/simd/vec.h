/* vec.h: the thin vector layer under the CPU kernels. Each file in this folder is compiled once
 * for each instruction set, and ISA(name) gives its external names that set's suffix.
 *
 * An instruction set's header supplies
 *   vfloat, vint   LANES floats or int32s, on which C's operators work lane by lane;
 *   HELD_TILES     how many tiles of 8 vectors a matmul holds in registers;
 *   INT8_ROWS, FLOAT_ROWS  how many input rows it takes through them side by side;
 *   vmax, vmin     which return their second argument if either is NaN;
 *   vsum, vlargest in a fixed order across lanes; vat_least, a bit for each lane where a >= b;
 *   vload_table    16 bytes, in the form in which vlook_up takes them to replace each byte of a
 *                  vector, from 0 to 15, by the one of that number;
 *   vdot           which adds, in each lane, the four products of w's bytes (of `bits` bits, and
 *                  unsigned unless SIGNED_INT8) with x's signed ones. Exactly. Use it as
 *                      partial = vdot_start(sum); up to dot_run times partial = vdot(partial, ...);
 *                      sum = vdot_finish(sum, partial).
 *                  It supplies those three too if it defines HAS_NARROW_SUMS;
 * and, where it defines HAS_WORD_DOT, vectors of int16 and
 *   vdot_words     the sum, in each lane, of the products of its two int16s.
 *
 * The compiler is told not to fuse operations, so a kernel rounds just where its source says. */
#ifndef KERNELS_CPU_SIMD_VEC_H
#define KERNELS_CPU_SIMD_VEC_H

#include "kernels/fp8.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Arrays of vectors stay in registers only if calls are inlined and loops over them unrolled. */
#define KERNEL __attribute__((always_inline)) static inline
#if defined(NEVER_UNROLL) /* an emulated build, which would take long to compile */
#define UNROLL
#elif defined(__clang__)
#define UNROLL _Pragma("unroll")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define NO_UNROLL _Pragma("GCC unroll 1")

#if defined(ISA_AVX512)
#include "kernels/cpu/simd/vec_avx512.h"
#elif defined(ISA_AVX2)
#include "kernels/cpu/simd/vec_avx2.h"
#elif defined(ISA_NEON)
#include "kernels/cpu/simd/vec_neon.h"
#endif

#ifndef HAS_NARROW_SUMS /* vdot adds straight into 32 bits */
KERNEL int dot_run(int bits) {
    (void)bits;
    return 8;
}

KERNEL vint vdot_start(vint sum, int bits) {
    (void)bits;
    return sum;
}

KERNEL vint vdot_finish(vint sum, vint partial, int bits) {
    (void)sum, (void)bits;
    return partial;
}
#endif

typedef uint32_t vbits __attribute__((vector_size(sizeof(vint))));
typedef uint8_t vbytes __attribute__((vector_size(sizeof(vint))));
typedef float unaligned_vfloat __attribute__((vector_size(sizeof(vfloat)), aligned(1), may_alias));

KERNEL vfloat vzero(void) { return vsplat(0); }
KERNEL vfloat vload(const void *p) { return *(const unaligned_vfloat *)p; }
KERNEL void vstore(float *p, vfloat x) { *(unaligned_vfloat *)p = x; }
KERNEL vfloat vabs(vfloat x) { return (vfloat)((vbits)x & 0x7fffffff); }

/* Of a pair of E4M3 numbers for each lane, the first or the second, over FP8_UNIT. */
KERNEL vfloat vload_fp8(const void *p, int which) {
    typedef uint16_t pairs __attribute__((vector_size(2 * LANES)));
    typedef int16_t signed_pairs __attribute__((vector_size(2 * LANES)));
    pairs x;
    memcpy(&x, p, sizeof x);
    x = (pairs)((signed_pairs)(which ? x : x << 8) >> 1) & FP8_IN_F16;
    return vload_f16(&x);
}

/* The same for both of two such runs of pairs, in half as many steps. */
KERNEL void vload_fp8_quad(vfloat out[4], const void *p) {
    typedef uint16_t pairs __attribute__((vector_size(4 * LANES)));
    typedef int16_t signed_pairs __attribute__((vector_size(4 * LANES)));
    const pairs x = (pairs)vload(p);
    pairs halves[2] = {(pairs)((signed_pairs)(x << 8) >> 1) & FP8_IN_F16,
                       (pairs)((signed_pairs)x >> 1) & FP8_IN_F16};
#ifdef ISA_AVX2 /* where a conversion from memory is faster than one from half a register */
    __asm__("" : "+m"(halves));
#endif
    UNROLL
    for (int k = 0; k < 4; k++)
        out[k] = vload_f16((const uint16_t *)&halves[k % 2] + k / 2 * LANES);
}

/* The same four bytes in every lane. */
KERNEL vint vsplat_quad(const int8_t *p) {
    int32_t quad;
    memcpy(&quad, p, sizeof quad);
    return vsplat_int(quad);
}

/* x in the first n lanes, and `otherwise` in the rest. Any n. */
KERNEL vfloat vfirst(vfloat x, int n, vfloat otherwise) {
    vint lane;
    for (int i = 0; i < LANES; i++) lane[i] = i;
    const vint keep = lane < vsplat_int(n);
    return (vfloat)(((vint)x & keep) | ((vint)otherwise & ~keep));
}

/* x in each lane whose bit is set, and `otherwise` in the rest. */
KERNEL vfloat vwhere(uint32_t bits, vfloat x, vfloat otherwise) {
    vint lane_bit;
    for (int i = 0; i < LANES; i++) lane_bit[i] = 1 << i;
    const vint keep = (vsplat_int((int32_t)bits) & lane_bit) == lane_bit;
    return (vfloat)(((vint)x & keep) | ((vint)otherwise & ~keep));
}

/* x = e^x within 2 units in the last place, for up to 32 floats. Exactly 0 below -87.7, and stuck
 * at e^88 above 88. The vectors go in step, since one alone is a chain too long for a core to
 * overlap. */
KERNEL void vexp_each(vfloat x[], int n_vectors) {
    static const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    vint n[32 / LANES];
    vfloat sum[32 / LANES];
    UNROLL
    for (int i = 0; i < n_vectors; i++) {
        x[i] = vmin(vsplat(88), vmax(vsplat(-88), x[i]));
        n[i] = vround(x[i] * 1.44269504f);
        sum[i] = vsplat(1.0f / 5040);
    }
    UNROLL
    for (int i = 0; i < n_vectors; i++) { /* ln 2, in two parts */
        x[i] = vfma(vfrom_int(n[i]), vsplat(-0.693359375f), x[i]);
        x[i] = vfma(vfrom_int(n[i]), vsplat(2.12194440e-4f), x[i]);
    }
    NO_UNROLL /* or GCC takes the vectors one after the other */
        for (int k = 0; k < 7; k++) {
        UNROLL
        for (int i = 0; i < n_vectors; i++) sum[i] = vfma(sum[i], x[i], vsplat(terms[k]));
    }
    UNROLL
    for (int i = 0; i < n_vectors; i++) x[i] = sum[i] * (vfloat)((vbits)(n[i] + 127) << 23);
}

KERNEL vfloat vexp(vfloat x) {
    vexp_each(&x, 1);
    return x;
}

KERNEL vfloat vsigmoid(vfloat x) { return 1.0f / (1.0f + vexp(-x)); }

/* Of 32 floats. */
KERNEL void vsilu_each(vfloat x[32 / LANES]) {
    vfloat e[32 / LANES];
    UNROLL
    for (int i = 0; i < 32 / LANES; i++) e[i] = -x[i];
    vexp_each(e, 32 / LANES);
    UNROLL
    for (int i = 0; i < 32 / LANES; i++) x[i] /= 1.0f + e[i];
}

/* Of n floats, a multiple of 2 * LANES. */
KERNEL float sum_of_squares(const float *x, int n) {
    vfloat even = vzero(), odd = vzero();
    for (int i = 0; i < n; i += 2 * LANES) {
        even = vfma(vload(x + i), vload(x + i), even);
        odd = vfma(vload(x + i + LANES), vload(x + i + LANES), odd);
    }
    return vsum(even + odd);
}

/* What RMSNorm multiplies by, before the gain. */
KERNEL float inverse_rms(const float *x, int n, float eps) {
    return 1 / sqrtf(sum_of_squares(x, n) / (float)n + eps);
}

#endif
