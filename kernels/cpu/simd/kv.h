/* kv.h: how the CPU back end lays out a KV head within a page, in F16.
 *
 * Keys are stored transposed, [head_size, KV_TILE] for each KV_TILE positions, so that a lane is a
 * position and a score needs no sum across lanes. Values are [positions, head_size]. */
#ifndef KERNELS_CPU_SIMD_KV_H
#define KERNELS_CPU_SIMD_KV_H

#include "kernels/cpu/simd/kernels.h"

enum { KV_TILE = BACKEND_WIDTH_STEP };

struct kv_tile {
    uint16_t *keys, *values;
};

/* The tile that holds `position`. */
static inline struct kv_tile kv_tile_at(const struct cpu *cpu, const struct attention *a,
                                        const struct batch_seq *seq, int position, int kv_head) {
    const int page_tokens = cpu->host.be.pool.page_tokens;
    uint16_t *keys = host_kv_head(&cpu->host, a, seq, position, kv_head);
    keys += position % page_tokens / KV_TILE * KV_TILE * a->head_size;
    return (struct kv_tile){keys, keys + page_tokens * a->head_size};
}

#endif
