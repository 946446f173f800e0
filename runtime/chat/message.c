#include "runtime/chat/message.h"

#include "base/json.h"
#include "base/util.h"

#include <stdio.h>
#include <string.h>

/* A place in the request, as a chain of steps on the stack. It is spelt out only for an error. */
struct path {
    const struct path *outer;
    const char *key; /* NULL for an index */
    size_t index;
};

#define AT_KEY(outer, key) (&(const struct path){(outer), (key), 0})
#define AT_INDEX(outer, index) (&(const struct path){(outer), NULL, (index)})

static void spell_path(char *out, size_t capacity, const struct path *p) {
    if (p->outer) spell_path(out, capacity, p->outer);
    const size_t n = strlen(out);
    if (p->key)
        snprintf(out + n, capacity - n, "%s%s", p->outer ? "." : "", p->key);
    else
        snprintf(out + n, capacity - n, "[%zu]", p->index);
}

static bool refuse(const struct path *p, const char *reason, struct pawl_error *err) {
    char field[128] = "";
    spell_path(field, sizeof field, p);
    return error_field(err, field, "%s %s", field, reason);
}

static bool is_given(const json_t *value) { return value && !json_is_null(value); }

static bool check_string(const json_t *object, const struct path *p, const char *key, bool required,
                         struct pawl_error *err) {
    const json_t *value = json_object_get(object, key);
    return json_is_string(value) || (!required && !is_given(value)) ||
           refuse(AT_KEY(p, key), "must be a string", err);
}

const char *message_role_name(enum role role) {
    static const char *const names[N_ROLES] = {"system", "user", "assistant", "tool"};
    return names[role];
}

bool message_set(json_t *object, const char *key, json_t *owned, struct pawl_error *err) {
    return json_object_set_new(object, key, owned) == 0 || error_no_memory(err);
}

bool message_take_content(json_t *message, struct buf *text, struct pawl_error *err) {
    const bool ok =
        buf_check(text, err) &&
        message_set(message, "content", json_stringn(buf_text(text), text->n_bytes), err);
    buf_free(text);
    return ok;
}

static bool read_role(const json_t *message, const struct path *p, enum role *role,
                      struct pawl_error *err) {
    const json_t *name = json_object_get(message, "role");
    for (*role = 0; *role < N_ROLES; ++*role)
        if (json_is_word(name, message_role_name(*role))) return true;
    *role = ROLE_SYSTEM;
    return json_is_word(name, "developer") ||
           refuse(AT_KEY(p, "role"), "must be system, developer, user, assistant or tool", err);
}

static bool add_part(struct buf *text, const json_t *part, const struct path *p,
                     struct pawl_error *err) {
    if (!json_is_object(part)) return refuse(p, "must be an object", err);
    const json_t *type = json_object_get(part, "type");
    if (!json_is_word(type, "text") && !json_is_word(type, "refusal"))
        return refuse(AT_KEY(p, "type"),
                      "must be \"text\": images, audio, video and files are unsupported", err);
    const char *key = json_string_value(type); /* either kind keeps its words under its own name */
    if (!check_string(part, p, key, true, err)) return false;
    const json_t *words = json_object_get(part, key);
    buf_add(text, json_string_value(words), json_string_length(words));
    return true;
}

static bool normalize_content(json_t *message, const struct path *p, enum role role,
                              struct pawl_error *err) {
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content)) return true;
    const bool may_lack = role == ROLE_ASSISTANT || role == ROLE_TOOL;
    if (content ? !json_is_array(content) : !may_lack)
        return refuse(p, "must be a string or an array of text parts", err);

    struct buf text = {0};
    for (size_t i = 0; i < json_array_size(content); i++) {
        if (add_part(&text, json_array_get(content, i), AT_INDEX(p, i), err)) continue;
        buf_free(&text);
        return false;
    }
    return message_take_content(message, &text, err);
}

/* As in transformers: the first name present wins, and some templates read `thinking`. */
static bool normalize_reasoning(json_t *message, const struct path *p, struct pawl_error *err) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_t *reasoning = json_object_get(message, names[i]);
        if (!reasoning) continue;
        return check_string(message, p, names[i], true, err) &&
               message_set(message, "reasoning_content", json_incref(reasoning), err) &&
               (json_object_get(message, "thinking") ||
                message_set(message, "thinking", json_incref(reasoning), err));
    }
    return true;
}

/* What a tool and a tool call have in common. */
static bool check_function(const json_t *holder, const struct path *p, struct pawl_error *err) {
    if (!json_is_object(holder)) return refuse(p, "must be an object", err);
    const json_t *type = json_object_get(holder, "type");
    if (is_given(type) && !json_is_word(type, "function"))
        return refuse(AT_KEY(p, "type"), "must be \"function\": other tools are unsupported", err);
    const json_t *function = json_object_get(holder, "function");
    if (!json_is_object(function)) return refuse(AT_KEY(p, "function"), "must be an object", err);
    return check_string(function, AT_KEY(p, "function"), "name", true, err);
}

/* A reply can break off within a call, and the client then sends that call back in every later
 * request. Refusing it would end the chat, so the model is shown the text that it wrote. */
static bool normalize_arguments(json_t *function, const struct path *p, struct json_tally *tally,
                                struct pawl_error *err) {
    json_t *given = json_object_get(function, "arguments");
    if (json_is_object(given)) return true;
    if (!is_given(given) || json_is_word(given, "") || json_is_word(given, "null"))
        return message_set(function, "arguments", json_object(), err);
    if (!json_is_string(given))
        return refuse(AT_KEY(p, "arguments"), "must be the JSON text of an object", err);

    json_tally_add(tally, json_string_value(given), json_string_length(given));
    if (!json_tally_check(tally, err))
        return error_field(err, "messages", "the arguments of the tool calls: %s", err->message);
    json_t *parsed = json_parse(json_string_value(given), json_string_length(given), err);
    if (!parsed && err->status != PAWL_BAD_INPUT) return false;
    if (json_is_object(parsed)) return message_set(function, "arguments", parsed, err);
    json_decref(parsed);
    return message_set(function, "arguments", json_pack("{sO}", "malformed_arguments", given), err);
}

static bool normalize_calls(json_t *message, const struct path *p, struct json_tally *tally,
                            struct pawl_error *err) {
    json_t *calls = json_object_get(message, "tool_calls");
    if (calls && !json_is_array(calls)) return refuse(p, "must be an array", err);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        const struct path *at = AT_INDEX(p, i);
        if (!check_function(call, at, err) || !check_string(call, at, "id", false, err) ||
            !normalize_arguments(json_object_get(call, "function"), AT_KEY(at, "function"), tally,
                                 err))
            return false;
    }
    /* Templates ask whether the key is there, and then take its first item. */
    if (!json_array_size(calls)) json_object_del(message, "tool_calls");
    return true;
}

static bool check_supported(const json_t *message, const struct path *p, struct pawl_error *err) {
    if (json_object_get(message, "audio")) return refuse(AT_KEY(p, "audio"), "is unsupported", err);
    if (json_array_size(json_object_get(message, "images"))) /* as Ollama's clients send them */
        return refuse(AT_KEY(p, "images"), "are unsupported", err);
    return !json_object_get(message, "function_call") ||
           refuse(AT_KEY(p, "function_call"), "is unsupported; use tool_calls", err);
}

bool message_normalize(json_t *message, size_t index, enum role *role, struct json_tally *arguments,
                       struct pawl_error *err) {
    const struct path *p = AT_INDEX(AT_KEY(NULL, "messages"), index);
    if (!json_is_object(message)) return refuse(p, "must be an object", err);

    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(message, next, key, value) {
        if (json_is_null(value)) json_object_del(message, key);
    }
    return read_role(message, p, role, err) && check_supported(message, p, err) &&
           check_string(message, p, "name", false, err) &&
           check_string(message, p, "tool_call_id", false, err) &&
           normalize_content(message, AT_KEY(p, "content"), *role, err) &&
           normalize_reasoning(message, p, err) &&
           normalize_calls(message, AT_KEY(p, "tool_calls"), arguments, err);
}

bool message_check_tool(const json_t *tool, size_t index, struct pawl_error *err) {
    const struct path *p = AT_INDEX(AT_KEY(NULL, "tools"), index);
    if (!check_function(tool, p, err)) return false;
    const json_t *function = json_object_get(tool, "function");
    const json_t *parameters = json_object_get(function, "parameters");
    p = AT_KEY(p, "function");
    if (is_given(parameters) && !json_is_object(parameters))
        return refuse(AT_KEY(p, "parameters"), "must be an object", err);
    return check_string(function, p, "description", false, err);
}
