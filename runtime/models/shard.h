/* shard.h: cutting a declared model down to one shard's share, for tensor parallelism.
 *
 * A block's first matrix keeps the rows of some heads, columns or experts, and its last one the
 * matching columns. So each shard comes to a part of the block's result, and one sum completes it.
 * Norms, routers and the residual stream are the same on all shards. */
#ifndef RUNTIME_MODELS_SHARD_H
#define RUNTIME_MODELS_SHARD_H

#include "runtime/models/model.h"

/* Fails, with the numbers that would do, unless the whole model and its head, which may be NULL,
 * can be shared out among n_shards. */
bool shard_check(const struct model *m, const struct mtp *mtp, int n_shards,
                 struct pawl_error *err);

/* For the shard that the back end is. It comes after shard_check, and before stage_take: a
 * layer's shares must not depend on which other layers its stage has. */
bool shard_take(struct backend *be, struct model *m, struct mtp *mtp, struct pawl_error *err);

#endif
