/* gemm.h: the matrix product behind the stand-in for cuBLAS. */
#ifndef TOOLS_GPUSIM_EXEC_GEMM_H
#define TOOLS_GPUSIM_EXEC_GEMM_H

#include "tools/gpusim/heap.h"

/* In device memory, column by column. */
struct gemm_matrix {
    uint64_t address;
    int stride;
    bool is_transposed, is_f32; /* else F16 */
};

/* C [m, n] = alpha A [m, k] B [k, n] + beta C, summed in f32. With beta 0, C is not read. */
struct gemm {
    int m, n, k;
    float alpha, beta;
    struct gemm_matrix a, b, c;
};

/* Fails if a matrix does not lie within one allocation. */
bool gemm_run(const struct gemm *g, struct pawl_error *err);

#endif
