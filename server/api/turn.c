#include "server/api/turn.h"

#include "base/json_tally.h"

#include <limits.h>
#include <string.h>

void turn_init(struct turn *t, const struct pawl_engine *engine, const char *field) {
    *t = (struct turn){.engine = engine, .field = field, .effort = EFFORT_UNSAID};
    pawl_chat_init(&t->chat, sizeof t->chat);
    t->chat.is_bounded = true;
    pawl_rules_options_init(&t->rules, sizeof t->rules);
}

void turn_free(struct turn *t) {
    buf_free(&t->messages);
    json_decref(t->tools);
    json_decref(t->tool_names);
}

bool turn_read_effort(struct turn *t, const json_t *object, const char *name,
                      struct pawl_error *err) {
    int effort = t->effort;
    if (!body_word(&effort, object, name, effort_names, err)) return false;
    t->effort = effort;
    return true;
}

/* It comes after the route's own fields, so a budget that those give counts as asked for. */
bool turn_read(struct turn *t, const json_t *body, struct pawl_error *err) {
    struct pawl_rules_options *r = &t->rules;
    if (!body_typed(&t->kwargs, body, "chat_template_kwargs", JSON_OBJECT, err)) return false;
    if (t->effort == EFFORT_NONE && json_is_true(body_get(t->kwargs, "enable_thinking")))
        t->effort = EFFORT_UNSAID;
    if (r->thinking_token_budget < 0)
        r->thinking_token_budget = effort_budget(t->effort, t->engine);
    return body_bool(&r->parallel_tool_calls, body, "parallel_tool_calls", err) &&
           body_int(&r->thinking_token_budget, body, "thinking_token_budget", -1, INT_MAX, err) &&
           body_int(&r->max_tool_call_tokens, body, "max_tool_call_tokens", 0, INT_MAX, err) &&
           body_int(&r->max_tool_call_repeats, body, "max_tool_call_repeats", 0, INT_MAX, err);
}

/* ---- Tools ---- */

static const char *name_of(const json_t *tool) {
    return json_string_value(json_object_get(json_object_get(tool, "function"), "name"));
}

bool turn_add_tool(struct turn *t, json_t *tool, struct pawl_error *err) {
    if (!t->tools) t->tools = json_array();
    if (!t->tool_names) t->tool_names = json_object();
    return (json_array_append_new(t->tools, tool) == 0 &&
            json_object_set_new(t->tool_names, name_of(tool), json_false()) == 0) ||
           error_no_memory(err);
}

bool turn_add_function(struct turn *t, const json_t *name, const json_t *tool,
                       const char *schema_name, struct pawl_error *err) {
    const json_t *description = NULL, *schema = NULL;
    bool strict = false;
    if (!body_typed(&description, tool, "description", JSON_STRING, err) ||
        !body_typed(&schema, tool, schema_name, JSON_OBJECT, err) ||
        !body_bool(&strict, tool, "strict", err))
        return false;
    if (json_object_get(t->tool_names, json_string_value(name)))
        return error_field(err, "name", "name is \"%.100s\", like that of an earlier tool",
                           json_string_value(name));
    return turn_add_tool(t,
                         json_pack("{ss s{sO sO* sO* sO*}}", "type", "function", "function", "name",
                                   name, "description", description, "parameters", schema, "strict",
                                   strict ? json_true() : NULL),
                         err);
}

static bool check_name(const struct turn *t, const json_t *name, struct pawl_error *err) {
    return json_object_get(t->tool_names, json_string_value(name)) ||
           body_mismatch("name", "that of a function in tools", name, err);
}

/* The rules borrow the turn's own copy of the name. */
bool turn_require_tool(struct turn *t, const json_t *name, struct pawl_error *err) {
    if (!check_name(t, name, err)) return false;
    t->rules.tool_choice = PAWL_TOOLS_REQUIRED;
    t->rules.tool_name =
        json_object_iter_key(json_object_iter_at(t->tool_names, json_string_value(name)));
    return true;
}

bool turn_allow_tool(struct turn *t, const json_t *name, struct pawl_error *err) {
    return check_name(t, name, err) &&
           (json_object_set_new(t->tool_names, json_string_value(name), json_true()) == 0 ||
            error_no_memory(err));
}

static bool read_mode(struct turn *t, const json_t *object, const char *name,
                      struct pawl_error *err) {
    static const char *const modes[] = {[PAWL_TOOLS_AUTO] = "auto",
                                        [PAWL_TOOLS_NONE] = "none",
                                        [PAWL_TOOLS_REQUIRED] = "required",
                                        NULL};
    int mode = PAWL_TOOLS_AUTO;
    if (!body_word(&mode, object, name, modes, err)) return false;
    t->rules.tool_choice = mode;
    return true;
}

bool turn_read_tool_choice(struct turn *t, const json_t *body, body_reader *read_object,
                           struct pawl_error *err) {
    const json_t *choice = body_get(body, "tool_choice");
    if (!json_is_object(choice)) return read_mode(t, body, "tool_choice", err);
    return read_object(t, choice, err) || body_inside(err, "tool_choice");
}

bool turn_read_allowed_tools(struct turn *t, const json_t *object, body_reader *allow,
                             struct pawl_error *err) {
    const json_t *list;
    t->has_allowed_tools = true;
    return read_mode(t, object, "mode", err) &&
           body_required(&list, object, "tools", JSON_ARRAY, err) &&
           body_each(object, "tools", allow, t, err);
}

/* The tools that tool_choice does not leave out, or NULL. A model that is not shown the others does
 * not call them. The text lives in `store`. */
static const char *write_tools(struct buf *store, const struct turn *t) {
    for (size_t i = 0; i < json_array_size(t->tools); i++) {
        const json_t *tool = json_array_get(t->tools, i);
        if (t->has_allowed_tools && json_is_false(json_object_get(t->tool_names, name_of(tool))))
            continue;
        buf_add_char(store, store->n_bytes ? ',' : '[');
        json_write(store, tool);
    }
    if (store->n_bytes) buf_add_char(store, ']');
    return store->data;
}

/* ---- The answer ---- */

static bool read_schema(struct turn *t, const json_t *object, struct pawl_error *err) {
    return body_required(&t->schema, object, "schema", JSON_OBJECT, err) &&
           body_bool(&t->rules.strict, object, "strict", err);
}

static bool read_format(struct turn *t, const json_t *format, const char *holder,
                        struct pawl_error *err) {
    enum { TEXT, OBJECT, SCHEMA };
    static const char *const types[] = {"text", "json_object", "json_schema", NULL};
    int type = TEXT;
    if (!body_word(&type, format, "type", types, err)) return false;
    if (!body_get(format, "type") && body_get(format, holder ? holder : "schema"))
        return error_field(err, "type", "type is required");

    /* llama.cpp's clients put a schema beside the type json_object. */
    if (type == OBJECT) t->schema = json_true();
    if (type == OBJECT && body_get(format, "schema")) return read_schema(t, format, err);
    if (type != SCHEMA) return true;
    if (!holder) return read_schema(t, format, err);
    return body_required(&format, format, holder, JSON_OBJECT, err) &&
           (read_schema(t, format, err) || body_inside(err, holder));
}

bool turn_read_format(struct turn *t, const json_t *format, const char *field, const char *holder,
                      struct pawl_error *err) {
    if (!format) return true;
    if (!json_is_object(format)) return body_mismatch(field, "an object", format, err);
    t->schema_field = field;
    return read_format(t, format, holder, err) || body_inside(err, field);
}

bool turn_read_response_format(struct turn *t, const json_t *body, struct pawl_error *err) {
    return turn_read_format(t, body_get(body, "response_format"), "response_format", "json_schema",
                            err);
}

/* ---- Results ---- */

/* Of two members with one name the later stands, so the client's own come last. */
static const char *write_kwargs(struct buf *store, const struct turn *t) {
    buf_add_char(store, '{');
    effort_write_variables(store, t->effort, t->engine);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)t->kwargs, key, value) {
        if (json_is_null(value)) continue;
        if (store->n_bytes > 1) buf_add_char(store, ',');
        json_write_string(store, key, strlen(key));
        buf_add_char(store, ':');
        json_write(store, value);
    }
    buf_add_char(store, '}');
    return store->data;
}

bool turn_tokenize(const struct turn *t, struct pawl_tokens *out, struct pawl_error *err) {
    struct buf tools = {0}, kwargs = {0};
    struct pawl_chat chat = t->chat;
    chat.messages = t->messages.data;
    if (t->rules.tool_choice != PAWL_TOOLS_NONE) chat.tools = write_tools(&tools, t);
    chat.template_kwargs = write_kwargs(&kwargs, t);
    const bool ok = buf_check(&t->messages, err) && buf_check(&tools, err) &&
                    buf_check(&kwargs, err) && pawl_tokenize_chat(t->engine, out, &chat, err);
    buf_free(&tools);
    buf_free(&kwargs);
    if (!ok && strcmp(err->field, "messages") == 0)
        error_format(err, err->status, t->field, "%s", err->message);
    return ok;
}

bool turn_make_rules(const struct turn *t, struct api_request *out, struct pawl_error *err) {
    struct buf tools = {0}, schema = {0};
    struct pawl_rules_options options = t->rules;
    options.tools = write_tools(&tools, t);
    options.continue_final_message = t->chat.continue_final_message;
    if (json_is_object(t->schema))
        json_write(&schema, t->schema);
    else if (t->schema)
        buf_add_string(&schema, "{\"type\":\"object\"}");
    options.json_schema = schema.data;
    struct json_tally kept = {0};
    json_tally_add(&kept, tools.data, tools.n_bytes);
    json_tally_add(&kept, schema.data, schema.n_bytes);
    out->n_rules_bytes = kept.n_bytes;
    if (buf_check(&tools, err) && buf_check(&schema, err))
        out->options.rules = out->rules = pawl_rules_create(t->engine, &options, err);
    buf_free(&tools);
    buf_free(&schema);
    if (!out->rules && strcmp(err->field, "json_schema") == 0)
        return body_rename(err, t->schema_field);
    return out->rules != NULL;
}

bool turn_finish(const struct turn *t, struct api_request *out, struct pawl_error *err) {
    if (t->schema && t->chat.continue_final_message)
        return error_field(err, t->schema_field,
                           "%s applies to a whole answer, so it cannot go with a final assistant "
                           "message that is to be continued",
                           t->schema_field);
    return api_request_add_prompts(out, 1, t->field, err) &&
           turn_tokenize(t, &out->prompts[0].tokens, err) && turn_make_rules(t, out, err);
}
