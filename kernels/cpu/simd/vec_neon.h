/* vec_neon.h: the vector layer on 64-bit Arm with the dot product extension. vec.h describes it. */
#ifndef KERNELS_CPU_SIMD_VEC_NEON_H
#define KERNELS_CPU_SIMD_VEC_NEON_H

#include <arm_neon.h>

#define ISA(name) name##_neon
#define ISA_NAME "neon"
#define ISA_DETAIL "NEON with dot product"

/* There are 32 registers, as with AVX-512. */
enum { LANES = 4, HELD_TILES = 2, INT8_ROWS = 4, FLOAT_ROWS = 4, SIGNED_INT8 = 1 };

typedef float vfloat __attribute__((vector_size(16)));
typedef int32_t vint __attribute__((vector_size(16)));

KERNEL vfloat vsplat(float x) { return vdupq_n_f32(x); }
KERNEL vint vsplat_int(int32_t x) { return vdupq_n_s32(x); }
KERNEL vfloat vfma(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }

/* With a NaN, fmax gives the NaN and fmaxnm the number, whichever argument each is. */
KERNEL vfloat vmax(vfloat a, vfloat b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
KERNEL vfloat vmin(vfloat a, vfloat b) { return vbslq_f32(vcltq_f32(a, b), a, b); }

KERNEL vfloat vfrom_int(vint x) { return vcvtq_f32_s32(x); }
KERNEL vint vround(vfloat x) { return vcvtnq_s32_f32(x); }
KERNEL float vsum(vfloat x) { return vaddvq_f32(x); }
KERNEL float vlargest(vfloat x) { return vmaxvq_f32(x); }
KERNEL unsigned vat_least(vfloat a, vfloat b) {
    return vaddvq_u32(vcgeq_f32(a, b) & (uint32x4_t){1, 2, 4, 8});
}

KERNEL vfloat vload_f16(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(p))); }
KERNEL void vstore_f16(void *p, vfloat x) { vst1_u8(p, vreinterpret_u8_f16(vcvt_f16_f32(x))); }

KERNEL vint vload_int8(const void *p) {
    int32_t quad;
    memcpy(&quad, p, sizeof quad);
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(quad)))));
}

KERNEL void vstore_int8(void *p, vint x) {
    const int16x4_t words = vqmovn_s32(x);
    const int8x8_t bytes = vqmovn_s16(vcombine_s16(words, words));
    memcpy(p, &bytes, LANES);
}

KERNEL vint vload_table(const void *p) { return (vint)vld1q_u8(p); }
KERNEL vint vlook_up(vint table, vint x) {
    return (vint)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)x);
}

/* sdot takes both sides as signed, which changes nothing for weights of 6 bits or fewer. */
KERNEL vint vdot(vint partial, vint w, vint x, int bits) {
    (void)bits;
    return vdotq_s32(partial, (int8x16_t)w, (int8x16_t)x);
}

#endif
