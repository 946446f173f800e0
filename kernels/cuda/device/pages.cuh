/* pages.cuh: where keys and values lie. Within a page, each KV head of a layer has its keys, as F16
 * [page_tokens, head_size], and then its values. */
#ifndef KERNELS_CUDA_DEVICE_PAGES_CUH
#define KERNELS_CUDA_DEVICE_PAGES_CUH

#include "kernels/cuda/device/common.cuh"

/* How far a value lies beyond its key. */
DEVICE int value_distance(const pool_view &pool, const heads &h) {
    return pool.page_tokens * h.head_size;
}

/* `block` holds the position's page. A page's size is a power of two. */
DEVICE uint16_t *key_at(const pool_view &pool, const heads &h, int block, int kv_head,
                        int position) {
    char *layer = pool.base + block * pool.block_bytes + h.page_offset;
    return reinterpret_cast<uint16_t *>(layer) + 2 * kv_head * value_distance(pool, h) +
           (position & (pool.page_tokens - 1)) * h.head_size;
}

DEVICE int page_of(const pool_view &pool, int position) {
    return position >> (31 - __clz(pool.page_tokens));
}

#endif
