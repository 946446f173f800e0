/* queue.h: the order in which waiting requests are admitted. Pure: times are passed in.
 *
 * Priority comes first. Then come requests that were preempted, then those that share a prefix with
 * one just admitted, while it is still in the cache, and then the greatest sum of the time that the
 * cache would save and the time waited. The oldest can be overtaken only so often, so none starves.
 */
#ifndef RUNTIME_SCHED_QUEUE_H
#define RUNTIME_SCHED_QUEUE_H

#include <stdbool.h>

enum { QUEUE_MOST_OVERTAKEN = 8 };

struct queue_place {
    int priority;
    int n_overtaken; /* since it became the oldest */
    bool has_run, rides_along;
    double saved_ms, arrived_ms;
};

static inline bool queue_is_overdue(const struct queue_place *a) {
    return a->n_overtaken >= QUEUE_MOST_OVERTAKEN;
}

static inline bool queue_goes_before(const struct queue_place *a, const struct queue_place *b) {
    if (queue_is_overdue(a) != queue_is_overdue(b)) return queue_is_overdue(a);
    if (a->priority != b->priority) return a->priority < b->priority;
    if (a->has_run != b->has_run) return a->has_run;
    if (a->rides_along != b->rides_along) return a->rides_along;
    return a->saved_ms - a->arrived_ms > b->saved_ms - b->arrived_ms;
}

#endif
