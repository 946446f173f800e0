/* Small kernels for the checks that need sm_90. Each is correct when `bug` is 0. */

#define KERNEL extern "C" __global__ void

__device__ void await_earlier() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

/* `data` has 64 numbers. This writes the first half. */
KERNEL produce(int *data) {
    await_earlier();
    data[threadIdx.x] = 7;
}

KERNEL only_wait() { await_earlier(); }

KERNEL read_early(int *data, int bug) {
    const int x = data[threadIdx.x + 32 - bug];
    await_earlier();
    data[threadIdx.x] += x;
}

KERNEL write_early(int *data, int bug) {
    if (!bug) await_earlier();
    data[32 + threadIdx.x] = 1;
    await_earlier();
}

KERNEL read_as_constant(int *data, int bug) {
    await_earlier();
    data[32 + threadIdx.x] = bug ? __ldg(data + threadIdx.x) : __ldcg(data + threadIdx.x);
}

KERNEL never_wait(int *, int bug) {
    if (!bug) await_earlier();
}

KERNEL prefetch_past_the_end(int *data, int bug) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data), "r"(256 + 16 * bug));
    await_earlier();
}

#define FOUR(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])

KERNEL write_during_a_product(int *data, int bug) {
    __shared__ __align__(1024) int columns[64 * 32];
    await_earlier();
    for (int i = threadIdx.x; i < 64 * 32; i += blockDim.x) columns[i] = 0;
    __syncthreads();
    float c[32] = {};
    const unsigned long long b = 1ull << 62 | 64ull << 32 | __cvta_generic_to_shared(columns) / 16;
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, "
                 "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
                 "{%32, %32, %32, %32}, %33, 1, 1, 1, 0;"
                 : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
                 : "r"(bug), "l"(b)
                 : "memory");
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    if (!bug) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    __syncthreads();
    columns[threadIdx.x] = 1;
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    data[threadIdx.x] = (int)c[0];
}
