/* plan.h: how a step's attention is cut into items for blocks. One plan serves every layer.
 *
 * A sequence with few queries, as in decoding, is spread: each span of its context is an item, so
 * that one long sequence still fills the GPU. Any other is walked. The bits are the same. */
#ifndef KERNELS_CUDA_PLAN_H
#define KERNELS_CUDA_PLAN_H

#include "kernels/cuda/args.h"

struct plan_limits {
    int group; /* heads to a KV head */
    int max_spread, max_slots;
};

struct plan {
    struct attention_item *spread, *walked;
    int n_spread, n_walked;
};

struct plan_limits plan_limits(int group, int max_seqs);

/* The most walked items that a step of this size can have. */
int plan_max_walked(int group, int n_rows, int n_seqs);

/* Fills the arrays that `plan` points to. Decoded rows get slots first, and a sequence that
 * finds none left is walked. */
void plan_attention(struct plan *plan, const struct batch *batch, const struct plan_limits *limits);

#endif
