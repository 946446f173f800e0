/* edits.h: a request's penalties, bias and bans, as the sparse logit edits that back ends apply. */
#ifndef RUNTIME_SAMPLE_EDITS_H
#define RUNTIME_SAMPLE_EDITS_H

#include "base/arena.h"
#include "kernels/batch.h"
#include "runtime/pawl.h"

enum { EDITS_MAX_DRAFTS = 16, EDITS_MAX_BANS = 1024 };

struct edits {
    float presence, frequency, repetition;
    int vocab_size;
    int n_noted;                 /* the prompt and the reply so far */
    int first_may_end;           /* end tokens are banned before this position */
    struct edited_token *tokens; /* in order of id */
    int n_tokens;
    struct repeats *repeats; /* NULL without DRY and lz_penalty */
    struct ban *bans;        /* in order of position, and none beyond n_noted */
    int n_bans;
};

struct edits_setup {
    const struct pawl_sampling *sampling;
    const struct pawl_request_options *request; /* for the prompt, the bias and the breakers */
    const int32_t *end_tokens;
    int n_end_tokens;
    int max_reply_tokens, vocab_size;
    const struct tokenizer *tokenizer; /* borrowed for life */
};

/* Takes all the memory that the request will need. */
bool edits_init(struct edits *e, struct arena *arena, const struct edits_setup *setup,
                struct pawl_error *err);

/* Notes the reply's next token, which is the last of `tokens`. */
void edits_add(struct edits *e, const int32_t *tokens, int n_tokens);

/* Forgets all but the first n_tokens of the noted `tokens`, and the bans beyond that position. The
 * prompt must be among those kept. */
void edits_rewind(struct edits *e, const int32_t *tokens, int n_tokens);

/* Bans a token at the position after the noted ones, for whenever the reply is there. Fails if no
 * token is left to pick, or if there are EDITS_MAX_BANS already. */
bool edits_ban(struct edits *e, int32_t token, struct pawl_error *err);

/* Writes the edits for position n_tokens, one at most for each token, and returns how many.
 * `tokens` is the prompt, the reply as noted, and then up to EDITS_MAX_DRAFTS drafts, which must be
 * ids of the vocabulary. The edits are, bit for bit, those that noting the drafts would have led
 * to, but the drafts leave no trace. */
int edits_write(const struct edits *e, struct batch_edit *out, const int32_t *tokens, int n_tokens);

/* The most that edits_write can return, whatever the drafts, until the edits are next changed. */
int edits_most(const struct edits *e);

#endif
