/* Small kernels for the checks on early starts. Each is correct when `bug` is 0. */

#define KERNEL extern "C" __global__ void

__device__ void await_earlier() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

/* `data` has 64 numbers. This writes the first half. */
KERNEL produce(int *data) {
    await_earlier();
    data[threadIdx.x] = 7;
}

/* The same, as a kernel whose results are no weights. */
KERNEL produce_and_let_start(int *data) {
    asm volatile("griddepcontrol.launch_dependents;");
    await_earlier();
    data[threadIdx.x] = 7;
}

KERNEL only_wait() { await_earlier(); }

KERNEL read_early(int *data, int bug) {
    const int x = data[threadIdx.x + 32 - bug];
    await_earlier();
    data[threadIdx.x] += x;
}

KERNEL prefetch_early(int *data, int bug) {
    if (bug) asm volatile("prefetch.global.L1 [%0];" ::"l"(data + threadIdx.x));
    asm volatile("prefetch.global.L2 [%0];" ::"l"(data + threadIdx.x));
    await_earlier();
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
