/* Attention's two products, each with one tile of the cache.
 *
 * Shapes   As in kv.h. Either product takes a tile in squares of 32 lines of 32 numbers. Under
 *          KV_Q8_0, a square has one scale for each position.
 * Threads  The caller's. Lanes are positions for the scores, and dimensions for the output.
 * Bytes    The tile's keys or its values, once.
 * Order    A score: FMAs over the dimensions in order. An output: FMAs over the positions in order.
 *          Under KV_Q8_0 no integer is itself multiplied by a scale: a score sums each group from
 *          zero and adds it with one FMA by the scale, and an output takes weight times scale. */
#include "kernels/cpu/simd/kv.h"

enum { SIDE = KV_TILE, STRIP_VECTORS = 2, STRIP = STRIP_VECTORS * LANES, MOST_ROWS = 6 };
_Static_assert(SIDE == (int)KV_GROUP, "a group of a tile must be square");

struct square {
    const void *numbers;
    int stride, n_lines;
    const char *next; /* a square's worth of bytes that will be wanted soon */
};

/* y[r] += x[r][0] * line 0 + x[r][1] * line 1 + ... Rows of both are KV_STRIDE apart. */
struct product {
    float *y;
    const float *x;
    const uint16_t *y_scales; /* if not NULL, what is added is multiplied by these */
    const uint16_t *x_scales; /* if not NULL, each row of x is */
};

KERNEL vfloat convert(const struct square *s, enum kv_type type, int line, int column) {
    const int at = line * s->stride + column;
    if (type == KV_F32) return vload((const float *)s->numbers + at);
    if (type == KV_F16) return vload_f16((const uint16_t *)s->numbers + at);
    return vfrom_int(vload_int8((const int8_t *)s->numbers + at));
}

KERNEL void fetch_next(const struct square *s, enum kv_type type, int line) {
    if (type != KV_F32) __builtin_prefetch(s->next + line * KV_BYTES(type, SIDE), 0, 2);
}

/* The sums of STRIP columns and n_rows stay in registers from the first line to the last. */
KERNEL void take_strip(struct product p, int x_stride, const struct square *s, enum kv_type type,
                       int column, int n_rows) {
    vfloat sums[MOST_ROWS][STRIP_VECTORS];
    UNROLL
    for (int i = 0; i < n_rows * STRIP_VECTORS; i++) {
        const int r = i / STRIP_VECTORS, v = i % STRIP_VECTORS;
        sums[r][v] = p.y_scales ? vzero() : vload(p.y + r * KV_STRIDE + column + v * LANES);
    }
    for (int k = 0; k < s->n_lines; k++) {
        if (column == 0) fetch_next(s, type, k);
        vfloat w[STRIP_VECTORS];
        UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) w[v] = convert(s, type, k, column + v * LANES);
        UNROLL
        for (int i = 0; i < n_rows * STRIP_VECTORS; i++) {
            const int r = i / STRIP_VECTORS, v = i % STRIP_VECTORS;
            sums[r][v] = vfma(w[v], vsplat(p.x[r * x_stride + k]), sums[r][v]);
        }
    }
    UNROLL
    for (int i = 0; i < n_rows * STRIP_VECTORS; i++) {
        const int r = i / STRIP_VECTORS, v = i % STRIP_VECTORS, at = column + v * LANES;
        float *y = p.y + r * KV_STRIDE + at;
        vstore(y, p.y_scales ? vfma(sums[r][v], vload_f16(p.y_scales + at), vload(y)) : sums[r][v]);
    }
}

KERNEL void take_rows(struct product p, const struct square *s, enum kv_type type, int n_rows) {
    float scaled[MOST_ROWS * SIDE];
    if (p.x_scales) {
        for (int i = 0; i < n_rows * SIDE; i += LANES)
            vstore(scaled + i,
                   vload(p.x + i / SIDE * KV_STRIDE + i % SIDE) * vload_f16(p.x_scales + i % SIDE));
        p.x = scaled;
    }
    for (int column = 0; column < SIDE; column += STRIP)
        take_strip(p, p.x_scales ? SIDE : KV_STRIDE, s, type, column, n_rows);
}

/* The loops are compiled for each number of rows. */
KERNEL void take_all_rows(struct product p, const struct square *s, enum kv_type type, int n_rows) {
    for (; n_rows > 0;
         n_rows -= MOST_ROWS, p.y += MOST_ROWS * KV_STRIDE, p.x += MOST_ROWS * KV_STRIDE) {
        UNROLL
        for (int n = 1; n <= MOST_ROWS; n++)
            if (n == min_int(MOST_ROWS, n_rows)) take_rows(p, s, type, n);
    }
}

/* A few rows convert the numbers as they go. More of them share one conversion. */
KERNEL void take_square(struct product p, struct square s, enum kv_type type, int n_rows) {
    if (n_rows <= MOST_ROWS) {
        take_all_rows(p, &s, type, n_rows);
        return;
    }
    _Alignas(vfloat) float floats[SIDE * SIDE];
    for (int k = 0; k < s.n_lines; k++) {
        fetch_next(&s, type, k);
        UNROLL
        for (int i = 0; i < SIDE; i += LANES)
            vstore(floats + k * SIDE + i, convert(&s, type, k, i));
    }
    take_all_rows(p, &(struct square){floats, SIDE, s.n_lines, NULL}, KV_F32, n_rows);
}

void ISA(kv_score)(float *scores, const float *queries, int n_queries, void *keys, const char *next,
                   struct kv_shape shape) {
    for (int i = 0; i < n_queries; i++) { /* memset would take a tenth of the time */
        UNROLL
        for (int v = 0; v < SIDE; v += LANES) vstore(scores + i * KV_STRIDE + v, vzero());
    }
    for (int d = 0; d < shape.head_size; d += SIDE) {
        struct product p = {.y = scores, .x = queries + d};
        struct square s = {(uint16_t *)keys + d * SIDE, SIDE, SIDE,
                           next + d * KV_BYTES(shape.type, SIDE)};
        if (shape.type == KV_Q8_0) {
            s.numbers = (int8_t *)keys + d * SIDE;
            p.y_scales = kv_scales(keys, shape.head_size, d);
            take_square(p, s, KV_Q8_0, n_queries);
        } else {
            take_square(p, s, KV_F16, n_queries);
        }
    }
}

void ISA(kv_add)(float *out, const float *weights, int n_queries, void *values, int n_positions,
                 const char *next, struct kv_shape shape) {
    for (int d = 0; d < shape.head_size; d += SIDE) {
        struct product p = {.y = out + d, .x = weights};
        struct square s = {(uint16_t *)values + d, shape.head_size, n_positions,
                           next + d * KV_BYTES(shape.type, SIDE)};
        if (shape.type == KV_Q8_0) {
            s.numbers = (int8_t *)values + d;
            p.x_scales = kv_scales(values, shape.head_size, d);
            take_square(p, s, KV_Q8_0, n_queries);
        } else {
            take_square(p, s, KV_F16, n_queries);
        }
    }
}
