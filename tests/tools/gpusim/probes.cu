/* Small kernels for the simulator's checks and counters. Those with a parameter `bug` are correct
 * when it is 0. A comment that starts with an arrow marks the line that the report must name. */

#define KERNEL extern "C" __global__ void
#define LANE (threadIdx.x % 32)

extern __shared__ __align__(16) int shared[];

__device__ unsigned address_of(const int *p) { return (unsigned)__cvta_generic_to_shared(p); }

/* ---- Addresses. `data` has 64 numbers, and so has `shared`. ---- */

KERNEL read_past_the_end(int *data, int bug) {
    const int x = data[threadIdx.x + bug]; /* <- read_past_the_end */
    data[threadIdx.x] = x + 1;
}

KERNEL write_before_the_start(int *data, int bug) {
    data[(int)threadIdx.x - bug] = 1; /* <- write_before_the_start */
}

KERNEL misaligned_vector(int *data, int bug) {
    *reinterpret_cast<int4 *>(data + 2 * bug) = {1, 2, 3, bug}; /* <- misaligned_vector */
}

KERNEL shared_past_the_end(int *data, int bug) {
    shared[threadIdx.x + bug] = data[0]; /* <- shared_past_the_end */
}

KERNEL local_past_the_end(int *data, int bug) {
    volatile int mine[8];
    for (int i = 0; i < 8; i++) mine[i] = i;
    data[threadIdx.x] = mine[threadIdx.x % 8 + bug]; /* <- local_past_the_end */
}

/* ---- Races ---- */

KERNEL read_after_write(int *data, int bug) {
    shared[threadIdx.x] = data[threadIdx.x];
    if (!bug) __syncthreads();
    if (threadIdx.x == 63) data[63] = shared[62]; /* <- read_after_write */
}

KERNEL write_after_read(int *data, int bug) {
    shared[threadIdx.x] = 1;
    __syncthreads();
    data[threadIdx.x] = shared[threadIdx.x / 2 * 2];
    if (!bug) __syncwarp();
    if (threadIdx.x % 2 == 0) shared[threadIdx.x] = 2; /* <- write_after_read */
}

KERNEL write_after_write(int *, int bug) {
    reinterpret_cast<char *>(shared)[threadIdx.x >> bug] = 1; /* <- write_after_write */
}

KERNEL warp_barrier_for_two_warps(int *data, int bug) {
    const int partner = threadIdx.x ^ (bug ? 32 : 1);
    shared[threadIdx.x] = 1, __syncwarp(),
    data[0] = shared[partner]; /* <- warp_barrier_for_two_warps */
}

KERNEL read_among_atomics(int *data, int bug) {
    shared[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&shared[threadIdx.x / 2], data[threadIdx.x]);
    if (!bug) __syncthreads();
    if (threadIdx.x == 63) data[63] = shared[31]; /* <- read_among_atomics */
}

/* ---- cp.async ---- */

#define COPY(to, from)                                                                             \
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address_of(to)), "l"(from)       \
                 : "memory")
#define ASM(text) asm volatile(text ::: "memory")

KERNEL read_before_the_wait(int *data, int bug) {
    COPY(shared + threadIdx.x, data + threadIdx.x);
    ASM("cp.async.commit_group;");
    if (!bug) ASM("cp.async.commit_group;");
    ASM("cp.async.wait_group 1;");
    __syncthreads();
    data[threadIdx.x] = shared[threadIdx.x]; /* <- read_before_the_wait */
}

KERNEL wait_without_a_barrier(int *data, int bug) {
    COPY(shared + threadIdx.x, data + threadIdx.x);
    __syncthreads();
    ASM("cp.async.wait_all;");
    if (!bug) __syncthreads();
    data[threadIdx.x] = shared[threadIdx.x ^ 1]; /* <- wait_without_a_barrier */
}

KERNEL copy_past_the_end(int *data, int bug) {
    COPY(shared + threadIdx.x, data + threadIdx.x + bug); /* <- copy_past_the_end */
    ASM("cp.async.wait_all;");
}

/* ---- Waiting ---- */

#define SHUFFLE(x, mask) asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, %1;" : "+r"(x) : "r"(mask))

KERNEL mask_without_the_caller(int *data, int bug) {
    SHUFFLE(data[threadIdx.x], ~bug); /* <- mask_without_the_caller */
}

KERNEL masks_that_differ(int *data, int bug) {
    const unsigned mask = LANE < 16 ? 0xffff | bug << 16 : 0xffff0000 | bug;
    SHUFFLE(data[threadIdx.x], mask); /* <- masks_that_differ */
}

KERNEL mask_with_absent_lanes(int *data, int bug) {
    if (LANE < 16) SHUFFLE(data[threadIdx.x], bug ? ~0 : 0xffff); /* <- mask_with_absent_lanes */
    __syncthreads();
}

KERNEL divergent_barrier(int *, int bug) {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0; @p bar.sync 0; @!p bar.sync 0; }" ::"r"(
        LANE & bug)); /* <- divergent_barrier */
}

#define LOAD_MATRIX(x)                                                                             \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"                            \
                 : "=r"(x)                                                                         \
                 : "r"(address_of(shared + LANE % 8 * 4)))

KERNEL matrix_for_part_of_a_warp(int *data, int bug) {
    if (LANE < bug) return;
    LOAD_MATRIX(data[threadIdx.x]); /* <- matrix_for_part_of_a_warp */
}

KERNEL endless_loop(int *, int bug) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; again: @p bra again; }" ::"r"(
        bug)); /* <- endless_loop */
}

KERNEL trap(int *, int bug) {
    if (bug) asm volatile("trap;"); /* <- trap */
}

/* ---- Correct kernels that are hard to schedule ---- */

KERNEL take_turns(int *data) {
    if (threadIdx.x == 0) shared[0] = 0;
    __syncthreads();
    volatile int *turn = shared;
    while (*turn != 63 - threadIdx.x) continue;
    data[threadIdx.x] = atomicAdd(shared, 1);
}

__device__ __noinline__ int collatz_steps(int n) {
    int steps = 0;
    for (; n > 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    return steps;
}

KERNEL sum_after_parting(int *data) {
    int x = threadIdx.x % 3 ? collatz_steps(threadIdx.x) : -1;
    if (__builtin_expect(x > 100, 0)) x = collatz_steps(x);
    for (int reach = 16; reach; reach /= 2) x += __shfl_xor_sync(~0U, x, reach);
    data[threadIdx.x] = x;
}

KERNEL arrival_order(int *order, int *n_arrived) {
    order[atomicAdd(n_arrived, 1)] = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

/* ---- Counters ---- */

KERNEL gather(int *to, const int *from, int stride) {
    to[threadIdx.x] = from[threadIdx.x * stride % 1024];
}

KERNEL read_banks(int *to, int stride) {
    to[threadIdx.x] = shared[threadIdx.x * stride]; /* <- read_banks */
}

KERNEL read_banks_by_fours(int4 *to, int stride) {
    to[threadIdx.x] =
        reinterpret_cast<int4 *>(shared)[threadIdx.x * stride]; /* <- read_banks_by_fours */
}

/* ---- For streams and launches ---- */

extern "C" __global__ __launch_bounds__(256) void append_digit(int *number, int digit) {
    if (threadIdx.x == 0) *number = *number * 10 + digit;
}
