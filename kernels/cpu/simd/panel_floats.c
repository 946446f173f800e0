/* A panel of float weights, as in panel.h. HELD_STEPS columns are converted into registers once,
 * and all the rows pass by them. The sums wait in the L1 cache. FP8 takes longer to convert than to
 * multiply by a few rows, and for those has a loop that keeps the sums in registers. */
#include "kernels/cpu/simd/panel.h"

enum { HELD_STEPS = 8, STREAMED_ROWS = 4 };

/* sums[r] += x[r][0] * w[0] + ... + x[r][7] * w[7] for each row r, one FMA after the other. */
KERNEL void multiply_rows(float *sums, vfloat w[HELD_TILES][HELD_STEPS], const float *x,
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
            for (int t = 0; t < HELD_TILES; t++) sum[r][t] = vfma(w[t][k], factor, sum[r][t]);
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

/* Converts HELD_STEPS columns of a tile, which is one of n_streams that are read side by side. */
KERNEL void load_step(vfloat out[HELD_STEPS], const struct packed *w, int tile_index, size_t column,
                      int n_streams, enum layout_values values) {
    const int step_bytes = HELD_STEPS * LANES * layout_bits((struct layout){.values = values}) / 8;
    const uint8_t *tile = tile_of(w, tile_index);
    const size_t at = column / HELD_STEPS * (size_t)step_bytes;
    prefetch_ahead(w, tile, at, step_bytes, n_streams);
    UNROLL
    for (int k = 0; k < HELD_STEPS; k++) {
        if (values != VALUES_FP8)
            out[k] = load_column(tile + at, k, values);
        else if (k % 4 == 0)
            vload_fp8_quad(out + k, tile + at + k * LANES);
    }
}

/* Adds the products of columns first .. end - 1, unscaled. */
KERNEL void multiply(vfloat *sums, struct panel p, size_t first, size_t end,
                     enum layout_values values) {
    for (size_t column = first; column < end; column += HELD_STEPS) {
        const float *factors =
            p.floats[column / LAYOUT_BLOCK * (size_t)p.n_rows].x + column % LAYOUT_BLOCK;
        for (int first_tile = 0; first_tile < PANEL_TILES; first_tile += HELD_TILES) {
            vfloat held[HELD_TILES][HELD_STEPS];
            UNROLL
            for (int t = 0; t < HELD_TILES; t++)
                load_step(held[t], &p.w, first_tile + t, column, PANEL_TILES, values);
            float *out = (float *)(sums + first_tile);
            int r = 0;
            for (; r + FLOAT_ROWS <= p.n_rows; r += FLOAT_ROWS)
                multiply_rows(out + r * PANEL_ROWS, held, factors + r * LAYOUT_BLOCK, FLOAT_ROWS);
            for (; r < p.n_rows; r++)
                multiply_rows(out + r * PANEL_ROWS, held, factors + r * LAYOUT_BLOCK, 1);
        }
    }
}

/* The bits that `multiply` would add to zeros. */
KERNEL void stream_fp8(vfloat *sums, struct panel p, size_t first, size_t end, int n_rows) {
    const int n_tiles = min_int(PANEL_TILES, n_rows <= 2 ? 4 : 2);
    for (int first_tile = 0; first_tile < PANEL_TILES; first_tile += n_tiles) {
        vfloat own[STREAMED_ROWS][4] = {0};
        for (size_t column = first; column < end; column += HELD_STEPS) {
            const float *x =
                p.floats[column / LAYOUT_BLOCK * (size_t)n_rows].x + column % LAYOUT_BLOCK;
            UNROLL
            for (int t = 0; t < n_tiles; t++) {
                vfloat w[HELD_STEPS];
                load_step(w, &p.w, first_tile + t, column, PANEL_TILES, VALUES_FP8);
                UNROLL
                for (int k = 0; k < HELD_STEPS; k++) {
                    UNROLL
                    for (int r = 0; r < n_rows; r++)
                        own[r][t] = vfma(w[k], vsplat(x[r * LAYOUT_BLOCK + k]), own[r][t]);
                }
            }
        }
        UNROLL
        for (int i = 0; i < n_rows * n_tiles; i++)
            sums[i / n_tiles * PANEL_TILES + first_tile + i % n_tiles] =
                own[i / n_tiles][i % n_tiles];
    }
}

__attribute__((noinline)) static void multiply_fp8(vfloat *sums, struct panel p) {
    for (size_t first = 0; first < (size_t)p.w.n_cols; first += LAYOUT_FP8_GROUP) {
        const size_t end = min_size(first + LAYOUT_FP8_GROUP, (size_t)p.w.n_cols);
        vfloat group[BAND_ROWS * PANEL_TILES];
        _Static_assert(STREAMED_ROWS == 4, "a case for each");
        switch (p.n_rows) {
        case 1: stream_fp8(group, p, first, end, 1); break;
        case 2: stream_fp8(group, p, first, end, 2); break;
        case 3: stream_fp8(group, p, first, end, 3); break;
        case 4: stream_fp8(group, p, first, end, 4); break;
        default:
            memset(group, 0, (size_t)p.n_rows * sizeof(vfloat[PANEL_TILES]));
            multiply(group, p, first, end, VALUES_FP8);
        }
        for (int t = 0; t < PANEL_TILES; t++) {
            const uint8_t *at =
                tile_of(&p.w, t) + p.w.value_bytes + first / LAYOUT_FP8_GROUP * VECTOR_BYTES;
            prefetch_scales(&p.w, at, PANEL_TILES);
            const vfloat scale = vload(at) * FP8_UNIT;
            for (int i = t; i < p.n_rows * PANEL_TILES; i += PANEL_TILES)
                sums[i] = vfma(group[i], scale, sums[i]);
        }
    }
}

void ISA(panel_floats)(vfloat *sums, struct panel p) {
    const size_t n_cols = (size_t)p.w.n_cols;
    switch (p.w.layout.values) {
    case VALUES_F32: multiply(sums, p, 0, n_cols, VALUES_F32); break;
    case VALUES_F16: multiply(sums, p, 0, n_cols, VALUES_F16); break;
    case VALUES_FP8: multiply_fp8(sums, p); break;
    default: multiply(sums, p, 0, n_cols, VALUES_BF16); break;
    }
}
