/* sequence.h: what the scheduler keeps for each request. */
#ifndef RUNTIME_SCHED_SEQUENCE_H
#define RUNTIME_SCHED_SEQUENCE_H

#include "runtime/sched/queue.h"

struct sched_sequence {
    struct queue_place place;
    bool is_accepted; /* the queue's limits have been checked */
    bool was_paused;  /* so the length of its stay says nothing about the engine */

    /* An earlier request that is about to compute the first n_common positions of this one. */
    struct pawl_request *leader;
    int n_common;
    bool has_sought_leader;
};

#endif
