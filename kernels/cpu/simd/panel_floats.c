/* A panel of float weights, as in panel.h. HELD_STEPS columns are converted into registers once,
 * and all the rows pass by them. The sums wait in the L1 cache. */
#include "kernels/cpu/simd/panel.h"

enum { HELD_STEPS = 8 };

/* sums[r] += x[r][0] * w[0] + ... + x[r][7] * w[7] for each row r, one FMA after the other. */
KERNEL void multiply_rows(float *sums, vfloat w[HELD_STEPS][HELD_TILES], const float *x,
                          int n_rows) {
    vfloat sum[FLOAT_ROWS][HELD_TILES];
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        UNROLL
        for (int t = 0; t < HELD_TILES; t++) sum[r][t] = vload(sums + r * PANEL_ROWS + t * LANES);
    }
    UNROLL
    for (int k = 0; k < HELD_STEPS; k++) {
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            const vfloat factor = vsplat(x[r * LAYOUT_BLOCK + k]);
            UNROLL
            for (int t = 0; t < HELD_TILES; t++) sum[r][t] = vfma(w[k][t], factor, sum[r][t]);
        }
    }
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        UNROLL
        for (int t = 0; t < HELD_TILES; t++) vstore(sums + r * PANEL_ROWS + t * LANES, sum[r][t]);
    }
}

KERNEL vfloat load_column(const uint8_t *step, int k, enum layout_values values) {
    if (values == VALUES_F32) return vload(step + k * VECTOR_BYTES);
    if (values == VALUES_F16) return vload_f16(step + k * VECTOR_BYTES / 2);
    const vbits pair = (vbits)vload(step + k / 2 * VECTOR_BYTES);
    return (vfloat)(k % 2 ? pair & 0xffff0000 : pair << 16);
}

KERNEL void multiply(vfloat *sums, struct panel p, enum layout_values values) {
    const int step_bytes = HELD_STEPS * VECTOR_BYTES / (values == VALUES_F32 ? 1 : 2);
    for (size_t column = 0; column < (size_t)p.w.n_cols; column += HELD_STEPS) {
        const float *factors =
            p.floats[column / LAYOUT_BLOCK * (size_t)p.n_rows].x + column % LAYOUT_BLOCK;
        for (int first_tile = 0; first_tile < PANEL_TILES; first_tile += HELD_TILES) {
            vfloat held[HELD_STEPS][HELD_TILES];
            UNROLL
            for (int t = 0; t < HELD_TILES; t++) {
                const uint8_t *tile = tile_of(&p.w, first_tile + t);
                const size_t at = column / HELD_STEPS * (size_t)step_bytes;
                prefetch_ahead(&p.w, tile, at, step_bytes, PANEL_TILES);
                UNROLL
                for (int k = 0; k < HELD_STEPS; k++) held[k][t] = load_column(tile + at, k, values);
            }
            float *out = (float *)(sums + first_tile);
            int r = 0;
            for (; r + FLOAT_ROWS <= p.n_rows; r += FLOAT_ROWS)
                multiply_rows(out + r * PANEL_ROWS, held, factors + r * LAYOUT_BLOCK, FLOAT_ROWS);
            for (; r < p.n_rows; r++)
                multiply_rows(out + r * PANEL_ROWS, held, factors + r * LAYOUT_BLOCK, 1);
        }
    }
}

void ISA(panel_floats)(vfloat *sums, struct panel p) {
    switch (p.w.layout.values) {
    case VALUES_F32: multiply(sums, p, VALUES_F32); break;
    case VALUES_F16: multiply(sums, p, VALUES_F16); break;
    default: multiply(sums, p, VALUES_BF16); break;
    }
}
