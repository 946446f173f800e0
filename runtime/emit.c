#include "runtime/emit.h"

#include "base/clock.h"

#include <stdlib.h>

static void send(struct pawl_request *r, struct pawl_event *event) {
    if (!r->callback) return;
    const bool has_text = event->kind != PAWL_EVENT_PROMPT_TOKEN;
    event->text = has_text ? buf_text(&r->text.text) : "";
    event->n_text_bytes = has_text ? r->text.n_ready : 0;
    const double start_ms = clock_ms();
    r->callback(r->user, event);
    if (event->kind != PAWL_EVENT_END) r->stats.callback_ms += clock_ms() - start_ms;
}

static void send_token(struct pawl_request *r, enum pawl_event_kind kind, int position, int n_top,
                       const struct batch_result *result) {
    struct pawl_logprob top[PAWL_MAX_TOP_LOGPROBS];
    struct pawl_event event = {.kind = kind, .token = result->token, .position = position};
    if (n_top >= 0) {
        for (int i = 0; i < n_top; i++)
            top[i] = (struct pawl_logprob){result->top_tokens[i], result->top_logprobs[i]};
        event.logprob = result->logprob;
        event.top = top;
        event.n_top = n_top;
    }
    send(r, &event);
}

static void note_time(struct pawl_request *r) {
    const double now_ms = clock_ms();
    if (r->stats.n_reply_tokens == 0) {
        r->stats.prefill_ms = now_ms - r->started_ms;
        r->stats.first_token_ms = r->stats.tokenize_ms + now_ms - r->submitted_ms;
    } else {
        r->gaps_ms[r->stats.n_reply_tokens - 1] = (float)(now_ms - r->last_token_ms);
        r->stats.decode_ms += now_ms - r->last_token_ms;
    }
    r->last_token_ms = now_ms;
}

static void emit_token(struct pawl_request *r, const struct batch_result *result) {
    const int32_t token = result->token;
    note_time(r);
    r->tokens[r->n_tokens++] = token;
    edits_add(&r->edits, r->tokens, r->n_tokens);
    const int n_reply = ++r->stats.n_reply_tokens;

    const bool ends = !r->sampling.ignore_eos && setup_is_end_token(r->setup, token);
    const bool may_stop = n_reply >= r->sampling.min_tokens;
    const bool loops = loops_add(&r->loops, r->tokens + r->n_tokens - n_reply, n_reply) && may_stop;
    const bool is_last = ends || loops || n_reply == r->sampling.max_tokens;
    size_t n_bytes;
    const char *bytes = tokenizer_bytes(r->setup->tokenizer, token, &n_bytes);
    if (ends || tokenizer_is_control(r->setup->tokenizer, token)) n_bytes = 0;

    if (!reply_text_add(&r->text, bytes, n_bytes, may_stop, is_last, &r->error))
        r->stats.stop = PAWL_STOP_ERROR;
    else if (r->text.stopped)
        r->stats.stop = PAWL_STOP_STRING;
    else if (ends)
        r->stats.stop = PAWL_STOP_END_TOKEN;
    else if (is_last)
        r->stats.stop = loops ? PAWL_STOP_REPETITION : PAWL_STOP_LENGTH;
    send_token(r, PAWL_EVENT_TOKEN, r->n_tokens - 1, r->logprobs, result);
}

void emit_result(struct pawl_request *r, const struct batch_result *result) {
    if (result->token < 0) {
        r->stats.stop = PAWL_STOP_ERROR;
        error_set(&r->error, PAWL_FAILED,
                  "the model gave logits that are not finite numbers; are its weights damaged?");
    } else if (r->n_scored < r->stats.n_prompt_tokens) {
        send_token(r, PAWL_EVENT_PROMPT_TOKEN, r->n_scored++, r->prompt_logprobs, result);
    } else {
        emit_token(r, result);
    }
}

static int ascending(const void *a, const void *b) {
    const float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

static void finish_stats(struct pawl_request *r) {
    struct pawl_stats *stats = &r->stats;
    const double now_ms = clock_ms();
    stats->queue_ms = (r->started_ms ? r->started_ms : now_ms) - r->submitted_ms;
    if (r->started_ms && stats->n_reply_tokens == 0) stats->prefill_ms = now_ms - r->started_ms;
    if (stats->n_reply_tokens < 2) return;

    const size_t n_gaps = (size_t)stats->n_reply_tokens - 1;
    qsort(r->gaps_ms, n_gaps, sizeof *r->gaps_ms, ascending);
    stats->gap_mean_ms = stats->decode_ms / (double)n_gaps;
    stats->gap_p50_ms = r->gaps_ms[(n_gaps * 50 - 1) / 100]; /* by nearest rank */
    stats->gap_p95_ms = r->gaps_ms[(n_gaps * 95 - 1) / 100];
}

void emit_end(struct pawl_request *r) {
    struct pawl_error err;
    if (!reply_text_add(&r->text, NULL, 0, false, true, &err)) {
        r->stats.stop = PAWL_STOP_ERROR;
        r->error = err;
    }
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
    case PAWL_STOP_ERROR: break;
    }
    return "error";
}
