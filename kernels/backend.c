#include "kernels/backend.h"

#include "base/machine.h"
#include "base/util.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/reference/reference.h"

#include <assert.h>
#include <string.h>

static bool is_kind(const char *device, const char *kind, const char **suffix) {
    const size_t n = strlen(kind);
    if (strncmp(device, kind, n) != 0 || (device[n] && device[n] != ':')) return false;
    *suffix = device[n] ? device + n + 1 : NULL;
    return true;
}

static struct backend *create(const char *device, const struct backend_options *options,
                              struct pawl_error *err) {
    const char *suffix;
    if (is_kind(device, "cuda", &suffix)) return cuda_create(options, suffix, err);
    if (is_kind(device, "cpu", &suffix)) return cpu_create(options, suffix, err);
    if (strcmp(device, "reference") == 0) return reference_create(options, err);
    error_field(err, "device", "device must be auto, cuda, cuda:N, cpu or reference, not %s",
                device);
    return NULL;
}

const char *backend_auto_device(const char **reason) {
    const struct cuda_survey *survey = cuda_survey();
    *reason = survey->first_usable >= 0 ? "it is the first usable GPU" : survey->problem;
    return survey->first_usable >= 0 ? "cuda" : cpu_is_supported() ? "cpu" : "reference";
}

struct backend *backend_create(const struct backend_options *options, struct pawl_error *err) {
    const char *device = options->device, *reason = NULL;
    if (!device || strcmp(device, "auto") == 0) device = backend_auto_device(&reason);
    struct backend *be = create(device, options, err);
    if (!be) return NULL;
    be->reason = reason;
    if (!be->options.n_threads) be->options.n_threads = machine_cores();
    if (!be->options.max_seqs) be->options.max_seqs = options->max_rows;
    if (!be->options.n_shards) be->options.n_shards = 1;
    if (!be->has_own_memory) be->free_bytes = machine_free_bytes();
    return be;
}

void backend_destroy(struct backend *be) {
    if (!be) return;
    struct arena declared = be->declared; /* the back end may still walk its lists */
    be->ops->destroy(be);
    arena_free(&declared);
}

struct tensor *backend_tensor(struct backend *be, int width, enum tensor_use use,
                              struct pawl_error *err) {
    assert(use == TENSOR_PLAIN || width % BACKEND_WIDTH_STEP == 0);
    struct tensor *t = arena_array(&be->declared, 1, sizeof *t, err);
    if (!t) return NULL;
    *t = (struct tensor){.width = width, .use = use, .next = be->tensors};
    return be->tensors = t;
}

struct vector *backend_vector(struct backend *be, int n_values, struct pawl_error *err) {
    /* Padded with zeros, so that a kernel may read whole vectors. */
    const size_t n_padded = (size_t)n_values + BACKEND_WIDTH_STEP;
    struct vector *v = arena_array(&be->declared, 1, sizeof *v, err);
    float *values = v ? arena_array(&be->declared, n_padded, sizeof *values, err) : NULL;
    if (!values) return NULL;
    *v = (struct vector){.n_values = n_values, .values = values, .next = be->vectors};
    return be->vectors = v;
}

struct matrix *backend_matrix(struct backend *be, const struct weight_source *const sources[],
                              int n_sources, struct pawl_error *err) {
    assert(n_sources >= 1 && n_sources <= BACKEND_MAX_SEGMENTS);
    struct matrix *m = arena_array(&be->declared, 1, sizeof *m, err);
    if (!m) return NULL;
    *m = (struct matrix){
        .n_cols = sources[0]->n_cols, .n_segments = n_sources, .next = be->matrices};
    for (int i = 0; i < n_sources; i++) {
        const struct weight_source *s = sources[i];
        assert(s->n_cols == m->n_cols && s->n_cols % BACKEND_WIDTH_STEP == 0);
        m->segments[i] = (struct segment){
            .source = s, .layout = s->layout, .first_row = m->n_rows, .n_rows = s->n_rows};
        m->n_rows += s->n_rows;
    }
    return be->matrices = m;
}

struct routing *backend_routing(struct backend *be, struct routing shape, struct pawl_error *err) {
    assert(shape.n_experts <= BACKEND_MAX_EXPERTS && shape.n_used <= BACKEND_MAX_USED);
    assert(shape.n_used >= 1 && shape.n_used <= shape.n_experts);
    assert(shape.width % BACKEND_WIDTH_STEP == 0 && shape.expert_width % BACKEND_WIDTH_STEP == 0);
    struct routing *r = arena_array(&be->declared, 1, sizeof *r, err);
    if (!r) return NULL;
    *r = shape;
    if (!r->held.n) r->held = (struct stretch){0, r->n_experts};
    r->next = be->routings;
    return be->routings = r;
}

void backend_attention(struct backend *be, const struct attention *shape) {
    struct attention_bounds *b = &be->attention;
    const int heads_per_kv = shape->n_heads / shape->n_kv_heads;
    if (!b->first_heads_per_kv) b->first_heads_per_kv = heads_per_kv;
    b->most_heads_per_kv = max_int(b->most_heads_per_kv, heads_per_kv);
    b->most_heads = max_int(b->most_heads, shape->n_heads);
    b->largest_head = max_int(b->largest_head, shape->head_size);
}

void backend_delta_net(struct backend *be, const struct delta_net *shape) {
    struct delta_net_bounds *b = &be->delta_net;
    b->most_heads = max_int(b->most_heads, shape->n_heads);
    b->most_key_items = max_int(b->most_key_items, shape->n_key_heads * shape->head_size);
}

void backend_retract(struct backend *be, const struct backend *before) {
    be->tensors = before->tensors;
    be->vectors = before->vectors;
    be->matrices = before->matrices;
    be->routings = before->routings;
    be->attention = before->attention;
    be->delta_net = before->delta_net;
}

void backend_forget_matrix(struct backend *be, const struct matrix *m) {
    struct matrix **at = &be->matrices;
    while (*at && *at != m) at = &(*at)->next;
    if (*at) *at = (*at)->next;
}

void backend_forget_vector(struct backend *be, const struct vector *v) {
    struct vector **at = &be->vectors;
    while (*at && *at != v) at = &(*at)->next;
    if (*at) *at = (*at)->next;
}

int backend_most_outputs(const struct backend *be) {
    int most = 0;
    for (const struct matrix *m = be->matrices; m; m = m->next)
        if (!m->n_experts) most = max_int(most, m->n_rows);
    return most;
}

struct backend_memory backend_measure(struct backend *be) {
    struct backend_memory memory = be->ops->measure(be);
    for (const struct vector *v = be->vectors; v; v = v->next)
        memory.weight_bytes += (size_t)v->n_values * sizeof(float);
    return memory;
}

bool backend_load(struct backend *be, struct pool_shape pool, struct pawl_error *err) {
    assert(pool.page_tokens % BACKEND_WIDTH_STEP == 0);
    be->pool = pool;
    return be->ops->load(be, err);
}

void backend_submit(struct backend *be, const struct batch *batch, forward_fn *forward,
                    const void *model) {
    assert(batch->n_rows <= be->options.max_rows && batch->n_samples <= be->options.max_rows);
    assert(batch->n_seqs <= be->options.max_seqs && batch->n_blocks <= pool_most_listed(&be->pool));
    assert(batch->n_blocks > 0 || batch->n_seqs == 0);
    be->batch = batch;
    be->sampling_ms = 0;
    be->ops->submit(be, forward, model);
}

bool backend_wait(struct backend *be, struct pawl_error *err) {
    const bool ok = be->ops->wait(be, err);
    be->batch = NULL;
    return ok;
}
