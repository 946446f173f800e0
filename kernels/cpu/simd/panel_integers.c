/* A panel of integer weights, as in panel.h, multiplied byte by byte. The variants differ in what
 * stays in registers. */
#include "kernels/cpu/simd/panel.h"

enum { NEST_BLOCKS = LAYOUT_NEST / LAYOUT_BLOCK, MOST_ROWS = 4 };

/* ---- One block ---- */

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

/* A variant that reads n_streams tiles side by side goes on with the tile that far ahead. */
KERNEL void unpack(struct held *h, const struct packed *w, int tile_index, size_t block,
                   int n_streams, int bits) {
    const uint8_t *tile = tile_of(w, tile_index);
    const size_t at = block * (size_t)bits * VECTOR_BYTES;
    const enum layout_scaling scaling = bits == 8   ? SCALING_CENTRED
                                        : bits == 6 ? SCALING_NESTED
                                                    : w->layout.scaling;
    prefetch_ahead(w, tile, at, bits * VECTOR_BYTES, n_streams);
    unpack_quads(h->quads, tile + at, bits);
    const uint8_t *scales = unpack_scales(h, tile + w->value_bytes, block, bits, scaling);
    __builtin_prefetch(scales + (size_t)n_streams * w->tile_bytes);
}

/* dots[r][t] += quads first .. end - 1 of tile t times those of row r. */
KERNEL void add_dots(vint dots[MOST_ROWS][PANEL_TILES], const struct held *held, int n_tiles,
                     const struct int8_block *x, int n_rows, int first, int end, int bits) {
    const int run = min_int(dot_run(bits), end - first);
    vint partial[MOST_ROWS][PANEL_TILES];
    UNROLL
    for (int j = first; j < end; j++) {
        UNROLL
        for (int t = 0; t < n_tiles; t++) {
            UNROLL
            for (int r = 0; r < n_rows; r++) {
                if (j % run == 0) partial[r][t] = vdot_start(dots[r][t], bits);
                partial[r][t] =
                    vdot(partial[r][t], held[t].quads[j], vsplat_quad(x[r].q + 4 * j), bits);
                if (j % run == run - 1) dots[r][t] = vdot_finish(dots[r][t], partial[r][t], bits);
            }
        }
    }
}

/* Adds the products of n_tiles and n_rows to their sums. */
KERNEL void add_block(float *sums, const struct held *held, int n_tiles, const struct int8_block *x,
                      int n_rows, int bits) {
    const int n_groups = bits == 6 ? 2 : 1;
    vfloat scaled[MOST_ROWS][PANEL_TILES];
    UNROLL
    for (int g = 0; g < n_groups; g++) {
        vint dots[MOST_ROWS][PANEL_TILES];
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            const int32_t centre = bits == 6                   ? x[r].centre6[g]
                                   : bits == 8 && !SIGNED_INT8 ? x[r].centre8
                                                               : 0;
            UNROLL
            for (int t = 0; t < n_tiles; t++) dots[r][t] = vsplat_int(centre);
        }
        add_dots(dots, held, n_tiles, x, n_rows, g * 8 / n_groups, (g + 1) * 8 / n_groups, bits);
        UNROLL
        for (int r = 0; r < n_rows; r++) {
            UNROLL
            for (int t = 0; t < n_tiles; t++)
                scaled[r][t] = g == 0 ? vfrom_int(dots[r][t]) * held[t].scale
                                      : vfma(vfrom_int(dots[r][t]), held[t].second, scaled[r][t]);
        }
    }
    UNROLL
    for (int r = 0; r < n_rows; r++) {
        const vfloat x_scale = vsplat(x[r].scale), x_sum = vsplat(x[r].sum);
        UNROLL
        for (int t = 0; t < n_tiles; t++) {
            float *at = sums + r * PANEL_ROWS + t * LANES;
            const vfloat sum = vfma(scaled[r][t], x_scale, vload(at));
            vstore(at, bits < 6 ? vfma(held[t].second, x_sum, sum) : sum);
        }
    }
}

/* ---- The variants ---- */

/* Calls a kernel with the bits as a constant. */
#define WITH_BITS(kernel, p, ...)                                                                  \
    switch ((p).w.layout.values) {                                                                 \
    case VALUES_INT4: kernel(__VA_ARGS__, 4); break;                                               \
    case VALUES_INT5: kernel(__VA_ARGS__, 5); break;                                               \
    case VALUES_INT6: kernel(__VA_ARGS__, 6); break;                                               \
    default: kernel(__VA_ARGS__, 8); break;                                                        \
    }

/* Unpacks a block of n_tiles once, and passes all the rows by it, n_abreast at a time. */
KERNEL void rows_pass_by(float *sums, struct panel p, int n_tiles, int n_abreast, bool staged,
                         int bits) {
    if (bits == 6) n_abreast = max_int(1, n_abreast / 2); /* two sums a row */
    for (size_t block = 0; block < (size_t)p.w.n_cols / LAYOUT_BLOCK; block++, p.x += p.n_rows) {
        for (int first_tile = 0; first_tile < PANEL_TILES; first_tile += n_tiles) {
            struct held held[PANEL_TILES];
            UNROLL
            for (int t = 0; t < n_tiles; t++)
                unpack(&held[t], &p.w, first_tile + t, block, PANEL_TILES, bits);
            float *out = sums + first_tile * LANES;
            const struct int8_block *row = p.x, *end = p.x + p.n_rows;
            for (; end - row >= n_abreast; row += n_abreast, out += n_abreast * PANEL_ROWS) {
                if (staged) keep_in_memory(held);
                add_block(out, held, n_tiles, row, n_abreast, bits);
            }
            for (; n_abreast > 1 && row < end; row++, out += PANEL_ROWS) {
                if (staged) keep_in_memory(held);
                add_block(out, held, n_tiles, row, 1, bits);
            }
        }
    }
}

/* The weights are held in registers. */
void ISA(panel_held)(float *sums, struct panel p) {
    WITH_BITS(rows_pass_by, p, sums, p, HELD_TILES, INT8_ROWS, false)
}

/* The weights wait in the L1 cache, so that all the panel's tiles share each load of the input. */
void ISA(panel_staged)(float *sums,
                       struct panel p){WITH_BITS(rows_pass_by, p, sums, p, PANEL_TILES, 2, true)}

KERNEL void stream_tile(float *sums, struct panel p, int tile, int n_rows, int bits) {
    for (size_t block = 0; block < (size_t)p.w.n_cols / LAYOUT_BLOCK; block++, p.x += p.n_rows) {
        struct held held;
        unpack(&held, &p.w, tile, block, 1, bits);
        add_block(sums + tile * LANES, &held, 1, p.x, n_rows, bits);
    }
}

/* One tile after the other, so that memory is read in order, with a loop for each number of rows.
 * More than MOST_ROWS take further passes, and unpack again. */
void ISA(panel_streamed)(float *sums, struct panel p) {
    for (int left = p.n_rows; left > 0;
         left -= MOST_ROWS, p.x += MOST_ROWS, sums += MOST_ROWS * PANEL_ROWS) {
        for (int tile = 0; tile < PANEL_TILES; tile++) {
            UNROLL
            for (int n = 1; n <= MOST_ROWS; n++)
                if (n == min_int(left, MOST_ROWS)) WITH_BITS(stream_tile, p, sums, p, tile, n)
        }
    }
}
