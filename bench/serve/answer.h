/* answer.h: reads one streamed reply of the chat or completions route, as server-sent events that
 * may be cut anywhere. It looks at no clock: each piece comes with its time. */
#ifndef BENCH_SERVE_ANSWER_H
#define BENCH_SERVE_ANSWER_H

#include "base/buf.h"
#include "bench/samples.h"
#include "bench/serve/failure.h"

#include <stdint.h>

/* It starts zeroed, but for `keeps_text`. */
struct answer {
    bool keeps_text;
    struct buf content, reasoning;

    /* Only chunks with output count: text, reasoning or a part of a tool call. */
    int64_t n_chunks;
    double first_chunk_ms, last_chunk_ms;
    struct samples chunk_gaps_ms;

    /* The last chunk that had output or the finish reason, for a token may have no text. */
    double last_token_ms;
    bool has_finish_reason, reached_length;
    bool is_done; /* [DONE] came */
    double done_ms;

    bool has_usage, has_cached;
    int64_t n_prompt_tokens, n_reply_tokens, n_cached_tokens;

    struct failure failure;

    /* The event that is being read */
    struct buf line, data;
    bool after_return, after_first_line, is_error_event, has_events;
};

/* False once the answer has failed, or memory has run out: nothing more need be read. */
bool answer_read(struct answer *a, const char *bytes, size_t n_bytes, double now_ms);

/* Settles whether it failed, given how its transfer ended. False only for lack of memory. */
bool answer_end(struct answer *a, const struct failure *of_transfer, double now_ms,
                struct pawl_error *err);

/* Leaves it zeroed. */
void answer_free(struct answer *a);

#endif
