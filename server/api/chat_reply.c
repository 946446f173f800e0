/* chat_reply.c: the text and the logprobs in the reply of POST /v1/chat/completions. */
#include "server/api/chunks.h"

/* Leaves the object open. `bytes` is exact where `token` cannot be: for part of a character. */
static void write_token(struct buf *out, const struct pawl_engine *engine, int32_t token,
                        float logprob) {
    size_t n_bytes;
    const char *bytes = pawl_token_bytes(engine, token, &n_bytes);
    buf_add_string(out, "{\"token\":");
    json_write_string(out, bytes, n_bytes);
    buf_add_string(out, ",\"logprob\":");
    format_write_logprob(out, logprob);
    buf_add_string(out, ",\"bytes\":[");
    for (size_t i = 0; i < n_bytes; i++)
        buf_printf(out, "%s%d", i ? "," : "", (unsigned char)bytes[i]);
    buf_add_char(out, ']');
}

static void add_logprobs(struct api_choice *c, const struct pawl_engine *engine,
                         const struct pawl_event *event) {
    struct buf *out = format_next_entry(&c->logprobs[0]);
    write_token(out, engine, event->token, event->logprob);
    buf_add_string(out, ",\"top_logprobs\":[");
    for (int i = 0; i < event->n_top; i++) {
        if (i) buf_add_char(out, ',');
        write_token(out, engine, event->top[i].token, event->top[i].logprob);
        buf_add_char(out, '}');
    }
    buf_add_string(out, "]}");
}

static void write_logprobs(struct buf *out, const struct api_choice *c) {
    buf_add_string(out, "{\"content\":[");
    buf_add(out, c->logprobs[0].data, c->logprobs[0].n_bytes);
    buf_add_string(out, "]}");
}

static void write_call(struct buf *out, const struct reply *r, int index,
                       const struct api_item *call) {
    buf_add_char(out, '{');
    if (r->request->stream) buf_printf(out, "\"index\":%d,", call->n_earlier_calls);
    if (call->is_begun) {
        buf_add_string(out, "\"function\":{");
    } else {
        buf_add_string(out, "\"id\":");
        format_write_id(out, "call_", r, index, (size_t)call->n_earlier_calls);
        buf_add_string(out, ",\"type\":\"function\",\"function\":{\"name\":");
        format_write_text(out, &call->name);
        buf_add_char(out, ',');
    }
    buf_add_string(out, "\"arguments\":");
    format_write_text(out, &call->text);
    buf_add_string(out, "}}");
}

static void write_calls(struct buf *out, const struct reply *r, int index,
                        const struct api_choice *c) {
    char before = '[';
    for (size_t i = c->n_sent_items; i < c->n_items; i++) {
        if (!chunks_is_news(&c->items[i], PAWL_PART_CALL)) continue;
        buf_add_char(out, before);
        write_call(out, r, index, &c->items[i]);
        before = ',';
    }
    buf_add_char(out, ']');
}

static void write_key(struct buf *out, const char *key, int *n_members) {
    buf_printf(out, "%s\"%s\":", (*n_members)++ ? "," : "", key);
}

/* Clients join every string that a stream repeats, so the role, ids and names are sent once. */
static void write_text(struct buf *out, const struct reply *r, int index,
                       const struct api_choice *c) {
    const bool has_answer = chunks_has_news(c, PAWL_PART_ANSWER),
               has_calls = chunks_has_news(c, PAWL_PART_CALL);
    int n_members = 0;
    buf_add_string(out, r->request->stream ? "\"delta\":{" : "\"message\":{");
    if (!c->has_chunk) {
        write_key(out, "role", &n_members);
        buf_add_string(out, "\"assistant\"");
    }
    if (has_answer || !c->has_chunk) {
        write_key(out, "content", &n_members);
        if (has_answer || !has_calls)
            chunks_write_joined(out, c, PAWL_PART_ANSWER);
        else
            buf_add_string(out, "null");
    }
    if (chunks_has_news(c, PAWL_PART_REASONING)) {
        write_key(out, "reasoning_content", &n_members);
        chunks_write_joined(out, c, PAWL_PART_REASONING);
    }
    if (has_calls) {
        write_key(out, "tool_calls", &n_members);
        write_calls(out, r, index, c);
    }
    buf_add_char(out, '}');
}

static const struct chunk_style style = {
    .object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .opens_without_logprobs = true,
    .opens_in_order = true,
    .write_text = write_text,
    .write_logprobs = write_logprobs,
};

const struct api_format chat_format = {
    .id_prefix = "chatcmpl-", .style = &style, .add_logprobs = add_logprobs, CHUNKS_WRITERS};
