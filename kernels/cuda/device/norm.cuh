/* norm.cuh: RMSNorm of one row, by a block of NORM_THREADS. */
#ifndef KERNELS_CUDA_DEVICE_NORM_CUH
#define KERNELS_CUDA_DEVICE_NORM_CUH

#include "kernels/cuda/device/common.cuh"

constexpr int NORM_AHEAD = 5;

/* By a whole block: 1 / sqrt(mean(x^2) + eps), where at(i) gives the four columns of x from 4i. */
template <int AHEAD = NORM_AHEAD, class At> DEVICE float inverse_rms(int width, float eps, At at) {
    __shared__ float warp_sums[NORM_THREADS / WARP];
    float sum = 0;
    for_quads<AHEAD>(width / 4, NORM_THREADS, at,
                     [&](int, float4 v) { sum = add_squares(sum, v); });
    sum = warp_sum(sum);
    if (lane_id() == 0) warp_sums[warp_id()] = sum;
    __syncthreads();
    sum = warp_sum(lane_id() < NORM_THREADS / WARP ? warp_sums[lane_id()] : 0);
    return rsqrtf(sum / width + eps);
}

DEVICE float4 scaled(float4 v, float scale, float4 g) {
    return {v.x * scale * g.x, v.y * scale * g.y, v.z * scale * g.z, v.w * scale * g.w};
}

/* By a whole block: y = gain * x / sqrt(mean(x^2) + eps), with x as for inverse_rms. Returns
 * the inverse of that root. */
template <int AHEAD = NORM_AHEAD, class At>
DEVICE float put_norm(uint16_t *y, const float *gain, int width, float eps, At at) {
    const float scale = inverse_rms<AHEAD>(width, eps, at);
    for_quads<AHEAD>(
        width / 4, NORM_THREADS, [&](int i) { return scaled(at(i), scale, quad_at(gain, i)); },
        [&](int i, float4 v) {
            reinterpret_cast<uint2 *>(y)[i] =
                make_uint2(pack_input(v.x, v.y), pack_input(v.z, v.w));
        });
    return scale;
}

#endif
