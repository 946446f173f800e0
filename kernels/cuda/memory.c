/* What the back end keeps on the GPU. One walk over it serves to measure and to allocate.
 *
 * Every buffer is an allocation of its own, so that a tool that checks bounds sees an overrun. */
#include "kernels/cuda/internal.h"

enum { MOST_EXPANDED_BYTES = 128 << 20 };

struct placer {
    struct gpu *gpu; /* NULL if only measuring */
    size_t n_bytes;
};

static void *take(struct placer *p, size_t n_bytes) {
    p->n_bytes += n_bytes;
    return p->gpu && n_bytes ? gpu_alloc(p->gpu, n_bytes) : NULL;
}

static void *take_zeros(struct placer *p, size_t n_bytes) {
    void *at = take(p, n_bytes);
    if (at) gpu_clear(p->gpu, at, n_bytes);
    return at;
}

static size_t float_bytes(int n_rows, int stride) {
    return (size_t)n_rows * (size_t)stride * sizeof(float);
}

static void place_tensors(struct cuda *c, struct placer *p) {
    const int max_rows = c->be.options.max_rows;
    int spare_width = 0;
    for (struct tensor *t = c->be.tensors; t; t = t->next) {
        if (t->use == TENSOR_PLAIN) {
            t->data = (t == c->be.part ? take_zeros
                                       : take)(p, float_bytes(max_rows, floats_of(t).stride));
            continue;
        }
        t->data = take_zeros(p, (size_t)max_rows * (size_t)halves_of(t).stride * sizeof(uint16_t));
        spare_width = max_int(spare_width, t->width);
    }
    for (const struct matrix *m = c->be.matrices; m; m = m->next)
        if (m->n_segments == 2 && !m->n_experts && (c->cublas || !cuda_fuses_swiglu(m)))
            spare_width = max_int(spare_width, m->n_rows);
    c->spare.stride = float_stride(spare_width);
    c->spare.at = take(p, float_bytes(max_rows, c->spare.stride));
}

/* The most outputs that an expert of this input width has. */
static int widest_expert(const struct backend *be, int n_cols) {
    int most = 0;
    for (const struct matrix *m = be->matrices; m; m = m->next)
        if (m->n_experts && m->n_cols == n_cols) most = max_int(most, m->n_rows / m->n_experts);
    return most;
}

static void place_routing(const struct cuda *c, struct placer *p, const struct routing *r) {
    const int max_rows = c->be.options.max_rows, n_picks = max_rows * r->n_used;
    struct routed s = {.picks = {.n_experts = r->n_experts, .n_used = r->n_used, .held = r->held},
                       .inside.stride = round_up(r->expert_width, STEP_COLS),
                       .outputs.stride = max_int(r->width, widest_expert(&c->be, r->width))};
    const size_t n_bands = (size_t)cuda_most_bands(&s.picks, max_rows, LEAST_BAND_ROWS);
    s.picks.experts = take(p, (size_t)n_picks * sizeof *s.picks.experts);
    s.picks.weights = take(p, (size_t)n_picks * sizeof *s.picks.weights);
    s.picks.order = take(p, (size_t)n_picks * sizeof *s.picks.order);
    s.picks.bands = take(p, n_bands * sizeof *s.picks.bands);
    s.picks.n_bands = take(p, sizeof *s.picks.n_bands);
    s.arrivals = take_zeros(p, sizeof *s.arrivals);
    s.inside.at = take_zeros(p, (size_t)n_picks * (size_t)s.inside.stride * sizeof *s.inside.at);
    s.outputs.at = take(p, float_bytes(n_picks, s.outputs.stride));
    if (p->gpu && r->data) *(struct routed *)r->data = s;
}

static void place_for_matmul(struct cuda *c, struct placer *p) {
    c->partials = take(p, cuda_partial_bytes(c));
    c->tile_arrivals = take_zeros(p, cuda_tile_arrival_bytes(c));
    size_t most_bytes = 0;
    for (const struct matrix *m = c->be.matrices; m && c->cublas; m = m->next)
        if (!m->n_experts)
            most_bytes = max_size(most_bytes, (size_t)round_up(m->n_rows, TILE_OUTPUTS) *
                                                  (size_t)round_up(m->n_cols, STEP_COLS) * 2);
    c->expanded_bytes = min_size(most_bytes, MOST_EXPANDED_BYTES);
    c->expanded = take(p, c->expanded_bytes);
}

static void place_for_attention(struct cuda *c, struct placer *p) {
    const struct attention_bounds *a = &c->be.attention;
    if (!a->most_heads) return;
    c->limits = plan_limits(a->most_heads_per_kv, c->be.options.max_seqs);
    const int n_slots = c->limits.max_slots / c->limits.group * a->most_heads;
    c->slots = take(p, float_bytes(n_slots, attention_size(a->largest_head) + SLOT_EXTRA_FLOATS));
    c->slot_arrivals = take_zeros(p, (size_t)n_slots * sizeof(unsigned));
}

static void place_for_chunks(struct cuda *c, struct placer *p) {
    const struct delta_net_bounds *d = &c->be.delta_net;
    const size_t n_chunks = (size_t)cuda_max_chunks(c);
    c->chunk_keys = take(p, n_chunks * (size_t)CHUNK_KEY_BYTES(d->most_key_items));
    c->chunk_heads = take(p, n_chunks * (size_t)(d->most_heads * CHUNK_HEAD_BYTES));
}

static size_t result_bytes(const struct cuda *c) {
    return (size_t)c->be.options.max_rows * sizeof *c->results;
}

static void place_for_sampling(struct cuda *c, struct placer *p) {
    c->be.slice_samples = min_int(round_up(c->be.options.max_seqs, 16), 64);
    c->logits.stride = float_stride(backend_most_outputs(&c->be));
    const size_t n_bytes = float_bytes(c->be.slice_samples, c->logits.stride);
    c->logits.at = take(p, n_bytes);
    c->results = take_zeros(p, result_bytes(c));
    if (c->be.options.rank > 0) return; /* which picks nothing */
    c->unedited = take(p, n_bytes);
    c->candidates = take(p, n_bytes / sizeof(float) * sizeof *c->candidates);
}

static void place_for_ranks(struct cuda *c, struct placer *p) {
    const struct backend_options *o = &c->be.options;
    if (c->be.part)
        c->gathered = take(p, float_bytes(o->n_shards * o->max_rows, floats_of(c->be.part).stride));
    if (o->link) c->waited_ns = take_zeros(p, sizeof *c->waited_ns);
}

static size_t place_scratch(struct cuda *c, struct gpu *gpu) {
    struct placer p = {.gpu = gpu};
    place_tensors(c, &p);
    for (const struct routing *r = c->be.routings; r; r = r->next) place_routing(c, &p, r);
    place_for_matmul(c, &p);
    place_for_attention(c, &p);
    place_for_chunks(c, &p);
    place_for_sampling(c, &p);
    place_for_ranks(c, &p);
    /* Measuring comes before the pool is known. Its 4 bytes a block are left to the headroom. */
    const int n_edited = c->be.options.rank > 0 ? 0 : c->be.options.max_seqs;
    const size_t n_edits =
        (size_t)n_edited * (size_t)batch_edits_per_seq(backend_most_outputs(&c->be));
    c->step = take(&p, cuda_step_bytes(c, n_edits));
    c->host_step_bytes = cuda_step_bytes(c, min_size(n_edits, PINNED_EDITS));
    return p.n_bytes;
}

struct backend_memory cuda_measure(struct backend *be) {
    struct cuda *c = cuda_of(be);
    return (struct backend_memory){cuda_weight_bytes(be), place_scratch(c, NULL)};
}

static void *host_array(struct cuda *c, int n, size_t item_bytes) {
    struct gpu *g = &c->gpu;
    if (g->failed) return NULL;
    void *items = arena_array(&c->be.declared, (size_t)n + 1, item_bytes, &g->error);
    g->failed = !items;
    return items;
}

bool cuda_load(struct backend *be, struct pawl_error *err) {
    struct cuda *c = cuda_of(be);
    struct gpu *g = &c->gpu;
    gpu_enter(g);
    for (struct routing *r = be->routings; r; r = r->next)
        r->data = host_array(c, 1, sizeof(struct routed));
    place_scratch(c, g);
    c->pool = (struct pool_view){gpu_alloc(g, (size_t)be->pool.n_blocks * be->pool.block_bytes),
                                 be->pool.block_bytes, be->pool.page_tokens};
    c->host_step = gpu_alloc_pinned(g, c->host_step_bytes);
    c->host_results = gpu_alloc_pinned(g, result_bytes(c));
    if (be->options.link) c->host_waited_ns = gpu_alloc_pinned(g, sizeof *c->host_waited_ns);
    c->plan.spread = host_array(c, c->limits.max_spread, sizeof *c->plan.spread);
    c->plan.wide = host_array(c, c->limits.max_spread, sizeof *c->plan.wide);
    c->plan.walked =
        host_array(c, plan_max_walked(c->limits.group, be->options.max_rows, be->options.max_seqs),
                   sizeof *c->plan.walked);
    c->chunk_plan.chunks = host_array(c, cuda_max_chunks(c), sizeof *c->chunk_plan.chunks);
    c->chunk_plan.scans = host_array(c, cuda_max_chunks(c), sizeof *c->chunk_plan.scans);

    for (struct vector *v = be->vectors; v; v = v->next) {
        const size_t n_bytes = (size_t)v->n_values * sizeof(float);
        v->data = gpu_alloc(g, n_bytes);
        gpu_upload(g, v->data, v->values, n_bytes);
    }
    cuda_load_weights(c);
    gpu_wait(g);
    return gpu_status(g, err);
}
