#include "runtime/emit.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>

static void send(struct pawl_request *r, struct pawl_event *event) {
    if (!r->callback) return;
    const struct parts *parts = &r->reader.parts;
    const bool has_text = event->kind == PAWL_EVENT_TOKEN || event->kind == PAWL_EVENT_END;
    event->text = has_text ? buf_text(&parts->answer) : "";
    event->n_text_bytes = has_text ? parts->answer.n_bytes : 0;
    event->parts = parts->items;
    event->n_parts = (int)parts->n_items;
    const double start_ms = setup_now_ms(r->setup);
    r->callback(r->user, event);
    if (event->kind != PAWL_EVENT_END) r->stats.callback_ms += setup_now_ms(r->setup) - start_ms;
}

static void send_token(struct pawl_request *r, enum pawl_event_kind kind, int position, int n_top,
                       const struct batch_result *result) {
    struct pawl_logprob top[PAWL_MAX_TOP_LOGPROBS];
    struct pawl_event event = {.kind = kind,
                               .token = result->token,
                               .position = position,
                               .was_drafted = r->draft.is_accepted};
    if (n_top >= 0) {
        for (int i = 0; i < n_top; i++)
            top[i] = (struct pawl_logprob){result->top_tokens[i], result->top_logprobs[i]};
        event.logprob = result->logprob;
        event.top = top;
        event.n_top = n_top;
    }
    send(r, &event);
}

/* Tokens that a rewind took back count in the phases' times, but not among the gaps. */
static void note_time(struct pawl_request *r) {
    const double now_ms = setup_now_ms(r->setup), gap_ms = now_ms - r->last_token_ms;
    if (!r->last_token_ms) {
        r->stats.prefill_ms = now_ms - r->started_ms;
        r->stats.first_token_ms = r->stats.tokenize_ms + now_ms - r->submitted_ms;
    } else {
        if (!r->stats.decode_ms) r->stats.first_gap_ms = gap_ms;
        if (r->stats.n_reply_tokens) r->gaps_ms[r->stats.n_reply_tokens - 1] = (float)gap_ms;
        r->stats.decode_ms += gap_ms;
    }
    r->last_token_ms = now_ms;
}

static bool ends_reply(const struct pawl_request *r, int32_t token) {
    return !r->sampling.ignore_eos && setup_is_end_token(r->setup, token);
}

static void read_token(struct pawl_request *r, int position, bool may_stop) {
    const int32_t token = r->tokens[position];
    if (ends_reply(r, token)) return;
    const struct tokenizer *t = r->setup->tokenizer;
    size_t n_bytes;
    const char *bytes = thinking_token_bytes(t, token, &n_bytes);
    if (!r->is_chat && tokenizer_is_control(t, token)) n_bytes = 0;
    if (r->drops_prefix_space && position == r->stats.n_prompt_tokens && n_bytes && *bytes == ' ')
        bytes++, n_bytes--;
    reader_add(&r->reader, bytes, n_bytes, may_stop);
}

/* Makes the parts ready to send, and the counts current. */
static bool finish_reading(struct pawl_request *r) {
    r->stats.n_reasoning_tokens = r->reader.thinking.n_tokens;
    r->stats.n_tool_calls = r->reader.n_calls;
    r->stats.stop_index = max_int(r->reader.stops.found, 0);
    return reader_finish_parts(&r->reader, &r->error);
}

static void escape_loop(struct pawl_request *r, const int32_t *reply) {
    const int start = loops_start(&r->loops, r->stats.n_reply_tokens);
    r->loops.n_rewinds_left--;
    uint64_t none = 0; /* a rewind that the caller has asked for goes first */
    atomic_compare_exchange_strong(&r->rewind, &none,
                                   rewind_packed((struct rewind){start, reply[start]}));
}

static void emit_token(struct pawl_request *r, const struct batch_result *result) {
    const int32_t token = result->token, *reply = r->tokens + r->stats.n_prompt_tokens;
    note_time(r);
    r->tokens[r->n_tokens++] = token;
    edits_add(&r->edits, r->tokens, r->n_tokens);
    if (r->guide) guide_add(r->guide, r->tokens, r->n_tokens);
    const int n_reply = ++r->stats.n_reply_tokens;
    atomic_store(&r->n_emitted, n_reply);

    const bool ends = ends_reply(r, token), may_stop = n_reply >= r->sampling.min_tokens;
    const bool loops = loops_add(&r->loops, reply, n_reply) && may_stop;
    const bool escapes = loops && r->loops.n_rewinds_left > 0;
    const bool is_last = ends || (!escapes && (loops || n_reply == r->sampling.max_tokens));

    parts_clear(&r->reader.parts);
    read_token(r, r->n_tokens - 1, may_stop);
    if (is_last) reader_end(&r->reader);
    if (!finish_reading(r))
        r->stats.stop = PAWL_STOP_ERROR;
    else if (r->reader.stop)
        r->stats.stop = r->reader.stop;
    else if (ends)
        r->stats.stop = PAWL_STOP_END_TOKEN;
    else if (is_last)
        r->stats.stop = loops ? PAWL_STOP_REPETITION : PAWL_STOP_LENGTH;
    else if (escapes)
        escape_loop(r, reply);
    send_token(r, PAWL_EVENT_TOKEN, r->n_tokens - 1, r->logprobs, result);
}

void emit_result(struct pawl_request *r, const struct batch_result *result) {
    if (result->token < 0) {
        r->stats.stop = PAWL_STOP_ERROR;
        if (r->guide && !guide_check(r->guide, &r->error)) return;
        r->is_corrupted = true;
        error_set(&r->error, PAWL_FAILED,
                  "the model gave logits that are not finite numbers; are its weights damaged?");
    } else if (r->n_scored < r->stats.n_prompt_tokens) {
        send_token(r, PAWL_EVENT_PROMPT_TOKEN, r->n_scored++, r->prompt_logprobs, result);
    } else {
        emit_token(r, result);
    }
}

/* Reads the reply's tokens again, which leaves the parts of them all. */
static bool read_again(struct pawl_request *r, size_t *n_sent_bytes) {
    reader_restart(&r->reader);
    for (int at = r->stats.n_prompt_tokens; at < r->n_tokens; at++) read_token(r, at, false);
    *n_sent_bytes = r->reader.parts.answer.n_bytes;
    return finish_reading(r);
}

void emit_rewind(struct pawl_request *r, int n_reply_tokens, int32_t banned_token) {
    if (n_reply_tokens > r->stats.n_reply_tokens) return; /* another rewind came first */
    r->n_tokens = r->stats.n_prompt_tokens + n_reply_tokens;
    r->stats.n_reply_tokens = n_reply_tokens;
    atomic_store(&r->n_emitted, n_reply_tokens);
    r->stats.n_rewinds++;
    edits_rewind(&r->edits, r->tokens, r->n_tokens);
    if (r->guide) guide_rewind(r->guide, r->tokens, r->n_tokens);
    loops_rewind(&r->loops, r->tokens + r->stats.n_prompt_tokens, n_reply_tokens);

    struct pawl_event event = {.kind = PAWL_EVENT_REWIND, .token = -1, .position = r->n_tokens};
    if (!read_again(r, &event.n_kept_bytes) ||
        (banned_token >= 0 && !edits_ban(&r->edits, banned_token, &r->error)))
        r->stats.stop = PAWL_STOP_ERROR;
    else if (n_reply_tokens && n_reply_tokens == r->sampling.max_tokens)
        r->stats.stop = PAWL_STOP_LENGTH; /* the caller's rewind replaced that of a loop */
    send(r, &event);
}

static int ascending(const void *a, const void *b) {
    const float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

static void finish_stats(struct pawl_request *r) {
    struct pawl_stats *stats = &r->stats;
    const double now_ms = setup_now_ms(r->setup);
    const double waited_ms = (r->started_ms ? r->started_ms : now_ms) - r->submitted_ms;
    stats->queue_ms = fmax(waited_ms - stats->restore_ms, 0);
    if (r->started_ms && !r->last_token_ms) stats->prefill_ms = now_ms - r->started_ms;
    if (stats->n_reply_tokens < 2) return;

    const size_t n_gaps = (size_t)stats->n_reply_tokens - 1;
    qsort(r->gaps_ms, n_gaps, sizeof *r->gaps_ms, ascending);
    stats->gap_mean_ms = stats->decode_ms / (double)n_gaps;
    stats->gap_p50_ms = r->gaps_ms[(n_gaps * 50 - 1) / 100]; /* by nearest rank */
    stats->gap_p95_ms = r->gaps_ms[(n_gaps * 95 - 1) / 100];
}

void emit_end(struct pawl_request *r) {
    parts_clear(&r->reader.parts);
    reader_end(&r->reader);
    if (!finish_reading(r)) r->stats.stop = PAWL_STOP_ERROR;
    finish_stats(r);
    struct pawl_event event = {
        .kind = PAWL_EVENT_END, .token = -1, .position = r->n_tokens, .stats = &r->stats};
    if (r->stats.stop == PAWL_STOP_ERROR) event.error = &r->error;
    send(r, &event);
}

const char *pawl_stop_name(enum pawl_stop stop) {
    switch (stop) {
    case PAWL_STOP_END_TOKEN: return "end_token";
    case PAWL_STOP_STRING: return "stop_string";
    case PAWL_STOP_LENGTH: return "length";
    case PAWL_STOP_CANCELLED: return "cancelled";
    case PAWL_STOP_REPETITION: return "repetition";
    case PAWL_STOP_MAX_TIME: return "max_time";
    case PAWL_STOP_CALL_LENGTH: return "tool_call_length";
    case PAWL_STOP_CALL_REPEATS: return "tool_call_repeats";
    case PAWL_STOP_ERROR: break;
    }
    return "error";
}
