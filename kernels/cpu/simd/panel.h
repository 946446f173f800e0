/* panel.h: the inner loops of every matmul, each of them one panel of weights times one band of
 * input rows.
 *
 * Shapes   w: [PANEL_ROWS, K] in any layout, packed as in pack.h. x: up to BAND_ROWS rows of K, as
 *          int8 blocks for integer weights and floats for the others. sums: f32 [rows, PANEL_ROWS].
 * Lanes    A lane is an output.
 * Bytes    The panel once. Memory-bound for a few rows, and bound by multiplies for many.
 * Order    Floats: one FMA for each column, left to right; for FP8, within each group. Integers: a
 *          group's products are summed exactly. The groups are scaled and added left to right.
 *          Neither the number of rows nor the variant plays a part. */
#ifndef KERNELS_CPU_SIMD_PANEL_H
#define KERNELS_CPU_SIMD_PANEL_H

#include "kernels/cpu/simd/kernels.h"

enum { PANEL_TILES = PANEL_ROWS / LANES, VECTOR_BYTES = sizeof(vint), PREFETCH_BYTES = 4096 };

struct panel {
    struct packed w; /* whose data starts at this panel */
    int n_rows;
    const struct int8_block *x; /* [K / LAYOUT_BLOCK, n_rows] */
    const struct float_block *floats;
};

/* `sums` start as zeros. The panel comes as a copy, which the stores cannot alias. */
typedef void panel_fn(vfloat *sums, struct panel p);

panel_fn ISA(panel_floats);
panel_fn ISA(panel_held), ISA(panel_staged), ISA(panel_tall), ISA(panel_streamed),
    ISA(panel_paired);

/* In a step of n_rows: the loop for w's integer segments, and the size of a task. */
panel_fn *ISA(panel_choose)(const struct matrix *w, int n_rows);
struct blocking ISA(blocking_choose)(const struct matrix *w, int n_rows);

/* Whether its integers need all 8 bits, or are treated as if they did. */
KERNEL bool unpacks_to_bytes(struct layout l) {
    return l.values == VALUES_INT8 || l.values == VALUES_IQ4 || l.values == VALUES_ODD4;
}

/* sums = the products of one of a segment's panels with the band of x that starts at first_row. */
KERNEL void multiply_panel(float sums[][PANEL_ROWS], const struct segment *s, int panel,
                           const struct input *x, int n_rows, int first_row, panel_fn *variant) {
    const size_t at = input_index(x, n_rows, first_row, 0);
    struct panel p = {.w = *(struct packed *)s->data,
                      .n_rows = min_int(BAND_ROWS, n_rows - first_row)};
    p.w.data += (size_t)panel * PANEL_TILES * p.w.tile_bytes;
    memset(sums, 0, (size_t)p.n_rows * sizeof sums[0]);
    if (layout_is_integer(s->layout)) {
        p.x = x->int8 + at;
        variant((vfloat *)sums, p);
    } else {
        p.floats = x->floats + at;
        ISA(panel_floats)((vfloat *)sums, p);
    }
}

/* block = silu(gate) * up, for one row of two panels' sums. */
KERNEL void swiglu_block(vfloat block[BLOCK_VECTORS], const float *gate, const float *up) {
    _Static_assert((int)PANEL_ROWS == (int)LAYOUT_BLOCK, "a panel's outputs are rounded together");
    load_block(block, gate);
    vsilu_each(block);
    UNROLL
    for (int i = 0; i < BLOCK_VECTORS; i++) block[i] *= vload(up + i * LANES);
}

KERNEL const uint8_t *tile_of(const struct packed *w, int tile) {
    return w->data + (size_t)tile * w->tile_bytes;
}

/* Asks for bytes that lie ahead of n_bytes at `at` in a tile's values, where n_tiles are read side
 * by side. Beyond the values' end that means the tile that is read next, n_tiles further on. */
KERNEL void prefetch_ahead(const struct packed *w, const uint8_t *tile, size_t at, int n_bytes,
                           int n_tiles) {
    at += (size_t)(PREFETCH_BYTES / n_tiles);
    if (at >= w->value_bytes) at += (size_t)n_tiles * w->tile_bytes - w->value_bytes;
    UNROLL
    for (int i = 0; i < n_bytes; i += 64) __builtin_prefetch(tile + at + i);
}

/* The same for a block's scales, whose counterparts lie n_tiles further on. */
KERNEL void prefetch_scales(const struct packed *w, const uint8_t *scales, int n_tiles) {
    __builtin_prefetch(scales + (size_t)n_tiles * w->tile_bytes);
}

/* sum + a block's exact product, scaled. Every variant must round here alike. */
KERNEL vfloat add_scaled(vfloat sum, vfloat dot, vfloat w_scale, vfloat x_scale) {
    return vfma(dot, w_scale * x_scale, sum);
}

#endif
