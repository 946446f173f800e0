/* A step: one upload, one graph, one download and one wait. */
#include "kernels/cuda/internal.h"
#include "kernels/cuda/link.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { ARRAY_ALIGNMENT = 16, N_ARRAYS = 17 };

/* ---- The upload: a step_view, and after it the arrays that it points to ---- */

size_t cuda_step_bytes(const struct cuda *c, size_t n_edits) {
    const int max_rows = c->be.options.max_rows, max_seqs = c->be.options.max_seqs;
    const int n_items =
        2 * c->limits.max_spread + plan_max_walked(c->limits.group, max_rows, max_seqs);
    const size_t row_bytes =
        4 * sizeof(int32_t) + sizeof(struct batch_store) + sizeof(struct batch_sample);
    const size_t n_ids =
        (size_t)pool_most_listed(&c->be.pool) + (size_t)backend_most_outputs(&c->be);
    const size_t n_mask_words =
        (size_t)batch_most_masks(max_seqs) * (size_t)batch_mask_words(backend_most_outputs(&c->be));

    return sizeof(struct step_view) + (size_t)N_ARRAYS * ARRAY_ALIGNMENT +
           (size_t)max_rows * row_bytes + (size_t)max_seqs * sizeof(struct batch_seq) +
           n_edits * sizeof(struct batch_edit) + n_ids * sizeof(int32_t) +
           n_mask_words * sizeof(uint32_t) + (size_t)n_items * sizeof(struct attention_item) +
           (size_t)cuda_max_chunks(c) * (sizeof(struct delta_chunk) + sizeof(struct delta_scan));
}

struct packer {
    const struct cuda *cuda;
    size_t n_bytes;
};

/* Returns the offset of room for an array. */
static size_t reserve(struct packer *p, size_t n_bytes) {
    const size_t at = round_up_size(p->n_bytes, ARRAY_ALIGNMENT);
    p->n_bytes = at + n_bytes;
    assert(p->n_bytes <= p->cuda->host_step_bytes);
    return at;
}

/* Returns where the array will be on the device. */
static const void *pack(struct packer *p, const void *items, int n_items, size_t item_bytes) {
    const size_t n_bytes = items ? (size_t)n_items * item_bytes : 0, at = reserve(p, n_bytes);
    if (n_bytes) memcpy(p->cuda->host_step + at, items, n_bytes);
    return (const char *)p->cuda->step + at;
}

#define PACK(p, items, n_items) pack(p, items, n_items, sizeof *(items))

static const int32_t *pack_row_seqs(struct packer *p, const struct batch *b) {
    const size_t at = reserve(p, (size_t)b->n_rows * sizeof(int32_t));
    int32_t *row_seqs = (int32_t *)(p->cuda->host_step + at);
    for (int s = 0; s < b->n_seqs; s++)
        for (int i = 0; i < b->seqs[s].n_rows; i++) row_seqs[b->seqs[s].first_row + i] = s;
    return (const int32_t *)((const char *)p->cuda->step + at);
}

static void upload(struct cuda *c, const struct batch *b) {
    int n_stores = 0, n_edits = 0, n_mask_words = 0;
    for (int i = 0; i < b->n_seqs; i++)
        n_stores = max_int(n_stores, b->seqs[i].first_store + b->seqs[i].n_stores);
    for (int i = 0; i < b->n_samples; i++) {
        const struct batch_sample *s = &b->samples[i];
        n_edits = max_int(n_edits, s->first_edit + s->n_edits);
        n_mask_words = max_int(n_mask_words, s->first_mask_word + s->n_mask_words);
    }

    struct packer p = {c, sizeof(struct step_view)};
    struct step_view view = {.n_rows = b->n_rows,
                             .n_seqs = b->n_seqs,
                             .n_samples = b->n_samples,
                             .n_spread = c->plan.n_spread,
                             .n_wide = c->plan.n_wide,
                             .n_walked = c->plan.n_walked,
                             .n_aliases = b->n_aliases,
                             .first_row = b->first_row};
    view.tokens = PACK(&p, b->tokens, b->n_rows);
    view.positions = PACK(&p, b->positions, b->n_rows);
    view.row_seqs = pack_row_seqs(&p, b);
    view.blocks = PACK(&p, b->blocks, b->n_blocks);
    view.sources = PACK(&p, b->sources, b->n_rows);
    view.aliases = PACK(&p, b->aliases, b->n_aliases);
    view.seqs = PACK(&p, b->seqs, b->n_seqs);
    view.stores = PACK(&p, b->stores, n_stores);
    view.samples = PACK(&p, b->samples, b->n_samples);
    view.spread = PACK(&p, c->plan.spread, c->plan.n_spread);
    view.wide = PACK(&p, c->plan.wide, c->plan.n_wide);
    view.walked = PACK(&p, c->plan.walked, c->plan.n_walked);
    view.chunks = PACK(&p, c->chunk_plan.chunks, c->chunk_plan.n_chunks);
    view.scans = PACK(&p, c->chunk_plan.scans, c->chunk_plan.n_scans);
    view.masks = PACK(&p, b->masks, n_mask_words);
    const bool edits_fit = n_edits <= PINNED_EDITS;
    view.edits = PACK(&p, b->edits, edits_fit ? n_edits : 0);
    memcpy(c->host_step, &view, sizeof view);
    gpu_upload(&c->gpu, c->step, c->host_step, p.n_bytes);
    if (!edits_fit)
        gpu_upload(&c->gpu, (void *)view.edits, b->edits, (size_t)n_edits * sizeof *b->edits);
}

/* ---- Graphs ---- */

/* 1, 2, 4 ... 64, and then multiples of 64. */
static int padded(int n) {
    int power = 1;
    while (power < min_int(n, 64)) power *= 2;
    return round_up(n, power);
}

static struct step_shape shape_of(const struct cuda *c, const struct batch *b, int heads_per_kv) {
    const int n_rows = padded(max_int(b->n_rows, b->n_seqs));
    return (struct step_shape){
        .n_rows = n_rows,
        .n_seqs = min_int(n_rows, c->be.options.max_seqs),
        .n_samples = round_up(b->n_samples, b->n_samples <= 32 ? 16 : c->be.slice_samples),
        .heads_per_kv = heads_per_kv,
        .has_spread = c->plan.n_spread > 0,
        .has_wide = c->plan.n_wide > 0,
        .has_walked = c->plan.n_walked > 0,
    };
}

/* The plan of a step without attention may be another model's, which the other shards know nothing
 * of. */
static bool serves(const struct graph *g, const struct graph *wanted) {
    const struct step_shape *a = &g->shape, *b = &wanted->shape;
    const bool is_planned_alike = a->has_spread == b->has_spread && a->has_wide == b->has_wide &&
                                  a->has_walked == b->has_walked;
    return g->ready && g->forward == wanted->forward && g->model == wanted->model &&
           a->n_rows == b->n_rows && a->n_samples == b->n_samples &&
           (!g->attends || is_planned_alike);
}

static void record(struct cuda *c, struct graph *graph) {
    struct gpu *g = &c->gpu;
    if (!GPU_CALL(g, cuStreamBeginCapture, g->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) return;
    c->is_recording = true;
    c->has_attended = false;
    graph->forward(&c->be, graph->model);
    c->is_recording = false;
    graph->attends = c->has_attended;
    graph->traffic = c->traffic;
    CUgraph recorded = NULL;
    CUgraphExec ready;
    /* Even after a failure, or the stream would stay in capture. */
    gpu_note(g, cuda_driver.cuStreamEndCapture(g->stream, &recorded), "cuStreamEndCapture");
    if (GPU_CALL(g, cuGraphInstantiate, &ready, recorded, 0)) graph->ready = ready;
    if (recorded) cuda_driver.cuGraphDestroy(recorded);
}

/* A new graph takes the place of the one of its kind that has gone unused the longest. NCCL wants
 * all shards to record together, so no graph that only one of them has may push a joint one out. */
static struct graph *find_graph(struct cuda *c, struct graph wanted) {
    for (struct graph *graph = c->graphs; graph < c->graphs + COUNT_OF(c->graphs); graph++)
        if (serves(graph, &wanted)) return graph;
    record(c, &wanted);
    struct graph *kind = c->graphs + (wanted.traffic.joins_shards ? MAX_GRAPHS : 0), *oldest = kind;
    for (struct graph *graph = kind; graph < kind + MAX_GRAPHS; graph++)
        if (graph->last_step < oldest->last_step) oldest = graph;
    if (oldest->ready)
        gpu_note(&c->gpu, cuda_driver.cuGraphExecDestroy(oldest->ready), "cuGraphExecDestroy");
    *oldest = wanted;
    return oldest;
}

static void replay(struct cuda *c, forward_fn *forward, const void *model) {
    struct graph *graph = find_graph(c, (struct graph){forward, model, .shape = c->shape});
    graph->last_step = ++c->n_steps;
    c->traffic = graph->traffic;
    if (c->traffic.received) cuda_receive(&c->be, c->traffic.received);
    if (c->traffic.joins_shards) cuda_link_check(c->be.options.link, &c->gpu);
    (void)GPU_CALL(&c->gpu, cuGraphLaunch, graph->ready, c->gpu.stream);
    if (c->traffic.sent) cuda_send(&c->be, c->traffic.sent);
}

/* ---- The step ---- */

void cuda_submit(struct backend *be, forward_fn *forward, const void *model) {
    struct cuda *c = cuda_of(be);
    const struct batch *b = be->batch;
    gpu_enter(&c->gpu);
    if (be->options.link) cuda_link_begin(be->options.link, &c->gpu);
    if (c->gpu.failed) return;
    c->traffic = (struct traffic){0};
    const int group = b->heads_per_kv ? b->heads_per_kv : be->attention.first_heads_per_kv;
    const struct plan_limits limits = plan_limits(group, be->options.max_seqs);
    if (group) plan_attention(&c->plan, b, &limits);
    c->shape = shape_of(c, b, group);
    c->uses_cublas = c->cublas && b->n_rows >= BACKEND_FAST_PREFILL_ROWS;
    c->chunk_plan.n_chunks = c->chunk_plan.n_scans = 0;
    if (c->uses_cublas) plan_chunks(&c->chunk_plan, b);

    upload(c, b);
    if (be->options.replay && !b->logits && !c->uses_cublas)
        replay(c, forward, model);
    else
        forward(be, model);
    gpu_download(&c->gpu, c->host_results, c->results, (size_t)b->n_samples * sizeof *c->results);
    if (be->options.link)
        gpu_download(&c->gpu, c->host_waited_ns, c->waited_ns, sizeof *c->waited_ns);
}

static void tell_link(struct cuda *c, struct link *link) {
    cuda_link_end(link, &c->gpu);
    if (c->gpu.failed) return;
    link->n_sent_bytes += c->traffic.n_sent_bytes;
    link->waited_ms += (double)(*c->host_waited_ns - c->counted_ns) / 1e6;
    c->counted_ns = *c->host_waited_ns;
}

bool cuda_wait(struct backend *be, struct pawl_error *err) {
    struct cuda *c = cuda_of(be);
    gpu_enter(&c->gpu);
    gpu_wait(&c->gpu);
    if (be->options.link) tell_link(c, be->options.link);
    if (!gpu_status(&c->gpu, err)) return false;
    if (be->options.rank > 0) return true; /* which picks nothing */

    /* A slice's samples are picked side by side, and the slices one after another. */
    for (int first = 0; first < be->batch->n_samples; first += c->be.slice_samples) {
        double longest_ns = 0;
        for (int i = first; i < min_int(first + c->be.slice_samples, be->batch->n_samples); i++) {
            be->batch->results[i] = c->host_results[i].result;
            longest_ns = fmax(longest_ns, c->host_results[i].elapsed_ns);
        }
        be->sampling_ms += longest_ns / 1e6;
    }
    return true;
}
