/* completions_reply.c: the text and the logprobs in the reply of POST /v1/completions. */
#include "server/api/chunks.h"

#include "base/utf8.h"

enum { TOKENS, TOKEN_LOGPROBS, TOP_LOGPROBS, TEXT_OFFSET };

/* Tokens are keys in top_logprobs, so no two may look alike. Part of a character is written as
 * OpenAI does, and an id that the tokenizer leaves unused as vLLM does. */
static void write_token(struct buf *out, const struct pawl_engine *engine, int32_t token) {
    size_t n_bytes;
    const char *bytes = pawl_token_bytes(engine, token, &n_bytes);
    if (!n_bytes) {
        buf_printf(out, "\"token_id:%d\"", token);
    } else if (utf8_valid(bytes, n_bytes)) {
        json_write_string(out, bytes, n_bytes);
    } else {
        buf_add_string(out, "\"bytes:");
        for (size_t i = 0; i < n_bytes; i++) buf_printf(out, "\\\\x%02x", (unsigned char)bytes[i]);
        buf_add_char(out, '"');
    }
}

static void write_alternative(struct buf *out, const struct pawl_engine *engine,
                              struct pawl_logprob entry, bool is_first) {
    buf_add_char(out, is_first ? '{' : ',');
    write_token(out, engine, entry.token);
    buf_add_char(out, ':');
    format_write_logprob(out, entry.logprob);
}

/* The token itself is always among its alternatives. */
static void write_alternatives(struct buf *out, const struct pawl_engine *engine,
                               const struct pawl_event *event) {
    bool has_token = false;
    for (int i = 0; i < event->n_top; i++) {
        write_alternative(out, engine, event->top[i], i == 0);
        has_token |= event->top[i].token == event->token;
    }
    if (!has_token)
        write_alternative(out, engine, (struct pawl_logprob){event->token, event->logprob},
                          event->n_top == 0);
    buf_add_char(out, '}');
}

/* Without memory to find out, `out` fails. */
static bool is_control(struct buf *out, const struct pawl_engine *engine, int32_t token) {
    struct pawl_error err;
    size_t n_bytes = 0;
    char *text = pawl_detokenize(engine, &n_bytes, &token, 1, PAWL_TEXT_CONTINUES, &err);
    out->failed |= !text && err.status == PAWL_NO_MEMORY;
    pawl_free(text);
    return n_bytes == 0;
}

/* The echo shows the prompt's control tokens, but a reply never shows its own. */
static void add_offset(struct api_choice *c, const struct pawl_engine *engine,
                       const struct pawl_event *event) {
    const size_t position = (size_t)event->position;
    if (position == c->prompt->tokens.n_ids)
        c->n_chars = utf8_length(c->prompt->echo.data, c->prompt->echo.n_bytes);
    struct buf *out = format_next_entry(&c->logprobs[TEXT_OFFSET]);
    buf_printf(out, "%zu", c->n_chars);

    if (position < c->prompt->n_added_tokens) return;
    if (event->kind == PAWL_EVENT_TOKEN && is_control(out, engine, event->token)) return;
    size_t n_bytes;
    const char *bytes = pawl_token_bytes(engine, event->token, &n_bytes);
    c->n_chars += utf8_length(bytes, n_bytes);
    if (event->kind == PAWL_EVENT_PROMPT_TOKEN) c->n_chars -= c->prompt->has_prefix_space[position];
}

static void add_logprobs(struct api_choice *c, const struct pawl_engine *engine,
                         const struct pawl_event *event) {
    write_token(format_next_entry(&c->logprobs[TOKENS]), engine, event->token);
    add_offset(c, engine, event);
    struct buf *own = format_next_entry(&c->logprobs[TOKEN_LOGPROBS]);
    struct buf *top = format_next_entry(&c->logprobs[TOP_LOGPROBS]);
    if (event->position == 0) {
        buf_add_string(own, "null");
        buf_add_string(top, "null");
    } else {
        format_write_logprob(own, event->logprob);
        write_alternatives(top, engine, event);
    }
}

static void write_logprobs(struct buf *out, const struct api_choice *c) {
    static const char *const names[API_LOGPROB_LISTS] = {"tokens", "token_logprobs", "top_logprobs",
                                                         "text_offset"};
    for (int i = 0; i < API_LOGPROB_LISTS; i++) {
        buf_printf(out, "%c\"%s\":[", i ? ',' : '{', names[i]);
        buf_add(out, c->logprobs[i].data, c->logprobs[i].n_bytes);
        buf_add_char(out, ']');
    }
    buf_add_char(out, '}');
}

static void write_text(struct buf *out, const struct reply *r, int index,
                       const struct api_choice *c) {
    (void)r, (void)index;
    buf_add_string(out, "\"text\":");
    chunks_write_joined(out, c, PAWL_PART_ANSWER);
}

static const struct chunk_style style = {
    .object = "text_completion",
    .chunk_object = "text_completion",
    .write_text = write_text,
    .write_logprobs = write_logprobs,
};

const struct api_format completions_format = {
    .id_prefix = "cmpl-", .style = &style, .add_logprobs = add_logprobs, CHUNKS_WRITERS};
