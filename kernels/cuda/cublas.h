/* cublas.h: cuBLAS, found with dlopen, for --fast-prefill and as a yardstick. */
#ifndef KERNELS_CUDA_CUBLAS_H
#define KERNELS_CUDA_CUBLAS_H

#include "kernels/cuda/args.h"
#include "kernels/cuda/gpu.h"

enum { CUBLAS_WORKSPACE_BYTES = 32 << 20 };

struct cublasContext;

/* A handle that works on the GPU's stream, in a workspace of its own. NULL on failure. */
struct cublasContext *cublas_open(struct gpu *g);
void cublas_close(struct cublasContext *handle);

int cublas_version(struct cublasContext *handle, struct gpu *g);

/* y = scale * x W^T, plus y if `add`. W: [n_outputs, n_cols]. x: [n_rows, n_cols]. */
struct cublas_product {
    struct floats y;
    struct halves x, w;
    int n_rows, n_outputs, n_cols;
    float scale;
    bool add;
};

void cublas_multiply(struct cublasContext *handle, struct gpu *g, const struct cublas_product *p);

#endif
