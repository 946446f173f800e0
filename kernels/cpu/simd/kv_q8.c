/* Tiles of KV_Q8_0 keys and values: writing a position, and attention's two products.
 *
 * Shapes   As in kv.h. Either product takes a tile in squares of 32 by 32 integers, each with one
 *          scale for each position.
 * Threads  The caller's. Lanes are positions for the scores, and dimensions for the output.
 * Bytes    34 * head_size for a tile's keys, and as many for its values.
 * Order    A score: FMAs over a group's dimensions in order, from zero, and then one FMA by the
 *          group's scale. An output: FMAs over the positions in order, by weight times scale. So no
 *          integer is itself multiplied by a scale. */
#include "base/half.h"
#include "kernels/cpu/simd/kv.h"

enum {
    SIDE = KV_TILE,
    SIDE_VECTORS = SIDE / LANES,
    MOST_ROWS = 12 / SIDE_VECTORS, /* whose sums stay in registers */
};
_Static_assert(SIDE == (int)KV_GROUP, "a group of a tile must be square");

/* For a tile's keys or its values: each position's scale for the group that starts at d. */
KERNEL uint16_t *scales_of(void *integers, int head_size, int d) {
    return (uint16_t *)integers + SIDE / 2 * head_size + d;
}

/* ---- Writing ---- */

/* As kv_type.h describes. Returns the scale. */
static uint16_t round_group(int8_t *q, const float *x) {
    vfloat magnitude = vzero(), nan_if_any = vzero();
    for (int i = 0; i < KV_GROUP; i += LANES) {
        magnitude = vmax(magnitude, vabs(vload(x + i)));
        nan_if_any = vfma(vload(x + i), vzero(), nan_if_any);
    }
    const float exact = vlargest(magnitude) / 127;
    const uint16_t scale =
        f16_from_float((exact < KV_MAX_SCALE ? exact : KV_MAX_SCALE) + vsum(nan_if_any));
    const float inverse = scale ? 1 / float_from_f16(scale) : 0;
    for (int i = 0; i < KV_GROUP; i += LANES)
        vstore_int8(q + i, vround(vmin(vmax(vload(x + i) * inverse, vsplat(-127)), vsplat(127))));
    return scale;
}

void ISA(kv_q8_write)(struct kv_tile tile, int slot, const float *key, const float *value,
                      int head_size) {
    int8_t *keys = tile.keys, *values = (int8_t *)tile.values + slot * head_size, q[KV_GROUP];
    for (int d = 0; d < head_size; d += KV_GROUP) {
        scales_of(keys, head_size, d)[slot] = round_group(q, key + d);
        for (int i = 0; i < KV_GROUP; i++) keys[(d + i) * KV_TILE + slot] = q[i];
        scales_of(tile.values, head_size, d)[slot] = round_group(values + d, value + d);
    }
}

/* ---- Multiplying ---- */

struct square {
    const int8_t *integers;
    int stride, n_lines;
    const uint16_t *scales;
    const char *next;    /* a square's worth of bytes that will be wanted soon */
    const float *floats; /* the integers, [n_lines, SIDE], if they have been converted */
};

KERNEL vfloat convert(const struct square *s, int line, int v) {
    if (v == 0) __builtin_prefetch(s->next + line * (SIDE + 2), 0, 2);
    return vfrom_int(vload_int8(s->integers + line * s->stride + v * LANES));
}

/* sums[r] += x[r][0] * line 0 + x[r][1] * line 1 + ..., one FMA after the other. */
KERNEL void multiply(vfloat sums[MOST_ROWS][SIDE_VECTORS], const struct square *s, const float *x,
                     int x_stride, int n_rows) {
    for (int k = 0; k < s->n_lines; k++) {
        UNROLL
        for (int v = 0; v < SIDE_VECTORS; v++) {
            const vfloat w = s->floats ? vload(s->floats + k * SIDE + v * LANES) : convert(s, k, v);
            UNROLL
            for (int r = 0; r < n_rows; r++)
                sums[r][v] = vfma(w, vsplat(x[r * x_stride + k]), sums[r][v]);
        }
    }
}

KERNEL void score_rows(float *scores, const float *queries, const struct square *s, int n_rows) {
    vfloat sums[MOST_ROWS][SIDE_VECTORS];
    UNROLL
    for (int i = 0; i < n_rows * SIDE_VECTORS; i++)
        sums[i / SIDE_VECTORS][i % SIDE_VECTORS] = vzero();
    multiply(sums, s, queries, KV_STRIDE, n_rows);
    UNROLL
    for (int i = 0; i < n_rows * SIDE_VECTORS; i++) {
        const int r = i / SIDE_VECTORS, v = i % SIDE_VECTORS;
        float *score = scores + r * KV_STRIDE + v * LANES;
        vstore(score, vfma(sums[r][v], vload_f16(s->scales + v * LANES), vload(score)));
    }
}

KERNEL void add_rows(float *out, const float *weights, const struct square *s, int n_rows) {
    vfloat sums[MOST_ROWS][SIDE_VECTORS];
    float scaled[MOST_ROWS * SIDE];
    UNROLL
    for (int i = 0; i < n_rows * SIDE_VECTORS; i++) {
        const int r = i / SIDE_VECTORS, v = i % SIDE_VECTORS, at = r * KV_STRIDE + v * LANES;
        vstore(scaled + i * LANES, vload(weights + at) * vload_f16(s->scales + v * LANES));
        sums[r][v] = vload(out + at);
    }
    multiply(sums, s, scaled, SIDE, n_rows);
    UNROLL
    for (int i = 0; i < n_rows * SIDE_VECTORS; i++) {
        const int r = i / SIDE_VECTORS, v = i % SIDE_VECTORS;
        vstore(out + r * KV_STRIDE + v * LANES, sums[r][v]);
    }
}

enum product { SCORES, OUTPUTS };

/* The loops are compiled for each number of rows. */
KERNEL void take_rows(enum product product, float *y, const float *x, struct square s, int n_rows) {
    for (int first = 0; first < n_rows; first += MOST_ROWS) {
        const int at = first * KV_STRIDE;
        UNROLL
        for (int n = 1; n <= MOST_ROWS; n++) {
            if (n != min_int(MOST_ROWS, n_rows - first)) continue;
            if (product == SCORES)
                score_rows(y + at, x + at, &s, n);
            else
                add_rows(y + at, x + at, &s, n);
        }
    }
}

/* A few rows convert the integers as they go. More of them share one conversion. */
KERNEL void take_square(enum product product, float *y, const float *x, struct square s,
                        int n_rows) {
    if (n_rows <= 2 * MOST_ROWS) {
        take_rows(product, y, x, s, n_rows);
        return;
    }
    _Alignas(vfloat) float floats[SIDE * SIDE];
    for (int k = 0; k < s.n_lines; k++) {
        UNROLL
        for (int v = 0; v < SIDE_VECTORS; v++)
            vstore(floats + k * SIDE + v * LANES, convert(&s, k, v));
    }
    s.floats = floats;
    take_rows(product, y, x, s, n_rows);
}

void ISA(kv_q8_score)(float *scores, const float *queries, int n_queries, void *keys,
                      const char *next, int head_size) {
    for (int i = 0; i < n_queries; i++) memset(scores + i * KV_STRIDE, 0, SIDE * sizeof *scores);
    for (int d = 0; d < head_size; d += SIDE) {
        const struct square s = {
            (int8_t *)keys + d * SIDE, SIDE, SIDE, scales_of(keys, head_size, d),
            next + d * (SIDE + 2),     NULL};
        take_square(SCORES, scores, queries + d, s, n_queries);
    }
}

void ISA(kv_q8_add)(float *out, const float *weights, int n_queries, void *values, int n_positions,
                    const char *next, int head_size) {
    for (int d = 0; d < head_size; d += SIDE) {
        const struct square s = {(int8_t *)values + d,  head_size,
                                 n_positions,           scales_of(values, head_size, d),
                                 next + d * (SIDE + 2), NULL};
        take_square(OUTPUTS, out + d, weights, s, n_queries);
    }
}
