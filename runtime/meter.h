/* meter.h: keeps an engine's pawl_metrics, by comparing each request with how it last saw it.
 *
 * Threads: the engine thread only. Others read the copy that engine.c publishes. */
#ifndef RUNTIME_METER_H
#define RUNTIME_METER_H

#include "runtime/pawl.h"

struct scheduler;

/* What the meter has counted of one request. */
struct meter_sequence {
    int n_prompt_tokens, n_reply_tokens;
    int n_drafts, n_drafts_accepted;
    double last_token_ms;
    bool has_started;
};

void meter_init(struct pawl_metrics *m);

/* Reads the state of the pool, and what the scheduler and the cache have counted. m->n_running
 * must be up to date. */
void meter_note_pool(struct pawl_metrics *m, const struct scheduler *s);

/* Before and after a plan is run. */
void meter_note_plan(const struct scheduler *s);
void meter_note_step(struct pawl_metrics *m, const struct scheduler *s, double step_ms);

/* Once for each request, when r->stats.stop is set. */
void meter_note_end(struct pawl_metrics *m, const struct pawl_request *r);

#endif
