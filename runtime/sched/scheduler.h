/* scheduler.h: from the list of requests to a step: who is admitted, preempted or turned away.
 *
 * The decisions are plan.h's, queue.h's and rates.h's. This gathers what they need, and carries
 * them out on the cache. Lists of requests are oldest first.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_SCHED_SCHEDULER_H
#define RUNTIME_SCHED_SCHEDULER_H

#include "runtime/cache/cache.h"
#include "runtime/draft/drafting.h"
#include "runtime/sched/plan.h"
#include "runtime/sched/rates.h"

struct scheduler {
    const struct setup *setup;
    struct cache *cache;
    struct drafting *drafting;
    struct rates rates;
    uint64_t n_preemptions;

    /* The plan: for the running requests, and as many waiting ones as could join them. */
    struct pawl_request **requests;
    struct sched_seq *view;
    struct sched_order *orders;
    int n_requests, n_running;
    struct arena memory;
};

/* scheduler_free accepts a zeroed struct. */
bool scheduler_init(struct scheduler *s, struct cache *cache, struct drafting *drafting,
                    struct pawl_error *err);
void scheduler_free(struct scheduler *s);

/* Plans a step and hands out its blocks. Returns false if nothing will change until there is news.
 */
bool scheduler_plan(struct scheduler *s, struct pawl_request *oldest);

/* Takes a request's blocks back. It must still be linked to those after it. */
void scheduler_release(struct scheduler *s, struct pawl_request *r);

/* ---- leaders.c: requests that wait with a common prefix compute it once ---- */

/* Whether a waiting request should go on waiting for an earlier one. */
bool leaders_hold_back(struct pawl_request *oldest, struct pawl_request *r);

/* The request will not get any further for now. */
void leaders_resign(struct pawl_request *r);

/* ---- admission.c ---- */

/* When a request's wait in the queue must end; infinite if it is not there, or there is no limit.
 */
double admission_deadline_ms(const struct pawl_request *r);

/* Ends the requests that the queue has no room or no time for. Returns whether there were any. */
bool admission_refuse(struct scheduler *s, struct pawl_request *oldest, double now_ms);

#endif
