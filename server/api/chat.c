/* chat.c: POST /v1/chat/completions. */
#include "base/json_build.h"
#include "server/api/chunks.h"
#include "server/api/routes.h"
#include "server/api/turn.h"

/* ---- The reply ---- */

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

static const struct api_format format = {
    .id_prefix = "chatcmpl-", .style = &style, .add_logprobs = add_logprobs, CHUNKS_WRITERS};

/* ---- The request ---- */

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

static bool read_opening(struct turn *t, const json_t *body, struct pawl_error *err) {
    struct pawl_chat *chat = &t->chat;
    if (!body_bool(&chat->continue_final_message, body, "continue_final_message", err))
        return false;
    chat->add_generation_prompt = !chat->continue_final_message;
    if (!body_bool(&chat->add_generation_prompt, body, "add_generation_prompt", err)) return false;
    return !chat->add_generation_prompt || !chat->continue_final_message ||
           error_field(err, "continue_final_message",
                       "continue_final_message and add_generation_prompt cannot both be true");
}

/* {"type": "function", "function": {"name": NAME}} */
static bool read_name(const json_t **name, const json_t *tool, struct pawl_error *err) {
    const json_t *function;
    return body_required(&function, tool, "function", JSON_OBJECT, err) &&
           (body_required(name, function, "name", JSON_STRING, err) ||
            body_inside(err, "function"));
}

static bool read_tool(void *turn, const json_t *tool, struct pawl_error *err) {
    const json_t *type = body_get(tool, "type"), *name;
    if (type && !json_is_word(type, "function"))
        return body_mismatch("type", "\"function\" (custom tools are unsupported)", type, err);
    if (!read_name(&name, tool, err)) return false;

    /* Templates print a tool whole, nulls included. */
    json_t *copy = json_with_member(body_without_nulls(tool), "function",
                                    body_without_nulls(body_get(tool, "function")));
    return copy ? turn_add_tool(turn, copy, err) : error_no_memory(err);
}

static bool allow_tool(void *turn, const json_t *tool, struct pawl_error *err) {
    const json_t *name;
    return read_name(&name, tool, err) &&
           (turn_allow_tool(turn, name, err) || body_inside(err, "function"));
}

static bool read_choice_object(void *turn, const json_t *choice, struct pawl_error *err) {
    enum { FUNCTION, ALLOWED };
    static const char *const types[] = {"function", "allowed_tools", NULL};
    int type;
    const json_t *name, *allowed;
    if (!body_type(&type, choice, types, err)) return false;
    if (type == FUNCTION)
        return read_name(&name, choice, err) &&
               (turn_require_tool(turn, name, err) || body_inside(err, "function"));
    return body_required(&allowed, choice, "allowed_tools", JSON_OBJECT, err) &&
           (turn_read_allowed_tools(turn, allowed, allow_tool, err) ||
            body_inside(err, "allowed_tools"));
}

bool api_read_chat_turn(struct turn *t, const json_t *body, struct pawl_error *err) {
    const json_t *messages;
    if (!body_required(&messages, body, "messages", JSON_ARRAY, err)) return false;
    json_write(&t->messages, messages);
    return read_opening(t, body, err) && body_each(body, "tools", read_tool, t, err) &&
           turn_read_tool_choice(t, body, read_choice_object, err) &&
           turn_read_effort(t, body, "reasoning_effort", err) && turn_read(t, body, err);
}

bool api_read_chat(struct api_request *out, const json_t *body, struct pawl_error *err) {
    out->format = &format;
    if (json_is_true(body_get(body, "echo")))
        return error_field(err, "echo", "echo is not supported in a chat; use /v1/completions");
    struct turn t;
    turn_init(&t, out->model->engine, "messages");
    const bool ok = api_request_read(out, body, err) && chunks_read(out, body, err) &&
                    read_logprobs(out, body, err) && api_read_chat_turn(&t, body, err) &&
                    turn_read_response_format(&t, body, err) && turn_finish(&t, out, err);
    turn_free(&t);
    return ok;
}
