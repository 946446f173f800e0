/* kernels.h: shared by the SIMD kernels. backend.h describes the ops. */
#ifndef KERNELS_CPU_SIMD_KERNELS_H
#define KERNELS_CPU_SIMD_KERNELS_H

#include "kernels/cpu/internal.h"
#include "kernels/cpu/simd/vec.h"

enum { BLOCK_VECTORS = LAYOUT_BLOCK / LANES, HELD_STEPS = 8 };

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

KERNEL void multiply_some_rows(float *sums, size_t sums_stride, vfloat w[HELD_STEPS][HELD_TILES],
                               const float *x, size_t x_stride, int n_rows) {
    vfloat sum[FLOAT_ROWS][HELD_TILES];
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        UNROLL
        for (int t = 0; t < HELD_TILES; t++) sum[r][t] = vload(sums + r * sums_stride + t * LANES);
    }
    UNROLL
    for (int k = 0; k < HELD_STEPS; k++) {
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            const vfloat factor = vsplat(x[r * x_stride + k]);
            UNROLL
            for (int t = 0; t < HELD_TILES; t++) sum[r][t] = vfma(w[k][t], factor, sum[r][t]);
        }
    }
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        UNROLL
        for (int t = 0; t < HELD_TILES; t++) vstore(sums + r * sums_stride + t * LANES, sum[r][t]);
    }
}

/* sums[r] += x[r][0] * w[0] + ... + x[r][7] * w[7] for each row r, one FMA after the other. The
 * inner loop of float matmuls and of attention: w is unpacked once and stays in registers. */
KERNEL void multiply_rows(float *sums, size_t sums_stride, vfloat w[HELD_STEPS][HELD_TILES],
                          const float *x, size_t x_stride, int n_rows) {
    size_t r = 0;
    for (; r + FLOAT_ROWS <= (size_t)n_rows; r += FLOAT_ROWS)
        multiply_some_rows(sums + r * sums_stride, sums_stride, w, x + r * x_stride, x_stride,
                           FLOAT_ROWS);
    for (; r < (size_t)n_rows; r++)
        multiply_some_rows(sums + r * sums_stride, sums_stride, w, x + r * x_stride, x_stride, 1);
}

/* sums = the products of one panel with the band of x's n_rows that starts at first_row. */
void ISA(panel_multiply)(float sums[][PANEL_ROWS], const struct packed *w, int panel,
                         const struct input *x, int n_rows, int first_row);

/* y = W x for n_rows that need not be the step's. */
void ISA(matmul_rows)(const struct cpu *cpu, float *y, size_t y_stride, const struct input *x,
                      int n_rows, const struct matrix *w);

void ISA(matmul)(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct matrix *w, const struct vector *bias);
void ISA(matmul_add)(struct backend *be, struct tensor *y, const struct tensor *x,
                     const struct matrix *w);
void ISA(swiglu)(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct matrix *gate_up);
void ISA(rmsnorm)(struct backend *be, struct tensor *y, const struct tensor *x,
                  const struct vector *gain, float eps);
void ISA(join)(struct backend *be, struct tensor *y, const struct tensor *embedded,
               const struct tensor *hidden, const struct join *j);
void ISA(rope_and_cache)(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                         const struct attention *a);
void ISA(attention)(struct backend *be, struct tensor *y, const struct tensor *qkv,
                    const struct attention *a);
void ISA(conv)(struct backend *be, struct tensor *y, const struct tensor *x, const struct conv *c);
void ISA(delta_net)(struct backend *be, struct tensor *y, const struct tensor *qkv,
                    const struct tensor *gates, const struct delta_net *d);
void ISA(sample)(struct backend *be, const struct tensor *x, const struct matrix *head);

#endif
