/* selection.h: which cases and variants a run takes, from lists as a user writes them. */
#ifndef BENCH_KERNELS_SELECTION_H
#define BENCH_KERNELS_SELECTION_H

#include "bench/kernels/stand.h"

/* Each is a list with commas. A filter of NULL takes all, and a count of NULL has a default. */
struct selection {
    const char *op, *variant, *layout;
    const char *shape; /* takes a case whose shape contains one of the items */
    const char *rows, *seqs, *depth;
};

/* Each of `shapes` that the filters take, on each combination of the counts. A list that is wrong,
 * or that leaves nothing, is PAWL_BAD_INPUT, and the message says what there is to choose from. */
bool selection_cases(struct case_list *out, const struct case_list *shapes,
                     const struct selection *s, struct pawl_error *err);

bool selection_check_variants(const struct selection *s, const struct stand *stand,
                              struct pawl_error *err);
bool selection_takes_variant(const struct selection *s, const char *name);

#endif
