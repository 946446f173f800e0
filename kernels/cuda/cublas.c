#include "kernels/cuda/cublas.h"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

/* clang-format off */
#define CUBLAS_FUNCTIONS(X) \
    X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasSetWorkspace) \
    X(cublasGetVersion) X(cublasGetStatusString) X(cublasGemmEx)
/* clang-format on */

static struct { CUBLAS_FUNCTIONS(FUNCTION_POINTER) } cublas;
static char problem[320];

static void load_library(void) {
    void *library = dlopen("libcublas.so." AS_TEXT(CUBLAS_VER_MAJOR), RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(problem, sizeof problem,
                 "cuBLAS was not found (%s); install it, or add its folder to LD_LIBRARY_PATH",
                 dlerror());
        return;
    }
#define FIND(name)                                                                                 \
    if (!(*(void **)&cublas.name = dlsym(library, AS_TEXT(name))))                                 \
        snprintf(problem, sizeof problem, "cuBLAS has no %s; update it", AS_TEXT(name));
    CUBLAS_FUNCTIONS(FIND)
#undef FIND
}

static bool note(struct gpu *g, cublasStatus_t status, const char *what) {
    if (status)
        (void)gpu_fail(g, PAWL_FAILED, "the GPU failed in %s: %s", what,
                       cublas.cublasGetStatusString(status));
    return !g->failed;
}

#define CUBLAS_CALL(g, function, ...)                                                              \
    (!(g)->failed && note(g, cublas.function(__VA_ARGS__), #function))

struct cublasContext *cublas_open(struct gpu *g) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (*problem) (void)gpu_fail(g, PAWL_UNAVAILABLE, "%s", problem);
    void *workspace = gpu_alloc(g, CUBLAS_WORKSPACE_BYTES);
    cublasHandle_t handle;
    if (!CUBLAS_CALL(g, cublasCreate, &handle)) return NULL;
    /* In this order, since setting the stream resets the workspace. */
    if (CUBLAS_CALL(g, cublasSetStream, handle, g->stream) &&
        CUBLAS_CALL(g, cublasSetWorkspace, handle, workspace, CUBLAS_WORKSPACE_BYTES))
        return handle;
    cublas_close(handle);
    return NULL;
}

void cublas_close(struct cublasContext *handle) {
    if (handle) cublas.cublasDestroy(handle);
}

int cublas_version(struct cublasContext *handle, struct gpu *g) {
    int version = 0;
    (void)CUBLAS_CALL(g, cublasGetVersion, handle, &version);
    return version;
}

/* cuBLAS takes matrices by columns, so it sees each of ours transposed: y^T = W x^T. */
void cublas_multiply(struct cublasContext *handle, struct gpu *g, const struct cublas_product *p) {
    const float kept = p->add ? 1 : 0;
    (void)CUBLAS_CALL(g, cublasGemmEx, handle, CUBLAS_OP_T, CUBLAS_OP_N, p->n_outputs, p->n_rows,
                      p->n_cols, &p->scale, p->w.at, CUDA_R_16F, p->w.stride, p->x.at, CUDA_R_16F,
                      p->x.stride, &kept, p->y.at, CUDA_R_32F, p->y.stride, CUBLAS_COMPUTE_32F,
                      CUBLAS_GEMM_DEFAULT);
}
