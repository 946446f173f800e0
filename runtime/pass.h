/* pass.h: building one batch from requests, and running it. The model's step and the drafters'
 * passes all go through one of these, one after the other.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_PASS_H
#define RUNTIME_PASS_H

#include "runtime/request.h"

struct pass {
    const struct setup *setup;
    struct batch batch; /* over the arrays below */
    int32_t *tokens, *positions, *sources, *blocks;
    struct batch_seq *seqs;
    struct batch_store *stores;
    struct batch_sample *samples;
    struct batch_edit *edits; /* mapped, since little of its worst case is ever touched */
    size_t edit_bytes;
    uint32_t *masks; /* likewise */
    size_t mask_bytes;
    int n_stores, n_edits, n_mask_words;
    struct arena memory;
};

/* Takes the memory for the largest batch. pass_free accepts a zeroed struct. */
bool pass_init(struct pass *p, const struct setup *setup, struct pawl_error *err);
void pass_free(struct pass *p);

void pass_begin(struct pass *p);

static inline int pass_room(const struct pass *p) {
    return p->setup->backend->options.max_rows - p->batch.n_rows;
}

/* Adds rows for `tokens`, from `position` on, with the request's pages and its model's state. */
struct batch_seq *pass_add_seq(struct pass *p, const struct pawl_request *r, const int32_t *tokens,
                               int position, int n_rows);

/* Has `row` pick the token for `position`, by the request's settings and rules and all the tokens
 * before it, drafts included. A request that has a guide may take one of the batch's masks. */
struct batch_sample *pass_add_pick(struct pass *p, const struct pawl_request *r, int row,
                                   int position);

/* Has `row` score a token of the prompt. */
void pass_add_score(struct pass *p, const struct pawl_request *r, int row, int position);

/* Has `row` show only whether its logits are finite. */
void pass_add_check(struct pass *p, int row);

/* Has the last sequence store its state in `blocks` after n_rows. */
void pass_add_store(struct pass *p, struct batch_seq *seq, int n_rows, const int32_t *blocks,
                    int n_blocks);

bool pass_run(struct pass *p, forward_fn *forward, const void *model, struct pawl_error *err);

#endif
