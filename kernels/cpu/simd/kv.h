/* kv.h: how the CPU back end lays out a KV head within a page.
 *
 * A tile is KV_TILE positions. Its keys are stored transposed, [head_size, KV_TILE], so that a lane
 * is a position and a score needs no sum across lanes. Its values are [KV_TILE, head_size]. Under
 * KV_Q8_0, each of the two is followed by its scales, [head_size / KV_GROUP, KV_TILE]. */
#ifndef KERNELS_CPU_SIMD_KV_H
#define KERNELS_CPU_SIMD_KV_H

#include "kernels/cpu/simd/kernels.h"

enum {
    KV_TILE = BACKEND_WIDTH_STEP,
    KV_STRIDE = BACKEND_MAX_HEAD + 16, /* floats: an odd number of cache lines */
};

struct kv_tile {
    void *keys, *values;
};

/* The tile that holds `position`. */
static inline struct kv_tile kv_tile_at(const struct cpu *cpu, const struct attention *a,
                                        const struct batch_seq *seq, int position, int kv_head) {
    const int page_tokens = cpu->host.be.pool.page_tokens;
    const int row_bytes = KV_BYTES(cpu->host.be.options.kv_type, a->head_size);
    char *keys = host_kv_head(&cpu->host, a, seq, position, kv_head);
    keys += position % page_tokens / KV_TILE * KV_TILE * row_bytes;
    return (struct kv_tile){keys, keys + page_tokens * row_bytes};
}

/* For a KV_Q8_0 tile's keys or its values: each position's scale for the group that starts at d. */
KERNEL uint16_t *kv_scales(void *integers, int head_size, int d) {
    return (uint16_t *)integers + KV_TILE / 2 * head_size + d;
}

struct kv_shape {
    enum kv_type type;
    int head_size;
};

void ISA(kv_write)(struct kv_tile tile, int slot, const float *key, const float *value,
                   struct kv_shape shape);

/* ---- The rows of the floats are KV_STRIDE apart, one for each query. Each product also fetches
 * `next`, the keys or values of another tile. ---- */

/* scores = each query times each of a tile's keys, whether written or not. */
void ISA(kv_score)(float *scores, const float *queries, int n_queries, void *keys, const char *next,
                   struct kv_shape shape);

/* out += the weights times a tile's first n_positions values. The rest could hold NaNs. */
void ISA(kv_add)(float *out, const float *weights, int n_queries, void *values, int n_positions,
                 const char *next, struct kv_shape shape);

#endif
