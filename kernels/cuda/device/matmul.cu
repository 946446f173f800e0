/* y = W x on tensor cores, straight from packed weights.
 *
 * Shapes   W: up to four segments [any N, K], each in its own layout. x: F16 [T, K]. y: f32 [T, N];
 *          or F16 [T, N / 2] for SwiGLU, whose two segments have one layout.
 * Threads  A block takes a tile of 8 strips by 16 to 128 rows of x. A warp has two strips,
 *          which for SwiGLU are a gate's and its partner's. Weights are the A operand, so 8 rows of
 *          x make a whole mma. Steps pass through shared memory in a ring of stages, filled by
 *          cp.async, and the first weights come while the earlier kernels still run. The grid is
 *          (bands of x, tiles, splits or 1).
 * Bytes    The weights once for each band, so once for up to 64 rows; x from L2, once for each
 *          tile.
 * Order    K is cut into splits, by W's shape and the GPU alone. Within a split, one mma for each
 *          16 columns, left to right. The splits are then added left to right: by the block that
 *          walks through them all, or by the last to arrive if they were spread over blocks. */
#include "kernels/cuda/device/tile.cuh"

template <int ROWS> DEVICE void matmul(const matmul_args &a) {
    tile<ROWS> t = {a};
    if (!t.find_work()) return;
    for_width(t.w.bits, [&](auto width) { t.template walk<width.bits>(); });
    if (!t.is_spread() || t.gather()) t.finish();
}

KERNEL(MATMUL_THREADS(16)) matmul_16(const matmul_args a) { matmul<16>(a); }
KERNEL(MATMUL_THREADS(32)) matmul_32(const matmul_args a) { matmul<32>(a); }
KERNEL(MATMUL_THREADS(64)) matmul_64(const matmul_args a) { matmul<64>(a); }
KERNEL(MATMUL_THREADS(128)) matmul_128(const matmul_args a) { matmul<128>(a); }
