/* The inner loops of every matmul: one panel of weights times one band of input rows.
 *
 * Shapes   w: [PANEL_ROWS, K] in any layout, packed as in pack.h. x: up to BAND_ROWS rows of K, as
 *          int8 blocks for integer weights and floats for the others. sums: f32 [rows, PANEL_ROWS].
 * Lanes    A lane is an output. A block of weights is unpacked into registers once, and all the
 *          rows pass by it, so one loop serves decode and prefill, and a second row costs only its
 *          multiplies. The sums wait in the L1 cache from one block to the next.
 * Bytes    The panel once. Memory-bound for a few rows, and bound by multiplies for many.
 * Order    Floats: one FMA for each column, left to right. Integers: a group's products are summed
 *          exactly, and the groups are scaled and added left to right. The number of rows plays no
 *          part. */
#include "kernels/cpu/simd/kernels.h"

enum {
    PANEL_TILES = PANEL_ROWS / LANES,
    VECTOR_BYTES = sizeof(vint),
    NEST_BLOCKS = LAYOUT_NEST / LAYOUT_BLOCK,
    PREFETCH_BYTES = 2048,
};

#define EACH_BYTE(byte) (0x01010101U * (byte))

/* Asks for the bytes that lie PREFETCH_BYTES beyond n_bytes at `at` in a tile's values. Beyond
 * their end that means the same tile of the next panel, which this thread is likely to take. */
KERNEL void prefetch_ahead(const struct packed *w, const uint8_t *tile, size_t at, int n_bytes) {
    at += PREFETCH_BYTES;
    if (at >= w->value_bytes) at += PANEL_TILES * w->tile_bytes - w->value_bytes;
    UNROLL
    for (int i = 0; i < n_bytes; i += 64) __builtin_prefetch(tile + at + i);
}

/* ---- Integer weights ---- */

/* One block of one tile, unpacked. */
struct held {
    vint quads[8];
    vfloat scale;
    vfloat second; /* INT4 and INT5: the offset. INT6: the second group's scale. */
};

/* The bits of x from `from` upwards, moved to `to` within each byte, under a mask. */
KERNEL vbits move_bits(vbits x, int from, int to, unsigned mask) {
    return (from > to ? x >> (from - to) : x << (to - from)) & EACH_BYTE(mask << to);
}

KERNEL void unpack_quads(vint quads[8], const uint8_t *values, int bits) {
    UNROLL
    for (int j = 0; j < 8; j++) {
        vbits q = (vbits)vload(values + (bits == 8 ? j : j % 4) * VECTOR_BYTES);
        if (bits < 8) q = move_bits(q, 4 * (j / 4), 0, 15);
        if (bits == 5) q |= move_bits((vbits)vload(values + 4 * VECTOR_BYTES), j, 4, 1);
        if (bits == 6)
            q |= move_bits((vbits)vload(values + (4 + j / 4) * VECTOR_BYTES), 2 * (j % 4), 4, 3);
        quads[j] = (vint)q;
    }
}

/* Returns where the block's scales were. */
KERNEL const uint8_t *unpack_scales(struct held *h, const uint8_t *scales, size_t block, int bits,
                                    enum layout_scaling scaling) {
    if (scaling == SCALING_NESTED) {
        const size_t head_bytes = (size_t)(bits == 6 ? 2 : 4) * LANES;
        const uint8_t *nest = scales + block / NEST_BLOCKS * (head_bytes + NEST_BLOCKS * 2 * LANES);
        const uint8_t *factors = nest + head_bytes + block % NEST_BLOCKS * 2 * LANES;
        h->scale = vload_f16(nest) * vfrom_int(vload_int8(factors));
        h->second =
            vload_f16(bits == 6 ? nest : nest + 2 * LANES) * vfrom_int(vload_int8(factors + LANES));
        return factors;
    }
    const uint8_t *at = scales + block * (scaling == SCALING_OFFSET ? 4 : 2) * LANES;
    h->scale = vload_f16(at);
    h->second = scaling == SCALING_OFFSET ? vload_f16(at + 2 * LANES)
                                          : h->scale * (float)-(1 << (bits - 1));
    return at;
}

/* dots[r][t] += quads first .. end - 1 of tile t times those of row r. */
KERNEL void add_dots(vint dots[INT8_ROWS][HELD_TILES], const struct held held[HELD_TILES],
                     const struct int8_block *x, int n_rows, int first, int end, int bits) {
    const int run = min_int(dot_run(bits), end - first);
    vint partial[INT8_ROWS][HELD_TILES];
    UNROLL
    for (int j = first; j < end; j++) {
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            const vint quad = vsplat_quad(x[r].q + 4 * j);
            UNROLL
            for (int t = 0; t < HELD_TILES; t++) {
                if (j % run == 0) partial[r][t] = vdot_start(dots[r][t], bits);
                partial[r][t] = vdot(partial[r][t], held[t].quads[j], quad, bits);
                if (j % run == run - 1) dots[r][t] = vdot_finish(dots[r][t], partial[r][t], bits);
            }
        }
    }
}

KERNEL void integer_rows(float *sums, const struct held held[HELD_TILES],
                         const struct int8_block *x, int n_rows, int bits) {
    const int n_groups = bits == 6 ? 2 : 1;
    vfloat scaled[INT8_ROWS][HELD_TILES];
    UNROLL
    for (int g = 0; g < n_groups; g++) {
        vint dots[INT8_ROWS][HELD_TILES];
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            const int32_t centre = bits == 6                   ? x[r].centre6[g]
                                   : bits == 8 && !SIGNED_INT8 ? x[r].centre8
                                                               : 0;
            UNROLL
            for (int t = 0; t < HELD_TILES; t++) dots[r][t] = vsplat_int(centre);
        }
        add_dots(dots, held, x, n_rows, g * 8 / n_groups, (g + 1) * 8 / n_groups, bits);
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            UNROLL
            for (int t = 0; t < HELD_TILES; t++)
                scaled[r][t] = g == 0 ? vfrom_int(dots[r][t]) * held[t].scale
                                      : vfma(vfrom_int(dots[r][t]), held[t].second, scaled[r][t]);
        }
    }
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        const vfloat x_scale = vsplat(x[r].scale), x_sum = vsplat(x[r].sum);
        UNROLL
        for (int t = 0; t < HELD_TILES; t++) {
            float *at = sums + r * PANEL_ROWS + t * LANES;
            const vfloat sum = vfma(scaled[r][t], x_scale, vload(at));
            vstore(at, bits < 6 ? vfma(held[t].second, x_sum, sum) : sum);
        }
    }
}

KERNEL void integer_panel(float *sums, const struct packed *packed, const uint8_t *tiles,
                          const struct int8_block *x, int n_rows, int bits,
                          enum layout_scaling scaling) {
    const struct packed w = *packed; /* a copy, which the stores cannot alias */
    const int n_side_by_side = bits == 6 ? INT8_ROWS / 2 : INT8_ROWS; /* two sums a row */
    for (size_t block = 0; block < (size_t)w.n_cols / LAYOUT_BLOCK; block++, x += n_rows) {
        for (int first_tile = 0; first_tile < PANEL_TILES; first_tile += HELD_TILES) {
            struct held held[HELD_TILES];
            UNROLL
            for (int t = 0; t < HELD_TILES; t++) {
                const uint8_t *tile = tiles + (size_t)(first_tile + t) * w.tile_bytes;
                const size_t at = block * (size_t)bits * VECTOR_BYTES;
                prefetch_ahead(&w, tile, at, bits * VECTOR_BYTES);
                unpack_quads(held[t].quads, tile + at, bits);
                const uint8_t *scales =
                    unpack_scales(&held[t], tile + w.value_bytes, block, bits, scaling);
                __builtin_prefetch(scales + PANEL_TILES * w.tile_bytes);
            }
            float *out = sums + first_tile * LANES;
            const struct int8_block *row = x, *end = x + n_rows;
            for (; end - row >= n_side_by_side;
                 row += n_side_by_side, out += n_side_by_side * PANEL_ROWS)
                integer_rows(out, held, row, n_side_by_side, bits);
            for (; row < end; row++, out += PANEL_ROWS) integer_rows(out, held, row, 1, bits);
        }
    }
}

/* ---- Float weights ---- */

KERNEL vfloat load_column(const uint8_t *step, int k, enum layout_values values) {
    if (values == VALUES_F32) return vload(step + k * VECTOR_BYTES);
    if (values == VALUES_F16) return vload_f16(step + k * VECTOR_BYTES / 2);
    const vbits pair = (vbits)vload(step + k / 2 * VECTOR_BYTES);
    return (vfloat)(k % 2 ? pair & 0xffff0000 : pair << 16);
}

KERNEL void float_panel(float *sums, const struct packed *packed, const uint8_t *tiles,
                        const struct float_block *x, int n_rows, enum layout_values values) {
    const struct packed w = *packed;
    const int step_bytes = HELD_STEPS * VECTOR_BYTES / (values == VALUES_F32 ? 1 : 2);
    for (size_t column = 0; column < (size_t)w.n_cols; column += HELD_STEPS) {
        const float *factors = x[column / LAYOUT_BLOCK * (size_t)n_rows].x + column % LAYOUT_BLOCK;
        for (int first_tile = 0; first_tile < PANEL_TILES; first_tile += HELD_TILES) {
            vfloat held[HELD_STEPS][HELD_TILES];
            UNROLL
            for (int t = 0; t < HELD_TILES; t++) {
                const uint8_t *tile = tiles + (size_t)(first_tile + t) * w.tile_bytes;
                const size_t at = column / HELD_STEPS * (size_t)step_bytes;
                prefetch_ahead(&w, tile, at, step_bytes);
                UNROLL
                for (int k = 0; k < HELD_STEPS; k++) held[k][t] = load_column(tile + at, k, values);
            }
            multiply_rows(sums + first_tile * LANES, PANEL_ROWS, held, factors, LAYOUT_BLOCK,
                          n_rows);
        }
    }
}

void ISA(panel_multiply)(float sums[][PANEL_ROWS], const struct packed *w, int panel,
                         const struct input *x, int n_rows, int first_row) {
    const uint8_t *tiles = w->data + (size_t)panel * PANEL_TILES * w->tile_bytes;
    const size_t at = input_index(x, n_rows, first_row, 0);
    const int n = min_int(BAND_ROWS, n_rows - first_row);
    float *out = memset(sums, 0, (size_t)n * sizeof sums[0]);
    switch (w->layout.values) {
    case VALUES_F32: float_panel(out, w, tiles, x->floats + at, n, VALUES_F32); break;
    case VALUES_F16: float_panel(out, w, tiles, x->floats + at, n, VALUES_F16); break;
    case VALUES_BF16: float_panel(out, w, tiles, x->floats + at, n, VALUES_BF16); break;
    case VALUES_INT4: integer_panel(out, w, tiles, x->int8 + at, n, 4, w->layout.scaling); break;
    case VALUES_INT5: integer_panel(out, w, tiles, x->int8 + at, n, 5, w->layout.scaling); break;
    case VALUES_INT6: integer_panel(out, w, tiles, x->int8 + at, n, 6, SCALING_NESTED); break;
    case VALUES_INT8: integer_panel(out, w, tiles, x->int8 + at, n, 8, SCALING_CENTRED); break;
    }
}
