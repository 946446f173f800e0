/* pages.cuh: where keys and values lie. Within a page, each KV head of a layer has its keys and
 * then its values, in tiles of [KV_TILE, head_size]. Under KV_Q8_0 a tile's bytes are its integers
 * plus 128, and its scales follow them, [KV_TILE, head_size / KV_GROUP]. */
#ifndef KERNELS_CUDA_DEVICE_PAGES_CUH
#define KERNELS_CUDA_DEVICE_PAGES_CUH

#include "kernels/cuda/device/common.cuh"

/* How many bytes a tile of values lies beyond its keys. */
DEVICE int value_distance(const pool_view &pool, const heads &h, kv_type type) {
    return pool.page_tokens * KV_BYTES(type, h.head_size);
}

/* `block` holds the tile's page. A page's size is a power of two. */
DEVICE uint8_t *keys_at(const pool_view &pool, const heads &h, kv_type type, int block, int kv_head,
                        int tile) {
    char *layer = pool.base + block * pool.block_bytes + h.page_offset;
    return reinterpret_cast<uint8_t *>(layer) + 2 * kv_head * value_distance(pool, h, type) +
           (tile * KV_TILE & (pool.page_tokens - 1)) * KV_BYTES(type, h.head_size);
}

/* Where in a tile the scale of its integer number i lies. */
DEVICE int scale_offset(const heads &h, unsigned i) {
    return KV_TILE * h.head_size + i / KV_GROUP * 2;
}

DEVICE int page_of(const pool_view &pool, int position) {
    return position >> (31 - __clz(pool.page_tokens));
}

#endif
