/* What comes after the transfers between ranks. */
#include "kernels/cuda/device/common.cuh"

DEVICE const float *part_row(const reduce_args &a, int shard, int row) {
    return row_of(a.gathered, shard * a.n_gathered_rows + row);
}

DEVICE float weight_of(const reduce_args &a, int shard, int row) {
    if (a.n_sharing_norm <= 1) return 1;
    const int first = shard / a.n_sharing_norm * a.n_sharing_norm;
    float sum = 0;
    UNROLL_BY(1)
    for (int i = first; i < first + a.n_sharing_norm; i++) sum += part_row(a, i, row)[a.width];
    return sqrtf(part_row(a, shard, row)[a.width] * a.n_sharing_norm / sum);
}

/* y += each shard's part, and this shard's part becomes zeros.
 *
 * Shapes   y: f32 [T, D]. part: f32 [T, D], perhaps with one more column. gathered: all the parts.
 * Threads  One for each four columns.
 * Bytes    4 T D for each shard, and 12 T D.
 * Order    One FMA for each shard in turn. */
KERNEL(ROW_THREADS, 1) reduce(const reduce_args a) {
    const int row = blockIdx.x, quad = blockIdx.y * ROW_THREADS + threadIdx.x;
    if (!starts(row < a.step->n_rows && 4 * quad < a.width)) return;
    await_earlier_kernels();
    float4 sum = {};
    if (!a.replaces) sum = quad_at(row_of(a.y, row), quad);
    UNROLL_BY(1)
    for (int shard = 0; shard < a.n_shards; shard++)
        sum = add_weighted(sum, quad_at(part_row(a, shard, row), quad), weight_of(a, shard, row));
    reinterpret_cast<float4 *>(row_of(a.y, row))[quad] = sum;
    reinterpret_cast<float4 *>(row_of(a.part, row))[quad] = {};
}

/* The rows of y from the batch's first_row on become those of x.
 *
 * Shapes   x, y: f32 [T, D].
 * Threads  One for each four columns.
 * Bytes    8 T D.
 * Order    There are no sums. */
KERNEL(ROW_THREADS) keep(const keep_args a) {
    const int row = blockIdx.x, quad = blockIdx.y * ROW_THREADS + threadIdx.x;
    if (!starts(row < a.step->n_rows && 4 * quad < a.width)) return;
    await_earlier_kernels();
    reinterpret_cast<float4 *>(row_of(a.y, a.step->first_row + row))[quad] =
        quad_at(row_of(a.x, row), quad);
}

/* One thread adds the time to a total, or takes it away. A pair of these times what lies between
 * them, even in a graph. */
KERNEL(WARP) stamp(const stamp_args a) {
    await_earlier_kernels();
    *a.total_ns += a.is_end ? now_ns() : -now_ns();
}
