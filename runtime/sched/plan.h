/* plan.h: what the next step computes. A pure function: no clock, lock, allocator or device.
 *
 * Replies in progress go first, one token each, so that a long prompt cannot stall them. Prompts
 * share `chunk` tokens in order, but one that does not end in this step leaves up to half of them
 * to later ones that are short or more urgent. A sequence is admitted with the blocks for its state
 * and all its known tokens, and takes a further page whenever its reply needs one. If there is
 * none, it preempts one that ranks below it: a paused one, else the least urgent, else the one
 * preempted least often, else the last.
 *
 * Provided that any one sequence fits the pool alone, something advances unless all are paused. */
#ifndef RUNTIME_SCHED_PLAN_H
#define RUNTIME_SCHED_PLAN_H

#include <stdbool.h>

struct sched_limits {
    int max_batch, chunk;
    int short_prompt; /* the most pending tokens that count as short */
    int page_tokens;
    int state_blocks;  /* all that a sequence holds apart from its pages */
    int n_free_blocks; /* with those that the prefix cache would give up */
};

struct sched_seq {
    int n_computed; /* tokens already in its cache, or that it would start from */
    int n_pending;  /* known tokens still to compute; at least 1 */
    int n_blocks;   /* that it holds; a sequence is running if it holds any */
    bool paused;
    bool loading;        /* it holds blocks, but cannot use them yet */
    int n_shared_blocks; /* of those that it holds or would: the ones that others hold too */
    int priority, n_evictions;
    bool is_overdue; /* it has been overtaken often enough */
};

struct sched_order {
    bool evict;   /* give up all blocks */
    int n_blocks; /* to hold from now on */
    int n_tokens; /* to compute in this step */
};

/* seqs[] has the running sequences and then waiting ones, each in the order to serve them. orders[]
 * gets one entry for each. An eviction changes what is shared, so if there are any, carry out just
 * those and plan again. */
void sched_plan(struct sched_order orders[], const struct sched_seq seqs[], int n_seqs,
                const struct sched_limits *limits);

#endif
