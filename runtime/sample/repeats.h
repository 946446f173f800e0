/* repeats.h: DRY and the LZ penalty, which both lower the tokens that would continue a repeat.
 * docs/sampling.md defines them.
 *
 * Threads: one at a time. */
#ifndef RUNTIME_SAMPLE_REPEATS_H
#define RUNTIME_SAMPLE_REPEATS_H

#include "base/arena.h"
#include "runtime/pawl.h"

struct repeats;
struct tokenizer;

struct repeats_setup {
    const struct pawl_sampling *sampling;
    const struct pawl_request_options *request; /* for the prompt and the breakers */
    const struct tokenizer *tokenizer;          /* borrowed for life */
    int max_reply_tokens, vocab_size;
};

struct repeat {
    int32_t token;
    float penalty; /* to subtract from its logit; finite, and above 0 */
};

bool repeats_wanted(const struct pawl_sampling *sampling);

/* Takes all the memory that the request will need, and notes the prompt. */
struct repeats *repeats_create(struct arena *arena, const struct repeats_setup *setup,
                               struct pawl_error *err);

/* Notes those of `tokens` that are new. */
void repeats_add(struct repeats *r, const int32_t *tokens, int n_tokens);

/* Forgets all but the first n_tokens of the noted `tokens`. The prompt must be among those. */
void repeats_rewind(struct repeats *r, const int32_t *tokens, int n_tokens);

/* Finds the penalties for position n_tokens, at most one for each token, in time linear in the
 * window at worst. The last few of `tokens` need not be noted. The result is valid until the next
 * call. */
const struct repeat *repeats_find(struct repeats *r, int *n_found, const int32_t *tokens,
                                  int n_tokens);

/* The most that repeats_find can find with up to n_drafts tokens that are not noted. */
int repeats_most(const struct repeats *r, int n_drafts);

#endif
