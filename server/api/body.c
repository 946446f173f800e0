#include "server/api/body.h"

#include "base/mem.h"

#include <math.h>
#include <string.h>

const json_t *body_get(const json_t *body, const char *name) {
    const json_t *value = json_object_get(body, name);
    return json_is_null(value) ? NULL : value;
}

bool body_mismatch(const char *name, const char *expected, const json_t *value,
                   struct pawl_error *err) {
    enum { SHOWN_BYTES = 40 };
    struct buf text = {0};
    json_write(&text, value);
    error_field(err, name, "%s must be %s, not %.*s%s", name, expected, SHOWN_BYTES,
                buf_text(&text), text.n_bytes > SHOWN_BYTES ? "..." : "");
    buf_free(&text);
    return false;
}

bool body_bool(bool *out, const json_t *body, const char *name, struct pawl_error *err) {
    const json_t *value = body_get(body, name);
    if (!value) return true;
    if (!json_is_boolean(value)) return body_mismatch(name, "true or false", value, err);
    *out = json_is_true(value);
    return true;
}

static bool is_whole(const json_t *value, int min, int max) {
    const double number = json_number_value(value);
    return json_is_number(value) && number == floor(number) && number >= min && number <= max;
}

bool body_int(int *out, const json_t *body, const char *name, int min, int max,
              struct pawl_error *err) {
    const json_t *value = body_get(body, name);
    if (!value) return true;
    if (!is_whole(value, min, max)) {
        char expected[64];
        snprintf(expected, sizeof expected, "a whole number from %d to %d", min, max);
        return body_mismatch(name, expected, value, err);
    }
    *out = (int)json_number_value(value);
    return true;
}

bool body_typed(const json_t **out, const json_t *body, const char *name, json_type type,
                struct pawl_error *err) {
    static const char *const nouns[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "an array", [JSON_STRING] = "a string"};
    const json_t *value = body_get(body, name);
    if (!value) return true;
    if (json_typeof(value) != type) return body_mismatch(name, nouns[type], value, err);
    *out = value;
    return true;
}

bool body_is_word(const json_t *value, const char *text) {
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

bool body_token_ids(struct pawl_tokens *out, const json_t *list, const char *name,
                    const struct pawl_engine *engine, struct pawl_error *err) {
    const int max_id = pawl_engine_info(engine)->vocab_size - 1;
    char expected[64];
    snprintf(expected, sizeof expected, "an array of token ids from 0 to %d", max_id);
    if (!json_is_array(list)) return body_mismatch(name, expected, list, err);

    out->ids = mem_array(json_array_size(list), sizeof *out->ids, err);
    if (!out->ids) return false;
    for (; out->n_ids < json_array_size(list); out->n_ids++) {
        const json_t *id = json_array_get(list, out->n_ids);
        if (!is_whole(id, 0, max_id)) return body_mismatch(name, expected, id, err);
        out->ids[out->n_ids] = (int32_t)json_number_value(id);
    }
    return true;
}

/* The text lives in `store`. NULL for NULL. */
static const char *as_text(struct buf *store, const json_t *value) {
    if (!value) return NULL;
    json_write(store, value);
    return buf_text(store);
}

bool body_conversation(struct pawl_tokens *out, const json_t *body,
                       const struct pawl_engine *engine, struct pawl_error *err) {
    struct pawl_chat chat;
    pawl_chat_init(&chat, sizeof chat);
    const json_t *messages = NULL, *tools = NULL, *kwargs = NULL;
    if (!body_typed(&messages, body, "messages", JSON_ARRAY, err) ||
        !body_typed(&tools, body, "tools", JSON_ARRAY, err) ||
        !body_typed(&kwargs, body, "chat_template_kwargs", JSON_OBJECT, err) ||
        !body_bool(&chat.continue_final_message, body, "continue_final_message", err))
        return false;
    if (!messages) return error_field(err, "messages", "messages is required");

    chat.add_generation_prompt = !chat.continue_final_message;
    if (!body_bool(&chat.add_generation_prompt, body, "add_generation_prompt", err)) return false;
    if (chat.add_generation_prompt && chat.continue_final_message)
        return error_field(err, "continue_final_message",
                           "continue_final_message and add_generation_prompt cannot both be true");

    /* A model that is not shown the tools does not call them. */
    if (!json_array_size(tools) || body_is_word(body_get(body, "tool_choice"), "none"))
        tools = NULL;

    struct buf texts[3] = {0};
    chat.messages = as_text(&texts[0], messages);
    chat.tools = as_text(&texts[1], tools);
    chat.template_kwargs = as_text(&texts[2], kwargs);
    const bool ok = buf_check(&texts[0], err) && buf_check(&texts[1], err) &&
                    buf_check(&texts[2], err) && pawl_tokenize_chat(engine, out, &chat, err);
    for (int i = 0; i < 3; i++) buf_free(&texts[i]);
    return ok;
}
