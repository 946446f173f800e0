/* modules.h: the kernels of device/, which are embedded in the program as fatbins. */
#ifndef KERNELS_CUDA_MODULES_H
#define KERNELS_CUDA_MODULES_H

#include "kernels/cuda/args.h"
#include "kernels/cuda/gpu.h"

/* clang-format off */
#define MODULES(X) \
    X(attention) X(chunked) X(conv) X(delta_net) X(experts) X(mamba) X(matmul) X(ranks) X(rope) \
    X(rows) X(sample) X(weights)

/* The module, the kernel, and the most dynamic shared memory that it is launched with. Kernels that
 * differ only in a size are in order of it. */
#define ATTENTION(X, way, queries, type) \
    X(attention, attention_##way##_64, ATTENTION_SHARED_BYTES(64, queries, type)) \
    X(attention, attention_##way##_128, ATTENTION_SHARED_BYTES(128, queries, type)) \
    X(attention, attention_##way##_256, ATTENTION_SHARED_BYTES(256, queries, type))
#define KERNELS(X) \
    X(weights, embed, 0) X(weights, expand, 0) X(weights, copy_weights, 0) \
    X(rows, rmsnorm, 0) X(rows, gate, 0) X(rows, join, 0) \
    X(matmul, matmul_16, MATMUL_SHARED_BYTES(16, 16)) \
    X(matmul, matmul_32, MATMUL_SHARED_BYTES(32, 16)) \
    X(matmul, matmul_64, MATMUL_SHARED_BYTES(64, 16)) \
    X(matmul, matmul_128, MATMUL_SHARED_BYTES(128, 16)) \
    X(matmul, matmul_deep, DEEP_SHARED_BYTES) \
    X(rope, rope_angles, 0) X(rope, rope_and_cache, 0) \
    ATTENTION(X, spread, SPREAD_QUERIES, KV_F16) ATTENTION(X, spread_q8, SPREAD_QUERIES, KV_Q8_0) \
    ATTENTION(X, wide, WIDE_QUERIES, KV_F16) ATTENTION(X, wide_q8, WIDE_QUERIES, KV_Q8_0) \
    ATTENTION(X, walked, WALKED_QUERIES, KV_F16) ATTENTION(X, walked_q8, WALKED_QUERIES, KV_Q8_0) \
    X(conv, conv, 0) X(delta_net, delta_output, 0) \
    X(delta_net, delta_rule_64, 0) X(delta_net, delta_rule_128, 0) \
    X(delta_net, delta_rule_192, 0) X(delta_net, delta_rule_256, 0) \
    X(chunked, delta_chunk_64, 0) X(chunked, delta_chunk_128, 0) \
    X(chunked, delta_scan_64, SCAN_SHARED_BYTES(64)) \
    X(chunked, delta_scan_128, SCAN_SHARED_BYTES(128)) \
    X(mamba, mamba_scan, 0) X(mamba, mamba_output, 0) \
    X(experts, route, 0) X(experts, mix, 0) \
    X(ranks, reduce, 0) X(ranks, keep, 0) X(ranks, stamp, 0) \
    X(sample, sample, 0)
/* clang-format on */

#define MODULE_ENUM(name) MODULE_##name,
#define KERNEL_ENUM(module, name, shared_bytes) KERNEL_##name,
enum module { MODULES(MODULE_ENUM) N_MODULES };
enum kernel { KERNELS(KERNEL_ENUM) N_KERNELS };

struct modules {
    CUmodule loaded[N_MODULES];
    CUfunction kernels[N_KERNELS];
};

/* modules_unload accepts a zeroed struct, and one that failed to load. */
void modules_load(struct modules *m, struct gpu *g);
void modules_unload(struct modules *m);

/* A size of the block, or a later one of the grid, that is left out counts as 1. */
struct launch {
    int grid[3], block[2];
    int shared_bytes;
    bool waits; /* it does not start early */
};

/* `args` is the kernel's struct from args.h. Does nothing if grid[0] is 0. From sm_90 on, the
 * kernel may start before the last has ended: see device/common.cuh. */
void modules_launch(const struct modules *m, struct gpu *g, enum kernel kernel, struct launch how,
                    const void *args);

#endif
