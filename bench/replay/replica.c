#include "bench/replay/replica.h"

#include "base/mem.h"
#include "runtime/stand_in.h"

#include <assert.h>
#include <float.h>
#include <math.h>

/* A policy may always ask to be woken later, but after so many turns without a step it is stuck. */
enum { MOST_IDLE_TURNS = 100000 };

static const struct trace_request *traced(const struct replica *r, int request) {
    return &r->replay->setting->trace->requests[request];
}

static int reply_tokens(const struct replica *r, const struct trace_request *q) {
    return min_int(q->n_reply_tokens, r->replay->result->engine.context - q->n_prompt_tokens);
}

/* ---- Watching the engine ---- */

static void note_end(struct replica *r, const struct pawl_news *news) {
    struct replay *replay = r->replay;
    struct flight *flight = &r->flights[news->id - 1];
    const struct trace_request *q = traced(r, flight->request);
    const struct pawl_stats *stats = news->stats;
    struct replay_outcome *o = &replay->result->outcomes[flight->request];
    o->n_cached_tokens = stats->n_cached_tokens;
    o->n_preemptions = stats->n_evictions;
    o->n_drafts = stats->n_drafts;
    o->n_drafts_accepted = stats->n_drafts_accepted;

    const bool has_failed = stats->stop == PAWL_STOP_ERROR;
    if (has_failed && news->error->status != PAWL_BUSY) replay->failure = *news->error;
    replay_note_end(replay, flight->request, has_failed ? REPLAY_REFUSED : REPLAY_COMPLETED);
    fairness_note_end(&replay->fairness, q->client);
    r->n_requests--;
    flight->ended_before = r->last_ended;
    r->last_ended = news->id;
}

static void hear_news(void *replica, const struct pawl_news *news) {
    struct replica *r = replica;
    const struct replay_setting *s = r->replay->setting;
    if (s->timeline) timeline_add_news(s->timeline, s->first_engine + r->index, news);
    if (news->kind == PAWL_NEWS_ENDED) note_end(r, news);
}

static void note_tokens(struct replica *r, struct replay_outcome *o, int n_tokens) {
    if (o->n_reply_tokens) {
        const double gap_ms = r->now_ms - o->last_token_ms;
        if (gap_ms > o->longest_gap_ms) o->longest_gap_ms = gap_ms;
        gaps_add(&r->replay->gaps, gap_ms, &r->replay->failure);
    } else {
        o->first_token_ms = r->now_ms;
    }
    o->last_token_ms = r->now_ms;
    o->n_reply_tokens += n_tokens;
}

static void see_step(void *replica, const struct pawl_step *step) {
    struct replica *r = replica;
    struct replay *replay = r->replay;
    const struct replay_setting *s = replay->setting;
    if (s->timeline) timeline_add_step(s->timeline, s->first_engine + r->index, step);
    replay->result->n_steps++;
    r->n_idle_turns = 0;
    for (const struct pawl_share *p = step->shares; p < step->shares + step->n_shares; p++) {
        const int request = r->flights[p->id - 1].request;
        replay->result->n_rows += (uint64_t)(p->n_tokens + p->n_drafts);
        fairness_note_tokens(&replay->fairness, traced(r, request)->client,
                             (p->is_decoding ? 0 : p->n_tokens) + p->n_emitted);
        if (p->n_emitted) note_tokens(r, &replay->result->outcomes[request], p->n_emitted);
    }
}

/* ---- Requests ---- */

/* A trace knows prefixes only by whole blocks, so a later prompt matches no more than those. */
static void mark_prefix(struct pawl_request *handle, const struct trace *t,
                        const struct trace_request *q) {
    if (!q->n_block_ids) return;
    const int n_beyond = q->n_prompt_tokens % t->block_tokens;
    if (n_beyond > TRACE_GRAIN && n_beyond < q->n_prompt_tokens)
        stand_in_mark_prefix(handle, q->n_prompt_tokens - n_beyond);
}

static struct pawl_request *submit(struct replica *r, struct script *script,
                                   const struct pawl_tokens *prompt, struct pawl_error *err) {
    const struct trace_request *q = traced(r, script->request);
    struct pawl_sampling sampling;
    pawl_sampling_init(&sampling, sizeof sampling, r->engine);
    sampling.seed = 0;
    sampling.max_tokens = reply_tokens(r, q);
    sampling.priority = q->priority;
    sampling.first_token_target_ms = q->first_token_target_ms;
    sampling.gap_target_ms = q->gap_target_ms;
    device_label(&sampling, script);

    struct pawl_request_options options;
    pawl_request_options_init(&options, sizeof options);
    options.prompt = prompt;
    options.sampling = &sampling;
    options.user = script;
    options.age_ms = r->now_ms - r->replay->now_ms;
    options.client = (struct pawl_text){(const char *)&q->client, sizeof q->client};
    return pawl_submit(r->engine, &options, err);
}

bool replica_submit(struct replica *r, int request, const struct pawl_tokens *prompt,
                    struct pawl_error *err) {
    struct replay *replay = r->replay;
    const struct trace *t = replay->setting->trace;
    const struct trace_request *q = traced(r, request);
    const int n_reply = reply_tokens(r, q);
    struct script *script = &replay->scripts[request];
    *script = (struct script){request, q->n_prompt_tokens,
                              mem_array((size_t)n_reply, sizeof *script->reply, err)};
    if (!script->reply ||
        !mem_grow(&r->flights, &r->capacity, r->n_flights + 1, sizeof *r->flights, err))
        return false;
    trace_tokens(script->reply, t, request, q->n_prompt_tokens, n_reply, DEVICE_VOCAB_SIZE);

    r->due_ms = r->now_ms = fmax(r->now_ms, replay->now_ms);
    struct pawl_request *handle = submit(r, script, prompt, err);
    if (!handle) return false;
    mark_prefix(handle, t, q);
    r->flights[r->n_flights++] = (struct flight){handle, .request = request};
    r->n_requests++;
    r->n_idle_turns = 0;
    replay->result->outcomes[request].replica = r->index;
    fairness_note_arrival(&replay->fairness, q->client);
    return true;
}

/* ---- Turns ---- */

static void destroy_ended(struct replica *r) {
    while (r->last_ended) {
        struct flight *flight = &r->flights[r->last_ended - 1];
        struct script *script = &r->replay->scripts[flight->request];
        pawl_request_destroy(flight->handle);
        mem_free(script->reply);
        flight->handle = NULL;
        script->reply = NULL;
        r->last_ended = flight->ended_before;
    }
}

static bool check_policy(const struct replica *r, struct pawl_error *err) {
    const double at_s = r->replay->now_ms / 1e3;
    struct pawl_metrics metrics;
    pawl_engine_metrics(r->engine, &metrics, sizeof metrics);
    if (metrics.policy_fault)
        return error_set(err, PAWL_FAILED, "at %.3f s of the replay, %s", at_s,
                         metrics.policy_fault);
    if (r->n_idle_turns >= MOST_IDLE_TURNS || (r->n_requests && isinf(r->due_ms)))
        return error_set(err, PAWL_FAILED,
                         "at %.3f s of the replay, the policy is stuck: %d requests are under way, "
                         "but its last %d plans have computed nothing",
                         at_s, r->n_requests, r->n_idle_turns);
    return true;
}

bool replica_turn(struct replica *r, struct pawl_error *err) {
    struct replay *replay = r->replay;
    assert(r->due_ms == replay->now_ms);
    r->now_ms = r->due_ms;
    r->n_idle_turns++;
    const bool is_busy = engine_turn(r->engine);
    replay->result->busy_ms += r->now_ms - replay->now_ms;
    r->due_ms = is_busy ? r->now_ms : fmax(r->now_ms, engine_due_ms(r->engine));
    destroy_ended(r);
    if (replay->failure.status == PAWL_OK) return check_policy(r, err);
    *err = replay->failure;
    return false;
}

/* ---- The engine ---- */

bool replica_open(struct replica *r, struct replay *replay, int index, struct pawl_error *err) {
    const struct replay_setting *s = replay->setting;
    const struct cost_engine *e = &replay->result->engine;
    *r = (struct replica){
        .replay = replay,
        .index = index,
        .device = {s->cost, replay->scripts, &r->now_ms, s->acceptance, e->footprint.state_blocks},
        .now_ms = DBL_MIN, /* to an engine, 0 is never */
        .due_ms = INFINITY};
    const struct pawl_drafter drafter = device_drafter(&r->device);
    const struct pawl_observer observer = {sizeof observer, r, hear_news, .step = see_step};
    const struct pawl_options options = {.size = sizeof options,
                                         .max_batch = e->max_batch,
                                         .chunk = e->chunk,
                                         .draft_depth = s->options.draft_depth,
                                         .drafter = s->acceptance < 0 ? NULL : &drafter,
                                         .no_prefix_cache = s->options.no_prefix_cache,
                                         .chunk_ms = s->options.chunk_ms,
                                         .max_queue = s->options.max_queue,
                                         .queue_timeout = s->options.queue_timeout,
                                         .policy = s->options.policy,
                                         .own_policy = s->options.own_policy,
                                         .observer = &observer};
    const struct stand_in stand_in = {.backend = device_backend(&r->device, err),
                                      .now_ms = &r->now_ms,
                                      .footprint = e->footprint,
                                      .log_blocks = e->log_blocks,
                                      .n_blocks = e->n_blocks,
                                      .context = e->context,
                                      .vocab_size = DEVICE_VOCAB_SIZE};
    return stand_in.backend && (r->engine = engine_create_stand_in(&options, &stand_in, err));
}

void replica_close(struct replica *r) {
    for (size_t i = 0; i < r->n_flights; i++)
        if (r->flights[i].handle) pawl_request_cancel(r->flights[i].handle);
    while (r->n_requests) engine_turn(r->engine);
    destroy_ended(r);
    pawl_engine_destroy(r->engine);
    mem_free(r->flights);
}
