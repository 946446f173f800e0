/* The small kernels that treat each row by itself. */
#include "kernels/cuda/device/unpack.cuh"

/* By a whole warp: calls put(row within the strip, column, F16 pair) for each pair of a step. */
template <class Put> DEVICE void unpack_step(const strips &w, int strip, int step, Put put) {
    for_width(w.bits, [&](auto width) {
        unpacker<width.bits> held = {};
        if (strips_n_seconds(&w))
            held.load_second(seconds_of(w, strip) + second_offset(w.scaling, step));
        held.load(records_of(w, strip) + (size_t)step * RECORD_BYTES(width.bits), w.scaling);
        UNROLL
        for (int j = 0; j < 4; j++) {
            uint32_t pairs[4];
            held.fragment(pairs, j);
            UNROLL
            for (int r = 0; r < 4; r++)
                put(lane_id() / 4 + r % 2 * 8,
                    step * STEP_COLS + 16 * j + r / 2 * 8 + lane_id() % 4 * 2, pairs[r]);
        }
    });
}

/* y = the table's row for each token.
 *
 * Shapes   y: f32 [T, D]. table: packed [V, D].
 * Threads  A warp for each row and step. It unpacks the token's whole strip, and keeps one row.
 * Bytes    16 rows of the table for each token.
 * Order    The weights are rounded to F16, as in a matmul. */
KERNEL(ROW_THREADS) embed(const embed_args a) {
    const int row = blockIdx.x, step = blockIdx.y * ROW_WARPS + warp_id();
    if (row >= a.step->n_rows || step >= a.table.n_steps) return;
    const int token = a.step->tokens[row];
    unpack_step(a.table, token / STRIP_ROWS, step, [&](int r, int column, uint32_t pair) {
        if (r == token % STRIP_ROWS && column < a.width)
            *reinterpret_cast<float2 *>(row_of(a.y, row) + column) = __half22float2(as_half2(pair));
    });
}

/* Packed weights as plain F16, for cuBLAS.
 *
 * Shapes   y: [16 * gridDim.x, K padded to whole steps].
 * Threads  A warp for each strip and step.
 * Bytes    The packed weights, and 2 for each weight.
 * Order    The values are those that a matmul multiplies by. */
KERNEL(ROW_THREADS) expand(const expand_args a) {
    const int step = blockIdx.y * ROW_WARPS + warp_id();
    if (step >= a.w.n_steps) return;
    unpack_step(a.w, a.first_strip + blockIdx.x, step, [&](int r, int column, uint32_t pair) {
        *reinterpret_cast<uint32_t *>(row_of(a.y, blockIdx.x * STRIP_ROWS + r) + column) = pair;
    });
}

/* y = gain * x / sqrt(mean(x^2) + eps)
 *
 * Shapes   x: f32 [T, D]. y: a matmul's input. D is a multiple of 4.
 * Threads  A block for each row. Thread i takes the four columns at 4i, at 4(i + 256), ...
 * Bytes    6 T D, given that the second read hits the cache.
 * Order    Each thread sums its columns left to right; then the lanes, then the warps, in a fixed
 *          tree. */
KERNEL(NORM_THREADS) rmsnorm(const norm_args a) {
    __shared__ float warp_sums[NORM_THREADS / WARP];
    if (blockIdx.x >= a.step->n_rows) return;
    const float4 *x = reinterpret_cast<const float4 *>(row_of(a.x, blockIdx.x));
    float sum = 0;
    UNROLL_BY(4)
    for (int i = threadIdx.x; i < a.width / 4; i += NORM_THREADS) {
        const float4 v = __ldg(x + i);
        asm("prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(a.gain + 4 * i)));
        sum = fmaf(v.w, v.w, fmaf(v.z, v.z, fmaf(v.y, v.y, fmaf(v.x, v.x, sum))));
    }
    sum = warp_sum(sum);
    if (lane_id() == 0) warp_sums[warp_id()] = sum;
    __syncthreads();
    sum = warp_sum(lane_id() < NORM_THREADS / WARP ? warp_sums[lane_id()] : 0);

    const float scale = rsqrtf(sum / a.width + a.eps);
    UNROLL_BY(4)
    for (int i = threadIdx.x; i < a.width / 4; i += NORM_THREADS) {
        const float4 v = __ldg(x + i), g = __ldg(reinterpret_cast<const float4 *>(a.gain) + i);
        reinterpret_cast<uint2 *>(row_of(a.y, blockIdx.x))[i] =
            make_uint2(pack_input(v.x * scale * g.x, v.y * scale * g.y),
                       pack_input(v.z * scale * g.z, v.w * scale * g.w));
    }
}

/* y = silu(gate) * up, where the matmul could not do it: after cuBLAS, or with two layouts.
 *
 * Shapes   gate_up: f32 [T, 2N]. y: a matmul's input [T, N].
 * Threads  One for each two columns.
 * Bytes    10 T N.
 * Order    There are no sums. */
KERNEL(NORM_THREADS) gate(const gate_args a) {
    const int row = blockIdx.x, column = 2 * (blockIdx.y * NORM_THREADS + threadIdx.x);
    if (row >= a.step->n_rows || column >= a.width) return;
    const float *x = row_of(a.gate_up, row) + column;
    const float2 gate = *reinterpret_cast<const float2 *>(x);
    const float2 up = *reinterpret_cast<const float2 *>(x + a.width);
    *reinterpret_cast<uint32_t *>(row_of(a.y, row) + column) =
        pack_input(silu(gate.x) * up.x, silu(gate.y) * up.y);
}
