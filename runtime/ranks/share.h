/* share.h: from the whole model, which every rank declares, to this rank's share of it. All ranks
 * call these in this order. */
#ifndef RUNTIME_RANKS_SHARE_H
#define RUNTIME_RANKS_SHARE_H

#include "runtime/cache/budget.h"
#include "runtime/ranks/ranks.h"
#include "runtime/setup.h"

/* Learns what the other ranks have, and fails on all unless that is the same weights. */
bool share_compare(const struct setup *s, const struct pawl_options *opt, struct pawl_error *err);

/* Divides a host's memory and cores among its ranks, chooses each stage's layers, and forgets what
 * other ranks hold. `undrafted` is the back end as it was before the drafter was declared. It needs
 * no other rank, so ranks_agree must follow. */
bool share_take(struct setup *s, const struct pawl_options *opt, const struct backend *undrafted,
                struct pawl_error *err);

/* Turns the blocks and the context that this rank has room for into those that all have. */
bool share_budget(struct setup *s, struct budget *budget, struct backend_memory memory,
                  struct pawl_error *err);

/* Makes the setup's pool and info those of all ranks together. */
void share_describe(struct setup *s);

/* Instead of all that, for the shapes alone: the first shard's share of every layer. */
bool share_take_first(struct setup *s, struct pawl_error *err);

#endif
