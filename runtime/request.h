/* request.h: one sequence, from its submission to its END event.
 *
 * Its memory is taken when it is created, so that a step allocates nothing. Only the text that the
 * reader holds, as of a tool call, and a grammar's record of the answer may outgrow that.
 *
 * Threads: created on the caller's thread, and then the engine thread's, but for the members that
 * say otherwise. */
#ifndef RUNTIME_REQUEST_H
#define RUNTIME_REQUEST_H

#include "runtime/cache/sequence.h"
#include "runtime/chat/reader.h"
#include "runtime/draft/sequence.h"
#include "runtime/meter.h"
#include "runtime/sample/edits.h"
#include "runtime/sample/guide.h"
#include "runtime/sample/loops.h"
#include "runtime/sched/sequence.h"
#include "runtime/setup.h"

#include <stdatomic.h>

struct pawl_request {
    const struct setup *setup;
    struct pawl_sampling sampling;  /* with a definite seed and max_tokens */
    const struct pawl_rules *rules; /* or NULL */
    int choice, logprobs, prompt_logprobs;
    pawl_callback *callback;
    void *user;

    int32_t *tokens; /* the prompt, the reply so far, and room for drafts */
    int n_tokens;
    int n_computed; /* tokens in the cache; 0 while it holds no blocks */
    int n_unfolded; /* the last of those, which the recurrent state has yet to take from its log */
    int n_scored;   /* prompt tokens that need no more logprob event */
    struct block_table table; /* see struct sequence_table */
    struct edits edits;
    struct guide *guide; /* NULL if any token may come */
    struct loops loops;
    struct reader reader;
    bool is_chat;
    bool drops_prefix_space; /* a space that starts the reply is no part of its text */
    struct draft_sequence draft;
    struct cache_sequence cache;
    struct sched_sequence sched;
    struct meter_sequence meter;

    struct pawl_stats stats; /* stats.stop is 0 while there is more to do */
    struct pawl_error error;
    bool is_corrupted; /* the error is that its logits were not finite */
    double submitted_ms, started_ms, last_token_ms; /* started_ms is 0 before the first step */
    double admitted_ms;                             /* 0 until it first has blocks */
    float *gaps_ms;

    /* Asked for by the caller or by repetition_detection, and done before the next step. It packs
     * a struct rewind, so that any thread can set it; 0 for none. */
    _Atomic uint64_t rewind;
    atomic_int n_emitted; /* stats.n_reply_tokens, for any thread */

    struct pawl_engine *engine;
    struct pawl_request *next;
    atomic_bool cancelled, paused; /* any thread */
    bool ended;                    /* under the engine's lock */
    struct arena memory;
};

bool request_check(const struct setup *s, const struct pawl_request_options *options,
                   struct pawl_error *err);
struct pawl_request *request_create(const struct setup *s,
                                    const struct pawl_request_options *options,
                                    struct pawl_error *err);
void request_free(struct pawl_request *r);

struct rewind {
    int n_reply_tokens;
    int32_t banned_token;
};

static inline uint64_t rewind_packed(struct rewind to) {
    return (uint64_t)(to.n_reply_tokens + 1) << 32 | (uint32_t)to.banned_token;
}

static inline void request_ask_rewind(struct pawl_request *r, struct rewind to) {
    atomic_store(&r->rewind, rewind_packed(to));
}

static inline bool request_take_rewind(struct pawl_request *r, struct rewind *to) {
    const uint64_t packed = atomic_load(&r->rewind) ? atomic_exchange(&r->rewind, 0) : 0;
    *to = (struct rewind){(int)(packed >> 32) - 1, (int32_t)(uint32_t)packed};
    return packed != 0;
}

static inline struct pawl_request *request_of_draft(const struct pawl_draft *draft) {
    return (struct pawl_request *)((const char *)draft -
                                   offsetof(struct pawl_request, draft.shown));
}

static inline struct pawl_job *request_job(struct pawl_request *r) { return &r->sched.job.shown; }

/* With the time that it had waited elsewhere. */
static inline double request_arrived_ms(const struct pawl_request *r) {
    return r->sched.job.shown.arrived_ms;
}

/* Known tokens that have yet to go through the model. The last one goes only to yield another. */
static inline int request_pending(const struct pawl_request *r) {
    if (r->sampling.max_tokens > 0) return r->n_tokens - r->n_computed;
    return r->prompt_logprobs < 0 ? 0 : r->n_tokens - 1 - r->n_computed;
}

#endif
