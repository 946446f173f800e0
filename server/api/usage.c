#include "server/api/usage.h"

#include "base/util.h"

#include <math.h>

void usage_add(struct usage *u, const struct pawl_stats *stats, bool counts_prompt) {
    if (counts_prompt) u->n_prompt_tokens += stats->n_prompt_tokens;
    u->has_cut_prefill |= stats->stop == PAWL_STOP_MAX_TIME && !stats->n_reply_tokens;
    u->n_reply_tokens += stats->n_reply_tokens;
    u->n_gaps += max_int(stats->n_reply_tokens - 1, 0);
    u->n_drafts += stats->n_drafts;
    u->n_drafts_accepted += stats->n_drafts_accepted;
    u->n_verifies += stats->n_verifies;
    u->draft_ms = fmax(u->draft_ms, stats->draft_ms);
    u->verify_ms = fmax(u->verify_ms, stats->verify_ms);

    if (u->n_choices++ == 0) u->prefill_start_ms = u->decode_start_ms = INFINITY;
    const double first_token_ms = stats->queue_ms + stats->prefill_ms;
    u->prefill_start_ms = fmin(u->prefill_start_ms, stats->queue_ms);
    u->prefill_end_ms = fmax(u->prefill_end_ms, first_token_ms);
    u->decode_start_ms = fmin(u->decode_start_ms, first_token_ms);
    u->decode_end_ms = fmax(u->decode_end_ms, first_token_ms + stats->decode_ms);
}

void usage_write(struct buf *out, const struct usage *u) {
    buf_printf(out,
               ",\"usage\":{\"prompt_tokens\":%lld,\"completion_tokens\":%lld,"
               "\"total_tokens\":%lld}",
               u->n_prompt_tokens, u->n_reply_tokens, u->n_prompt_tokens + u->n_reply_tokens);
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
    buf_add_string(out, ",\"timings\":{");
    write_phase(out, "prompt", u->n_prompt_tokens, u->has_cut_prefill ? 0 : u->n_prompt_tokens,
                u->prefill_end_ms - u->prefill_start_ms);
    buf_add_char(out, ',');
    write_phase(out, "predicted", u->n_reply_tokens, u->n_gaps,
                u->decode_end_ms - u->decode_start_ms);
    buf_printf(out,
               ",\"draft_n\":%lld,\"draft_n_accepted\":%lld,\"verify_n\":%lld,"
               "\"draft_ms\":%.3f,\"verify_ms\":%.3f}",
               u->n_drafts, u->n_drafts_accepted, u->n_verifies, u->draft_ms, u->verify_ms);
}
