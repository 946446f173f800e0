/* Launching every op but the matmuls and the experts. A launch depends on the step's padded shape
 * alone. */
#include "kernels/cuda/internal.h"

#include <assert.h>
#include <math.h>

static const float *values_of(const struct vector *v) { return v ? v->data : NULL; }

/* A warp for each row and each of n_jobs jobs. */
static struct launch warp_for_each(const struct cuda *c, int n_jobs) {
    return (struct launch){.grid = {c->shape.n_rows, ceil_div(n_jobs, ROW_WARPS)},
                           .block = {ROW_THREADS}};
}

static struct launch block_for_each_row(const struct cuda *c, int n_threads) {
    return (struct launch){.grid = {c->shape.n_rows}, .block = {n_threads}};
}

static void embed(struct backend *be, struct tensor *y, const struct matrix *table) {
    struct cuda *c = cuda_of(be);
    const struct embed_args a = {c->step, floats_of(y), *(struct strips *)table->segments[0].data,
                                 table->n_cols, table->segments[0].n_before};
    cuda_launch(c, KERNEL_embed, warp_for_each(c, a.table.n_steps), &a);
}

static void rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct vector *gain, float eps) {
    struct cuda *c = cuda_of(be);
    assert(y->use == TENSOR_MATMUL_INPUT);
    const struct norm_args a = {c->step, halves_of(y), floats_of(x), gain->data, x->width, eps};
    cuda_launch(c, KERNEL_rmsnorm, block_for_each_row(c, NORM_THREADS), &a);
}

static void join(struct backend *be, struct tensor *y, const struct tensor *embedded,
                 const struct tensor *hidden, const struct join *j) {
    struct cuda *c = cuda_of(be);
    assert(y->use == TENSOR_MATMUL_INPUT);
    const struct join_args a = {{c->step, halves_of(y), floats_of(embedded),
                                 j->embedding_gain->data, hidden->width, j->eps},
                                floats_of(hidden),
                                j->final_gain->data,
                                j->hidden_gain->data};
    const struct launch how = {.grid = {c->shape.n_rows, 2}, .block = {NORM_THREADS}};
    cuda_launch(c, KERNEL_join, how, &a);
}

void cuda_gate(struct cuda *c, struct gate_args a) {
    a.step = c->step;
    const struct launch how = {
        .grid = {c->shape.n_rows * a.rows_each, ceil_div(a.width, 2 * NORM_THREADS)},
        .block = {NORM_THREADS}};
    cuda_launch(c, KERNEL_gate, how, &a);
}

static void activate(struct backend *be, struct tensor *y, const struct tensor *x,
                     enum activation activation, float scale) {
    struct gate_args a = {.x = floats_of(x),
                          .width = y->width,
                          .rows_each = 1,
                          .kind = activation == ACTIVATION_RELU2 ? GATE_RELU2 : GATE_NONE,
                          .scale = scale};
    if (y->use == TENSOR_PLAIN)
        a.plain = floats_of(y);
    else
        a.y = halves_of(y);
    cuda_gate(cuda_of(be), a);
}

static void copy_weights(struct backend *be, const struct segment *to, const struct segment *from,
                         int n_cols) {
    struct cuda *c = cuda_of(be);
    const struct copy_args a = {c->step, *(struct strips *)to->data, *(struct strips *)from->data,
                                to->n_before, from->n_before};
    const struct launch how = {.grid = {ceil_div(n_cols, STEP_COLS), min_int(c->shape.n_rows, 16)},
                               .block = {WARP}};
    cuda_launch(c, KERNEL_copy_weights, how, &a);
}

/* ---- Attention ---- */

static void rope_angles(struct backend *be, struct tensor *angles, const struct vector *frequency) {
    struct cuda *c = cuda_of(be);
    const struct angle_args a = {c->step, floats_of(angles), frequency->data, frequency->n_values};
    cuda_launch(c, KERNEL_rope_angles, block_for_each_row(c, WARP), &a);
}

static struct heads heads_of(const struct attention *a) {
    return (struct heads){a->n_heads, a->n_kv_heads, a->head_size,
                          a->head_size * (a->gated ? 2 : 1), a->page_offset};
}

static void rope_and_cache(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                           const struct attention *of) {
    struct cuda *c = cuda_of(be);
    const struct rope_args a = {.step = c->step,
                                .pool = c->pool,
                                .heads = heads_of(of),
                                .qkv = floats_of(qkv),
                                .angles = floats_of(angles),
                                .q_gain = values_of(of->q_gain),
                                .k_gain = values_of(of->k_gain),
                                .kv_type = be->options.kv_type,
                                .n_rotary = of->n_rotary,
                                .eps = of->eps};
    cuda_launch(c, KERNEL_rope_and_cache, warp_for_each(c, of->n_heads + 2 * of->n_kv_heads), &a);
}

static void launch_attention(struct cuda *c, enum kernel smallest, int n_queries, int n_blocks,
                             const struct attention_args *a) {
    const int size = attention_size(a->heads.head_size);
    const struct launch how = {{n_blocks, a->heads.n_kv_heads},
                               {ATTENTION_THREADS(size, n_queries)},
                               .shared_bytes =
                                   ATTENTION_SHARED_BYTES(size, n_queries, c->be.options.kv_type)};
    cuda_launch(c, smallest + size / 128, how, a);
}

static void attention(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct attention *of) {
    struct cuda *c = cuda_of(be);
    c->has_attended = true;
    const int group = c->shape.heads_per_kv;
    assert(of->n_heads == group * of->n_kv_heads && of->n_heads <= be->attention.most_heads);
    assert(of->head_size <= be->attention.largest_head && y->use == TENSOR_MATMUL_INPUT);
    const struct attention_args a = {.step = c->step,
                                     .pool = c->pool,
                                     .heads = heads_of(of),
                                     .y = halves_of(y),
                                     .qkv = floats_of(qkv),
                                     .scale = (float)(M_LOG2E * attention_scale(of)),
                                     .slots = c->slots,
                                     .arrivals = c->slot_arrivals};
    const bool q8 = be->options.kv_type == KV_Q8_0;
    if (c->shape.has_walked)
        launch_attention(c, q8 ? KERNEL_attention_walked_q8_64 : KERNEL_attention_walked_64,
                         WALKED_QUERIES, plan_max_walked(group, c->shape.n_rows, c->shape.n_seqs),
                         &a);
    /* The number of items grows with the context, so a fixed grid takes them in turn. It has as
     * many blocks as the shared memory of a large GPU lets run at once. */
    const int per_sm = SPREAD_BLOCKS_PER_SM(attention_size(of->head_size));
    if (c->shape.has_spread)
        launch_attention(c, q8 ? KERNEL_attention_spread_q8_64 : KERNEL_attention_spread_64,
                         SPREAD_QUERIES, max_int(per_sm * cuda_sms(c) / of->n_kv_heads, 1), &a);
    if (c->shape.has_wide)
        launch_attention(c, q8 ? KERNEL_attention_wide_q8_64 : KERNEL_attention_wide_64,
                         WIDE_QUERIES,
                         max_int(WIDE_BLOCKS_PER_SM * cuda_sms(c) / of->n_kv_heads, 1), &a);
}

/* ---- Recurrent ---- */

static void conv(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct conv *of) {
    struct cuda *c = cuda_of(be);
    assert(of->gated == (y->use == TENSOR_MATMUL_INPUT));
    const struct conv_args a = {.step = c->step,
                                .pool = c->pool,
                                .y = floats_of(y),
                                .x = {floats_of(x).at + of->first_column, floats_of(x).stride},
                                .gated = of->gated ? halves_of(y) : (struct halves){0},
                                .taps = of->taps->data,
                                .bias = values_of(of->bias),
                                .n_channels = of->n_channels,
                                .n_taps = of->n_taps,
                                .window = of->window,
                                .log = of->log};
    /* With more rows than there can be sequences, threads share out a sequence's rows too. */
    const int n_channels = c->shape.n_rows > c->shape.n_seqs ? WARP : CONV_THREADS;
    const struct launch how = {.grid = {ceil_div(of->n_channels, n_channels), c->shape.n_seqs},
                               .block = {n_channels, CONV_THREADS / n_channels}};
    if (c->shape.n_seqs) cuda_launch(c, KERNEL_conv, how, &a);
}

/* Such a step is never replayed, so these launches may follow its true counts. */
static void launch_scan(struct cuda *c, const struct delta_args *a) {
    const int n = a->head_size;
    assert(a->n_heads <= c->be.delta_net.most_heads &&
           a->n_key_heads * n <= c->be.delta_net.most_key_items);
    const struct launch chunks = {.grid = {c->chunk_plan.n_chunks, a->n_key_heads},
                                  .block = {CHUNK_THREADS}};
    const struct launch slabs = {{n / SLAB_COLS, a->n_heads, c->chunk_plan.n_scans},
                                 {CHUNK_THREADS},
                                 .shared_bytes = SCAN_SHARED_BYTES(n)};
    cuda_launch(c, KERNEL_delta_chunk_64 + n / 64 - 1, chunks, a);
    cuda_launch(c, KERNEL_delta_scan_64 + n / 64 - 1, slabs, a);
}

static void delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct tensor *gates, const struct delta_net *d) {
    struct cuda *c = cuda_of(be);
    assert(y->use == TENSOR_MATMUL_INPUT);
    const struct delta_args a = {.step = c->step,
                                 .pool = c->pool,
                                 .y = halves_of(y),
                                 .recalled = c->spare,
                                 .qkv = floats_of(qkv),
                                 .gates = floats_of(gates),
                                 .decay_rate = d->decay_rate->data,
                                 .decay_bias = d->decay_bias->data,
                                 .gain = d->gain->data,
                                 .n_heads = d->n_heads,
                                 .n_key_heads = d->n_key_heads,
                                 .head_size = d->head_size,
                                 .keys_cycle = d->keys_cycle,
                                 .has_scan =
                                     c->chunk_plan.n_scans && d->head_size <= CHUNKED_MAX_HEAD,
                                 .eps = d->eps,
                                 .heads = d->heads,
                                 .log = d->log,
                                 .chunk_keys = c->chunk_keys,
                                 .chunk_heads = c->chunk_heads};
    if (a.has_scan) launch_scan(c, &a);
    const struct launch slabs = {.grid = {d->head_size / SLAB_COLS, d->n_heads, c->shape.n_seqs},
                                 .block = {SLAB_THREADS}};
    if (c->shape.n_seqs) cuda_launch(c, KERNEL_delta_rule_64 + d->head_size / 64 - 1, slabs, &a);
    cuda_launch(c, KERNEL_delta_output, warp_for_each(c, d->n_heads), &a);
}

static void mamba(struct backend *be, struct tensor *y, const struct tensor *vbc,
                  const struct tensor *gates, const struct mamba *m) {
    _Static_assert((int)MAMBA_SLAB == (int)BACKEND_MAMBA_HEAD_STEP, "a head is whole slabs");
    struct cuda *c = cuda_of(be);
    assert(y->use == TENSOR_MATMUL_INPUT);
    struct mamba_args a = {.step = c->step,
                           .pool = c->pool,
                           .y = halves_of(y),
                           .outputs = floats_of(m->outputs),
                           .vbc = floats_of(vbc),
                           .gates = floats_of(gates),
                           .decay_rate = m->decay_rate->data,
                           .step_bias = m->step_bias->data,
                           .skip = m->skip->data,
                           .gain = m->gain->data,
                           .n_heads = m->n_heads,
                           .head_size = m->head_size,
                           .n_groups = m->n_groups,
                           .state_size = m->state_size,
                           .eps = m->eps,
                           .heads = m->heads,
                           .log = m->log};
    if (m->part)
        a.mean_squares =
            (struct floats){floats_of(m->part).at + m->part->width - 1, floats_of(m->part).stride};
    const struct launch slabs = {.grid = {m->head_size / MAMBA_SLAB, m->n_heads, c->shape.n_seqs},
                                 .block = {MAMBA_THREADS}};
    const struct launch groups = {.grid = {c->shape.n_rows, m->n_norm_groups},
                                  .block = {NORM_THREADS}};
    if (c->shape.n_seqs) cuda_launch(c, KERNEL_mamba_scan, slabs, &a);
    cuda_launch(c, KERNEL_mamba_output, groups, &a);
}

/* ---- Sampling ---- */

/* Before the sampler edits them. */
static void download_logits(struct cuda *c, int first_sample, int n_tokens) {
    const struct batch *b = c->be.batch;
    for (int i = 0; i < min_int(c->be.slice_samples, b->n_samples - first_sample); i++)
        gpu_download(&c->gpu, b->logits + (size_t)(first_sample + i) * (size_t)n_tokens,
                     c->logits.at + (size_t)i * (size_t)c->logits.stride,
                     (size_t)n_tokens * sizeof(float));
}

static void sample(struct backend *be, const struct tensor *x, const struct matrix *head) {
    struct cuda *c = cuda_of(be);
    const int n_tokens = head->n_rows;
    const int n_threads = min_int(round_up(ceil_div(n_tokens, 8), WARP), SAMPLE_MAX_THREADS);
    for (int first = 0; first < c->shape.n_samples; first += c->be.slice_samples) {
        const int n = min_int(c->be.slice_samples, c->shape.n_samples - first);
        cuda_logits(c, x, head, first, n);
        if (!cuda_gather_logits(c, head, first, n)) continue;
        if (be->batch->logits) download_logits(c, first, n_tokens);
        const struct sample_args a = {.step = c->step,
                                      .results = c->results,
                                      .logits = c->logits,
                                      .unedited = c->unedited,
                                      .candidates = c->candidates,
                                      .first_sample = first,
                                      .n_tokens = n_tokens};
        const struct launch how = {
            .grid = {n}, .block = {n_threads}, .waits = matrix_is_shared(head)};
        cuda_launch(c, KERNEL_sample, how, &a);
    }
}

void cuda_add_ops(struct backend_ops *ops) {
    ops->embed = embed;
    ops->rmsnorm = rmsnorm;
    ops->join = join;
    ops->activate = activate;
    ops->copy_weights = copy_weights;
    ops->rope_angles = rope_angles;
    ops->rope_and_cache = rope_and_cache;
    ops->attention = attention;
    ops->conv = conv;
    ops->delta_net = delta_net;
    ops->mamba = mamba;
    ops->sample = sample;
}
