#include "kernels/cpu/pack.h"

#include "base/util.h"

#include <string.h>

enum direction { PACK, UNPACK };

struct packed packed_describe(struct pack_style style, struct layout l, int n_rows, int n_cols) {
    struct packed p = {.style = style, .layout = l, .n_rows = n_rows, .n_cols = n_cols};
    p.value_bytes = (size_t)style.n_lanes * layout_value_bytes(l, n_cols);
    p.tile_bytes =
        round_up_size(p.value_bytes + (size_t)style.n_lanes * layout_scaling_bytes(l, n_cols), 64);
    return p;
}

size_t packed_bytes(const struct packed *p) {
    return (size_t)(round_up(p->n_rows, PANEL_ROWS) / p->style.n_lanes) * p->tile_bytes;
}

/* A walk along one row's lane through the vectors of its tile. */
struct cursor {
    uint8_t *vector;
    size_t lane, n_lanes;
    enum direction direction;
};

static inline void transfer(struct cursor *c, void *item, size_t item_bytes) {
    uint8_t *slot = c->vector + c->lane * item_bytes;
    if (c->direction == PACK)
        memcpy(slot, item, item_bytes);
    else
        memcpy(item, slot, item_bytes);
    c->vector += c->n_lanes * item_bytes;
}

static inline uint32_t quad_of(const uint32_t words[8], int quad, int bits) {
    uint32_t q = quad < bits ? words[quad] : 0;
    for (int i = 0; i < PACK_FIELDS && quad >= bits; i++) {
        const struct pack_field *f = &pack_fields[bits][i];
        if (f->quad == quad) q ^= words[f->vector] >> f->shift;
    }
    return q & EACH_BYTE((1U << bits) - 1);
}

static inline void squeeze(uint32_t words[8], const uint32_t quads[8], int bits) {
    for (int j = 0; j < bits; j++) words[j] = quads[j];
    for (int i = 0; i < PACK_FIELDS; i++) {
        const struct pack_field *f = &pack_fields[bits][i];
        const uint32_t wrong = quad_of(words, f->quad, bits) ^ quads[f->quad];
        words[f->vector] ^= (wrong & EACH_BYTE(f->supplies)) << f->shift;
    }
}

static inline void transfer_integers(struct cursor *c, const struct packed *p, uint8_t *q) {
    const int bits = layout_bits(p->layout);
    const uint32_t flip = p->style.signed_int8 ? EACH_BYTE(128) : 0;
    for (int first = 0; first < p->n_cols; first += LAYOUT_BLOCK) {
        uint32_t quads[8], words[8] = {0};
        if (c->direction == PACK) {
            memcpy(quads, q + first, sizeof quads);
            for (int j = 0; j < 8 && bits == 8; j++) words[j] = quads[j] ^ flip;
            if (bits == 2) squeeze(words, quads, 2); /* as constants, so that the loops fold */
            if (bits == 4) squeeze(words, quads, 4);
            if (bits == 5) squeeze(words, quads, 5);
            if (bits == 6) squeeze(words, quads, 6);
        }
        for (int j = 0; j < bits; j++) transfer(c, &words[j], sizeof words[j]);
        if (c->direction == UNPACK) {
            for (int j = 0; j < 8; j++)
                quads[j] = bits == 8 ? words[j] ^ flip : quad_of(words, j, bits);
            memcpy(q + first, quads, sizeof quads);
        }
    }
}

static inline void transfer_nibbles(struct cursor *c, int8_t *low, int8_t *high) {
    uint8_t both = c->direction == PACK ? (uint8_t)(*low | *high << 4) : 0;
    transfer(c, &both, 1);
    if (c->direction == UNPACK) *low = (int8_t)(both & 15), *high = (int8_t)(both >> 4);
}

static inline void transfer_f16_scales(struct cursor *c, const struct packed *p,
                                       const struct weight_row *row) {
    const bool nested = p->layout.scaling == SCALING_NESTED;
    const bool has_offset = !layout_is_centred(p->layout);
    const int group = layout_group(p->layout), n_factors = nested ? LAYOUT_NEST / group : 0;
    for (int i = 0; i < p->n_cols / (nested ? LAYOUT_NEST : group); i++) {
        transfer(c, &row->scale[i], sizeof(uint16_t));
        if (has_offset) transfer(c, &row->offset[i], sizeof(uint16_t));
        for (int g = i * n_factors; g < (i + 1) * n_factors; g++) {
            if (p->layout.values == VALUES_INT2) {
                transfer_nibbles(c, &row->scale_factor[g], &row->offset_factor[g]);
                continue;
            }
            transfer(c, &row->scale_factor[g], 1);
            if (has_offset) transfer(c, &row->offset_factor[g], 1);
        }
    }
}

static inline void transfer_scales(struct cursor *c, const struct packed *p,
                                   const struct weight_row *row) {
    const int n_groups = layout_n_groups(p->layout, p->n_cols);
    if (p->layout.scaling == SCALING_F32) {
        for (int g = 0; g < n_groups; g++) transfer(c, &row->f32_scale[g], sizeof(float));
    } else if (p->layout.scaling == SCALING_FP8) {
        transfer(c, row->f32_scale, sizeof(float));
        for (int g = 0; g < n_groups; g += 2) transfer(c, &row->scale_factor[g], 2);
    } else if (p->layout.scaling != SCALING_NONE) {
        transfer_f16_scales(c, p, row);
    }
}

/* Both directions are one walk, so that they cannot disagree. */
__attribute__((always_inline)) static inline void
transfer_row(const struct packed *p, int row, const struct weight_row *plain, enum direction way) {
    const size_t n_lanes = (size_t)p->style.n_lanes;
    struct cursor c = {p->data + (size_t)row / n_lanes * p->tile_bytes, (size_t)row % n_lanes,
                       n_lanes, way};
    uint8_t *values = plain->values, *end = values + layout_value_bytes(p->layout, p->n_cols);
    if (layout_is_integer(p->layout)) {
        transfer_integers(&c, p, values);
    } else if (p->layout.values == VALUES_F16 || p->layout.values == VALUES_FP8) {
        for (; values < end; values += 2) transfer(&c, values, 2);
    } else {
        for (; values < end; values += 4) transfer(&c, values, 4);
    }
    transfer_scales(&c, p, plain);
}

void packed_write_row(const struct packed *p, int row, const struct weight_row *in) {
    transfer_row(p, row, in, PACK);
}

void packed_read_row(const struct packed *p, int row, const struct weight_row *out) {
    transfer_row(p, row, out, UNPACK);
}
