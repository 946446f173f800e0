#include "server/api/body.h"

#include "base/mem.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

const json_t *body_get(const json_t *body, const char *name) {
    const json_t *value = json_object_get(body, name);
    return json_is_null(value) ? NULL : value;
}

json_t *body_without_nulls(const json_t *object) {
    json_t *copy = json_object(), *member;
    const char *key;
    json_object_foreach((json_t *)object, key, member) {
        if (json_is_null(member) || json_object_set(copy, key, member) == 0) continue;
        json_decref(copy);
        return NULL;
    }
    return copy;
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

bool body_required(const json_t **out, const json_t *body, const char *name, json_type type,
                   struct pawl_error *err) {
    if (!body_get(body, name)) return error_field(err, name, "%s is required", name);
    return body_typed(out, body, name, type, err);
}

bool body_inside(struct pawl_error *err, const char *outer) {
    if (err->status != PAWL_BAD_INPUT) return false;
    char field[2 * sizeof err->field];
    snprintf(field, sizeof field, "%s.%s", outer, err->field);
    return error_field(err, field, "%s.%s", outer, err->message);
}

bool body_rename(struct pawl_error *err, const char *name) {
    if (err->status != PAWL_BAD_INPUT) return false;
    const size_t n_old = strlen(err->field);
    if (n_old && text_starts_with(err->message, err->field))
        return error_field(err, name, "%s%s", name, err->message + n_old);
    return error_field(err, name, "%s: %s", name, err->message);
}

bool body_each(const json_t *body, const char *name, body_reader *read, void *user,
               struct pawl_error *err) {
    const json_t *list = NULL;
    if (!body_typed(&list, body, name, JSON_ARRAY, err)) return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *object = json_array_get(list, i);
        if (json_is_object(object) && read(user, object, err)) continue;
        char place[sizeof err->field];
        snprintf(place, sizeof place, "%s[%zu]", name, i);
        return json_is_object(object) ? body_inside(err, place)
                                      : body_mismatch(place, "an object", object, err);
    }
    return true;
}

int body_find_word(const json_t *value, const char *const words[]) {
    for (int i = 0; words[i]; i++)
        if (json_is_word(value, words[i])) return i;
    return -1;
}

bool body_word(int *out, const json_t *body, const char *name, const char *const words[],
               struct pawl_error *err) {
    const json_t *value = body_get(body, name);
    if (!value) return true;
    *out = body_find_word(value, words);
    if (*out >= 0) return true;

    struct buf expected = {0};
    for (int i = 0; words[i]; i++)
        buf_printf(&expected, "%s\"%s\"", !i ? "" : words[i + 1] ? ", " : " or ", words[i]);
    body_mismatch(name, buf_text(&expected), value, err);
    buf_free(&expected);
    return false;
}

bool body_type(int *out, const json_t *body, const char *const types[], struct pawl_error *err) {
    if (!body_get(body, "type")) return error_field(err, "type", "type is required");
    return body_word(out, body, "type", types, err);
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
