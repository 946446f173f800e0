#include "runtime/step.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/util.h"
#include "kernels/noise.h"
#include "runtime/emit.h"
#include "runtime/sched/plan.h"

#include <assert.h>
#include <string.h>

struct step {
    const struct setup *setup;
    struct pool pool;

    /* The planner's view: the running requests, and as many waiting ones as could join them. */
    struct pawl_request **requests;
    struct sched_seq *view;
    struct sched_order *orders;
    int n_requests;

    struct batch batch; /* over the arrays below */
    int32_t *tokens, *positions, *blocks;
    struct batch_seq *seqs;
    struct batch_sample *samples;
    struct pawl_request **sample_owners;
    struct batch_edit *edits; /* mapped, since little of its worst case is ever touched */
    size_t edit_bytes;
    int n_edits;

    struct arena memory;
};

void step_release(struct step *s, struct pawl_request *r) {
    pool_release(&s->pool, &r->table);
    r->n_computed = 0;
}

/* ---- Plan ---- */

static void gather(struct step *s, struct pawl_request *oldest) {
    s->n_requests = 0;
    int n_waiting = 0;
    for (struct pawl_request *r = oldest; r; r = r->next) {
        const bool paused = atomic_load(&r->paused);
        if (!r->table.n_blocks && (paused || n_waiting++ >= s->setup->info.max_batch)) continue;
        s->view[s->n_requests] =
            (struct sched_seq){r->n_computed, request_pending(r), r->table.n_blocks, paused};
        s->requests[s->n_requests++] = r;
    }
}

bool step_plan(struct step *s, struct pawl_request *oldest, int *n_running) {
    const struct sched_limits limits = {
        .max_batch = s->setup->info.max_batch,
        .chunk = s->setup->info.chunk,
        .page_tokens = s->setup->pool.page_tokens,
        .state_blocks = s->setup->model->footprint.state_blocks,
        .n_free_blocks = s->pool.n_free,
    };
    gather(s, oldest);
    sched_plan(s->orders, s->view, s->n_requests, &limits);

    for (int i = 0; i < s->n_requests; i++) {
        if (s->orders[i].evict) step_release(s, s->requests[i]);
        s->requests[i]->stats.n_evictions += s->orders[i].evict;
    }
    bool has_work = false;
    *n_running = 0;
    for (int i = 0; i < s->n_requests; i++) {
        const bool reserved = pool_reserve(&s->pool, &s->requests[i]->table, s->orders[i].n_blocks);
        assert(reserved), (void)reserved;
        *n_running += s->orders[i].n_blocks > 0;
        has_work |= s->orders[i].n_tokens > 0;
    }
    return has_work;
}

/* ---- Run ---- */

/* Asks for what the row that holds position `next` - 1 predicts, if the request wants that. */
static void add_sample(struct step *s, struct pawl_request *r, int row, int next) {
    struct batch_sample sample = {.row = row};
    if (next == r->n_tokens) {
        const struct pawl_sampling *how = &r->sampling;
        sample.given = -1;
        sample.n_top = r->logprobs;
        sample.noise_key = noise_key(how->seed, r->choice, next);
        sample.temperature = how->temperature;
        sample.top_k = how->top_k;
        sample.top_p = how->top_p;
        sample.min_p = how->min_p;
        sample.top_n_sigma = how->top_n_sigma;
        sample.first_edit = s->n_edits;
        sample.n_edits = edits_write(&r->edits, s->edits + s->n_edits, r->tokens, next);
        s->n_edits += sample.n_edits;
    } else if (next >= r->n_scored && next < r->stats.n_prompt_tokens) {
        sample.given = r->tokens[next];
        sample.n_top = r->prompt_logprobs;
    } else {
        return;
    }
    s->sample_owners[s->batch.n_samples] = r;
    s->samples[s->batch.n_samples++] = sample;
}

static void add_rows(struct step *s, struct pawl_request *r, int n_rows) {
    s->seqs[s->batch.n_seqs++] = (struct batch_seq){
        .first_row = s->batch.n_rows,
        .n_rows = n_rows,
        .position = r->n_computed,
        .state_at = s->batch.n_blocks,
        .pages_at = s->batch.n_blocks + s->setup->model->footprint.state_blocks,
    };
    memcpy(s->blocks + s->batch.n_blocks, r->table.blocks,
           (size_t)r->table.n_blocks * sizeof *s->blocks);
    s->batch.n_blocks += r->table.n_blocks;
    for (int i = 0; i < n_rows; i++) {
        const int row = s->batch.n_rows++, position = r->n_computed++;
        s->tokens[row] = r->tokens[position];
        s->positions[row] = position;
        add_sample(s, r, row, position + 1);
    }
}

static void build_batch(struct step *s) {
    s->batch.n_rows = s->batch.n_seqs = s->batch.n_samples = s->batch.n_blocks = s->n_edits = 0;
    const double now_ms = clock_ms();
    for (int i = 0; i < s->n_requests; i++) {
        if (!s->orders[i].n_tokens) continue;
        if (!s->requests[i]->started_ms) s->requests[i]->started_ms = now_ms;
        add_rows(s, s->requests[i], s->orders[i].n_tokens);
    }
}

/* ---- Commit ---- */

static void commit(struct step *s) {
    for (int i = 0; i < s->batch.n_samples; i++) {
        struct pawl_request *r = s->sample_owners[i];
        if (i == 0 || r != s->sample_owners[i - 1])
            r->stats.sampling_ms += s->setup->backend->sampling_ms;
        if (!r->stats.stop) emit_result(r, &s->batch.results[i]);
    }
}

bool step_run(struct step *s, struct pawl_error *err) {
    build_batch(s);
    backend_submit(s->setup->backend, &s->batch, model_forward, s->setup->model);
    if (!backend_wait(s->setup->backend, err)) return false;
    commit(s);
    return true;
}

/* ---- Memory ---- */

void step_destroy(struct step *s) {
    if (!s) return;
    mem_unmap(s->edits, s->edit_bytes);
    arena_free(&s->memory);
    pool_free(&s->pool);
    mem_free(s);
}

static bool allocate(struct step *s, struct pawl_error *err) {
    const size_t n_seqs = (size_t)s->setup->info.max_batch;
    const size_t n_rows = (size_t)s->setup->backend->options.max_rows;
    struct batch_result *results;
#define TAKE(array, n) ((array) = arena_array(&s->memory, n, sizeof(__typeof__(*(array))), err))
    if (!TAKE(s->requests, 2 * n_seqs) || !TAKE(s->view, 2 * n_seqs) ||
        !TAKE(s->orders, 2 * n_seqs) || !TAKE(s->seqs, n_seqs) || !TAKE(s->tokens, n_rows) ||
        !TAKE(s->positions, n_rows) || !TAKE(s->samples, n_rows) || !TAKE(results, n_rows) ||
        !TAKE(s->sample_owners, n_rows) || !TAKE(s->blocks, (size_t)s->setup->pool.n_blocks))
        return false;
#undef TAKE
    s->edit_bytes = n_seqs * (size_t)s->setup->info.vocab_size * sizeof *s->edits;
    s->edits = mem_map(s->edit_bytes, err);
    s->batch = (struct batch){.tokens = s->tokens,
                              .positions = s->positions,
                              .seqs = s->seqs,
                              .blocks = s->blocks,
                              .samples = s->samples,
                              .edits = s->edits,
                              .results = results};
    return s->edits != NULL;
}

struct step *step_create(const struct setup *setup, struct pawl_error *err) {
    struct step *s = mem_zalloc(sizeof *s, err);
    if (!s) return NULL;
    s->setup = setup;
    if (pool_init(&s->pool, setup->pool.n_blocks, err) && allocate(s, err)) return s;
    step_destroy(s);
    return NULL;
}
