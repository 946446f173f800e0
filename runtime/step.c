#include "runtime/step.h"

#include "base/clock.h"
#include "base/mem.h"
#include "runtime/draft/drafting.h"
#include "runtime/emit.h"
#include "runtime/sched/plan.h"

#include <assert.h>

struct step {
    const struct setup *setup;
    struct pool pool;
    struct pass pass;
    struct drafting drafting;

    /* The planner's view: the running requests, and as many waiting ones as could join them. */
    struct pawl_request **requests;
    struct sched_seq *view;
    struct sched_order *orders;
    int n_requests;

    int *first_samples; /* of each of them in the batch, and then the number of samples */
    struct arena memory;
};

void step_release(struct step *s, struct pawl_request *r) {
    drafting_release(&s->drafting, r);
    pool_release(&s->pool, &r->table);
    r->n_computed = r->n_unfolded = 0;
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
        .state_blocks = s->setup->table.pages_at,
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

/* ---- Draft ---- */

static bool is_decoding(const struct step *s, int i) {
    return s->orders[i].n_tokens == 1 && s->requests[i]->n_computed + 1 == s->requests[i]->n_tokens;
}

/* How many drafts the request could verify. It takes a further page only if none is short. */
static int room_for_drafts(struct step *s, struct pawl_request *r) {
    const struct setup *setup = s->setup;
    const int n_left = (int)r->sampling.max_tokens - r->stats.n_reply_tokens;
    const int n_picks =
        batch_edits_per_seq(setup->info.vocab_size) / max_int(edits_most(&r->edits), 1);
    const int n_wanted = min_int(setup->draft.max_depth, min_int(n_left, n_picks) - 1);

    const int n_pages = ceil_div(r->n_tokens + n_wanted, setup->pool.page_tokens);
    if (s->pool.n_free > s->n_requests)
        pool_reserve(&s->pool, &r->table, setup->table.pages_at + n_pages);
    const int n_held = (r->table.n_blocks - setup->table.pages_at) * setup->pool.page_tokens;
    return min_int(n_wanted, n_held - r->n_tokens);
}

/* Returns how many requests decode, or 0 if the step has prompt rows too. */
static int draft(struct step *s) {
    int n_rows = 0, n_decoding = 0;
    for (int i = 0; i < s->n_requests; i++) {
        struct pawl_request *r = s->requests[i];
        r->draft.n_room = r->draft.is_on && is_decoding(s, i) ? room_for_drafts(s, r) : 0;
        n_rows += s->orders[i].n_tokens;
        n_decoding += is_decoding(s, i);
    }
    drafting_run(&s->drafting, s->requests, s->n_requests, n_decoding, n_rows);
    return n_rows == n_decoding ? n_decoding : 0;
}

/* ---- Run ---- */

/* The drafts' rows are only logged. The next step folds in those that were accepted. */
static void add_rows(struct pass *p, struct pawl_request *r, int n_tokens) {
    const int n_drafts = r->draft.n_verified, position = r->n_computed;
    struct batch_seq *seq = pass_add_seq(p, r, r->tokens + position, position, n_tokens + n_drafts);
    seq->n_fold = r->n_unfolded;
    seq->n_logged = n_drafts;
    r->n_unfolded = 0;
    r->n_computed += n_tokens;
    r->draft.model_row = seq->first_row;

    for (int i = 0; i < seq->n_rows; i++) {
        const int next = position + i + 1;
        if (next >= r->n_tokens)
            pass_add_pick(p, r, seq->first_row + i, next);
        else if (next >= r->n_scored && next < r->stats.n_prompt_tokens)
            pass_add_score(p, r, seq->first_row + i, next);
    }
}

static void build_batch(struct step *s) {
    pass_begin(&s->pass);
    for (int i = 0; i < s->n_requests; i++) {
        s->first_samples[i] = s->pass.batch.n_samples;
        if (s->orders[i].n_tokens) add_rows(&s->pass, s->requests[i], s->orders[i].n_tokens);
    }
    s->first_samples[s->n_requests] = s->pass.batch.n_samples;
}

/* ---- Commit ---- */

static bool is_interrupted(const struct pawl_request *r) {
    return r->stats.stop || atomic_load(&r->paused) || atomic_load(&r->cancelled);
}

/* Emits the model's picks for as long as each follows the drafts that it was computed after. */
static int accept_drafts(struct step *s, struct pawl_request *r, const struct batch_result *picks) {
    struct draft_sequence *d = &r->draft;
    r->stats.n_drafts += d->n_verified;
    r->stats.n_verifies += d->n_verified > 0;
    for (int i = 0;; i++) {
        const bool hit = i < d->n_drafts && r->tokens[r->n_tokens] == picks[i].token;
        if (i < d->n_drafts) depth_note_draft(&s->drafting.depth, d, i, hit);
        r->stats.n_drafts_accepted += hit && i < d->n_verified;
        emit_result(r, &picks[i]);
        if (!hit || i == d->n_verified || is_interrupted(r)) return i;
    }
}

static void commit(struct step *s, struct step_time *time) {
    for (int i = 0; i < s->n_requests; i++) {
        struct pawl_request *r = s->requests[i];
        const struct batch_result *result = s->pass.batch.results + s->first_samples[i];
        const struct batch_result *end = s->pass.batch.results + s->first_samples[i + 1];
        if (result < end) r->stats.sampling_ms += s->setup->backend->sampling_ms;
        if (r->draft.is_on && s->orders[i].n_tokens) r->stats.draft_ms += time->drafting_ms;
        if (r->draft.n_verified) r->stats.verify_ms += time->ms;
        if (!r->draft.n_drafts) {
            for (; result < end && !r->stats.stop; result++) emit_result(r, result);
            continue;
        }
        r->n_unfolded = accept_drafts(s, r, result);
        r->n_computed += r->n_unfolded;
        time->n_drafts += r->draft.n_verified;
        time->n_accepted += r->n_unfolded;
    }
}

bool step_run(struct step *s, struct pawl_error *err) {
    const double started_ms = clock_ms();
    for (int i = 0; i < s->n_requests; i++)
        if (s->orders[i].n_tokens && !s->requests[i]->started_ms)
            s->requests[i]->started_ms = started_ms;

    struct step_time time = {.n_seqs = draft(s)};
    const double drafted_ms = clock_ms();
    build_batch(s);
    if (!pass_run(&s->pass, model_forward, s->setup->model, err)) return false;
    time.ms = clock_ms() - drafted_ms;
    time.drafting_ms = drafted_ms - started_ms;

    commit(s, &time);
    if (time.n_seqs) depth_note_step(&s->drafting.depth, time);
    return true;
}

/* ---- Memory ---- */

void step_destroy(struct step *s) {
    if (!s) return;
    drafting_free(&s->drafting);
    pass_free(&s->pass);
    arena_free(&s->memory);
    pool_free(&s->pool);
    mem_free(s);
}

static bool allocate(struct step *s, struct pawl_error *err) {
    const size_t n = 2 * (size_t)s->setup->info.max_batch + 1;
#define TAKE(array) ((array) = arena_array(&s->memory, n, sizeof(__typeof__(*(array))), err))
    return TAKE(s->requests) && TAKE(s->view) && TAKE(s->orders) && TAKE(s->first_samples);
#undef TAKE
}

struct step *step_create(const struct setup *setup, struct pawl_error *err) {
    struct step *s = mem_zalloc(sizeof *s, err);
    if (!s) return NULL;
    s->setup = setup;
    if (pool_init(&s->pool, setup->pool.n_blocks, err) && allocate(s, err) &&
        pass_init(&s->pass, setup, err) && drafting_init(&s->drafting, &s->pass, err))
        return s;
    step_destroy(s);
    return NULL;
}
