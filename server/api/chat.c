/* chat.c: reads a request to POST /v1/chat/completions. */
#include "base/json_build.h"
#include "server/api/chunks.h"
#include "server/api/routes.h"
#include "server/api/turn.h"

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
    out->format = &chat_format;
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
