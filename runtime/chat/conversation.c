#include "runtime/chat/conversation.h"

#include "base/json.h"
#include "base/util.h"

#include <string.h>

static json_t *parse_field(const char *text, const char *field, struct pawl_error *err) {
    json_t *value = json_parse(text ? text : "null", strlen(text ? text : "null"), err);
    if (!value && err->status == PAWL_BAD_INPUT)
        error_field(err, field, "%s: %s", field, err->message);
    return value;
}

static bool append(json_t *array, json_t *owned, struct pawl_error *err) {
    return json_array_append_new(array, owned) == 0 || error_no_memory(err);
}

static bool set_role(const struct conversation *c, json_t *message, enum role role,
                     struct pawl_error *err) {
    return message_set(message, "role", json_incref(json_array_get(c->trusted, role)), err);
}

bool conversation_has_role(const struct conversation *c, size_t i, enum role role) {
    return json_object_get(json_array_get(c->messages, i), "role") ==
           json_array_get(c->trusted, role);
}

static void add_content(struct buf *out, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    buf_add(out, json_string_value(content), json_string_length(content));
}

/* Most templates take one system message, and agents send several. */
static bool merge_leading_system(struct conversation *c, struct pawl_error *err) {
    size_t n_leading = 0;
    while (conversation_has_role(c, n_leading, ROLE_SYSTEM)) n_leading++;
    if (n_leading < 2) return true;

    struct buf text = {0};
    for (size_t i = 0; i < n_leading; i++) {
        if (i) buf_add_string(&text, "\n\n");
        add_content(&text, json_array_get(c->messages, i));
    }
    bool ok = message_take_content(json_array_get(c->messages, 0), &text, err);

    /* Removing them one by one from the front would take quadratic time. */
    const size_t n = json_array_size(c->messages);
    for (size_t i = n_leading; ok && i < n; i++)
        ok = json_array_set(c->messages, i - n_leading + 1, json_array_get(c->messages, i)) == 0 ||
             error_no_memory(err);
    for (size_t i = 1; i < n_leading; i++) json_array_remove(c->messages, n - i);
    return ok;
}

static bool read_messages(struct conversation *c, const char *text, struct pawl_error *err) {
    c->messages = parse_field(text, "messages", err);
    if (!c->messages || !message_set(c->variables, "messages", c->messages, err)) return false;
    if (!json_array_size(c->messages))
        return error_field(err, "messages", "messages must be an array of at least one message");
    struct json_tally arguments = {0};
    for (size_t i = 0; i < json_array_size(c->messages); i++) {
        json_t *message = json_array_get(c->messages, i);
        enum role role;
        if (!message_normalize(message, i, &role, &arguments, err) ||
            !set_role(c, message, role, err))
            return false;
    }
    return merge_leading_system(c, err);
}

static bool read_tools(struct conversation *c, const char *text, struct pawl_error *err) {
    json_t *tools = parse_field(text, "tools", err);
    if (!tools || !message_set(c->variables, "tools", tools, err)) return false;
    if (!json_is_null(tools) && !json_is_array(tools))
        return error_field(err, "tools", "tools must be an array");
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (!message_check_tool(json_array_get(tools, i), i, err)) return false;

    /* Some templates announce tools whenever the list is not none, even if it is empty. */
    c->has_tools = json_array_size(tools) > 0;
    return c->has_tools || message_set(c->variables, "tools", json_null(), err);
}

static bool read_special_tokens(struct conversation *c, const json_t *special_tokens,
                                struct pawl_error *err) {
    const char *name;
    json_t *token;
    json_object_foreach((json_t *)special_tokens, name, token) {
        json_t *copy = json_deep_copy(token); /* threads share the original */
        if (!append(c->trusted, copy, err) ||
            !message_set(c->variables, name, json_incref(copy), err))
            return false;
    }
    return true;
}

/* Whatever is set already, and the special tokens that this model may lack. */
static bool is_reserved(const struct conversation *c, const char *name) {
    static const char *const tokens[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                         "pad_token", "cls_token", "mask_token"};
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        if (strcmp(name, tokens[i]) == 0) return true;
    return json_object_get(c->variables, name) != NULL;
}

static bool add_kwargs(struct conversation *c, json_t *kwargs, struct pawl_error *err) {
    if (!json_is_null(kwargs) && !json_is_object(kwargs))
        return error_field(err, "chat_template_kwargs", "chat_template_kwargs must be an object");
    const char *name;
    json_t *value;
    json_object_foreach(kwargs, name, value) {
        if (is_reserved(c, name))
            return error_field(err, "chat_template_kwargs", "chat_template_kwargs cannot set '%s'",
                               name);
        if (!message_set(c->variables, name, json_incref(value), err)) return false;
    }
    return json_object_get(c->variables, "documents") ||
           message_set(c->variables, "documents", json_null(), err);
}

static bool read_kwargs(struct conversation *c, const char *text, struct pawl_error *err) {
    json_t *kwargs = parse_field(text, "chat_template_kwargs", err);
    const bool ok = kwargs && add_kwargs(c, kwargs, err);
    json_decref(kwargs);
    return ok;
}

bool conversation_read(struct conversation *out, const struct pawl_chat *chat,
                       const json_t *special_tokens, struct pawl_error *err) {
    *out = (struct conversation){.variables = json_object(), .trusted = json_array()};
    for (int role = 0; role < N_ROLES; role++)
        if (!append(out->trusted, json_string(message_role_name(role)), err)) return false;
    const bool opens_turn = chat->add_generation_prompt && !chat->continue_final_message;
    return message_set(out->variables, "add_generation_prompt", json_boolean(opens_turn), err) &&
           read_messages(out, chat->messages, err) && read_tools(out, chat->tools, err) &&
           read_special_tokens(out, special_tokens, err) &&
           read_kwargs(out, chat->template_kwargs, err);
}

void conversation_free(struct conversation *c) {
    json_decref(c->variables);
    json_decref(c->trusted);
    *c = (struct conversation){0};
}

bool conversation_recast_late_system(struct conversation *c, bool all, struct pawl_error *err) {
    bool precedes_reply = true;
    for (size_t i = json_array_size(c->messages) - 1; i > 0; i--) {
        if (!conversation_has_role(c, i, ROLE_SYSTEM))
            precedes_reply = conversation_has_role(c, i, ROLE_ASSISTANT);
        else if ((all || precedes_reply) &&
                 !set_role(c, json_array_get(c->messages, i), ROLE_USER, err))
            return false;
    }
    return true;
}

bool conversation_add_empty_user(struct conversation *c, struct pawl_error *err) {
    json_t *message =
        json_pack("{sOss}", "role", json_array_get(c->trusted, ROLE_USER), "content", "");
    const size_t at = conversation_has_role(c, 0, ROLE_SYSTEM) ? 1 : 0;
    return json_array_insert_new(c->messages, at, message) == 0 || error_no_memory(err);
}

bool conversation_extend_last(struct conversation *c, const char *text, struct pawl_error *err) {
    json_t *last = json_array_get(c->messages, json_array_size(c->messages) - 1);
    struct buf content = {0};
    add_content(&content, last);
    buf_add_string(&content, text);
    return message_take_content(last, &content, err);
}
