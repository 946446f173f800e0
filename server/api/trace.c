#include "server/api/trace.h"

#include "base/log.h"

#include <stdio.h>

void trace_log(const struct trace *t) {
    const struct usage *u = &t->usage;
    char head[128] = "";
    if (t->route)
        snprintf(head, sizeof head, "route=%s id=%s status=%d ", t->route, t->id ? t->id : "none",
                 t->status);
    log_info("trace: %send=%s wait_ms=%.2f parse_ms=%.2f tokenize_ms=%.2f queue_ms=%.2f "
             "restore_ms=%.2f prefill_ms=%.2f first_decode_ms=%.2f first_write_ms=%.2f "
             "first_byte_ms=%.2f total_ms=%.2f prompt=%lld matched=%lld restored=%lld tier=%s "
             "computed=%lld saved_ms=%.2f reply=%lld turns_waited=%d preemptions=%lld rewinds=%lld",
             head, t->end, t->wait_ms, t->parse_ms, t->tokenize_ms, u->queue_ms, u->restore_ms,
             u->prefill_ms, u->first_gap_ms, t->first_write_ms, t->first_byte_ms, t->total_ms,
             u->n_prompt_tokens, u->n_matched_tokens, u->n_cached_tokens, usage_tier(u),
             u->n_computed_tokens, u->saved_ms, u->n_reply_tokens, u->n_turns_waited,
             u->n_evictions, u->n_rewinds);
}
