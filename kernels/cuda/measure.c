/* The yardsticks that the kernels' speed is held against. */
#include "kernels/cuda/internal.h"

#include <math.h>

enum { N_RUNS = 5, MOST_PRODUCTS = 1024 };

struct work {
    void (*queue)(struct gpu *g, const struct work *work, int run);
    char *to, *from;
    size_t n_bytes;
    size_t n_products, n_copies; /* in a run, and of the weights */
    struct cublasContext *cublas;
    struct cublas_product product;
};

/* The first run also pays for loading code, and the best is never that one. */
static double best_ms(struct gpu *g, const struct work *work) {
    CUevent start = gpu_event(g), end = gpu_event(g);
    double best = INFINITY;
    for (int run = 0; run < N_RUNS; run++) {
        float ms = 0;
        (void)GPU_CALL(g, cuEventRecord, start, g->stream);
        work->queue(g, work, run);
        (void)GPU_CALL(g, cuEventRecord, end, g->stream);
        if (gpu_wait(g) && GPU_CALL(g, cuEventElapsedTime, &ms, start, end)) best = fmin(best, ms);
    }
    gpu_event_destroy(start);
    gpu_event_destroy(end);
    return best;
}

/* A byte of 0x1c makes F16 numbers near 0.004. Zeros would draw less power, and run faster. */
static void *filled(struct gpu *g, size_t n_bytes) {
    void *at = gpu_alloc(g, n_bytes);
    (void)GPU_CALL(g, cuMemsetD8Async, gpu_address(at), 0x1c, n_bytes, g->stream);
    return at;
}

static bool finish(struct gpu *g, struct cublasContext *cublas, struct pawl_error *err) {
    const bool ok = gpu_status(g, err);
    cublas_close(cublas);
    gpu_close(g);
    return ok;
}

bool cuda_cublas_version(int *version, const char *number, struct pawl_error *err) {
    struct gpu g = {0};
    gpu_open(&g, number);
    struct cublasContext *cublas = cublas_open(&g);
    *version = cublas_version(cublas, &g);
    return finish(&g, cublas, err);
}

static void queue_copy(struct gpu *g, const struct work *work, int run) {
    (void)run;
    (void)GPU_CALL(g, cuMemcpyDtoDAsync, gpu_address(work->to), gpu_address(work->from),
                   work->n_bytes, g->stream);
}

bool cuda_measure_copy(double *bytes_per_s, const char *number, size_t n_bytes,
                       struct pawl_error *err) {
    struct gpu g = {0};
    gpu_open(&g, number);
    const struct work work = {.queue = queue_copy,
                              .to = gpu_alloc(&g, n_bytes),
                              .from = filled(&g, n_bytes),
                              .n_bytes = n_bytes};
    *bytes_per_s = 2e3 * (double)n_bytes / best_ms(&g, &work);
    return finish(&g, NULL, err);
}

/* Each product has weights of its own, as each layer does, so they do not come from the cache. */
static void queue_products(struct gpu *g, const struct work *work, int run) {
    struct cublas_product product = work->product;
    for (size_t i = 0; i < work->n_products && !g->failed; i++) {
        const size_t copy = ((size_t)run * work->n_products + i) % work->n_copies;
        product.w.at = (uint16_t *)(work->from + copy * work->n_bytes);
        cublas_multiply(work->cublas, g, &product);
    }
}

bool cuda_measure_cublas(double *ms, const char *number, int n_outputs, int n_cols, int n_rows,
                         size_t rotate_bytes, struct pawl_error *err) {
    struct gpu g = {0};
    gpu_open(&g, number);
    const size_t row_bytes = (size_t)n_cols * sizeof(uint16_t);
    struct work work = {.queue = queue_products, .n_bytes = (size_t)n_outputs * row_bytes};
    work.n_products = min_size(1 + rotate_bytes / work.n_bytes, MOST_PRODUCTS);
    work.n_copies = rotate_bytes ? work.n_products : N_RUNS;
    work.cublas = cublas_open(&g);
    work.from = filled(&g, work.n_copies * work.n_bytes);
    work.product = (struct cublas_product){
        .y = {gpu_alloc(&g, (size_t)n_rows * (size_t)n_outputs * sizeof(float)), n_outputs},
        .x = {filled(&g, (size_t)n_rows * row_bytes), n_cols},
        .w = {.stride = n_cols},
        .n_rows = n_rows,
        .n_outputs = n_outputs,
        .n_cols = n_cols,
        .scale = 1,
    };
    *ms = best_ms(&g, &work) / (double)work.n_products;
    return finish(&g, work.cublas, err);
}

size_t cuda_cache_bytes(struct backend *be) {
    int n_bytes = 0;
    cuda_driver.cuDeviceGetAttribute(&n_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
                                     cuda_of(be)->gpu.device);
    return (size_t)n_bytes;
}
