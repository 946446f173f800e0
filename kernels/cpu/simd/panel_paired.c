/* A panel of weights that unpack to whole bytes, as in panel.h, with half the multiplies.
 * Winograd's identity
 *
 *   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
 *
 * is exact in integers. All the rows share w0 w1, and all the outputs x0 x1. It pays where a
 * processor has no dot product of bytes, and adds vectors faster than it multiplies them. */
#include "kernels/cpu/simd/panel_block.h"

#ifdef HAS_WORD_DOT

enum { RUN_BLOCKS = 4 }; /* that wait, widened, in the L1 cache while the rows pass by */

/* One block of one tile, with its weights unsigned and widened. */
struct widened {
    vwords even[8], odd[8];
    vint start; /* the bits of PAIRED_ORIGIN, less each w0 w1 */
    vfloat scale;
};

KERNEL void widen(struct widened *out, const struct held *h, enum layout_values form) {
    vint start = (vint)vsplat(PAIRED_ORIGIN);
    UNROLL
    for (int j = 0; j < 8; j++) {
        const vunsigned_words q =
            (vunsigned_words)((vbits)quad_of(h, j, true, form) ^ EACH_BYTE(SIGNED_INT8 ? 128 : 0));
        out->even[j] = (vwords)(q & 255);
        out->odd[j] = (vwords)(q >> 8);
        start = vpinned(start - vdot_words(out->even[j], out->odd[j]));
    }
    out->start = start;
    out->scale = h->scale;
}

/* One block of one row, widened likewise. */
struct widened_row {
    vwords even, odd;
};

KERNEL void add_block(vfloat *sums, const struct widened w[PANEL_TILES],
                      const struct widened_row *row, const struct int8_block *x) {
    vint dots[PANEL_TILES];
    UNROLL
    for (int j = 0; j < 8; j++) {
        const vwords even = (vwords)vsplat_quad((const int8_t *)&row->even + 4 * j);
        const vwords odd = (vwords)vsplat_quad((const int8_t *)&row->odd + 4 * j);
        UNROLL
        for (int t = 0; t < PANEL_TILES; t++)
            dots[t] = vpinned((j ? dots[t] : w[t].start) +
                              vdot_words(w[t].even[j] + odd, w[t].odd[j] + even));
    }
    /* The sums lie within 2^21 of the origin, so one subtraction corrects and converts them. */
    const vfloat paired = vsplat(x->paired), x_scale = vsplat(x->scale);
    UNROLL
    for (int t = 0; t < PANEL_TILES; t++)
        sums[t] = add_scaled(sums[t], (vfloat)dots[t] - paired, w[t].scale, x_scale);
}

/* `x` is a row's first block, and its next ones lie x_stride apart. */
KERNEL void add_row(vfloat *sums, struct widened w[][PANEL_TILES], const struct int8_block *x,
                    int x_stride, int n_blocks) {
    struct widened_row row[RUN_BLOCKS];
    for (int b = 0; b < n_blocks; b++)
        row[b] = (struct widened_row){even_bytes(x[b * x_stride].q), odd_bytes(x[b * x_stride].q)};
    vfloat own[PANEL_TILES];
    UNROLL
    for (int t = 0; t < PANEL_TILES; t++) own[t] = sums[t];
    NO_UNROLL
    for (int b = 0; b < n_blocks; b++) add_block(own, w[b], &row[b], &x[b * x_stride]);
    UNROLL
    for (int t = 0; t < PANEL_TILES; t++) sums[t] = own[t];
}

KERNEL void multiply(vfloat *sums, struct panel p, enum layout_values form) {
    const vint table = table_of(&p.w, form);
    struct nest nests[PANEL_TILES] = {0};
    for (int first = 0; first < p.w.n_cols / LAYOUT_BLOCK; first += RUN_BLOCKS) {
        const int n_blocks = min_int(RUN_BLOCKS, p.w.n_cols / LAYOUT_BLOCK - first);
        struct widened widened[RUN_BLOCKS][PANEL_TILES];
        NO_UNROLL
        for (int i = 0; i < n_blocks * PANEL_TILES; i++) {
            const int t = i % PANEL_TILES;
            struct held held;
            unpack(&held, &nests[t], &p.w, table, t, (size_t)first + (size_t)i / PANEL_TILES,
                   PANEL_TILES, true, form);
            widen(&widened[i / PANEL_TILES][t], &held, form);
        }
        for (int r = 0; r < p.n_rows; r++)
            add_row(sums + r * PANEL_TILES, widened, p.x + first * p.n_rows + r, p.n_rows,
                    n_blocks);
    }
}

void ISA(panel_paired)(vfloat *sums, struct panel p) {
    if (p.w.layout.values == VALUES_INT8)
        multiply(sums, p, VALUES_INT8);
    else if (unpacks_to_bytes(p.w.layout))
        multiply(sums, p, VALUES_IQ4);
    else
        ISA(panel_staged)(sums, p);
}

#endif
