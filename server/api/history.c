#include "server/api/history.h"

#include <string.h>

static void write_member(struct buf *out, const char *before, const json_t *value) {
    if (!value) return;
    buf_add_string(out, before);
    json_write(out, value);
}

static void write_open_message(struct history *h) {
    struct buf *out = h->out;
    buf_printf(out, "{\"role\":\"%s\",\"content\":", h->role);
    json_write_string(out, buf_text(&h->content), h->content.n_bytes);
    if (h->reasoning.n_bytes) {
        buf_add_string(out, ",\"reasoning_content\":");
        json_write_string(out, h->reasoning.data, h->reasoning.n_bytes);
    }
    if (h->calls.n_bytes) {
        buf_add_string(out, ",\"tool_calls\":[");
        buf_add(out, h->calls.data, h->calls.n_bytes);
        buf_add_char(out, ']');
    }
    write_member(out, ",\"tool_call_id\":", h->call_id);
    buf_add_char(out, '}');
    out->failed |= h->content.failed || h->reasoning.failed || h->calls.failed;
    buf_free(&h->content);
    buf_free(&h->reasoning);
    buf_free(&h->calls);
}

void history_begin(struct history *h, const char *role) {
    if (h->role) write_open_message(h);
    buf_add_char(h->out, h->role ? ',' : '[');
    h->role = role;
    h->call_id = NULL;
}

bool history_is_open(const struct history *h, const char *role) {
    return h->role && strcmp(h->role, role) == 0;
}

void history_resume(struct history *h, const char *role) {
    if (!history_is_open(h, role)) history_begin(h, role);
}

void history_add_text(struct buf *to, const char *between, const json_t *text) {
    if (!json_string_length(text)) return;
    if (to->n_bytes) buf_add_string(to, between);
    buf_add(to, json_string_value(text), json_string_length(text));
}

void history_add_call(struct history *h, const json_t *id, const json_t *name,
                      const json_t *arguments) {
    struct buf *out = &h->calls;
    if (out->n_bytes) buf_add_char(out, ',');
    buf_add_string(out, "{\"type\":\"function\"");
    write_member(out, ",\"id\":", id);
    write_member(out, ",\"function\":{\"name\":", name);
    write_member(out, ",\"arguments\":", arguments);
    buf_add_string(out, "}}");
}

void history_end(struct history *h) {
    if (h->role) write_open_message(h);
    buf_add_string(h->out, h->role ? "]" : "[]");
}

bool history_refuse_part(const json_t *type, struct pawl_error *err) {
    return error_field(err, "type",
                       "type is \"%.40s\", but pawl reads only text: images, audio and files are "
                       "unsupported",
                       json_string_value(type));
}
