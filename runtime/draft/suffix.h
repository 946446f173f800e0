/* suffix.h: drafting by suffix matching. Finds the place where a sequence's last tokens came
 * before, and drafts what followed there. A lookup takes a bounded time at any length. */
#ifndef RUNTIME_DRAFT_SUFFIX_H
#define RUNTIME_DRAFT_SUFFIX_H

#include "base/arena.h"
#include "runtime/pawl.h"

/* The positions that follow each pair of tokens, in chains by the pair's hash, latest first. */
struct suffix_index {
    int32_t *latest, *earlier; /* by hash; by position. 0 ends a chain. */
    uint32_t hash_mask;
    int n_indexed;
};

bool suffix_init(struct suffix_index *x, struct arena *arena, int max_tokens,
                 struct pawl_error *err);

/* Forgets the tokens so far. Accepts a zeroed struct. */
void suffix_clear(struct suffix_index *x);

/* Adds drafts up to n_wanted, after any that are there, if the last two tokens have come before. */
void suffix_extend(struct suffix_index *x, struct pawl_draft *d);

#endif
