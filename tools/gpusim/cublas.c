/* libcublas.so.13: the few cuBLAS functions that pawl calls, from their documented meaning. The
 * product itself runs in the stand-in driver, as an item of the handle's stream.
 *
 * Threads: one at a time for each handle. */
#include "tools/gpusim/driver/exports.h"

#include <stdio.h>

#pragma GCC visibility push(default)
#include <cublas_v2.h>
#pragma GCC visibility pop

struct cublasContext {
    CUcontext context;
    CUstream stream;
};

static cublasStatus_t refuse(cublasStatus_t status, const char *function, const char *why) {
    fprintf(stderr, "gpusim: %s: %s\n", function, why);
    return status;
}

#define REFUSE(status, why) refuse(CUBLAS_STATUS_##status, __func__, why)
#define STATUS_CASE(name)                                                                          \
    case CUBLAS_STATUS_##name: return "CUBLAS_STATUS_" #name

const char *cublasGetStatusString(cublasStatus_t status) {
    switch (status) {
        STATUS_CASE(SUCCESS);
        STATUS_CASE(NOT_INITIALIZED);
        STATUS_CASE(ALLOC_FAILED);
        STATUS_CASE(INVALID_VALUE);
        STATUS_CASE(EXECUTION_FAILED);
        STATUS_CASE(NOT_SUPPORTED);
    default: return "an unknown status";
    }
}

cublasStatus_t cublasGetVersion(cublasHandle_t handle, int *version) {
    (void)handle;
    *version = CUBLAS_VERSION;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    CUcontext context;
    if (cuCtxGetCurrent(&context) || !context)
        return REFUSE(NOT_INITIALIZED, "this thread has no context");
    *handle = calloc(1, sizeof **handle);
    if (!*handle) return CUBLAS_STATUS_ALLOC_FAILED;
    (*handle)->context = context;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    if (!handle) return REFUSE(NOT_INITIALIZED, "there is no handle");
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    if (!handle) return REFUSE(NOT_INITIALIZED, "there is no handle");
    handle->stream = streamId;
    return CUBLAS_STATUS_SUCCESS;
}

/* The product needs no workspace. */
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes) {
    (void)workspaceSizeInBytes;
    if (!handle) return REFUSE(NOT_INITIALIZED, "there is no handle");
    if ((uintptr_t)workspace % 256) return REFUSE(INVALID_VALUE, "it is not aligned to 256 bytes");
    return CUBLAS_STATUS_SUCCESS;
}

static bool is_valid(const struct gemm_matrix *x, int n_rows, int n_columns) {
    return n_rows >= 0 && n_columns >= 0 && x->address % (x->is_f32 ? 4 : 2) == 0 &&
           x->stride >= 1 && x->stride >= (x->is_transposed ? n_columns : n_rows);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
    (void)algo;
    CUcontext context;
    if (!handle) return REFUSE(NOT_INITIALIZED, "there is no handle");
    if (cuCtxGetCurrent(&context) || context != handle->context)
        return REFUSE(EXECUTION_FAILED, "the handle's context is not this thread's");
    if (Atype != CUDA_R_16F || Btype != CUDA_R_16F || computeType != CUBLAS_COMPUTE_32F ||
        (Ctype != CUDA_R_16F && Ctype != CUDA_R_32F))
        return REFUSE(NOT_SUPPORTED,
                      "only F16 inputs, f32 sums and F16 or f32 results are simulated");
    if (!alpha || !beta) return REFUSE(INVALID_VALUE, "alpha or beta is NULL");
    const struct gemm g = {m,
                           n,
                           k,
                           *(const float *)alpha,
                           *(const float *)beta,
                           {(uintptr_t)A, lda, transa != CUBLAS_OP_N, false},
                           {(uintptr_t)B, ldb, transb != CUBLAS_OP_N, false},
                           {(uintptr_t)C, ldc, false, Ctype == CUDA_R_32F}};
    if (!is_valid(&g.a, m, k) || !is_valid(&g.b, k, n) || !is_valid(&g.c, m, n))
        return REFUSE(INVALID_VALUE, "a size is negative, a leading dimension is too small, or a "
                                     "matrix is misaligned");
    return gpusim_gemm(handle->stream, &g) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
