/* chat.c: POST /v1/chat/completions. */
#include "server/api/reply.h"
#include "server/api/routes.h"

/* Leaves the object open. `bytes` is exact where `token` cannot be: for part of a character. */
static void write_token(struct buf *out, const struct pawl_engine *engine, int32_t token,
                        float logprob) {
    size_t n_bytes;
    const char *bytes = pawl_token_bytes(engine, token, &n_bytes);
    buf_add_string(out, "{\"token\":");
    json_write_string(out, bytes, n_bytes);
    buf_add_string(out, ",\"logprob\":");
    reply_write_logprob(out, logprob);
    buf_add_string(out, ",\"bytes\":[");
    for (size_t i = 0; i < n_bytes; i++)
        buf_printf(out, "%s%d", i ? "," : "", (unsigned char)bytes[i]);
    buf_add_char(out, ']');
}

static void add_logprobs(struct api_choice *c, const struct pawl_engine *engine,
                         const struct pawl_event *event) {
    struct buf *out = reply_next_item(&c->logprobs[0]);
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

/* Clients join every string that a stream repeats, so the role is sent once. */
static void write_text(struct buf *out, const struct api_choice *c, bool stream) {
    buf_add_string(out, stream ? "\"delta\":{" : "\"message\":{");
    if (!c->has_chunk) buf_add_string(out, "\"role\":\"assistant\",");
    if (!c->has_chunk || !c->finish_reason) {
        buf_add_string(out, "\"content\":");
        json_write_string(out, buf_text(&c->text), c->text.n_bytes);
    }
    buf_add_char(out, '}');
}

static const struct api_format format = {
    .id_prefix = "chatcmpl-",
    .object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .opens_without_logprobs = true,
    .opens_in_order = true,
    .add_logprobs = add_logprobs,
    .write_text = write_text,
    .write_logprobs = write_logprobs,
};

static bool read_logprobs(struct api_request *r, const json_t *body, struct pawl_error *err) {
    bool wanted = false;
    int n_top = 0;
    if (!body_bool(&wanted, body, "logprobs", err) ||
        !body_int(&n_top, body, "top_logprobs", 0, PAWL_MAX_TOP_LOGPROBS, err))
        return false;
    if (n_top && !wanted)
        return error_field(err, "top_logprobs", "top_logprobs needs logprobs to be true");
    if (wanted) r->options.logprobs = n_top;
    return true;
}

bool api_read_chat(struct api_request *out, const json_t *body, struct pawl_error *err) {
    out->format = &format;
    if (json_is_true(body_get(body, "echo")))
        return error_field(err, "echo", "echo is not supported in a chat; use /v1/completions");
    return api_request_read(out, body, err) && read_logprobs(out, body, err) &&
           api_request_add_prompts(out, 1, "messages", err) &&
           body_conversation(&out->prompts[0].tokens, body, out->model->engine, err);
}
