/* Causal attention over the paged cache, for ragged batches.
 *
 * Shapes   Queries: f32, in qkv. Keys and values: as in kv.h. y: a matmul's input.
 * Threads  A group is up to GROUP_QUERIES queries that share a sequence and a KV head, taken row by
 *          row. A task is one group; when groups are too few for the threads, it is one span of
 *          one group. Lanes are positions for the scores, and dimensions for the output.
 * Bytes    Each position's key and value, once for each group.
 * Order    Positions fall into spans of SPAN, counted from the start of the sequence. Within a
 *          span: scores by FMAs over the dimensions in order, a softmax, and FMAs over the
 *          positions in order. Then the spans are merged, first to last, whichever threads computed
 *          them. A position beyond a query's own adds an exact zero. kv_products.c says where the
 *          scales of KV_Q8_0 come in. */
#include "kernels/cpu/simd/kv.h"

#include <assert.h>

enum {
    SPAN = 256,
    GROUP_QUERIES = 48,
    STRIDE = KV_STRIDE,
};

/* One query's attention over some spans. */
struct partial {
    float out[BACKEND_MAX_HEAD]; /* not yet divided by the total */
    float largest, total;        /* the top score, and the sum of e^(score - largest) */
    float padding[STRIDE - BACKEND_MAX_HEAD - 2];
};

struct scratch {
    float queries[GROUP_QUERIES][STRIDE];
    float scores[GROUP_QUERIES][STRIDE];
    struct partial span[GROUP_QUERIES], merged[GROUP_QUERIES];
};
_Static_assert(sizeof(struct scratch) <= KERNEL_SCRATCH_BYTES && SPAN <= STRIDE, "must fit");

struct attention_job {
    const struct cpu *cpu;
    const struct input *y;
    const struct tensor *qkv;
    const struct attention *a;
    int n_shared; /* query heads for each KV head */

    /* When spans are tasks, they go in waves that fit the shared scratch. Each group has a slot
     * of max_queries results for what is merged so far, and one for each span of the wave. */
    struct partial *slots;
    int wave_spans, max_queries;
    int start, end; /* the wave's positions; all of them when groups are the only tasks */
};

struct group {
    const struct batch_seq *seq;
    int kv_head, first, n_queries; /* query i is number first + i of its sequence and KV head */
};

static int groups_per_head(const struct attention_job *job, const struct batch_seq *seq) {
    return ceil_div(seq->n_rows * job->n_shared, GROUP_QUERIES);
}

static struct group find_group(const struct attention_job *job, int index) {
    const struct batch_seq *seq = job->cpu->host.be.batch->seqs;
    for (; index >= groups_per_head(job, seq) * job->a->n_kv_heads; seq++)
        index -= groups_per_head(job, seq) * job->a->n_kv_heads;
    const int first = index % groups_per_head(job, seq) * GROUP_QUERIES;
    return (struct group){seq, index / groups_per_head(job, seq), first,
                          min_int(GROUP_QUERIES, seq->n_rows * job->n_shared - first)};
}

/* How many positions query i attends to. */
static int n_visible(const struct attention_job *job, const struct group *g, int i) {
    return g->seq->position + (g->first + i) / job->n_shared + 1;
}

static int row_of(const struct attention_job *job, const struct group *g, int i) {
    return g->seq->first_row + (g->first + i) / job->n_shared;
}

static int head_of(const struct attention_job *job, const struct group *g, int i) {
    return g->kv_head * job->n_shared + (g->first + i) % job->n_shared;
}

static const float *query_of(const struct attention_job *job, const struct group *g, int i) {
    const int stride = job->a->head_size * (job->a->gated ? 2 : 1);
    return plain_row(job->qkv, row_of(job, g, i)) + head_of(job, g, i) * stride;
}

static void gather_queries(struct scratch *s, const struct attention_job *job,
                           const struct group *g) {
    const float scale = (float)attention_scale(job->a);
    for (int i = 0; i < g->n_queries; i++) {
        const float *query = query_of(job, g, i);
        for (int d = 0; d < job->a->head_size; d += LANES)
            vstore(s->queries[i] + d, vload(query + d) * scale);
    }
}

/* Turns the first n scores into weights, and the rest of the n_computed into zeros. */
static void softmax(struct partial *p, float *scores, int n, int n_computed) {
    const vfloat masked = vsplat(-INFINITY);
    for (int i = max_int(n, 0) / LANES * LANES; i < n_computed; i += LANES)
        vstore(scores + i, vfirst(vload(scores + i), n - i, masked));
    vfloat largest = masked, total = vzero();
    for (int i = 0; i < n; i += LANES) largest = vmax(largest, vload(scores + i));
    p->largest = n > 0 ? vlargest(largest) : 0;
    const float top = p->largest;
    for (int first = 0; first < n_computed; first += LAYOUT_BLOCK) {
        vfloat weights[BLOCK_VECTORS];
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++)
            weights[v] = vload(scores + first + v * LANES) - top;
        vexp_each(weights, BLOCK_VECTORS);
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++) {
            vstore(scores + first + v * LANES, weights[v]);
            total += weights[v];
        }
    }
    p->total = vsum(total);
}

static void attend_span(struct partial *out, struct scratch *s, const struct attention_job *job,
                        const struct group *g, int start) {
    const int head_size = job->a->head_size, n_queries = g->n_queries;
    const int end = n_visible(job, g, n_queries - 1);
    const int n = min_int(SPAN, end - start), n_tiles = ceil_div(n, KV_TILE);
    assert(n_tiles > 0);
    struct kv_tile tiles[SPAN / KV_TILE + 1] = {0};
    for (int t = 0; t <= n_tiles; t++)
        tiles[t] =
            kv_tile_at(job->cpu, job->a, g->seq, min_int(start + t * KV_TILE, end - 1), g->kv_head);

    const struct kv_shape shape = {job->cpu->host.be.options.kv_type, head_size};
    for (int t = 0; t < n_tiles; t++) {
        const void *next = t + 1 < n_tiles ? tiles[t + 1].keys : tiles[0].values;
        ISA(kv_score)
        (s->scores[0] + t * KV_TILE, s->queries[0], n_queries, tiles[t].keys, next, shape);
    }
    for (int i = 0; i < n_queries; i++) {
        softmax(&out[i], s->scores[i], min_int(n, n_visible(job, g, i) - start), n_tiles * KV_TILE);
        memset(out[i].out, 0, (size_t)head_size * sizeof(float));
    }
    for (int t = 0; t < n_tiles; t++) {
        const void *next = t + 1 < n_tiles ? tiles[t + 1].values : tiles[t + 1].keys;
        const float *weights = s->scores[0] + t * KV_TILE;
        const int n_here = min_int(KV_TILE, n - t * KV_TILE);
        ISA(kv_add)((float *)out, weights, n_queries, tiles[t].values, n_here, next, shape);
    }
}

static void merge(struct partial *sum, const struct partial *next, int head_size) {
    const float largest = fmaxf(sum->largest, next->largest);
    const float keep = expf(sum->largest - largest), take = expf(next->largest - largest);
    for (int d = 0; d < head_size; d += LANES)
        vstore(sum->out + d, vfma(vload(next->out + d), vsplat(take), vload(sum->out + d) * keep));
    sum->total = fmaf(next->total, take, sum->total * keep);
    sum->largest = largest;
}

static void write_output(const struct attention_job *job, const struct group *g, int i,
                         const struct partial *p) {
    const int head_size = job->a->head_size, n_rows = job->cpu->host.be.batch->n_rows;
    const int row = row_of(job, g, i), first_column = head_of(job, g, i) * head_size;
    const float *gate = query_of(job, g, i) + head_size, scale = 1 / p->total;
    for (int d = 0; d < head_size; d += LAYOUT_BLOCK) {
        vfloat block[BLOCK_VECTORS];
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++) {
            block[v] = vload(p->out + d + v * LANES) * scale;
            if (job->a->gated) block[v] *= vsigmoid(vload(gate + d + v * LANES));
        }
        input_put(job->y, n_rows, row, first_column + d, block);
    }
}

/* Where a group's result for the span at `start` goes. The first span's is merged into in place. */
static struct partial *span_result(const struct attention_job *job, struct scratch *s, int group,
                                   int start) {
    if (!job->slots) return start ? s->span : s->merged;
    const int slot = start ? 1 + (start - job->start) / SPAN : 0;
    return job->slots + (group * (1 + job->wave_spans) + slot) * job->max_queries;
}

static void span_task(const void *arg, int task, int thread) {
    const struct attention_job *job = arg;
    const int group = task / job->wave_spans, start = job->start + task % job->wave_spans * SPAN;
    const struct group g = find_group(job, group);
    if (start >= n_visible(job, &g, g.n_queries - 1)) return;
    struct scratch *s = cpu_scratch(job->cpu, thread);
    gather_queries(s, job, &g);
    attend_span(span_result(job, s, group, start), s, job, &g, start);
}

/* Merges a group's spans, computing each unless span_task has. */
static void group_task(const void *arg, int task, int thread) {
    const struct attention_job *job = arg;
    const struct group g = find_group(job, task);
    const int end = n_visible(job, &g, g.n_queries - 1);
    struct scratch *s = cpu_scratch(job->cpu, thread);
    if (!job->slots) gather_queries(s, job, &g);

    struct partial *merged = span_result(job, s, task, 0);
    for (int start = job->start; start < min_int(end, job->end); start += SPAN) {
        struct partial *span = span_result(job, s, task, start);
        if (!job->slots) attend_span(span, s, job, &g, start);
        for (int i = 0; i < g.n_queries && start > 0; i++)
            if (start < n_visible(job, &g, i)) merge(&merged[i], &span[i], job->a->head_size);
    }
    if (end <= job->start || end > job->end) return; /* its last span is in another wave */
    for (int i = 0; i < g.n_queries; i++) write_output(job, &g, i, &merged[i]);
}

void ISA(attention)(struct backend *be, struct tensor *y, const struct tensor *qkv,
                    const struct attention *a) {
    struct attention_job job = {.cpu = (struct cpu *)be, .y = y->data, .qkv = qkv, .a = a};
    job.n_shared = a->n_heads / a->n_kv_heads;
    int n_groups = 0, longest = 0;
    for (int i = 0; i < be->batch->n_seqs; i++) {
        const struct batch_seq *seq = &be->batch->seqs[i];
        n_groups += groups_per_head(&job, seq) * a->n_kv_heads;
        longest = max_int(longest, seq->position + seq->n_rows);
        job.max_queries =
            max_int(job.max_queries, min_int(GROUP_QUERIES, seq->n_rows * job.n_shared));
    }
    const int n_threads = be->options.n_threads;
    const int n_slots = (int)(SHARED_SCRATCH_BYTES / sizeof(struct partial)) /
                        max_int(1, n_groups * job.max_queries);
    job.wave_spans = min_int(ceil_div(longest, SPAN), min_int(n_slots - 1, 8 * n_threads));

    if (job.wave_spans < 2 || n_groups > 4 * (n_threads - 1)) {
        job.end = longest;
        threads_run(job.cpu->threads, group_task, &job, n_groups);
        return;
    }
    job.slots = job.cpu->shared_scratch;
    for (; job.start < longest; job.start = job.end) {
        job.end = job.start + job.wave_spans * SPAN;
        threads_run(job.cpu->threads, span_task, &job, n_groups * job.wave_spans);
        threads_run(job.cpu->threads, group_task, &job, n_groups);
    }
}
