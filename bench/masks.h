/* masks.h: how long token masks take, over replies such as models write.
 *
 * A sample is a grammar and a fixed reply. A pass makes the mask before each of the reply's tokens,
 * checks that it allows the token, and has the matcher take it. */
#ifndef BENCH_MASKS_H
#define BENCH_MASKS_H

#include "loader/tokenizer/tokenizer.h"

struct mask_sample {
    const char *name;
    const char *schema, *tools; /* JSON; one is NULL. Calls are in XML. */
    const char *reply;
};

enum { BENCH_N_MASK_SAMPLES = 7 };
extern const struct mask_sample bench_mask_samples[BENCH_N_MASK_SAMPLES];

/* Times are means over the repeats. */
struct mask_result {
    int n_tokens;
    double index_ms, compile_ms;
    double cold_ms;    /* a token's mean, in the first pass of a new masker */
    double slowest_ms; /* the slowest token of that pass */
    double warm_ms;    /* a token's mean in a second pass, with the grammar compiled anew */
};

bool bench_masks(struct mask_result *out, const struct tokenizer *t,
                 const struct mask_sample *sample, int n_repeats, struct pawl_error *err);

#endif
