#include "server/api/trace.h"

#include "base/log.h"

#include <ctype.h>
#include <string.h>

static void add_client_text(struct buf *line, const char *key, const char *text) {
    if (!text || !*text) return;
    buf_printf(line, " %s=", key);
    for (int i = 0; text[i] && i < TRACE_MAX_TEXT_BYTES; i++) {
        const unsigned char c = (unsigned char)text[i];
        if (c < 0x80 && (isalnum(c) || strchr("/-_.:", c)))
            buf_add_char(line, text[i]);
        else
            buf_printf(line, "%%%02X", c);
    }
}

static void add_exchange(struct buf *line, const struct trace *t) {
    const struct http_request *r = http_exchange_request(t->exchange);
    add_client_text(line, "method", r->method);
    add_client_text(line, "route", r->path);
    buf_printf(line, " status=%d", http_status(t->exchange));
    add_client_text(line, "request_id", http_request_header(r, "X-Request-Id"));
    if (t->end) buf_printf(line, " id=%s", t->id ? t->id : "none");
}

static void add_outcome(struct buf *line, const struct trace *t) {
    const struct usage *u = &t->usage;
    buf_printf(line, " end=%s prompt=%lld restored=%lld reply=%lld", t->end, u->n_prompt_tokens,
               u->n_cached_tokens, u->n_reply_tokens);
    buf_printf(line, " first_byte_ms=%.2f total_ms=%.2f", t->first_byte_ms, t->total_ms);
}

static void add_details(struct buf *line, const struct trace *t) {
    const struct usage *u = &t->usage;
    buf_printf(line, " wait_ms=%.2f parse_ms=%.2f tokenize_ms=%.2f", t->wait_ms, t->parse_ms,
               t->tokenize_ms);
    buf_printf(line, " queue_ms=%.2f restore_ms=%.2f prefill_ms=%.2f", u->queue_ms, u->restore_ms,
               u->prefill_ms);
    buf_printf(line, " first_decode_ms=%.2f first_write_ms=%.2f", u->first_gap_ms,
               t->first_write_ms);
    buf_printf(line, " matched=%lld tier=%s computed=%lld saved_ms=%.2f", u->n_matched_tokens,
               usage_tier(u), u->n_computed_tokens, u->saved_ms);
    buf_printf(line, " turns_waited=%d preemptions=%lld rewinds=%lld", u->n_turns_waited,
               u->n_evictions, u->n_rewinds);
    for (int i = 0; i < u->n_ranks; i++)
        buf_printf(line, " rank%d_compute_ms=%.2f rank%d_wait_ms=%.2f rank%d_sent_bytes=%llu", i,
                   u->ranks[i].compute_ms, i, u->ranks[i].wait_ms, i,
                   (unsigned long long)u->ranks[i].n_sent_bytes);
}

void trace_log(const struct trace *t) {
    struct buf line = {0};
    if (t->exchange) add_exchange(&line, t);
    if (t->end) add_outcome(&line, t);
    if (t->end && t->is_detailed) add_details(&line, t);
    log_info("request:%s", buf_text(&line));
    buf_free(&line);
}
