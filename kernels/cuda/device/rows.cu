/* The small kernels that treat each row by itself. */
#include "kernels/cuda/device/norm.cuh"

DEVICE void prefetch_gain(const norm_args &a, const float *gain) {
    UNROLL_BY(1)
    for (int i = 8 * threadIdx.x; i < a.width; i += 8 * NORM_THREADS) prefetch_to_l1(gain + i);
}

DEVICE void norm_row(const norm_args &a) {
    const float *x = row_of(a.x, blockIdx.x);
    prefetch_gain(a, a.gain);
    await_earlier_kernels();
    put_norm(row_of(a.y, blockIdx.x), a.gain, a.width, a.eps, [&](int i) { return quad_at(x, i); });
}

/* y = gain * x / sqrt(mean(x^2) + eps)
 *
 * Shapes   x: f32 [T, D]. y: a matmul's input. D is a multiple of 4.
 * Threads  A block for each row. Thread i takes the four columns at 4i, at 4(i + 256), ...
 * Bytes    6 T D, given that the second read hits the cache.
 * Order    Each thread sums its columns left to right; then the lanes, then the warps, in a fixed
 *          tree. */
KERNEL(NORM_THREADS) rmsnorm(const norm_args a) {
    if (starts(blockIdx.x < a.step->n_rows)) norm_row(a);
}

/* y = rmsnorm(embedded), then rmsnorm(rmsnorm(hidden[source]))
 *
 * Shapes   embedded, hidden: f32 [T, D]. y: a matmul's input [T, 2D].
 * Threads  A block for each row and half, as in rmsnorm.
 * Bytes    12 T D.
 * Order    That of rmsnorm. */
KERNEL(NORM_THREADS) join(const join_args j) {
    const norm_args &a = j.embedded;
    if (!starts(blockIdx.x < a.step->n_rows)) return;
    if (blockIdx.y == 0) return norm_row(a);
    const float *x = row_of(j.hidden, a.step->sources[blockIdx.x]);
    prefetch_gain(a, j.final_gain), prefetch_gain(a, j.hidden_gain);
    await_earlier_kernels();
    const float scale = inverse_rms(a.width, a.eps, [&](int i) { return quad_at(x, i); });
    put_norm(row_of(a.y, blockIdx.x) + a.width, j.hidden_gain, a.width, a.eps,
             [&](int i) { return scaled(quad_at(x, i), scale, quad_at(j.final_gain, i)); });
}

/* y = scale * activation(x). That is also SwiGLU where the matmul could not do it: after cuBLAS, or
 * with two layouts.
 *
 * Shapes   x: f32 [R, N], or [R, 2N] for SwiGLU. y: [R, N], f32 or a matmul's input. N is even.
 * Threads  One for each two columns.
 * Bytes    At most 10 R N.
 * Order    There are no sums. */
KERNEL(NORM_THREADS) gate(const gate_args a) {
    const int row = blockIdx.x, column = 2 * (blockIdx.y * NORM_THREADS + threadIdx.x);
    if (!starts(row < a.step->n_rows * a.rows_each && column < a.width)) return;
    await_earlier_kernels();
    const float *x = row_of(a.x, row) + column;
    float2 v = *reinterpret_cast<const float2 *>(x);
    if (a.kind == GATE_SWIGLU) {
        const float2 up = *reinterpret_cast<const float2 *>(x + a.width);
        v = {silu(v.x) * up.x, silu(v.y) * up.y};
    } else if (a.kind == GATE_RELU2) {
        v = {v.x < 0 ? 0 : v.x * v.x, v.y < 0 ? 0 : v.y * v.y};
    }
    v = {v.x * a.scale, v.y * a.scale};
    if (a.y.at)
        *reinterpret_cast<uint32_t *>(row_of(a.y, row) + column) = pack_input(v.x, v.y);
    else
        *reinterpret_cast<float2 *>(row_of(a.plain, row) + column) = v;
}
