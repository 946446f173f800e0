/* guide.h: which tokens a request's rules allow at a position of its reply.
 *
 * Every answer is a function of the rules and the tokens before the position, whether those are
 * noted or only drafts. `tokens` is always the prompt, the reply as noted, and then up to
 * PAWL_MAX_DRAFTS drafts, which leave no trace.
 *
 * Threads: created on any, and then the engine thread's. */
#ifndef RUNTIME_SAMPLE_GUIDE_H
#define RUNTIME_SAMPLE_GUIDE_H

#include "runtime/rules.h"

struct guide;

/* For rules of which rules_need_guide holds. They must outlive it. */
struct guide *guide_create(const struct pawl_rules *rules, const struct pawl_tokens *prompt,
                           bool ignore_eos, struct pawl_error *err);
void guide_destroy(struct guide *g);

/* Notes the reply's next token, which is the last of `tokens` and was allowed. */
void guide_add(struct guide *g, const int32_t *tokens, int n_tokens);

/* Forgets all but the first n_tokens of the noted `tokens`. The prompt must be among those kept. */
void guide_rewind(struct guide *g, const int32_t *tokens, int n_tokens);

/* How many of the drafts may come in turn and leave the reply open. The calls below take only
 * positions that such drafts lead to. */
int guide_check_drafts(struct guide *g, const int32_t *tokens, int n_drafts);

struct guidance {
    int32_t forced; /* the token that closes reasoning at its budget, or -1 */
    bool has_mask;  /* with neither, any token may come */
};

/* Fills `mask`, of batch_mask_words(vocab_size), if the result says so. It has no bits beyond the
 * vocabulary, and is empty only if the reply cannot go on. */
struct guidance guide_at(struct guide *g, uint32_t mask[], const int32_t *tokens, int position);

/* Fails, with the cause, if that happened at the position after the noted tokens. */
bool guide_check(const struct guide *g, struct pawl_error *err);

/* Writes up to n_most tokens for the text that the rules call for from `position` on, each with a
 * confidence, and returns their number. The model may cut the same text into other tokens. */
int guide_guess(struct guide *g, int32_t drafts[], float confidence[], int n_most,
                const int32_t *tokens, int position);

#endif
