/* The reference back end's memory and table. */
#include "kernels/reference/reference.h"

#include "base/mem.h"
#include "kernels/reference/ops.h"

#include <string.h>

static size_t stride(int width) { return (size_t)width; }

static void place(struct host_backend *host) {
    struct reference *ref = (struct reference *)host;
    const size_t most_outputs = (size_t)backend_most_outputs(&host->be);
    for (struct matrix *m = host->be.matrices; m; m = m->next)
        for (struct segment *s = m->segments; s < m->segments + m->n_segments; s++)
            s->data =
                region_take(&host->weights, (size_t)s->n_rows * (size_t)m->n_cols * sizeof(float));
    const size_t max_rows = (size_t)host->be.options.max_rows;
    for (struct tensor *t = host->be.tensors; t; t = t->next)
        t->data = region_take(&host->scratch, max_rows * (size_t)t->width * sizeof(float));
    for (struct routing *r = host->be.routings; r; r = r->next)
        r->data = region_take(&host->scratch,
                              (size_t)r->n_used * (size_t)r->expert_width * sizeof(float));
    ref->logits = region_take(&host->scratch, most_outputs * sizeof *ref->logits);
    ref->edited = region_take(&host->scratch, most_outputs * sizeof *ref->edited);
    ref->ranked = region_take(&host->scratch, most_outputs * sizeof *ref->ranked);
    ref->head_state =
        region_take(&host->scratch, sizeof(float[BACKEND_MAX_HEAD][BACKEND_MAX_HEAD]));
}

static bool load_segment(const struct segment *s, struct pawl_error *err) {
    const int n_cols = s->source->n_cols;
    void *memory = mem_alloc(weight_row_bytes(weight_source_room(s->source)), err);
    if (!memory) return false;
    const struct weight_row row = weight_row_at(memory, weight_source_room(s->source));
    for (int i = 0; i < s->n_rows; i++) {
        s->source->read(s->source, i, &row);
        weight_row_to_floats((float *)s->data + (size_t)i * (size_t)n_cols, &row, s->layout,
                             n_cols);
    }
    if (s->source->done) s->source->done(s->source, 0, s->n_rows);
    mem_free(memory);
    return true;
}

static bool load(struct backend *be, struct pawl_error *err) {
    if (!host_map(be, err)) return false;
    for (const struct matrix *m = be->matrices; m; m = m->next)
        for (int i = 0; i < m->n_segments; i++)
            if (!load_segment(&m->segments[i], err)) return false;
    return true;
}

static void destroy(struct backend *be) {
    host_unmap(be);
    mem_free(be);
}

static void write_tensor(struct backend *be, struct tensor *y, const float *values) {
    memcpy(y->data, values, (size_t)be->batch->n_rows * (size_t)y->width * sizeof *values);
}

static void read_tensor(struct backend *be, float *values, const struct tensor *x) {
    memcpy(values, x->data, (size_t)be->batch->n_rows * (size_t)x->width * sizeof *values);
}

static void copy_blocks(struct backend *be, const int32_t *to, const int32_t *from, int n_blocks) {
    for (int i = 0; i < n_blocks; i++) host_copy_block(be, to[i], from[i]);
}

static const struct backend_ops reference_ops = {
    .destroy = destroy,
    .measure = host_measure,
    .load = load,
    .submit = host_submit,
    .wait = host_wait,
    .write = write_tensor,
    .read = read_tensor,
    .write_pool = host_write_pool,
    .read_pool = host_read_pool,
    .copy_blocks = copy_blocks,
    .embed = reference_embed,
    .rmsnorm = reference_rmsnorm,
    .join = reference_join,
    .matmul = reference_matmul,
    .matmul_add = reference_matmul_add,
    .swiglu = reference_swiglu,
    .activate = reference_activate,
    .experts = reference_experts,
    .rope_angles = reference_rope_angles,
    .rope_and_cache = reference_rope_and_cache,
    .attention = reference_attention,
    .conv = reference_conv,
    .delta_net = reference_delta_net,
    .mamba = reference_mamba,
    .sample = reference_sample,
    .copy_weights = reference_copy_weights,
    .reduce = host_reduce,
    .send = host_send,
    .receive = host_receive,
    .keep = host_keep,
};

struct backend *reference_create(const struct backend_options *options, struct pawl_error *err) {
    struct reference *ref = mem_zalloc(sizeof *ref, err);
    if (!ref) return NULL;
    ref->host.be = (struct backend){
        .ops = &reference_ops, .name = "reference", .detail = "plain C, slow", .options = *options};
    ref->host.be.options.n_threads = 1;
    ref->host.be.rows_per_reading = 1;
    ref->host.place = place;
    ref->host.stride = stride;
    return &ref->host.be;
}
