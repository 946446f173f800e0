/* usage.h: a reply's token counts and times, summed over its choices. A zeroed struct has none. */
#ifndef SERVER_API_USAGE_H
#define SERVER_API_USAGE_H

#include "base/buf.h"
#include "runtime/pawl.h"

struct usage {
    /* A prompt counts once, as the choice that found least of it in the cache saw it. */
    long long n_prompt_tokens, n_matched_tokens, n_cached_tokens;
    double saved_ms;
    int tier; /* the lowest; see usage_tier */

    long long n_computed_tokens, n_reply_tokens, n_reasoning_tokens;
    long long n_gaps; /* between the tokens of a choice */
    long long n_drafts, n_drafts_accepted, n_verifies, n_evictions, n_rewinds;

    /* Of the choice that left the queue first. */
    double queue_ms, first_gap_ms;
    int n_turns_waited;

    double restore_ms, draft_ms, verify_ms; /* of the choice that spent most: choices share steps */
    double prefill_ms,
        decode_ms;        /* from the first choice to enter the phase to the last to leave */
    bool has_cut_prefill; /* so the prompt's rate is not known */

    int n_ranks; /* 0 if there is one; their times are the longest of any choice */
    struct pawl_rank_time ranks[PAWL_MAX_RANKS];
};

/* Sums choices that have ended, of which each n in a row share a prompt. */
struct usage usage_sum(const struct pawl_stats *choices, int n_choices, int n);

/* "none", "pool", "host" or "disk". */
const char *usage_tier(const struct usage *u);

/* Appends a comma and the member "timings", as llama.cpp has it. */
void usage_write_timings(struct buf *out, const struct usage *u);

#endif
