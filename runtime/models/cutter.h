/* cutter.h: cutting weights that have been declared, and not yet loaded, down to a part. They are
 * changed in place, so that whatever points to them still does.
 *
 * After the first failure every call does nothing. */
#ifndef RUNTIME_MODELS_CUTTER_H
#define RUNTIME_MODELS_CUTTER_H

#include "kernels/backend.h"

struct cutter {
    struct arena *arena; /* which lasts until the weights are loaded */
    bool failed;
    struct pawl_error *err;
};

/* What is kept of a run of items, such as rows, which is gone through from its start. A zeroed
 * struct has not begun. */
struct kept {
    struct stretch *stretches;
    int n_stretches, capacity;
    int n_passed, n_kept;
};

/* Goes past the next n_groups groups of group_items each, and keeps `groups` of them. */
void kept_add(struct cutter *c, struct kept *k, struct stretch groups, int n_groups,
              int group_items);

/* Every segment must keep some rows. */
void cutter_keep_rows(struct cutter *c, const struct matrix *whole, const struct kept *k);
void cutter_keep_columns(struct cutter *c, const struct matrix *whole, const struct kept *k);

/* Of each k->n_passed values in turn. Accepts NULL. */
void cutter_keep_values(struct cutter *c, const struct vector *whole, const struct kept *k);

void cutter_keep_experts(struct cutter *c, const struct matrix *m, struct stretch experts);

/* A shard's share of each segment, in which rows keep their numbers. Does nothing a second time. */
void cutter_keep_share(struct cutter *c, const struct matrix *whole, int shard, int n_shards);

#endif
