/* A panel of INT8 weights, as in panel.h, with half the multiplies. Winograd's identity
 *
 *   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
 *
 * is exact in integers. All the rows share w0 w1, and all the outputs x0 x1. It pays where a
 * processor has no dot product of bytes, and adds vectors faster than it multiplies them. */
#include "kernels/cpu/simd/panel.h"

#ifdef HAS_WORD_DOT

/* One block of one tile, with its weights unsigned and widened. */
struct widened {
    vwords even[8], odd[8];
    vint start; /* the bits of PAIRED_ORIGIN, less each w0 w1 */
    vfloat scale;
};

KERNEL void widen(struct widened *out, const struct packed *w, int tile_index, size_t block) {
    const uint8_t *tile = tile_of(w, tile_index), *values = tile + block * 8 * VECTOR_BYTES;
    const uint8_t *scales = tile + w->value_bytes + block * 2 * LANES;
    prefetch_ahead(w, tile, block * 8 * VECTOR_BYTES, 8 * VECTOR_BYTES, PANEL_TILES);
    __builtin_prefetch(scales + PANEL_TILES * w->tile_bytes);
    vint start = (vint)vsplat(PAIRED_ORIGIN);
    UNROLL
    for (int j = 0; j < 8; j++) {
        const vunsigned_words q = (vunsigned_words)((vbits)vload(values + j * VECTOR_BYTES) ^
                                                    EACH_BYTE(SIGNED_INT8 ? 128 : 0));
        out->even[j] = (vwords)(q & 255);
        out->odd[j] = (vwords)(q >> 8);
        start = vpinned(start - vdot_words(out->even[j], out->odd[j]));
    }
    out->start = start;
    out->scale = vload_f16(scales);
}

KERNEL void add_row(float *sums, const struct widened w[PANEL_TILES], const struct int8_block *x) {
    const int8_t *q = (const int8_t *)x + offsetof(struct int8_block, q);
    vint dots[PANEL_TILES];
    UNROLL
    for (int j = 0; j < 8; j++) {
        /* Reading a byte early puts the even columns in the high bytes. */
        const vwords even = high_bytes((vwords)vsplat_quad(q + 4 * j - 1));
        const vwords odd = high_bytes((vwords)vsplat_quad(q + 4 * j));
        UNROLL
        for (int t = 0; t < PANEL_TILES; t++)
            dots[t] = vpinned((j ? dots[t] : w[t].start) +
                              vdot_words(w[t].even[j] + odd, w[t].odd[j] + even));
    }
    /* The sums lie within 2^21 of the origin, so one subtraction corrects and converts them. */
    const vfloat paired = vsplat(x->paired), x_scale = vsplat(x->scale);
    UNROLL
    for (int t = 0; t < PANEL_TILES; t++)
        vstore(sums + t * LANES,
               vfma(((vfloat)dots[t] - paired) * w[t].scale, x_scale, vload(sums + t * LANES)));
}

void ISA(panel_paired)(float *sums, struct panel p) {
    if (p.w.layout.values != VALUES_INT8) {
        ISA(panel_staged)(sums, p);
        return;
    }
    for (size_t block = 0; block < (size_t)p.w.n_cols / LAYOUT_BLOCK; block++) {
        struct widened widened[PANEL_TILES];
        for (int t = 0; t < PANEL_TILES; t++) widen(&widened[t], &p.w, t, block);
        for (float *out = sums; out < sums + p.n_rows * PANEL_ROWS; out += PANEL_ROWS) {
            keep_in_memory(widened);
            add_row(out, widened, p.x++);
        }
    }
}

#endif
