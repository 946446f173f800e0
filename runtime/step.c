#include "runtime/step.h"

#include "base/mem.h"
#include "runtime/emit.h"
#include "runtime/ranks/device.h"

#define IDLE_PUMP_MS 2.0

/* A request's part in the batch. */
struct share {
    int first_sample, n_samples;
    bool is_kept; /* by the cache. One more sample may follow, only to show that it is finite. */
};

/* ---- Draft ---- */

static bool is_decoding(const struct step *s, int i) {
    const struct pawl_request *r = s->plan.requests[i];
    return s->plan.orders[i].n_tokens == 1 && r->n_computed + 1 == r->n_tokens;
}

/* How many drafts the request could verify. It takes a further page only if none is short. */
static int room_for_drafts(struct step *s, struct pawl_request *r, int n_most) {
    const struct setup *setup = s->setup;
    const int n_left = (int)r->sampling.max_tokens - r->stats.n_reply_tokens;
    const int n_picks =
        batch_edits_per_seq(setup->info.vocab_size) / max_int(edits_most(&r->edits), 1);
    const int n_wanted = min_int(n_most, min_int(n_left, n_picks) - 1);

    const int n_pages = ceil_div(r->n_tokens + n_wanted, setup->pool.page_tokens);
    if (pool_available(&s->cache.pool) > s->plan.n_running)
        cache_reserve(&s->cache, &r->table, setup->table.pages_at + n_pages);
    const int n_held = (r->table.n_blocks - setup->table.pages_at) * setup->pool.page_tokens;
    return min_int(n_wanted, n_held - r->n_tokens);
}

static void draft(struct step *s, int n_decoding, int n_rows) {
    int n_guided = 0;
    for (int i = 0; i < s->plan.n_requests; i++)
        n_guided += s->plan.orders[i].n_tokens && s->plan.requests[i]->guide;
    const int n_masks_each = batch_most_masks(s->setup->info.max_batch) / max_int(n_guided, 1);

    for (int i = 0; i < s->plan.n_requests; i++) {
        struct pawl_request *r = s->plan.requests[i];
        const int n_ordered = s->plan.orders[i].n_drafts;
        const int n_most = n_ordered >= 0 ? n_ordered : s->setup->draft.max_depth;
        r->draft.n_room = r->draft.is_on && is_decoding(s, i) ? room_for_drafts(s, r, n_most) : 0;
        if (r->guide) r->draft.n_room = min_int(r->draft.n_room, n_masks_each - 1);
        r->draft.is_fixed = n_ordered > 0;
    }
    drafting_run(&s->drafting, s->plan.requests, s->plan.n_requests, n_decoding, n_rows);
}

/* ---- Run ---- */

/* The drafts' rows are only logged. The next step folds in those that were accepted. */
static struct share add_rows(struct step *s, struct pawl_request *r, int n_tokens) {
    struct pass *p = &s->pass;
    const int n_drafts = r->draft.n_verified, position = r->n_computed;
    struct batch_seq *seq = pass_add_seq(p, r, r->tokens + position, position, n_tokens + n_drafts);
    seq->n_fold = r->n_unfolded;
    seq->n_logged = n_drafts;
    r->n_unfolded = 0;
    r->n_computed += n_tokens;
    r->draft.model_row = seq->first_row;
    r->stats.n_computed_tokens +=
        n_tokens - (r->n_computed == r->n_tokens && r->stats.n_reply_tokens);

    struct share share = {p->batch.n_samples,
                          .is_kept = cache_add_stores(&s->cache, r, seq, n_tokens)};
    for (int i = max_int(r->n_scored - 1 - position, 0); i < seq->n_rows; i++) {
        const int next = position + i + 1;
        if (next >= r->n_tokens)
            pass_add_pick(p, r, seq->first_row + i, next);
        else if (next < r->stats.n_prompt_tokens)
            pass_add_score(p, r, seq->first_row + i, next);
    }
    share.n_samples = p->batch.n_samples - share.first_sample;
    if (share.is_kept && !share.n_samples) pass_add_check(p, p->batch.n_rows - 1);
    return share;
}

/* ---- Commit ---- */

static bool is_interrupted(const struct pawl_request *r) {
    return r->stats.stop || atomic_load(&r->paused) || atomic_load(&r->cancelled) ||
           atomic_load(&r->rewind);
}

/* Emits the model's picks for as long as each follows the drafts that it was computed after. */
static int accept_drafts(struct step *s, struct pawl_request *r, const struct batch_result *picks) {
    struct draft_sequence *d = &r->draft;
    r->stats.n_drafts += d->n_verified;
    r->stats.n_verifies += d->n_verified > 0;
    for (int i = 0;; i++) {
        const bool hit = i < d->n_drafts && r->tokens[r->n_tokens] == picks[i].token;
        if (i < d->n_drafts) depth_note_draft(&s->drafting.depth, d, i, hit);
        d->is_accepted = hit && i < d->n_verified;
        r->stats.n_drafts_accepted += d->is_accepted;
        emit_result(r, &picks[i]);
        d->is_accepted = false;
        if (!hit || i == d->n_verified || is_interrupted(r)) return i;
    }
}

/* Returns how many tokens it has emitted. */
static int commit(struct step *s, struct pawl_request *r, struct share share,
                  struct step_time *time) {
    const struct batch_result *results = s->pass.batch.results + share.first_sample;
    const int n_before = r->n_tokens;
    if (share.n_samples) r->stats.sampling_ms += s->setup->backend->sampling_ms;
    device_add_times(s->setup, r->stats.ranks);
    if (r->draft.is_on) r->stats.draft_ms += time->drafting_ms;
    if (r->draft.n_verified) r->stats.verify_ms += time->ms;
    if (r->draft.n_drafts) {
        r->n_unfolded = accept_drafts(s, r, results);
        r->n_computed += r->n_unfolded;
        time->n_drafts += r->draft.n_verified;
        time->n_accepted += r->n_unfolded;
    } else {
        for (int i = 0; i < share.n_samples && !r->stats.stop; i++) emit_result(r, &results[i]);
    }
    r->cache.is_tainted |=
        r->stats.stop == PAWL_STOP_ERROR || (share.is_kept && results[0].token < 0);
    return r->n_tokens - n_before;
}

/* Steps of replies alone teach the cost of drafts, and the others that of prompts. */
static void note_time(struct step *s, struct step_time time, int n_prompt_rows, double total_ms) {
    struct depth *depth = &s->drafting.depth;
    if (!n_prompt_rows || (n_prompt_rows == 1 && time.n_seqs)) { /* see rates_chunk */
        time.n_seqs += n_prompt_rows;
        if (s->plan.rates.n_mixed_steps >= RETIMING_STEPS) cost_forget_steps(&depth->cost);
        depth_note_step(depth, time);
        s->plan.rates.n_mixed_steps = 0;
        return;
    }
    s->plan.rates.n_mixed_steps += time.n_seqs > 0;
    /* Reading the weights is not the prompts' doing, even in a step without replies. */
    const double base_ms = cost_of_base(&depth->cost, max_int(time.n_seqs, 1));
    rates_note_prompts(&s->plan.rates, n_prompt_rows, total_ms - base_ms);
    depth->cost.prompt_row_ms = rates_token_ms(&s->plan.rates);
}

/* What the observer hears of each share, as far as it is known before the pass. */
static int describe_shares(struct step *s) {
    int n = 0;
    for (int i = 0; i < s->plan.n_requests; i++) {
        struct pawl_request *r = s->plan.requests[i];
        if (!s->plan.orders[i].n_tokens) continue;
        s->shown[n++] = (struct pawl_share){.id = request_job(r)->id,
                                            .position = r->n_computed,
                                            .n_tokens = s->plan.orders[i].n_tokens,
                                            .n_drafts = r->draft.n_verified,
                                            .is_decoding = is_decoding(s, i)};
    }
    return n;
}

bool step_run(struct step *s, struct pawl_error *err) {
    const double started_ms = setup_now_ms(s->setup);
    struct step_time time = {0};
    int n_rows = 0;
    for (int i = 0; i < s->plan.n_requests; i++) {
        struct pawl_request *r = s->plan.requests[i];
        if (s->plan.orders[i].n_tokens && !r->started_ms) r->started_ms = started_ms;
        n_rows += s->plan.orders[i].n_tokens;
        time.n_seqs += is_decoding(s, i);
    }
    if (!n_rows) return true;
    draft(s, time.n_seqs, n_rows);

    const double drafted_ms = setup_now_ms(s->setup);
    const int n_shares = describe_shares(s);
    pass_begin(&s->pass);
    for (int i = 0; i < s->plan.n_requests; i++)
        if (s->plan.orders[i].n_tokens)
            s->shares[i] = add_rows(s, s->plan.requests[i], s->plan.orders[i].n_tokens);
    if (!pass_run(&s->pass, model_forward, s->setup->model, err)) return false;
    time.ms = setup_now_ms(s->setup) - drafted_ms;
    time.drafting_ms = drafted_ms - started_ms;

    for (int i = 0, n = 0; i < s->plan.n_requests; i++)
        if (s->plan.orders[i].n_tokens)
            s->shown[n++].n_emitted = commit(s, s->plan.requests[i], s->shares[i], &time);
    /* This may run passes, so the results must have been taken. */
    for (int i = 0; i < s->plan.n_requests; i++)
        if (s->plan.orders[i].n_tokens && s->shares[i].is_kept)
            cache_publish(&s->cache, s->plan.requests[i]);
    s->last_ms = setup_now_ms(s->setup) - started_ms;
    note_time(s, time, n_rows - time.n_seqs, s->last_ms);
    news_step(&s->plan, (struct pawl_step){started_ms, s->last_ms, time.drafting_ms, s->shown,
                                           .n_shares = n_shares});
    return true;
}

bool step_pump(struct step *s) {
    if (!s->cache.tiers) return false;
    bool has_more = tiers_pump(s->cache.tiers, s->last_ms > 0 ? s->last_ms / 10 : IDLE_PUMP_MS);
    s->last_ms = 0;
    for (int i = 0; i < s->plan.n_requests; i++) {
        const struct tiers_load *load = s->plan.requests[i]->cache.load;
        has_more |= load && tiers_load_state(load) != LOAD_RUNNING;
    }
    return has_more;
}

/* ---- Memory ---- */

void step_destroy(struct step *s) {
    if (!s) return;
    scheduler_free(&s->plan);
    cache_free(&s->cache);
    drafting_free(&s->drafting);
    pass_free(&s->pass);
    mem_free(s->shares);
    mem_free(s->shown);
    mem_free(s);
}

struct step *step_create(const struct setup *setup, struct tiers_wake wake,
                         struct pawl_error *err) {
    struct step *s = mem_zalloc(sizeof *s, err);
    if (!s) return NULL;
    s->setup = setup;
    s->shares = mem_array(2 * (size_t)setup->info.max_batch, sizeof *s->shares, err);
    s->shown = mem_array((size_t)setup->info.max_batch, sizeof *s->shown, err);
    if (s->shares && s->shown && pass_init(&s->pass, setup, err) &&
        drafting_init(&s->drafting, &s->pass, err) && cache_init(&s->cache, &s->pass, wake, err) &&
        scheduler_init(&s->plan, &s->cache, &s->drafting, err))
        return s;
    step_destroy(s);
    return NULL;
}
