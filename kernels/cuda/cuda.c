/* Creating and destroying the CUDA back end. */
#include "base/mem.h"
#include "base/text.h"
#include "kernels/cuda/internal.h"

enum { ROWS_PER_READING = 128 };

static void destroy(struct backend *be) {
    struct cuda *c = cuda_of(be);
    gpu_drain(&c->gpu);
    for (int i = 0; i < 2 * MAX_GRAPHS; i++)
        if (c->graphs[i].ready) cuda_driver.cuGraphExecDestroy(c->graphs[i].ready);
    cuda_free_marks(c);
    cublas_close(c->cublas);
    modules_unload(&c->modules);
    gpu_close(&c->gpu);
    mem_free(c);
}

/* The driver takes more later: for graphs, for kernels' stacks, and in rounding allocations up. */
static size_t less_headroom(size_t n_free) { return n_free - min_size(n_free / 10, 1 << 30); }

struct backend *cuda_create(const struct backend_options *options, const char *number,
                            struct pawl_error *err) {
    if (options->kv_type == KV_F32) {
        error_field(err, "kv_type",
                    "kv_type f32 needs the reference device; cuda has f16 and q8_0");
        return NULL;
    }
    struct cuda *c = mem_zalloc(sizeof *c, err);
    if (!c) return NULL;
    gpu_open(&c->gpu, number);
    modules_load(&c->modules, &c->gpu);
    if (options->fast_prefill && !c->gpu.failed) c->cublas = cublas_open(&c->gpu);
    const size_t n_free = gpu_free_bytes(&c->gpu);
    if (!gpu_status(&c->gpu, err)) {
        destroy(&c->be);
        return NULL;
    }

    c->ops = (struct backend_ops){.destroy = destroy,
                                  .measure = cuda_measure,
                                  .load = cuda_load,
                                  .submit = cuda_submit,
                                  .wait = cuda_wait};
    cuda_add_matmul_ops(&c->ops);
    cuda_add_expert_ops(&c->ops);
    cuda_add_ops(&c->ops);
    cuda_add_copy_ops(&c->ops);
    cuda_add_mark_ops(&c->ops);
    cuda_add_rank_ops(&c->ops);
    c->be = (struct backend){.ops = &c->ops,
                             .name = "cuda",
                             .detail = c->gpu.about->detail,
                             .gpu_name = c->gpu.about->name,
                             .options = *options,
                             .has_own_memory = !c->gpu.about->is_integrated,
                             .is_simulated = text_starts_with(c->gpu.about->name, "Simulated"),
                             .free_bytes = less_headroom(n_free),
                             .rows_per_reading = ROWS_PER_READING};
    return &c->be;
}
