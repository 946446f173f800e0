#include "server/api/usage.h"

#include "base/util.h"

#include <math.h>
#include <string.h>

static const char *const tiers[] = {"none", "pool", "host", "disk"};

const char *usage_tier(const struct usage *u) { return tiers[u->tier]; }

static void add_prompt(struct usage *u, const struct pawl_stats choices[], int n_choices) {
    const struct pawl_stats *least = choices;
    for (const struct pawl_stats *c = choices; c < choices + n_choices; c++)
        if (c->n_cached_tokens < least->n_cached_tokens) least = c;
    u->n_prompt_tokens += least->n_prompt_tokens;
    u->n_matched_tokens += least->n_matched_tokens;
    u->n_cached_tokens += least->n_cached_tokens;
    u->saved_ms += least->saved_ms;
    for (int i = u->tier; i < (int)COUNT_OF(tiers) && least->cache_tier; i++)
        if (strcmp(least->cache_tier, tiers[i]) == 0) u->tier = i;
}

static void add_choice(struct usage *u, const struct pawl_stats *c) {
    u->has_cut_prefill |= c->stop == PAWL_STOP_MAX_TIME && !c->n_reply_tokens;
    u->n_computed_tokens += c->n_computed_tokens;
    u->n_reply_tokens += c->n_reply_tokens;
    u->n_reasoning_tokens += c->n_reasoning_tokens;
    u->n_gaps += max_int(c->n_reply_tokens - 1, 0);
    u->n_drafts += c->n_drafts;
    u->n_drafts_accepted += c->n_drafts_accepted;
    u->n_verifies += c->n_verifies;
    u->n_evictions += c->n_evictions;
    u->n_rewinds += c->n_rewinds;
    u->restore_ms = fmax(u->restore_ms, c->restore_ms);
    u->draft_ms = fmax(u->draft_ms, c->draft_ms);
    u->verify_ms = fmax(u->verify_ms, c->verify_ms);
    u->n_ranks = max_int(u->n_ranks, c->n_ranks);
    for (int i = 0; i < c->n_ranks; i++) {
        const struct pawl_rank_time *own = &c->ranks[i], *most = &u->ranks[i];
        if (own->compute_ms + own->wait_ms > most->compute_ms + most->wait_ms) u->ranks[i] = *own;
    }
}

struct span {
    double start_ms, end_ms;
};

/* Returns where the added part ends. */
static double span_cover(struct span *s, double start_ms, double ms) {
    *s = (struct span){fmin(s->start_ms, start_ms), fmax(s->end_ms, start_ms + ms)};
    return start_ms + ms;
}

struct usage usage_sum(const struct pawl_stats *choices, int n_choices, int n) {
    struct usage u = {0};
    if (!n_choices) return u;
    for (int i = 0; i < n_choices; i += n) add_prompt(&u, choices + i, min_int(n, n_choices - i));

    struct span prefill = {INFINITY, 0}, decode = {INFINITY, 0};
    const struct pawl_stats *first = choices;
    for (const struct pawl_stats *c = choices; c < choices + n_choices; c++) {
        add_choice(&u, c);
        if (c->queue_ms < first->queue_ms) first = c;
        const double token_ms = span_cover(&prefill, c->queue_ms + c->restore_ms, c->prefill_ms);
        span_cover(&decode, token_ms, c->decode_ms);
    }
    u.queue_ms = first->queue_ms;
    u.first_gap_ms = first->first_gap_ms;
    u.n_turns_waited = first->n_turns_waited;
    u.prefill_ms = prefill.end_ms - prefill.start_ms;
    u.decode_ms = decode.end_ms - decode.start_ms;
    return u;
}

/* `n_timed` of the phase's tokens were made within `ms`. */
static void write_phase(struct buf *out, const char *name, long long n_tokens, long long n_timed,
                        double ms) {
    const bool has_rate = n_timed > 0 && ms > 0;
    buf_printf(out, "\"%s_n\":%lld,\"%s_ms\":%.3f,\"%s_per_token_ms\":%.4f,\"%s_per_second\":%.2f",
               name, n_tokens, name, ms, name, has_rate ? ms / (double)n_timed : 0, name,
               has_rate ? 1e3 * (double)n_timed / ms : 0);
}

/* A choice's first token comes out of the prefill, so the decode rate leaves it out. */
void usage_write_timings(struct buf *out, const struct usage *u) {
    const long long n_new = u->n_prompt_tokens - u->n_cached_tokens;
    buf_printf(out, ",\"timings\":{\"cache_n\":%lld,", u->n_cached_tokens);
    write_phase(out, "prompt", n_new, u->has_cut_prefill ? 0 : n_new, u->prefill_ms);
    buf_add_char(out, ',');
    write_phase(out, "predicted", u->n_reply_tokens, u->n_gaps, u->decode_ms);
    buf_printf(out,
               ",\"draft_n\":%lld,\"draft_n_accepted\":%lld,\"verify_n\":%lld,"
               "\"draft_ms\":%.3f,\"verify_ms\":%.3f",
               u->n_drafts, u->n_drafts_accepted, u->n_verifies, u->draft_ms, u->verify_ms);
    buf_printf(out, ",\"queue_ms\":%.3f,\"restore_ms\":%.3f,\"computed_n\":%lld}", u->queue_ms,
               u->restore_ms, u->n_computed_tokens);
}
