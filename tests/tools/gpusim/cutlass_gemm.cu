/* CUTLASS's own GEMM kernels for sm_80, given their parameters on the device. C is row-major. */
#include <cutlass/gemm/device/gemm.h>

using cutlass::gemm::GemmShape;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;

template <class In, class Sum, class LayoutA, class LayoutB, int STAGES> struct product {
    static constexpr int DEPTH = 64 / sizeof(In);
    using Kernel = typename cutlass::gemm::device::Gemm<
        In, LayoutA, In, LayoutB, Sum, Rows, Sum, cutlass::arch::OpClassTensorOp,
        cutlass::arch::Sm80, GemmShape<64, 64, DEPTH>, GemmShape<32, 32, DEPTH>,
        GemmShape<16, 8, DEPTH / 2>, cutlass::epilogue::thread::LinearCombination<Sum, 4, Sum, Sum>,
        cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, STAGES>::GemmKernel;
    static_assert(Kernel::kThreadCount == 128 &&
                  sizeof(typename Kernel::SharedStorage) <= 48 << 10);

    __device__ static void run(void *a, void *b, void *c, int m, int n, int k) {
        extern __shared__ __align__(128) char shared[];
        const typename Kernel::Params params(
            {m, n, k}, {(int)gridDim.x, (int)gridDim.y, 1}, {(In *)a, LayoutA::packed({m, k})},
            {(In *)b, LayoutB::packed({k, n})}, {(Sum *)c, Rows(n)}, {(Sum *)c, Rows(n)},
            {Sum(1), Sum(1)});
        Kernel()(params, *reinterpret_cast<typename Kernel::SharedStorage *>(shared));
    }
};

/* C += A B */
#define GEMM(name, ...)                                                                            \
    extern "C" __global__ void name(void *a, void *b, void *c, int m, int n, int k) {              \
        product<__VA_ARGS__>::run(a, b, c, m, n, k);                                               \
    }

GEMM(f16_rows_columns, cutlass::half_t, float, Rows, Columns, 3)
GEMM(f16_columns_rows, cutlass::half_t, float, Columns, Rows, 4)
GEMM(bf16_rows_rows, cutlass::bfloat16_t, float, Rows, Rows, 3)
GEMM(s8_rows_columns, int8_t, int32_t, Rows, Columns, 3)
