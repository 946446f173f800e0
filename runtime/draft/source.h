/* source.h: what the `draft` options come to: which drafters run, and the weights that they need.
 *
 * Under auto, a head that is missing or damaged costs a warning and not the model. */
#ifndef RUNTIME_DRAFT_SOURCE_H
#define RUNTIME_DRAFT_SOURCE_H

#include "runtime/draft/head.h"
#include "runtime/pawl.h"

struct draft_source {
    const char *name; /* as pawl_info gives it */
    int max_depth;    /* 0 without speculation */
    bool is_fixed;    /* every step drafts to that depth */

    /* At most one of these three. Suffix matching may go with the first, or alone. */
    struct mtp *mtp;
    struct model *model;
    struct pawl_drafter custom;
    bool matches_suffixes;

    struct draft_head *head;       /* of the mtp or the model */
    struct checkpoint *checkpoint; /* if that is not the main model's; until it is loaded */
};

/* The main model, already declared. */
struct draft_target {
    struct backend *be;
    const struct checkpoint *checkpoint;
    const struct model *model;
    const struct tokenizer *tokenizer;
    enum weights_quant quant;
};

/* The checks that need no model. Fills in max_depth and is_fixed. */
bool draft_source_check(struct draft_source *d, const struct pawl_options *opt,
                        struct pawl_error *err);

/* Declares the drafter's weights. draft_source_close accepts a struct that this failed on. */
bool draft_source_open(struct draft_source *d, const struct pawl_options *opt,
                       const struct draft_target *target, struct pawl_error *err);
void draft_source_close(struct draft_source *d);

/* The model whose layers draft, or NULL. */
static inline struct model *draft_source_network(const struct draft_source *d) {
    return d->mtp ? &d->mtp->own : d->model;
}

/* Whether the choice of drafter was left to pawl. */
bool draft_is_auto(const struct pawl_options *opt);

/* Whether a value of `draft` names a file or a folder. */
bool draft_names_model(const char *draft);

#endif
