/* common.cuh: the instructions and the small sums that all the kernels are built from. */
#ifndef KERNELS_CUDA_DEVICE_COMMON_CUH
#define KERNELS_CUDA_DEVICE_COMMON_CUH

#include "kernels/cuda/args.h"

#include <cuda_fp16.h>

#define DEVICE __device__ __forceinline__
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(n) PRAGMA(unroll n)
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void

constexpr unsigned ALL_LANES = 0xffffffff;

DEVICE int lane_id() { return threadIdx.x % WARP; }
DEVICE int warp_id() { return threadIdx.x / WARP; }

DEVICE float *row_of(floats t, int row) { return t.at + (size_t)row * t.stride; }
DEVICE uint16_t *row_of(halves t, int row) { return t.at + (size_t)row * t.stride; }

DEVICE float4 quad_at(const float *x, int i) { return reinterpret_cast<const float4 *>(x)[i]; }

/* Calls use(i, at(i)) for this thread's share of the i below n_quads, in a block of n_threads.
 * Loading several first makes them one trip to the cache. */
template <int AHEAD, class At, class Use>
DEVICE void for_quads(int n_quads, int n_threads, At at, Use use) {
    UNROLL_BY(1)
    for (int first = threadIdx.x; first < n_quads; first += AHEAD * n_threads) {
        float4 loaded[AHEAD];
        UNROLL
        for (int k = 0; k < AHEAD; k++) loaded[k] = at(min(first + k * n_threads, n_quads - 1));
        UNROLL
        for (int k = 0; k < AHEAD; k++)
            if (first + k * n_threads < n_quads) use(first + k * n_threads, loaded[k]);
    }
}

DEVICE uint64_t now_ns() {
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* ---- Arithmetic ---- */

DEVICE float exp_2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

constexpr float LOG2_E = 1.44269504f;

DEVICE float sigmoid(float x) { return __fdividef(1, 1 + exp_2(-LOG2_E * x)); }
DEVICE float silu(float x) { return x * sigmoid(x); }

DEVICE float add_squares(float sum, float4 v) {
    return fmaf(v.w, v.w, fmaf(v.z, v.z, fmaf(v.y, v.y, fmaf(v.x, v.x, sum))));
}

DEVICE float4 add_weighted(float4 sum, float4 v, float weight) {
    return {fmaf(v.x, weight, sum.x), fmaf(v.y, weight, sum.y), fmaf(v.z, weight, sum.z),
            fmaf(v.w, weight, sum.w)};
}

/* Every lane gets the same bits, from a fixed tree. */
DEVICE float warp_sum(float x) {
    UNROLL
    for (int reach = WARP / 2; reach; reach /= 2) x += __shfl_xor_sync(ALL_LANES, x, reach);
    return x;
}

/* The same over each four neighbouring lanes. */
DEVICE float quad_sum(float x) {
    x += __shfl_xor_sync(ALL_LANES, x, 1);
    return x + __shfl_xor_sync(ALL_LANES, x, 2);
}

DEVICE float quad_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 1));
    return fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

/* A head's n values in the registers of a warp: lane i has items i, i + 32, ... and then zeros. All
 * the loads are under way before any is used. */
template <int MOST = BACKEND_MAX_HEAD> struct warp_vector {
    static constexpr int HELD = MOST / WARP;
    float at[HELD];

    DEVICE void load(const float *x, int n) {
        UNROLL
        for (int j = 0; j < HELD; j++) at[j] = j * WARP < n ? x[j * WARP + lane_id()] : 0;
    }

    DEVICE void store(float *y, int n, float scale) const {
        UNROLL
        for (int j = 0; j < HELD; j++)
            if (j * WARP < n) y[j * WARP + lane_id()] = at[j] * scale;
    }

    /* Each lane sums its items in turn. */
    DEVICE float sum_of_squares() const {
        float sum = 0;
        UNROLL
        for (int j = 0; j < HELD; j++) sum = fmaf(at[j], at[j], sum);
        return warp_sum(sum);
    }
};

/* ---- F16 ---- */

DEVICE __half2 as_half2(uint32_t bits) { return *reinterpret_cast<__half2 *>(&bits); }
DEVICE uint32_t as_bits(__half2 pair) { return *reinterpret_cast<uint32_t *>(&pair); }

/* Rounds two floats. One that is too large becomes the largest F16, and NaN stays NaN. */
DEVICE uint32_t pack_clamped(float low, float high) {
    const __half2 largest = as_half2(0x7bff7bff), least = as_half2(0xfbfffbff);
    return as_bits(__hmax2_nan(__hmin2_nan(__floats2half2_rn(low, high), largest), least));
}

DEVICE uint32_t pack_input(float low, float high) {
    return pack_clamped(low * (1 / INPUT_UNIT), high * (1 / INPUT_UNIT));
}

/* ---- Shared memory and tensor cores ---- */

extern __shared__ __align__(128) uint8_t dynamic_shared[];

DEVICE uint32_t shared_address(const void *p) { return (uint32_t)__cvta_generic_to_shared(p); }

/* Starts a copy of 16 bytes that passes by the L1 cache. */
DEVICE void copy_async(uint32_t to, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

/* The same, but of zeros unless `real`. */
DEVICE void copy_async(uint32_t to, const void *from, bool real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(real ? 16 : 0)
                 : "memory");
}

/* The same, for bytes that are read once, and so should be the first to leave the L2 cache. */
DEVICE void copy_async_once(uint32_t to, const void *from) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to),
                 "l"(from), "l"(policy)
                 : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/* Waits for all but this thread's N_PENDING latest groups of copies, and then for the block. */
template <int N_PENDING> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(N_PENDING) : "memory");
    __syncthreads();
}

/* Where 16-byte chunk `chunk` of a row lies in a tile. The XOR puts the eight rows of an 8x8 matrix
 * in different banks. */
template <int ROW_BYTES> DEVICE uint32_t swizzled(int row, int chunk) {
    return row * ROW_BYTES + (chunk ^ (row % 8)) * 16;
}

/* Four 8x8 matrices of F16. Lanes 8m to 8m + 7 give the rows of matrix m. */
DEVICE void load_matrices(uint32_t (&m)[4], uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(row)
                 : "memory");
}

DEVICE void load_transposed(uint32_t (&m)[4], uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(row)
                 : "memory");
}

/* C [16, 8] += A [16, 16] B [16, 8]. In lane 4g + t, c[e] is row g + 8 * (e / 2), column
 * 2t + e % 2. */
DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* ---- Between kernels ----
 *
 * From sm_90 on, a kernel may start while those before it still run. Until await_earlier_kernels
 * it must write no global memory, and read only weights and the step's upload. Anything else it may
 * prefetch to the L2 cache, which all writes go through. Nor may __ldg ever read what they write,
 * since ptxas moves such loads above the wait. The simulator checks all this. */

#if __CUDA_ARCH__ >= 900
DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else
DEVICE void let_next_kernel_start() {}
DEVICE void await_earlier_kernels() {}
#endif

DEVICE void prefetch_to_l1(const void *p) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(p)));
}

DEVICE void prefetch_to_l2(const void *p) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(p)));
}

/* Returns has_work. The next kernel waits only for this one, so its first block waits for the
 * earlier ones even with no work. */
DEVICE bool stays(bool has_work) {
    if (!has_work && (blockIdx.x | blockIdx.y | blockIdx.z) == 0) await_earlier_kernels();
    return has_work;
}

/* How most kernels begin. */
DEVICE bool starts(bool has_work) {
    let_next_kernel_start();
    return stays(has_work);
}

/* ---- Between blocks ---- */

/* True in the last of n_blocks blocks to call it, which may then read what the others wrote, past
 * its L1 cache. The counter is zero before and after. */
DEVICE bool is_last_to_arrive(unsigned *arrivals, int n_blocks) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence(); /* after the barrier, this covers the whole block's writes */
        last = atomicInc(arrivals, n_blocks - 1) == n_blocks - 1;
        __threadfence();
    }
    return __syncthreads_or(last);
}

#endif
