#include "bench/kernels/roofline.h"

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"

#include <string.h>

enum {
    LEAST_READ_BYTES = 64 << 20,
    GPU_COPY_BYTES = 1 << 30,
    GPU_PRODUCT_SIZE = 8192, /* of each side of a product at which cuBLAS is at its best */
};

const char *arithmetic_name(enum arithmetic kind) {
    static const char *const names[N_ARITHMETICS] = {"float", "int4", "int5", "int6", "int8"};
    return names[kind];
}

static bool measure_cpu(struct ceilings *out, const struct stand *s, struct pawl_error *err) {
    struct cpu_ceilings cpu;
    const size_t n_bytes = max_size(LEAST_READ_BYTES, stand_past_cache_bytes(s));
    if (!cpu_measure_ceilings(&cpu, stand_backend(s), n_bytes, err)) return false;
    *out = (struct ceilings){cpu.memory_bytes, cpu.cache_bytes, {2 * cpu.float_products}};
    for (int i = ON_INT4; i < N_ARITHMETICS; i++)
        out->flop[i] = 2 * cpu.int_products[VALUES_INT4 + i - ON_INT4];
    return true;
}

static const char *gpu_number(const struct stand *s) {
    const char *device = stand_backend(s)->options.device,
               *colon = device ? strchr(device, ':') : NULL;
    return colon ? colon + 1 : NULL;
}

static bool measure_gpu(struct ceilings *out, const struct stand *s, struct pawl_error *err) {
    const int n = GPU_PRODUCT_SIZE;
    const size_t n_bytes = min_size(GPU_COPY_BYTES, stand_backend(s)->free_bytes / 4);
    int version;
    double ms;
    struct pawl_error no_cublas;
    if (!cuda_measure_copy(&out->memory_bytes, gpu_number(s), n_bytes, err)) return false;
    if (!cuda_cublas_version(&version, gpu_number(s), &no_cublas)) return true;
    if (!cuda_measure_cublas(&ms, gpu_number(s), n, n, n, 1, err)) return false;
    for (int i = 0; i < N_ARITHMETICS; i++) out->flop[i] = 2e3 * n * n * n / ms;
    return true;
}

bool ceilings_measure(struct ceilings *out, const struct stand *s, struct pawl_error *err) {
    *out = (struct ceilings){0};
    if (strcmp(stand_backend(s)->name, "cpu") == 0) return measure_cpu(out, s, err);
    return !stand_is_gpu(s) || stand_backend(s)->is_simulated || measure_gpu(out, s, err);
}

bool ceilings_time_cublas(double *us, const struct stand *s, const struct kernel_case *c,
                          struct pawl_error *err) {
    double ms = 0;
    const bool ok = cuda_measure_cublas(&ms, gpu_number(s), c->matrix.n_rows, c->matrix.n_cols,
                                        case_rows(c), stand_rotate_bytes(s), err);
    *us = 1e3 * ms;
    return ok;
}

static void consider(struct roof *roof, double seconds, const char *bound) {
    if (1e6 * seconds > roof->us) *roof = (struct roof){1e6 * seconds, bound};
}

static double seconds_for(double amount, double per_second) {
    return per_second > 0 ? amount / per_second : 0;
}

struct roof roofline(const struct ceilings *c, const struct work *w) {
    struct roof roof = {0};
    const double from_memory = c->cache_bytes > 0 ? w->layer_bytes : work_bytes(w);
    consider(&roof, seconds_for(from_memory, c->memory_bytes), "memory");
    consider(&roof, seconds_for(work_bytes(w), c->cache_bytes), "cache");
    double computing = 0;
    for (int i = 0; i < N_ARITHMETICS; i++) computing += seconds_for(w->flop[i], c->flop[i]);
    consider(&roof, computing, "arithmetic");
    return roof;
}
