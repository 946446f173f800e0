#include "runtime/chat/python_history.h"

#include "base/json.h"
#include "runtime/chat/tool_format.h"

bool python_history_is_needed(const char *source) {
    return tool_format_detect(source) == TOOL_FORMAT_PYTHON && !strstr(source, "tool_calls");
}

/* These templates drop all that comes before a </think>, so it is written with an escape. */
static void write_string(struct buf *out, const char *text, size_t n_bytes) {
    struct buf quoted = {0};
    json_write_string(&quoted, text, n_bytes);
    const char *rest = buf_text(&quoted);
    for (const char *tag; (tag = strstr(rest, "</think>")); rest = tag + 1) {
        buf_add(out, rest, (size_t)(tag - rest));
        buf_add_string(out, "\\u003c");
    }
    buf_add_string(out, rest);
    out->failed |= quoted.failed;
    buf_free(&quoted);
}

static void write_value(struct buf *out, const json_t *value);

static void write_members(struct buf *out, const json_t *object, bool as_keywords) {
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        buf_add_string(out, separator);
        if (as_keywords)
            buf_add_string(out, key);
        else
            write_string(out, key, strlen(key));
        buf_add_string(out, as_keywords ? "=" : ": ");
        write_value(out, value);
        separator = ", ";
    }
}

static void write_value(struct buf *out, const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_TRUE: buf_add_string(out, "True"); break;
    case JSON_FALSE: buf_add_string(out, "False"); break;
    case JSON_NULL: buf_add_string(out, "None"); break;
    case JSON_OBJECT:
        buf_add_char(out, '{');
        write_members(out, value, false);
        buf_add_char(out, '}');
        break;
    case JSON_ARRAY:
        buf_add_char(out, '[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            if (i) buf_add_string(out, ", ");
            write_value(out, json_array_get(value, i));
        }
        buf_add_char(out, ']');
        break;
    case JSON_STRING: write_string(out, json_string_value(value), json_string_length(value)); break;
    default: json_write(out, value);
    }
}

static void write_calls(struct buf *out, const json_t *calls) {
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = json_object_get(json_array_get(calls, i), "function");
        buf_printf(out, "%s%s(", i ? ", " : "[",
                   json_string_value(json_object_get(function, "name")));
        write_members(out, json_object_get(function, "arguments"), true);
        buf_add_char(out, ')');
    }
    buf_add_char(out, ']');
}

/* Returns NULL if memory is short. The conversation owns the string. */
static json_t *trust(struct conversation *c, const char *text) {
    json_t *string = json_string(text);
    return json_array_append_new(c->trusted, string) == 0 ? string : NULL;
}

bool python_history_write(struct conversation *c, size_t n_messages, struct pawl_error *err) {
    json_t *start = trust(c, ""), *open = trust(c, TOOL_PYTHON_OPEN),
           *close = trust(c, TOOL_PYTHON_CLOSE);
    struct buf text = {0};
    bool ok = (start && open && close) || error_no_memory(err);
    for (size_t i = 0; ok && i < n_messages; i++) {
        json_t *message = json_array_get(c->messages, i);
        const json_t *calls = json_object_get(message, "tool_calls");
        if (!calls || !conversation_has_role(c, i, ROLE_ASSISTANT)) continue;
        buf_truncate(&text, 0);
        write_calls(&text, calls);
        ok = buf_check(&text, err) &&
             message_set(message, "content",
                         json_pack("[OOOs%O]", start, json_object_get(message, "content"), open,
                                   text.data, text.n_bytes, close),
                         err);
    }
    buf_free(&text);
    return ok;
}
