/* One mma each, with the fragments laid out by CuTe: C [16, 8] += A [16, K] B [8, K]^T, by rows. */
#include <cute/tensor.hpp>

using namespace cute;

template <class T, int ROWS, int COLUMNS> __device__ auto matrix(void *at) {
    return make_tensor(make_gmem_ptr((T *)at), Shape<Int<ROWS>, Int<COLUMNS>>(), LayoutRight());
}

template <class Operation> __device__ void multiply(void *a, void *b, void *c) {
    using Atom = MMA_Atom<Operation>;
    constexpr int K = size<2>(typename Atom::Shape_MNK());
    const auto mma = make_tiled_mma(Atom());
    const auto mine = mma.get_slice(threadIdx.x);
    const auto my_a = mine.partition_A(matrix<typename Atom::ValTypeA, 16, K>(a));
    const auto my_b = mine.partition_B(matrix<typename Atom::ValTypeB, 8, K>(b));
    auto my_c = mine.partition_C(matrix<typename Atom::ValTypeC, 16, 8>(c));
    auto held_a = mine.make_fragment_A(my_a);
    auto held_b = mine.make_fragment_B(my_b);
    auto held_c = mine.make_fragment_C(my_c);
    copy(my_a, held_a), copy(my_b, held_b), copy(my_c, held_c);
    gemm(mma, held_a, held_b, held_c);
    copy(held_c, my_c);
}

#define ATOM(name, operation)                                                                      \
    extern "C" __global__ void name(void *a, void *b, void *c) { multiply<operation>(a, b, c); }

ATOM(f16_f16_8, SM80_16x8x8_F32F16F16F32_TN)
ATOM(f16_f16_16, SM80_16x8x16_F32F16F16F32_TN)
ATOM(bf16_bf16_8, SM80_16x8x8_F32BF16BF16F32_TN)
ATOM(bf16_bf16_16, SM80_16x8x16_F32BF16BF16F32_TN)
ATOM(s8_u8_16, SM80_16x8x16_S32S8U8S32_TN)
ATOM(u8_s8_32, SM80_16x8x32_S32U8S8S32_TN)
