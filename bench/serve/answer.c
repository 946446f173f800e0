#include "bench/serve/answer.h"

#include "base/json.h"
#include "base/text.h"

enum { MAX_EVENT_BYTES = 16 << 20 };

/* ---- Chunks ---- */

static bool read_count(int64_t *out, const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    const double count = json_number_value(value);
    if (!json_is_number(value) || count < 0 || count > INT32_MAX) return false;
    *out = (int64_t)count;
    return true;
}

/* Some servers give the running totals in every chunk, so the last count. */
static void read_usage(struct answer *a, const json_t *chunk) {
    const json_t *usage = json_object_get(chunk, "usage");
    const json_t *details = json_object_get(usage, "prompt_tokens_details");
    a->has_usage |= read_count(&a->n_prompt_tokens, usage, "prompt_tokens") &&
                    read_count(&a->n_reply_tokens, usage, "completion_tokens");
    a->has_cached |= read_count(&a->n_cached_tokens, details, "cached_tokens") ||
                     read_count(&a->n_cached_tokens, json_object_get(chunk, "timings"), "cache_n");
}

static bool read_text(struct answer *a, struct buf *out, const json_t *object, const char *key) {
    const json_t *text = json_object_get(object, key);
    if (a->keeps_text) buf_add(out, json_string_value(text), json_string_length(text));
    return json_string_length(text) > 0;
}

static void read_choice(struct answer *a, const json_t *choice, double now_ms) {
    const json_t *delta = json_object_get(choice, "delta");
    bool has_output = json_array_size(json_object_get(delta, "tool_calls")) > 0;
    has_output |= read_text(a, &a->content, delta, "content") ||
                  read_text(a, &a->content, delta, "refusal") ||
                  read_text(a, &a->content, choice, "text");
    has_output |= read_text(a, &a->reasoning, delta, "reasoning_content") ||
                  read_text(a, &a->reasoning, delta, "reasoning");
    if (has_output) {
        if (a->n_chunks++)
            samples_add(&a->chunk_gaps_ms, now_ms - a->last_chunk_ms);
        else
            a->first_chunk_ms = now_ms;
        a->last_token_ms = a->last_chunk_ms = now_ms;
    }

    const json_t *reason = json_object_get(choice, "finish_reason");
    if (json_string_length(reason) == 0) return;
    a->has_finish_reason = true;
    a->reached_length = json_is_word(reason, "length");
    a->last_token_ms = now_ms;
    if (json_is_word(reason, "error") || json_is_word(reason, "abort"))
        failure_set(&a->failure, "stream_error", "the finish reason is %s",
                    json_string_value(reason));
}

static bool is_error(const json_t *chunk) {
    const json_t *error = json_object_get(chunk, "error");
    return (error && !json_is_null(error)) ||
           json_is_word(json_object_get(chunk, "object"), "error");
}

static void read_event(struct answer *a, const char *data, size_t n_bytes, double now_ms) {
    a->has_events = true;
    if (text_is(data, n_bytes, "[DONE]")) {
        a->is_done = true;
        a->done_ms = now_ms;
        return;
    }
    struct pawl_error not_json;
    json_t *chunk = json_parse(data, n_bytes, &not_json);
    if (a->is_error_event || is_error(chunk)) {
        failure_quote(&a->failure, "stream_error", data, n_bytes);
    } else if (!json_is_object(chunk)) {
        failure_set(&a->failure, "malformed", "an event is no JSON object: %.100s", data);
    } else {
        read_choice(a, json_array_get(json_object_get(chunk, "choices"), 0), now_ms);
        read_usage(a, chunk);
    }
    json_decref(chunk);
}

/* ---- Events ---- */

static void read_line(struct answer *a, double now_ms) {
    const char *line = buf_text(&a->line), *end = line + a->line.n_bytes;
    if (!a->after_first_line && text_starts_with(line, "\xef\xbb\xbf")) line += 3;
    a->after_first_line = true;
    if (line == end) {
        if (a->data.n_bytes) read_event(a, a->data.data, a->data.n_bytes, now_ms);
        buf_truncate(&a->data, 0);
        a->is_error_event = false;
        return;
    }
    const char *colon = memchr(line, ':', (size_t)(end - line));
    if (!colon) return;
    const char *value = colon + 1 + (colon[1] == ' ');
    const size_t n_name = (size_t)(colon - line), n_value = (size_t)(end - value);

    const bool is_error_field = text_is(line, n_name, "error"); /* from older llama-servers */
    a->is_error_event |=
        is_error_field || (text_is(line, n_name, "event") && text_is(value, n_value, "error"));
    if (!is_error_field && !text_is(line, n_name, "data")) return;
    if (a->data.n_bytes) buf_add_char(&a->data, '\n');
    buf_add(&a->data, value, n_value);
}

static bool lacks_memory(const struct answer *a) {
    return a->line.failed || a->data.failed || a->content.failed || a->reasoning.failed ||
           a->chunk_gaps_ms.failed;
}

static bool is_sound(const struct answer *a) {
    return !failure_is_set(&a->failure) && !lacks_memory(a);
}

bool answer_read(struct answer *a, const char *bytes, size_t n_bytes, double now_ms) {
    for (const char *at = bytes, *end = bytes + n_bytes; at < end && !a->is_done && is_sound(a);) {
        at += a->after_return && *at == '\n'; /* a line ends with CR, LF or both */
        const char *start = at;
        while (at < end && *at != '\n' && *at != '\r') at++;
        buf_add(&a->line, start, (size_t)(at - start));
        a->after_return = at < end && *at == '\r';
        if (a->line.n_bytes + a->data.n_bytes > MAX_EVENT_BYTES)
            failure_set(&a->failure, "malformed", "an event has over %d bytes", MAX_EVENT_BYTES);
        if (at == end) break;
        at++;
        read_line(a, now_ms);
        buf_truncate(&a->line, 0);
    }
    return is_sound(a);
}

bool answer_end(struct answer *a, const struct failure *of_transfer, double now_ms,
                struct pawl_error *err) {
    if (lacks_memory(a)) return error_no_memory(err);
    if (!a->is_done) {
        a->done_ms = now_ms;
        failure_take(&a->failure, of_transfer);
        if (!a->has_events)
            failure_set(&a->failure, "malformed",
                        "the reply holds no event; can the server stream?");
        if (!a->has_finish_reason)
            failure_set(&a->failure, "cut", "the stream ended with no finish reason and no [DONE]");
    } else if (!a->has_finish_reason && !a->n_chunks) {
        failure_set(&a->failure, "malformed", "the stream had no output and no finish reason");
    }
    return true;
}

void answer_free(struct answer *a) {
    buf_free(&a->content);
    buf_free(&a->reasoning);
    buf_free(&a->line);
    buf_free(&a->data);
    samples_free(&a->chunk_gaps_ms);
    *a = (struct answer){0};
}
