/* usage.h: a reply's token counts and times, summed over its choices. A zeroed struct has none. */
#ifndef SERVER_API_USAGE_H
#define SERVER_API_USAGE_H

#include "base/buf.h"
#include "runtime/pawl.h"

struct usage {
    int n_choices;
    long long n_prompt_tokens, n_reply_tokens;
    long long n_drafts, n_drafts_accepted, n_verifies;
    double draft_ms, verify_ms; /* of the choice that spent most, since choices share steps */
    long long n_gaps;           /* between the tokens of a choice */

    /* Since submission. Each phase runs from the first choice to enter it to the last to leave. */
    double prefill_start_ms, prefill_end_ms, decode_start_ms, decode_end_ms;
    bool has_cut_prefill; /* so the prompt's rate is not known */
};

/* Adds a choice that has ended. Choices that share a prompt should count it once. */
void usage_add(struct usage *u, const struct pawl_stats *stats, bool counts_prompt);

/* Each appends a comma and one member: OpenAI's "usage", and llama.cpp's "timings". */
void usage_write(struct buf *out, const struct usage *u);
void usage_write_timings(struct buf *out, const struct usage *u);

#endif
