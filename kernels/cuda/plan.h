/* plan.h: how a step's mixers are cut into work for blocks. One plan serves every layer.
 *
 * A sequence with few queries, as in decoding, is spread: each span of its context is an item, so
 * that one long sequence still fills the GPU. Its items are wide if it has more than 16 queries, as
 * with several drafts. Any other is walked. The bits are the same. */
#ifndef KERNELS_CUDA_PLAN_H
#define KERNELS_CUDA_PLAN_H

#include "kernels/cuda/args.h"

struct plan_limits {
    int group;                 /* heads to a KV head */
    int max_spread, max_slots; /* there may be as many wide items again */
};

struct plan {
    struct attention_item *spread, *wide, *walked;
    int n_spread, n_wide, n_walked;
};

/* Gated DeltaNet's work on tensor cores. */
struct chunk_plan {
    struct delta_chunk *chunks;
    struct delta_scan *scans;
    int n_chunks, n_scans;
};

struct plan_limits plan_limits(int group, int max_seqs);

/* The most walked items that a step of this size can have. */
int plan_max_walked(int group, int n_rows, int n_seqs);

/* Fills the arrays that `plan` points to. Decoded rows get slots first, and a sequence that
 * finds none left is walked. */
void plan_attention(struct plan *plan, const struct batch *batch, const struct plan_limits *limits);

/* The most chunks that a step of n_rows can have. There are fewer scans. */
int plan_max_chunks(int n_rows);

/* Adds the sequences that is_chunked picks. */
void plan_chunks(struct chunk_plan *plan, const struct batch *batch);

#endif
