/* Running steps on a mounted case. */
#include "base/mem.h"
#include "bench/kernels/mount.h"
#include "bench/kernels/work.h"
#include "loader/random_weights.h"

static const float EPS = 1e-6f;
static const float UNIT_REACH = 1.732f; /* of uniform numbers with a deviation of 1 */

/* ---- Calls ---- */

static struct attention attention_of(const struct mount *m, int copy) {
    struct attention a = m->c.attention;
    a.q_gain = m->gains[0], a.k_gain = m->gains[1];
    a.page_offset = (size_t)copy * m->copy_bytes;
    return a;
}

/* A copy's share of a block, as n_items pieces. */
static struct pieces pieces_of(const struct mount *m, int copy, size_t piece_bytes, int n_items) {
    return (struct pieces){.piece_bytes = piece_bytes,
                           .per_block = m->n_copies * max_int(n_items, 1),
                           .first = copy * n_items,
                           .stride = 1};
}

static void call_recurrent(const struct mount *m, int copy) {
    const size_t state_bytes = work_state_bytes(&m->c);
    const struct pieces log = pieces_of(m, copy, m->log_row_bytes, case_logged_rows(m->c.batch));
    if (m->c.op == CASE_CONV) {
        struct conv c = m->c.conv;
        c.taps = m->copies[copy].taps;
        c.window = pieces_of(m, copy, state_bytes, 1), c.log = log;
        op_conv(m->be, m->y, m->x, &c);
        return;
    }
    if (m->c.op == CASE_MAMBA) {
        struct mamba s = m->c.mamba;
        s.gain = m->gains[0], s.decay_rate = m->gains[1], s.step_bias = m->gains[2];
        s.skip = m->gains[3], s.outputs = m->filler;
        s.heads = pieces_of(m, copy, state_bytes / (size_t)s.n_heads, s.n_heads), s.log = log;
        op_mamba(m->be, m->y, m->x, m->other, &s);
        return;
    }
    struct delta_net d = m->c.delta_net;
    d.gain = m->gains[0], d.decay_rate = m->gains[1], d.decay_bias = m->gains[2];
    d.heads = pieces_of(m, copy, state_bytes / (size_t)d.n_heads, d.n_heads), d.log = log;
    op_delta_net(m->be, m->y, m->x, m->other, &d);
}

static void call_experts(const struct mount *m, const struct mount_copy *copy) {
    const struct experts e = {m->routing, copy->matrix, copy->down, .normalised = true, .scale = 1};
    op_experts(m->be, m->y, m->x, copy->scores, NULL, &e);
}

static void call_attention(const struct mount *m, enum case_op op, int copy) {
    const struct attention a = attention_of(m, copy);
    if (op == CASE_ATTENTION)
        op_attention(m->be, m->y, m->x, &a);
    else
        op_rope_and_cache(m->be, m->x, m->other, &a);
}

void mount_forward(struct backend *be, const void *arg) {
    const struct mount_calls *calls = arg;
    const struct mount *m = calls->mount;
    const struct join join = {m->gains[0], m->gains[1], m->gains[2], EPS};
    for (int i = 0; i < calls->n_calls; i++) {
        const int copy = (calls->first_copy + i) % m->n_copies;
        struct matrix *w = m->copies[copy].matrix;
        if (w) w->choices = calls->choices;
        switch (calls->op) {
        case CASE_EMBED: op_embed(be, m->y, w); break;
        case CASE_RMSNORM: op_rmsnorm(be, m->y, m->x, m->gains[0], EPS); break;
        case CASE_JOIN: op_join(be, m->y, m->x, m->other, &join); break;
        case CASE_MATMUL: op_matmul(be, m->y, m->x, w, m->bias); break;
        case CASE_MATMUL_ADD: op_matmul_add(be, m->y, m->x, w); break;
        case CASE_SWIGLU: op_swiglu(be, m->y, m->x, w); break;
        case CASE_ACTIVATE: op_activate(be, m->y, m->x, m->c.activation, 1.5f); break;
        case CASE_EXPERTS: call_experts(m, &m->copies[copy]); break;
        case CASE_ROPE_ANGLES: op_rope_angles(be, m->y, m->frequency); break;
        case CASE_ROPE_AND_CACHE:
        case CASE_ATTENTION: call_attention(m, calls->op, copy); break;
        case CASE_CONV:
        case CASE_MAMBA:
        case CASE_DELTA_NET: call_recurrent(m, copy); break;
        case CASE_SAMPLE: op_sample(be, m->x, w); break;
        case CASE_N_OPS: break;
        }
    }
}

static bool run(const struct mount *m, forward_fn *forward, const void *arg,
                struct pawl_error *err) {
    backend_submit(m->be, &m->batch, forward, arg);
    return backend_wait(m->be, err);
}

bool mount_run(const struct mount_calls *calls, struct pawl_error *err) {
    return run(calls->mount, mount_forward, calls, err);
}

/* ---- Tensors ---- */

struct transfer {
    struct tensor *to;
    const float *written;
    const struct tensor *from;
    float *read;
};

static void transfer(struct backend *be, const void *arg) {
    const struct transfer *t = arg;
    if (t->to) op_write(be, t->to, t->written);
    if (t->from) op_read(be, t->read, t->from);
}

bool mount_write(struct mount *m, struct tensor *t, const float *values, struct pawl_error *err) {
    return run(m, transfer, &(struct transfer){.to = t, .written = values}, err);
}

bool mount_read(struct mount *m, float *values, const struct tensor *t, struct pawl_error *err) {
    return run(m, transfer, &(struct transfer){.from = t, .read = values}, err);
}

static bool write_random(struct mount *m, struct tensor *t, uint64_t seed, float reach,
                         struct pawl_error *err) {
    if (!t) return true;
    const size_t n_values = (size_t)m->batch.n_rows * (size_t)t->width;
    float *values = mem_alloc(n_values * sizeof *values, err);
    if (!values) return false;
    random_floats(values, n_values, seed, 0, reach);
    const bool ok = mount_write(m, t, values, err);
    mem_free(values);
    return ok;
}

static void write_angles(struct backend *be, const void *mount) {
    const struct mount *m = mount;
    op_rope_angles(be, m->other, m->frequency);
}

/* ---- Batches ---- */

void mount_draw_tokens(struct mount *m, uint64_t seed) {
    for (int t = 0; t < m->batch.n_rows; t++)
        m->tokens[t] = (int32_t)(random_at(seed, (uint64_t)t) % (uint64_t)m->c.matrix.n_rows);
}

static void lay_out(struct mount *m, struct case_batch b, int first_seq, int position) {
    const int n_rows = b.n_seqs * b.n_rows;
    const bool logs = case_has_state(&m->c) && case_logged_rows(m->c.batch) > 0;
    for (int s = 0; s < b.n_seqs; s++) {
        const int table_at = (first_seq + s) * m->seq_blocks;
        m->seqs[s] = (struct batch_seq){.first_row = s * b.n_rows,
                                        .n_rows = b.n_rows,
                                        .position = position,
                                        .pages_at = table_at,
                                        .state_at = table_at,
                                        .log_at = table_at + m->seq_blocks - 1,
                                        .n_fold = logs && position ? case_folded_rows(b) : 0,
                                        .n_logged = logs ? case_logged_rows(b) : 0};
    }
    for (int t = 0; t < n_rows; t++) {
        m->positions[t] = position + t % b.n_rows;
        m->sources[t] = n_rows - 1 - t;
        m->samples[t] = (struct batch_sample){.row = t, .given = -1, .n_top = -1, .top_p = 1};
    }
    m->batch.n_rows = n_rows;
    m->batch.n_seqs = b.n_seqs;
    m->batch.n_samples = m->c.op == CASE_SAMPLE ? n_rows : 0;
    if (m->c.op == CASE_EMBED) mount_draw_tokens(m, 0);
}

bool mount_set_batch(struct mount *m, struct case_batch batch, int position,
                     struct pawl_error *err) {
    lay_out(m, batch, 0, position);
    const uint64_t seed = 3 * (uint64_t)position;
    if (!write_random(m, m->x, seed, UNIT_REACH, err)) return false;
    if (case_adds(&m->c) && !write_random(m, m->y, seed + 1, UNIT_REACH, err)) return false;
    for (int i = 1; i < m->n_scores; i++)
        if (!write_random(m, m->copies[i].scores, seed + 2 + (uint64_t)i, UNIT_REACH, err))
            return false;
    if (case_has_pages(&m->c)) return run(m, write_angles, m, err);
    return write_random(m, m->other, seed + 2, UNIT_REACH, err);
}

struct case_batch mount_short_batch(const struct mount *m) {
    struct case_batch batch = m->c.batch;
    if (batch.n_rows > CASE_MOST_VERIFIED) batch.n_rows = BACKEND_MAX_TAPS;
    return batch;
}

void mount_keep_rows(struct mount *m, const int *rows, int n_rows) {
    const int seq_rows = m->batch.n_rows / m->batch.n_seqs;
    for (int t = 0; t < n_rows; t++) {
        m->positions[t] = m->position + rows[t] % seq_rows;
        m->seqs[t] = (struct batch_seq){.first_row = t,
                                        .n_rows = 1,
                                        .position = m->positions[t],
                                        .pages_at = rows[t] / seq_rows * m->seq_blocks};
    }
    m->batch.n_rows = m->batch.n_seqs = n_rows;
    if (m->batch.n_samples) m->batch.n_samples = n_rows;
}

/* ---- The pool. Each back end has its own order in it, so the ops themselves fill it. ---- */

static void cache_filler(struct backend *be, const void *mount) {
    const struct mount *m = mount;
    struct attention a = m->c.attention;
    a.n_heads = a.n_kv_heads, a.gated = false;
    op_rope_angles(be, m->other, m->frequency);
    op_rope_and_cache(be, m->filler, m->other, &a);
}

static bool copy_pages(struct mount *m, struct pawl_error *err) {
    struct backend *be = m->be;
    void *page = mem_alloc(m->copy_bytes, err);
    if (!page) return false;
    bool ok = true;
    for (size_t block = 0; block < (size_t)be->pool.n_blocks && m->n_copies > 1 && ok; block++) {
        const size_t at = block * be->pool.block_bytes;
        ok = be->ops->read_pool(be, page, at, m->copy_bytes);
        for (size_t i = 1; i < (size_t)m->n_copies && ok; i++)
            be->ops->write_pool(be, at + i * m->copy_bytes, page, m->copy_bytes);
    }
    mem_free(page);
    return ok || error_set(err, PAWL_FAILED, "the device failed while its pool was read");
}

/* Keys are larger than queries, so that a few positions get most of a softmax, as in a model. */
bool mount_fill_pages(struct mount *m, struct pawl_error *err) {
    if (!case_has_pages(&m->c)) return true;
    const int n_tokens = m->seq_blocks * m->c.page_tokens;
    uint64_t seed = UINT64_C(1) << 32;
    for (int s = 0; s < m->c.batch.n_seqs; s++) {
        for (int first = 0; first < n_tokens; first += MOUNT_FILL_ROWS) {
            lay_out(m, (struct case_batch){1, min_int(MOUNT_FILL_ROWS, n_tokens - first), 0}, s,
                    first);
            if (!write_random(m, m->filler, seed++, 2 * UNIT_REACH, err) ||
                !run(m, cache_filler, m, err))
                return false;
        }
    }
    return copy_pages(m, err);
}

bool mount_reset(struct mount *m, struct pawl_error *err) {
    const struct mount_calls each = {.mount = m, .op = m->c.op, .n_calls = m->n_copies};
    if (case_has_state(&m->c) &&
        !(mount_set_batch(m, mount_short_batch(m), 0, err) && mount_run(&each, err)))
        return false;
    return mount_set_batch(m, m->c.batch, m->position, err);
}
