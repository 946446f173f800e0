/* responses.c: reads a request to POST /v1/responses. Nothing is stored between requests. */
#include "server/api/responses.h"

#include "base/text.h"
#include "server/api/history.h"
#include "server/api/routes.h"
#include "server/api/turn.h"
#include "server/api/unsupported.h"

struct reading {
    struct turn turn;
    struct history history;
    struct arena *arena;
    struct responses_notes *notes;
    const json_t *space;   /* the name of the namespace whose tools are being read */
    struct buf used_tools; /* as they were sent, with commas between */
};

/* The one name by which the model knows a function of the namespace `space`, which may be NULL.
 * The result is the caller's. */
static json_t *read_flat_name(const json_t *object, const json_t *space, struct pawl_error *err) {
    const json_t *name;
    if (!body_required(&name, object, "name", JSON_STRING, err) ||
        !body_typed(&space, object, "namespace", JSON_STRING, err))
        return NULL;
    const char *prefix = space ? json_string_value(space) : "";
    const char *joint = !*prefix || text_ends_with(prefix, "_") ? "" : "__";
    json_t *flat = json_sprintf("%s%s%s", prefix, joint, json_string_value(name));
    if (!flat) error_no_memory(err);
    return flat;
}

/* ---- Input ---- */

static bool read_part(void *buf, const json_t *part, struct pawl_error *err) {
    static const char *const types[] = {"input_text",     "output_text",  "text", "refusal",
                                        "reasoning_text", "summary_text", NULL};
    const json_t *type, *text;
    if (!body_required(&type, part, "type", JSON_STRING, err)) return false;
    if (body_find_word(type, types) < 0) return history_refuse_part(type, err);
    if (!body_required(&text, part, json_is_word(type, "refusal") ? "refusal" : "text", JSON_STRING,
                       err))
        return false;
    history_add_text(buf, json_is_word(type, "summary_text") ? "\n\n" : "", text);
    return true;
}

static bool read_text(struct buf *to, const json_t *item, const char *name,
                      struct pawl_error *err) {
    const json_t *value = body_get(item, name);
    if (value && !json_is_string(value) && !json_is_array(value))
        return body_mismatch(name, "a string or an array of parts", value, err);
    if (!json_is_string(value)) return body_each(item, name, read_part, to, err);
    history_add_text(to, "", value);
    return true;
}

/* The items of one reply, its reasoning, its message and its calls, make one message of a chat. */
static void join_reply(struct history *h) {
    if (!history_is_open(h, "assistant") || (h->content.n_bytes && !h->calls.n_bytes))
        history_begin(h, "assistant");
}

static bool read_message(struct history *h, const json_t *item, struct pawl_error *err) {
    enum { ASSISTANT };
    static const char *const roles[] = {"assistant", "user", "system", "developer", NULL};
    int role = -1;
    if (!body_word(&role, item, "role", roles, err)) return false;
    if (role < 0) return error_field(err, "role", "role is required");
    if (role == ASSISTANT) {
        join_reply(h);
    } else {
        if (!body_get(item, "content")) return error_field(err, "content", "content is required");
        history_begin(h, roles[role]);
    }
    return read_text(&h->content, item, "content", err);
}

static bool read_reasoning(struct history *h, const json_t *item, struct pawl_error *err) {
    const json_t *content = body_get(item, "content");
    const bool has_content = content && (!json_is_array(content) || json_array_size(content));
    join_reply(h);
    return read_text(&h->reasoning, item, has_content ? "content" : "summary", err);
}

static bool read_call(struct history *h, const json_t *item, struct pawl_error *err) {
    const json_t *id = NULL, *arguments = NULL;
    if (!body_typed(&id, item, "call_id", JSON_STRING, err) ||
        !body_typed(&arguments, item, "arguments", JSON_STRING, err))
        return false;
    json_t *name = read_flat_name(item, NULL, err);
    if (!name) return false;
    history_resume(h, "assistant");
    history_add_call(h, id, name, arguments);
    json_decref(name);
    return true;
}

static bool read_result(struct history *h, const json_t *item, struct pawl_error *err) {
    history_begin(h, "tool");
    return body_typed(&h->call_id, item, "call_id", JSON_STRING, err) &&
           read_text(&h->content, item, "output", err);
}

static bool read_item(void *history, const json_t *item, struct pawl_error *err) {
    static const char *const hosted[] = {"web_search_call",  "file_search_call",
                                         "tool_search_call", "tool_search_output",
                                         "mcp_list_tools",   NULL};
    enum { MESSAGE, REASONING, CALL, RESULT };
    static const char *const types[] = {"message", "reasoning", "function_call",
                                        "function_call_output", NULL};
    const json_t *given = body_get(item, "type");
    if (body_find_word(given, hosted) >= 0) return true;
    if (json_is_string(given) && text_starts_with(json_string_value(given), "input_"))
        return history_refuse_part(given, err);

    int type = MESSAGE;
    if (!body_word(&type, item, "type", types, err)) return false;
    switch (type) {
    case MESSAGE: return read_message(history, item, err);
    case REASONING: return read_reasoning(history, item, err);
    case CALL: return read_call(history, item, err);
    default: return read_result(history, item, err);
    }
}

static bool read_input(struct history *h, const json_t *body, struct pawl_error *err) {
    const json_t *instructions = NULL, *input = body_get(body, "input");
    if (!body_typed(&instructions, body, "instructions", JSON_STRING, err)) return false;
    if (json_string_length(instructions)) {
        history_begin(h, "system");
        history_add_text(&h->content, "", instructions);
    }
    if (!input) return error_field(err, "input", "input is required");
    if (json_is_string(input)) {
        history_begin(h, "user");
        history_add_text(&h->content, "", input);
        return true;
    }
    if (!json_array_size(input))
        return body_mismatch("input", "a string or an array of at least one item", input, err);
    return body_each(body, "input", read_item, h, err) &&
           (h->role || error_field(err, "input", "input has only items of hosted tools"));
}

/* ---- Tools ---- */

static const char *copy_text(struct arena *arena, const json_t *text, struct pawl_error *err) {
    return arena_copy(arena, json_string_value(text), json_string_length(text), err);
}

static bool note_nested(struct reading *r, const json_t *flat_name, const json_t *name,
                        struct pawl_error *err) {
    struct nested_function *f = arena_array(r->arena, 1, sizeof *f, err);
    if (!f) return false;
    *f = (struct nested_function){.flat_name = copy_text(r->arena, flat_name, err),
                                  .space = copy_text(r->arena, r->space, err),
                                  .name = copy_text(r->arena, name, err),
                                  .next = r->notes->nested};
    r->notes->nested = f;
    return f->flat_name && f->space && f->name;
}

static bool read_function(void *reading, const json_t *tool, struct pawl_error *err) {
    struct reading *r = reading;
    const json_t *type = body_get(tool, "type");
    if (type && !json_is_word(type, "function"))
        return body_mismatch("type", "\"function\" (custom tools are unsupported)", type, err);
    json_t *name = read_flat_name(tool, r->space, err);
    const bool ok = name && turn_add_function(&r->turn, name, tool, "parameters", err) &&
                    (!r->space || note_nested(r, name, body_get(tool, "name"), err));
    json_decref(name);
    return ok;
}

/* Such as web_search: OpenAI's servers run it, or its models know it without being told. */
static bool is_hosted(const json_t *type) {
    static const char *const described[] = {"function", "namespace", "custom", NULL};
    return body_find_word(type, described) < 0;
}

/* Its name is copied into that of each function, so a long one would cost its length squared. */
static bool read_namespace(struct reading *r, const json_t *tool, struct pawl_error *err) {
    enum { MAX_NAME_BYTES = 128 };
    if (!body_required(&r->space, tool, "name", JSON_STRING, err)) return false;
    if (json_string_length(r->space) > MAX_NAME_BYTES)
        return error_field(err, "name", "name has %zu bytes; the limit for a namespace is %d",
                           json_string_length(r->space), MAX_NAME_BYTES);
    return body_each(tool, "tools", read_function, r, err);
}

static bool read_tool(void *reading, const json_t *tool, struct pawl_error *err) {
    struct reading *r = reading;
    const json_t *type;
    if (!body_required(&type, tool, "type", JSON_STRING, err)) return false;
    if (is_hosted(type)) return true;
    if (r->used_tools.n_bytes) buf_add_char(&r->used_tools, ',');
    json_write(&r->used_tools, tool);

    r->space = NULL;
    return json_is_word(type, "namespace") ? read_namespace(r, tool, err)
                                           : read_function(r, tool, err);
}

static bool allow_tool(void *turn, const json_t *tool, struct pawl_error *err) {
    const json_t *type;
    if (!body_required(&type, tool, "type", JSON_STRING, err)) return false;
    if (is_hosted(type)) return true;
    json_t *name = read_flat_name(tool, NULL, err);
    const bool ok = name && turn_allow_tool(turn, name, err);
    json_decref(name);
    return ok;
}

static bool read_choice_object(void *turn, const json_t *choice, struct pawl_error *err) {
    enum { FUNCTION, ALLOWED };
    static const char *const types[] = {"function", "allowed_tools", NULL};
    int type;
    if (!body_type(&type, choice, types, err)) return false;
    if (type == ALLOWED) return turn_read_allowed_tools(turn, choice, allow_tool, err);
    json_t *name = read_flat_name(choice, NULL, err);
    const bool ok = name && turn_require_tool(turn, name, err);
    json_decref(name);
    return ok;
}

/* ---- The rest ---- */

static bool read_options(struct turn *t, const json_t *body, struct pawl_error *err) {
    const json_t *reasoning = NULL, *text = NULL, *include = NULL, *metadata = NULL;
    if (!body_typed(&reasoning, body, "reasoning", JSON_OBJECT, err) ||
        !body_typed(&text, body, "text", JSON_OBJECT, err) ||
        !body_typed(&include, body, "include", JSON_ARRAY, err) ||
        !body_typed(&metadata, body, "metadata", JSON_OBJECT, err))
        return false;
    for (size_t i = 0; i < json_array_size(include); i++)
        if (json_is_word(json_array_get(include, i), "message.output_text.logprobs"))
            return error_field(err, "include",
                               "include asks for logprobs, which only /v1/chat/completions and "
                               "/v1/completions give");
    return (turn_read_effort(t, reasoning, "effort", err) || body_inside(err, "reasoning")) &&
           turn_read_format(t, body_get(text, "format"), "text.format", NULL, err) &&
           turn_read(t, body, err);
}

static bool note_settings(struct reading *r, const json_t *body, struct pawl_error *err) {
    static const char *const names[] = {
        "instructions", "max_output_tokens", "metadata", "reasoning", "temperature",
        "text",         "tool_choice",       "top_p",    NULL};
    struct buf out = {0};
    for (int i = 0; names[i]; i++) {
        if (!body_get(body, names[i])) continue;
        buf_printf(&out, ",\"%s\":", names[i]);
        json_write(&out, body_get(body, names[i]));
    }
    if (!body_get(body, "tool_choice")) buf_add_string(&out, ",\"tool_choice\":\"auto\"");
    buf_printf(&out, ",\"parallel_tool_calls\":%s,\"store\":false,\"tools\":[%s]",
               r->turn.rules.parallel_tool_calls ? "true" : "false", buf_text(&r->used_tools));
    if (buf_check(&out, err) && buf_check(&r->used_tools, err))
        r->notes->settings = arena_copy(r->arena, out.data, out.n_bytes, err);
    buf_free(&out);
    return r->notes->settings != NULL;
}

static const struct unsupported unsupported[] = {
    {"previous_response_id",
     .cure = "pawl stores nothing, so send the whole conversation in input"},
    {"conversation", .cure = "pawl stores nothing, so send the whole conversation in input"},
    {"background", .harmless = {"false"}},
    {"context_management", .harmless = {"[]"}},
    {.name = "prompt"},
    {"top_logprobs", .harmless = {"0"}},
    {"truncation", .harmless = {"\"disabled\""}},

    /* A chat's */
    {"n", .harmless = {"1"}},
    {"reasoning_effort", .cure = "send reasoning.effort"},
    {"response_format", .cure = "send text.format"},
    {0},
};

bool api_read_response(struct api_request *out, const json_t *body, struct pawl_error *err) {
    out->format = &responses_format;
    struct reading r = {.arena = &out->arena};
    out->for_format = r.notes = arena_array(r.arena, 1, sizeof *r.notes, err);
    turn_init(&r.turn, out->model->engine, "input");
    r.history.out = &r.turn.messages;

    bool ok = r.notes && unsupported_check(body, unsupported, err) &&
              api_request_read(out, body, err) &&
              api_request_read_limit(out, body, "max_output_tokens", err) &&
              read_input(&r.history, body, err);
    history_end(&r.history);
    ok = ok && body_each(body, "tools", read_tool, &r, err) &&
         turn_read_tool_choice(&r.turn, body, read_choice_object, err) &&
         read_options(&r.turn, body, err) && note_settings(&r, body, err) &&
         turn_finish(&r.turn, out, err);
    turn_free(&r.turn);
    buf_free(&r.used_tools);
    return ok;
}
