/* loops.h: repetition_detection, which notices a reply that ends in copies of one pattern. */
#ifndef RUNTIME_SAMPLE_LOOPS_H
#define RUNTIME_SAMPLE_LOOPS_H

#include "base/arena.h"
#include "runtime/pawl.h"

struct loops {
    int min_size, max_size, min_count;
    int n_rewinds_left;
    int32_t *runs; /* by size: how many of the last tokens each equal the one that far before */
};

bool loops_init(struct loops *l, struct arena *arena, const struct pawl_sampling *sampling,
                int max_reply_tokens, struct pawl_error *err);

/* Notes the last token of `reply`, and returns whether the reply now ends in a loop. */
bool loops_add(struct loops *l, const int32_t *reply, int n_reply);

/* Where in the reply the first copy begins, once loops_add has found a loop. Of several loops, it
 * is that of the longest. */
int loops_start(const struct loops *l, int n_reply);

/* Goes back to having noted only the first n_reply tokens. */
void loops_rewind(struct loops *l, const int32_t *reply, int n_reply);

#endif
