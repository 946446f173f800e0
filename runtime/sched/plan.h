/* plan.h: what the next step computes. A pure function: no clock, lock, allocator or device.
 *
 * Replies in progress go first, one token each, so that a long prompt cannot stall them. Prompts
 * share `chunk` tokens in order of arrival. A sequence is admitted with the blocks for its state
 * and all its known tokens, and takes a further page whenever its reply needs one. If there is
 * none, a paused sequence or else the youngest is evicted. It waits to be admitted again, ahead of
 * younger ones, and is then recomputed, which gives the same bits.
 *
 * Provided that any one sequence fits the pool alone, something advances unless all are paused. */
#ifndef RUNTIME_SCHED_PLAN_H
#define RUNTIME_SCHED_PLAN_H

#include <stdbool.h>

struct sched_limits {
    int max_batch, chunk;
    int page_tokens;
    int state_blocks; /* all that a sequence holds apart from its pages */
    int n_free_blocks;
};

struct sched_seq {
    int n_computed; /* tokens already in its cache */
    int n_pending;  /* known tokens still to compute; at least 1 */
    int n_blocks;   /* that it holds; a sequence is running if it holds any */
    bool paused;
};

struct sched_order {
    bool evict;   /* give up all blocks, and start again from the first token */
    int n_blocks; /* to hold from now on */
    int n_tokens; /* to compute in this step */
};

/* seqs[] is ordered oldest first; orders[] gets one entry for each. Evictions take effect first. */
void sched_plan(struct sched_order orders[], const struct sched_seq seqs[], int n_seqs,
                const struct sched_limits *limits);

#endif
