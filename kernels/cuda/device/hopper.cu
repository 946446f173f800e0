/* matmul_128 for sm_90 alone, on wgmma: the only way to the full rate of its tensor cores.
 *
 * Shapes   As in matmul.cu.
 * Threads  A warp multiplies the strip that it fetches by all 128 rows of x, which the tensor cores
 *          read straight from the stage for four warps at once. Meanwhile it unpacks the next 16
 *          columns.
 * Bytes    The same.
 * Order    The same: for each 16 columns, wgmma rounds as mma does. */
#include "kernels/cuda/device/tile.cuh"

using wide_tile = tile<128>;
using half_band = float[wide_tile::OCTETS][4];

/* Describes rows of 128 bytes as `swizzled` lays them out, from a multiple of 1,024 bytes. */
DEVICE uint64_t describe(uint32_t address) {
    const uint64_t swizzle_128 = 1, bytes_per_octet = 8 * 128;
    return swizzle_128 << 62 | bytes_per_octet / 16 << 32 | 1 << 16 | address / 16;
}

#define OCTET(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])

/* By four warps: starts what eight calls of `mma` would do in each. */
DEVICE void start_product(half_band &c, const uint32_t (&a)[4], uint64_t x) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, "
                 "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
                 "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
                 : OCTET(0), OCTET(1), OCTET(2), OCTET(3), OCTET(4), OCTET(5), OCTET(6), OCTET(7)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(x)
                 : "memory");
}

/* Keeps the compiler from moving a use of the sums across this place. */
DEVICE void pin(half_band &c) {
    UNROLL
    for (int i = 0; i < wide_tile::OCTETS; i++) asm volatile("" : OCTET(i)::"memory");
}

template <int N_PENDING> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(N_PENDING) : "memory");
}

template <int N_PENDING> DEVICE void await_stage() {
    asm volatile("cp.async.wait_group %0;" ::"n"(N_PENDING) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); /* for the tensor cores' reads */
    __syncthreads();
}

/* Leaves in t.sums[h] this warp's strip by half h of the band. */
template <int BITS> DEVICE void walk(wide_tile &t) {
    constexpr int STAGES = HOPPER_STAGES;
    unpacker<BITS> held = {};
    int stage = 0, spent = STAGES - 1;
    t.begin<BITS>(STAGES - 1);
    await_stage<STAGES - 2>();
    t.load_weights(held, t.sharer, 0, 0);

    for (int step = 0; step < t.end_step;) {
        half_band split[2] = {};
        pin(split[0]), pin(split[1]);
        UNROLL_BY(1)
        for (const int end = min(t.end_step, step + t.a.split_steps); step < end; step++) {
            const uint64_t x = describe(t.stage_address<BITS>(stage));
            const int next_stage = stage == STAGES - 1 ? 0 : stage + 1;
            uint32_t weights[4][4];
            UNROLL
            for (int j = 0; j < 4; j++) {
                /* A product reads its registers until it is done. The second wait also frees the
                 * last step's stage. */
                if (j < 2) await_products<3>();
                if (j == 2) await_products<2>(), await_stage<STAGES - 3>();
                if (j == 3) t.fetch<BITS>(spent, step + STAGES - 1);
                held.fragment(weights[j], j);
                if (j == 3 && step + 1 < t.end_step)
                    t.load_weights(held, t.sharer, next_stage, step + 1);
                asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
                start_product(split[0], weights[j], x + 32 * j / 16);
                start_product(split[1], weights[j], x + (32 * j + 64 * 128) / 16);
                asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
            }
            spent = stage, stage = next_stage;
        }
        await_products<0>();
        pin(split[0]), pin(split[1]);
        t.add_split(split);
    }
}

/* Two warps trade half of their sums, so that each has both their strips, as a tile expects. */
DEVICE void trade_halves(wide_tile &t) {
    float4 *trays = reinterpret_cast<float4 *>(dynamic_shared);
    const auto for_traded = [&](auto use) {
        __syncthreads();
        UNROLL
        for (int i = 0; i < wide_tile::OCTETS; i++) {
            if (t.sharer)
                use(t.sums[0][i], trays + i * wide_tile::THREADS);
            else
                use(t.sums[1][i], trays + i * wide_tile::THREADS);
        }
    };
    for_traded([](float(&s)[4], float4 *tray) { tray[threadIdx.x] = {s[0], s[1], s[2], s[3]}; });
    for_traded([](float(&s)[4], float4 *tray) {
        const float4 v = tray[threadIdx.x ^ 128];
        s[0] = v.x, s[1] = v.y, s[2] = v.z, s[3] = v.w;
    });
}

KERNEL(MATMUL_THREADS(128), 1) matmul_hopper(const matmul_args a) {
    wide_tile t = {a};
    let_next_kernel_start();
    if (!t.find_work()) return;
    for_width(t.w.bits, [&](auto width) { walk<width.bits>(t); });
    trade_halves(t);
    t.finish();
}
