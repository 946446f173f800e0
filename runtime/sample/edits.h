/* edits.h: a request's penalties, bias and bans, as the sparse logit edits that back ends apply. */
#ifndef RUNTIME_SAMPLE_EDITS_H
#define RUNTIME_SAMPLE_EDITS_H

#include "base/arena.h"
#include "kernels/batch.h"
#include "runtime/pawl.h"

struct edits {
    float presence, frequency, repetition;
    struct edited_token *tokens; /* in order of id */
    int n_tokens;
};

struct edits_setup {
    const struct pawl_sampling *sampling;
    const struct pawl_request_options *request; /* for the prompt and the bias */
    const int32_t *end_tokens;
    int n_end_tokens;
    int max_reply_tokens;
};

/* Takes all the memory that the request will need. */
bool edits_init(struct edits *e, struct arena *arena, const struct edits_setup *setup,
                struct pawl_error *err);

/* Notes a token of the reply. */
void edits_add(struct edits *e, int32_t token);

/* Writes at most one edit for each token, and returns how many. */
int edits_write(const struct edits *e, struct batch_edit *out, bool ban_end_tokens);

#endif
