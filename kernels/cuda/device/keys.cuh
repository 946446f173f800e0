/* keys.cuh: floats as unsigned integers that sort as they do. */
#ifndef KERNELS_CUDA_DEVICE_KEYS_CUH
#define KERNELS_CUDA_DEVICE_KEYS_CUH

#include "kernels/cuda/device/common.cuh"

DEVICE uint32_t key_of(float x) {
    const uint32_t bits = __float_as_uint(x + 0.0f); /* -0 becomes 0 */
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE float float_of(uint32_t key) { return __uint_as_float(key >> 31 ? key ^ 0x80000000 : ~key); }

#endif
