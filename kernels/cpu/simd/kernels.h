/* kernels.h: shared by the SIMD kernels. backend.h describes the ops. */
#ifndef KERNELS_CPU_SIMD_KERNELS_H
#define KERNELS_CPU_SIMD_KERNELS_H

#include "kernels/cpu/internal.h"
#include "kernels/cpu/simd/vec.h"

enum { BLOCK_VECTORS = LAYOUT_BLOCK / LANES };

#ifdef HAS_WORD_DOT
/* Near this float, adding 1 to the bits adds 1 to the value. */
#define PAIRED_ORIGIN 0x1.8p23f

/* Of a vector's worth of signed bytes. */
KERNEL vwords even_bytes(const int8_t *q) { return (vwords)((vunsigned_words)vload(q) << 8) >> 8; }
KERNEL vwords odd_bytes(const int8_t *q) { return (vwords)vload(q) >> 8; }
#endif

KERNEL void round_block(struct int8_block *out, const vfloat x[BLOCK_VECTORS]) {
    vfloat magnitude = vabs(x[0]), nan_if_any = x[0] * 0.0f;
    UNROLL
    for (int i = 1; i < BLOCK_VECTORS; i++) {
        magnitude = vmax(magnitude, vabs(x[i]));
        nan_if_any = vfma(x[i], vzero(), nan_if_any);
    }
    const float largest = vlargest(magnitude), inverse = largest > 1e-30f ? 127 / largest : 0;
    vfloat halves[2] = {nan_if_any, nan_if_any};
    UNROLL
    for (int i = 0; i < BLOCK_VECTORS; i++) {
        const vint q = vround(x[i] * inverse);
        vstore_int8(out->q + i * LANES, q);
        halves[2 * i / BLOCK_VECTORS] += vfrom_int(q);
    }
    /* Integers would hide a NaN, so the scale carries it on to the logits. */
    const float first = vsum(halves[0]), second = vsum(halves[1]);
    const bool finite = !isnan(first);
    out->scale = finite ? largest * (1.0f / 127) : NAN;
    out->sum = out->scale * (first + second);
    out->centre6[0] = finite ? -32 * (int32_t)first : 0;
    out->centre6[1] = finite ? -32 * (int32_t)second : 0;
    out->centre8 = 4 * (out->centre6[0] + out->centre6[1]);
#ifdef HAS_WORD_DOT
    const vint pairs = vdot_words(even_bytes(out->q), odd_bytes(out->q));
    out->paired = PAIRED_ORIGIN - (float)out->centre8 + vsum(vfrom_int(pairs));
#endif
}

KERNEL void load_block(vfloat block[BLOCK_VECTORS], const float *x) {
    UNROLL
    for (int i = 0; i < BLOCK_VECTORS; i++) block[i] = vload(x + i * LANES);
}

/* Writes columns `column` to column + 31 of one of a matmul input's n_rows. */
KERNEL void input_put(const struct input *y, int n_rows, int row, int column,
                      const vfloat x[BLOCK_VECTORS]) {
    const size_t at = input_index(y, n_rows, row, column / LAYOUT_BLOCK);
    if (y->int8) round_block(&y->int8[at], x);
    if (!y->floats) return;
    UNROLL
    for (int i = 0; i < BLOCK_VECTORS; i++) vstore(y->floats[at].x + i * LANES, x[i]);
}

/* A NaN stays one. */
KERNEL vfloat vrelu2(vfloat x) {
    x = vmax(vzero(), x);
    return x * x;
}

/* y = W x for n_rows that need not be the step's. */
void ISA(matmul_rows)(const struct cpu *cpu, float *y, size_t y_stride, const struct input *x,
                      int n_rows, const struct matrix *w);

const struct variant *ISA(matmul_variant)(const struct backend *be, int index);

void ISA(matmul)(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct matrix *w, const struct vector *bias);
void ISA(matmul_add)(struct backend *be, struct tensor *y, const struct tensor *x,
                     const struct matrix *w);
void ISA(swiglu)(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct matrix *gate_up);
void ISA(activate)(struct backend *be, struct tensor *y, const struct tensor *x,
                   enum activation activation, float scale);
void ISA(experts)(struct backend *be, struct tensor *y, const struct tensor *x,
                  const struct tensor *scores, const struct tensor *shared,
                  const struct experts *e);
void ISA(rmsnorm)(struct backend *be, struct tensor *y, const struct tensor *x,
                  const struct vector *gain, float eps);
/* The same, for each of n_groups equal runs of a row by itself. */
void ISA(rmsnorm_groups)(struct backend *be, struct tensor *y, const struct tensor *x,
                         const struct vector *gain, float eps, int n_groups);
void ISA(join)(struct backend *be, struct tensor *y, const struct tensor *embedded,
               const struct tensor *hidden, const struct join *j);
void ISA(rope_and_cache)(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                         const struct attention *a);
void ISA(attention)(struct backend *be, struct tensor *y, const struct tensor *qkv,
                    const struct attention *a);
void ISA(conv)(struct backend *be, struct tensor *y, const struct tensor *x, const struct conv *c);
void ISA(delta_net)(struct backend *be, struct tensor *y, const struct tensor *qkv,
                    const struct tensor *gates, const struct delta_net *d);
void ISA(mamba)(struct backend *be, struct tensor *y, const struct tensor *vbc,
                const struct tensor *gates, const struct mamba *m);
void ISA(sample)(struct backend *be, const struct tensor *x, const struct matrix *head);

/* `memory` is at least 2 MiB for each thread, and is overwritten. */
void ISA(measure_ceilings)(struct cpu_ceilings *out, struct threads *threads, int n_threads,
                           void *memory, size_t n_bytes);

#endif
