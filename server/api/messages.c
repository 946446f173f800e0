/* messages.c: reads a request to Anthropic's POST /v1/messages or /v1/messages/count_tokens. */
#include "server/api/messages.h"

#include "base/text.h"
#include "base/util.h"
#include "server/api/history.h"
#include "server/api/routes.h"
#include "server/api/turn.h"
#include "server/api/unsupported.h"

#include <limits.h>

#define BETWEEN_BLOCKS "\n\n"

/* ---- Content ---- */

struct reading {
    struct history history;
    const char *role; /* that the text of the message being read takes */
};

/* Claude Code puts a line with a hash of the request before its system prompt. It is not meant for
 * the model, and would keep every later token out of the cache. */
static void add_system_text(struct history *h, const json_t *value) {
    const char *text = json_string_value(value), *end = text + json_string_length(value);
    if (text_starts_with(text, "x-anthropic-billing-header")) {
        text += strcspn(text, "\n");
        text += strspn(text, "\n");
    }
    if (text == end) return;
    history_begin(h, "system");
    buf_add(&h->content, text, (size_t)(end - text));
}

/* An assistant's blocks are pieces of one text, and anyone else's are separate texts. */
static void add_text(struct reading *r, const json_t *text) {
    struct history *h = &r->history;
    if (strcmp(r->role, "system") == 0) {
        add_system_text(h, text);
        return;
    }
    history_resume(h, r->role);
    history_add_text(&h->content, history_is_open(h, "assistant") ? "" : BETWEEN_BLOCKS, text);
}

static bool read_text_block(void *reading, const json_t *block, struct pawl_error *err) {
    const json_t *type, *text;
    if (!body_required(&type, block, "type", JSON_STRING, err)) return false;
    const bool is_reference = json_is_word(type, "tool_reference");
    if (!is_reference && !json_is_word(type, "text")) return history_refuse_part(type, err);
    if (!body_required(&text, block, is_reference ? "tool_name" : "text", JSON_STRING, err))
        return false;
    add_text(reading, text);
    return true;
}

static bool read_content(struct reading *r, const json_t *object, const char *name,
                         body_reader *read_block, struct pawl_error *err) {
    const json_t *value = body_get(object, name);
    if (value && !json_is_string(value) && !json_is_array(value))
        return body_mismatch(name, "a string or an array of blocks", value, err);
    if (!json_is_string(value)) return body_each(object, name, read_block, r, err);
    add_text(r, value);
    return true;
}

static bool read_thinking_block(struct history *h, const json_t *block, struct pawl_error *err) {
    const json_t *text;
    if (!body_required(&text, block, "thinking", JSON_STRING, err)) return false;
    history_resume(h, "assistant");
    history_add_text(&h->reasoning, BETWEEN_BLOCKS, text);
    return true;
}

static bool read_call(struct history *h, const json_t *block, struct pawl_error *err) {
    const json_t *id = NULL, *name, *input = NULL;
    if (!body_typed(&id, block, "id", JSON_STRING, err) ||
        !body_required(&name, block, "name", JSON_STRING, err) ||
        !body_typed(&input, block, "input", JSON_OBJECT, err))
        return false;
    history_resume(h, "assistant");
    history_add_call(h, id, name, input);
    return true;
}

static bool read_result(struct reading *r, const json_t *block, struct pawl_error *err) {
    struct history *h = &r->history;
    bool is_error = false;
    history_begin(h, "tool");
    if (!body_typed(&h->call_id, block, "tool_use_id", JSON_STRING, err) ||
        !body_bool(&is_error, block, "is_error", err))
        return false;
    if (is_error) buf_add_string(&h->content, "The call failed.");

    const char *role = r->role;
    r->role = "tool";
    const bool ok = read_content(r, block, "content", read_text_block, err);
    r->role = role;
    return ok;
}

/* What Anthropic's servers did in a conversation that began there; only they can read it. */
static bool is_opaque(const json_t *type) {
    return json_is_word(type, "redacted_thinking") || json_is_word(type, "server_tool_use") ||
           (json_is_string(type) && text_ends_with(json_string_value(type), "_tool_result"));
}

static bool read_block(void *reading, const json_t *block, struct pawl_error *err) {
    enum { THINKING, CALL, RESULT };
    static const char *const types[] = {"thinking", "tool_use", "tool_result", NULL};
    struct reading *r = reading;
    const int type = body_find_word(body_get(block, "type"), types);
    if (type < 0) return is_opaque(body_get(block, "type")) || read_text_block(r, block, err);

    const char *owner = type == RESULT ? "user" : "assistant";
    if (strcmp(r->role, owner) != 0)
        return error_field(err, "type", "type is \"%s\", which belongs in a message of the %s",
                           types[type], owner);
    if (type == RESULT) return read_result(r, block, err);
    return (type == CALL ? read_call : read_thinking_block)(&r->history, block, err);
}

/* Models call tools badly when the prompt ends in a system message, so a late one is the user's. */
static bool read_message(void *reading, const json_t *message, struct pawl_error *err) {
    enum { USER, ASSISTANT, SYSTEM };
    static const char *const roles[] = {"user", "assistant", "system", NULL};
    struct reading *r = reading;
    int role = -1;
    if (!body_word(&role, message, "role", roles, err)) return false;
    if (role < 0) return error_field(err, "role", "role is required");
    if (!body_get(message, "content")) return error_field(err, "content", "content is required");
    if (role == SYSTEM && r->history.role && !history_is_open(&r->history, "system")) role = USER;
    r->role = roles[role];
    return read_content(r, message, "content", read_block, err);
}

static bool read_conversation(struct turn *t, const json_t *body, struct pawl_error *err) {
    const json_t *messages;
    if (!body_required(&messages, body, "messages", JSON_ARRAY, err)) return false;
    if (!json_array_size(messages))
        return body_mismatch("messages", "an array of at least one message", messages, err);

    struct reading r = {.history = {.out = &t->messages}, .role = "system"};
    const bool ok = read_content(&r, body, "system", read_text_block, err) &&
                    body_each(body, "messages", read_message, &r, err);
    t->chat.continue_final_message = strcmp(r.role, "assistant") == 0 &&
                                     history_is_open(&r.history, "assistant") &&
                                     !r.history.calls.n_bytes;
    history_end(&r.history);
    return ok;
}

/* ---- Tools ---- */

/* One with a type of its own, such as web_search_20250305, is for Anthropic's servers to run, or
 * comes without a schema. */
static bool read_tool(void *turn, const json_t *tool, struct pawl_error *err) {
    const json_t *type = NULL, *name;
    if (!body_typed(&type, tool, "type", JSON_STRING, err)) return false;
    if (type && !json_is_word(type, "custom") && !body_get(tool, "input_schema"))
        return !json_is_word(type, "function") ||
               error_field(err, "input_schema", "input_schema is required");
    return body_required(&name, tool, "name", JSON_STRING, err) &&
           turn_add_function(turn, name, tool, "input_schema", err);
}

static bool read_tool_choice(struct turn *t, const json_t *choice, struct pawl_error *err) {
    enum { NAMED = PAWL_TOOLS_REQUIRED + 1 };
    static const char *const types[] = {[PAWL_TOOLS_AUTO] = "auto",
                                        [PAWL_TOOLS_NONE] = "none",
                                        [PAWL_TOOLS_REQUIRED] = "any",
                                        [NAMED] = "tool",
                                        NULL};
    int type;
    bool is_serial = false;
    const json_t *name;
    if (!body_type(&type, choice, types, err) ||
        !body_bool(&is_serial, choice, "disable_parallel_tool_use", err))
        return false;
    t->rules.parallel_tool_calls = !is_serial;
    if (type == NAMED)
        return body_required(&name, choice, "name", JSON_STRING, err) &&
               turn_require_tool(t, name, err);
    t->rules.tool_choice = type;
    return true;
}

/* ---- The rest ---- */

/* Thinking is off unless it is asked for, and only then does the effort apply. */
static bool read_thinking(struct turn *t, const json_t *thinking, struct pawl_error *err) {
    enum { DISABLED };
    static const char *const types[] = {"disabled", "enabled", "adaptive", NULL};
    int type = DISABLED;
    if (thinking && !body_type(&type, thinking, types, err)) return false;
    if (type != DISABLED)
        return body_int(&t->rules.thinking_token_budget, thinking, "budget_tokens", 0, INT_MAX,
                        err);
    t->effort = EFFORT_NONE;
    return true;
}

static bool read_turn(struct turn *t, const json_t *body, struct pawl_error *err) {
    const json_t *choice = NULL, *thinking = NULL, *config = NULL;
    t->effort = EFFORT_SOME;
    return read_conversation(t, body, err) && body_each(body, "tools", read_tool, t, err) &&
           body_typed(&choice, body, "tool_choice", JSON_OBJECT, err) &&
           body_typed(&thinking, body, "thinking", JSON_OBJECT, err) &&
           body_typed(&config, body, "output_config", JSON_OBJECT, err) &&
           (!choice || read_tool_choice(t, choice, err) || body_inside(err, "tool_choice")) &&
           (turn_read_effort(t, config, "effort", err) || body_inside(err, "output_config")) &&
           (read_thinking(t, thinking, err) || body_inside(err, "thinking")) &&
           turn_read_format(t, body_get(body, "output_format"), "output_format", NULL, err) &&
           turn_read_format(t, body_get(config, "format"), "output_config.format", NULL, err) &&
           turn_read(t, body, err);
}

/* Claude Code compacts its history when it meets these very words. */
static bool finish(const struct turn *t, struct api_request *r, struct pawl_error *err) {
    if (turn_finish(t, r, err) && api_request_check(r, err)) return true;
    if (err->status != PAWL_CONTEXT_EXCEEDED) return false;
    const size_t context = (size_t)pawl_engine_info(r->model->engine)->context;
    const size_t n_counted = r->prompts->tokens.n_ids;
    const size_t n_tokens = n_counted ? n_counted : max_size(context, PAWL_BOUNDED_TOKENS) + 1;
    return error_set(err, PAWL_CONTEXT_EXCEEDED, "prompt is too long: %zu tokens > %zu maximum%s",
                     n_tokens, n_tokens > context ? context : context - 1,
                     n_counted ? "" : "; the rest was not counted");
}

static const struct unsupported unsupported[] = {
    {.name = "container"},
    {"mcp_servers", .harmless = {"[]"}},

    /* A chat's */
    {"n", .harmless = {"1"}},
    {"reasoning_effort", .cure = "send thinking and output_config.effort"},
    {"response_format", .cure = "send output_config.format"},
    {0},
};

bool api_read_message(struct api_request *out, const json_t *body, struct pawl_error *err) {
    out->format = &messages_format;
    struct turn t;
    turn_init(&t, out->model->engine, "messages");
    const bool ok = unsupported_check(body, unsupported, err) && api_request_read(out, body, err) &&
                    api_request_read_client(out, body_get(body, "metadata"), "user_id", err) &&
                    api_request_read_stops(out, body, "stop_sequences", err) &&
                    read_turn(&t, body, err) && finish(&t, out, err);
    turn_free(&t);
    return ok;
}

bool api_post_count_tokens(struct buf *out, const struct api_model *model, const json_t *body,
                           struct pawl_error *err) {
    struct pawl_tokens tokens = {0};
    struct turn t;
    turn_init(&t, model->engine, "messages");
    const bool ok = read_turn(&t, body, err) && turn_tokenize(&t, &tokens, err);
    if (ok) buf_printf(out, "{\"input_tokens\":%zu}", tokens.n_ids);
    pawl_free(tokens.ids);
    turn_free(&t);
    return ok;
}
