/* panel_block.h: unpacking one block of one tile of integer weights.
 *
 * Each function takes a `form`, which must be a constant: the layout's values, except that
 * VALUES_IQ4 serves VALUES_ODD4 too, since they differ only in their tables. */
#ifndef KERNELS_CPU_SIMD_PANEL_BLOCK_H
#define KERNELS_CPU_SIMD_PANEL_BLOCK_H

#include "kernels/cpu/simd/panel.h"

enum { NEST_BLOCKS = LAYOUT_NEST / LAYOUT_BLOCK };

struct held {
    vint quads[8];
    const uint8_t *values; /* as they are packed */
    vfloat scale;
    vfloat second;     /* INT4 and INT5: the offset. With two groups: the second one's scale. */
    vfloat offsets[2]; /* INT2: each group's, over -32 */
};

/* A tile's scale and offset that last for several blocks: a nest's, or the whole row's. */
struct nest {
    vfloat scale, second;
};

KERNEL int stored_bits(enum layout_values form) {
    return layout_bits((struct layout){.values = form});
}

KERNEL bool has_two_groups(enum layout_values form) {
    return layout_group((struct layout){.values = form}) < LAYOUT_BLOCK;
}

/* Whether a block is one group with an offset, be it stored or the centre's. */
KERNEL bool has_block_offset(enum layout_values form) {
    return form == VALUES_INT4 || form == VALUES_INT5;
}

/* The width that vdot takes the unpacked bytes to have. */
KERNEL int dot_bits(enum layout_values form) {
    if (form == VALUES_FP4) return 5;
    return form == VALUES_IQ4 ? 8 : max_int(4, stored_bits(form));
}

/* The bytes that codes unpack to: centred like plain integers of their dot_bits. */
KERNEL vint table_of(const struct packed *w, enum layout_values form) {
    if (form != VALUES_FP4 && form != VALUES_IQ4) return vsplat_int(0);
    const uint8_t centre = form == VALUES_FP4 ? 16 : SIGNED_INT8 ? 0 : 128;
    return (vint)((vbytes)vload_table(layout_table(w->layout)) + centre);
}

/* INT8 needs no unpacking, so a copy in memory would gain nothing. */
KERNEL bool stays_in_place(bool staged, enum layout_values form) {
    return staged && form == VALUES_INT8;
}

KERNEL vint quad_of(const struct held *h, int j, bool staged, enum layout_values form) {
    return stays_in_place(staged, form) ? (vint)vload(h->values + j * VECTOR_BYTES) : h->quads[j];
}

KERNEL void unpack_quads(vint quads[8], const uint8_t *values, vint table,
                         enum layout_values form) {
    const int bits = stored_bits(form);
    UNROLL
    for (int j = 0; j < 8; j++) {
        vbits q = j < bits ? (vbits)vload(values + j * VECTOR_BYTES) : (vbits){0};
        UNROLL
        for (int i = 0; i < PACK_FIELDS; i++) {
            if (j < bits) continue;
            const struct pack_field *f = &pack_fields[bits][i];
            if (f->quad == j) q ^= (vbits)vload(values + f->vector * VECTOR_BYTES) >> f->shift;
        }
        quads[j] = (vint)(q & EACH_BYTE((1U << bits) - 1));
        if (form == VALUES_FP4 || form == VALUES_IQ4) quads[j] = vlook_up(table, quads[j]);
    }
}

/* Each of these three takes a tile's blocks in order, and returns where this one's scales were. */

KERNEL const uint8_t *unpack_nested(struct held *h, struct nest *nest, const uint8_t *scales,
                                    size_t block, enum layout_values form) {
    const bool has_offset = has_block_offset(form) || form == VALUES_INT2;
    const size_t head_bytes = (size_t)(has_offset ? 4 : 2) * LANES;
    const size_t block_bytes = (size_t)(form == VALUES_IQ4 ? 1 : 2) * LANES;
    const uint8_t *head = scales + block / NEST_BLOCKS * (head_bytes + NEST_BLOCKS * block_bytes);
    const uint8_t *factors = head + head_bytes + block % NEST_BLOCKS * block_bytes;
    if (block % NEST_BLOCKS == 0) nest->scale = vload_f16(head);
    if (block % NEST_BLOCKS == 0 && has_offset) nest->second = vload_f16(head + 2 * LANES);
    if (form == VALUES_INT2) {
        if (block % NEST_BLOCKS == 0) nest->second *= -1.0f / (32 * 16);
        UNROLL
        for (int g = 0; g < 2; g++) {
            const vint both = vload_int8(factors + g * LANES);
            *(g ? &h->second : &h->scale) = nest->scale * vfrom_int(both & 0x0f);
            h->offsets[g] = nest->second * vfrom_int(both & 0xf0);
        }
        return factors;
    }
    h->scale = nest->scale * vfrom_int(vload_int8(factors));
    if (form != VALUES_IQ4)
        h->second =
            (has_offset ? nest->second : nest->scale) * vfrom_int(vload_int8(factors + LANES));
    return factors;
}

KERNEL const uint8_t *unpack_fp8_scales(struct held *h, struct nest *nest, const uint8_t *scales,
                                        size_t block) {
    const uint8_t *at = scales + VECTOR_BYTES + block * 2 * LANES;
    if (block == 0) nest->scale = vload(scales) * FP8_UNIT;
    h->scale = nest->scale * vload_fp8(at, 0);
    h->second = nest->scale * vload_fp8(at, 1);
    return at;
}

KERNEL const uint8_t *unpack_scales(struct held *h, struct nest *nest, const uint8_t *scales,
                                    size_t block, enum layout_scaling scaling,
                                    enum layout_values form) {
    const bool always_nested = form == VALUES_INT2 || form == VALUES_INT6;
    if (always_nested || (form != VALUES_INT8 && scaling == SCALING_NESTED))
        return unpack_nested(h, nest, scales, block, form);
    if (form == VALUES_FP4) return unpack_fp8_scales(h, nest, scales, block);
    const bool stores_offset = has_block_offset(form) && scaling == SCALING_OFFSET;
    const uint8_t *at = scales + block * (stores_offset ? 4 : 2) * LANES;
    h->scale = vload_f16(at);
    if (has_block_offset(form))
        h->second = stores_offset ? vload_f16(at + 2 * LANES)
                                  : h->scale * (float)-(1 << (stored_bits(form) - 1));
    return at;
}

/* A variant that reads n_streams tiles side by side goes on with the tile that far ahead. */
KERNEL void unpack(struct held *h, struct nest *nest, const struct packed *w, vint table,
                   int tile_index, size_t block, int n_streams, bool staged,
                   enum layout_values form) {
    const uint8_t *tile = tile_of(w, tile_index);
    const int n_bytes = stored_bits(form) * VECTOR_BYTES;
    const size_t at = block * (size_t)n_bytes;
    prefetch_ahead(w, tile, at, n_bytes, n_streams);
    const uint8_t *scales =
        unpack_scales(h, nest, tile + w->value_bytes, block, w->layout.scaling, form);
    if (stays_in_place(staged, form))
        h->values = tile + at;
    else
        unpack_quads(h->quads, tile + at, table, form);
    prefetch_scales(w, scales, n_streams);
}

#endif
