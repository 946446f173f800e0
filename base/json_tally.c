#include "base/json_tally.h"

#include "base/text.h"

/* What jansson allocates for each, with the heap's overhead and a place in its container. */
enum { OBJECT_BYTES = 240, ARRAY_BYTES = 144, STRING_BYTES = 96, SCALAR_BYTES = 48 };

static size_t closing_quote(const char *text, size_t n_bytes, size_t at) {
    for (at++; at < n_bytes && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    return at;
}

void json_tally_add(struct json_tally *t, const char *text, size_t n_bytes) {
    bool expects_value = true;
    t->n_bytes += n_bytes;
    for (size_t at = 0; at < n_bytes; at++) {
        const char c = text[at];
        if (c == ',' || c == ':') {
            expects_value = true;
        } else if (c == '{' || c == '[') {
            t->n_values++;
            t->n_containers++;
            t->n_bytes += c == '{' ? OBJECT_BYTES : ARRAY_BYTES;
            expects_value = true;
        } else if (c != '}' && c != ']' && !text_is_space(c)) {
            t->n_values += expects_value;
            if (expects_value) t->n_bytes += c == '"' ? STRING_BYTES : SCALAR_BYTES;
            if (c == '"') at = closing_quote(text, n_bytes, at);
            expects_value = false;
        }
    }
}

bool json_tally_check(const struct json_tally *t, struct pawl_error *err) {
    if (t->n_containers > JSON_MAX_CONTAINERS)
        return error_set(err, PAWL_BAD_INPUT, "%zu arrays and objects are over the limit of %d",
                         t->n_containers, JSON_MAX_CONTAINERS);
    return t->n_values <= JSON_MAX_VALUES ||
           error_set(err, PAWL_BAD_INPUT, "%zu JSON values and keys are over the limit of %d",
                     t->n_values, JSON_MAX_VALUES);
}
