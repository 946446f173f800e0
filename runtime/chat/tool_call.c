#include "runtime/chat/tool_call.h"

#include "base/text.h"
#include "runtime/chat/tool_types.h"

bool tool_call_check_name(enum tool_format format, const json_t *tool, struct pawl_error *err) {
    const json_t *name = json_object_get(json_object_get(tool, "function"), "name");
    const char *text = json_string_value(name);
    const size_t n_bytes = json_string_length(name);
    bool fits = n_bytes && n_bytes <= CALL_MAX_NAME_BYTES;
    for (size_t i = 0; fits && i < n_bytes; i++)
        fits =
            (unsigned char)text[i] >= ' ' && !(format == TOOL_FORMAT_XML && strchr("<>", text[i]));
    return fits || error_field(err, "tools",
                               "tools has the name \"%.100s\", which a call cannot hold: give it 1 "
                               "to %d bytes, with no control character or angle bracket",
                               text, CALL_MAX_NAME_BYTES);
}

void tool_call_start(struct tool_call *c, bool must_be_known) {
    buf_truncate(&c->name, 0);
    buf_truncate(&c->arguments, 0);
    buf_truncate(&c->text, 0);
    c->n_used = c->mark = 0;
    c->is_sure = c->is_complete = false;
    c->must_be_known = must_be_known;
    c->state = CALL_START;
    c->value.kind = XML_NO_VALUE;
}

void tool_call_free(struct tool_call *c) {
    buf_free(&c->name);
    buf_free(&c->arguments);
    buf_free(&c->text);
    buf_free(&c->key);
    buf_free(&c->scanned);
}

bool tool_call_check(const struct tool_call *c, struct pawl_error *err) {
    return buf_check(&c->name, err) && buf_check(&c->arguments, err) && buf_check(&c->text, err) &&
           buf_check(&c->key, err) && buf_check(&c->scanned, err);
}

enum tool_call_match tool_call_match(const struct tool_call *c, const char *tag) {
    const size_t n_bytes = c->text.n_bytes - c->mark;
    if (n_bytes > strlen(tag) || memcmp(c->text.data + c->mark, tag, n_bytes) != 0)
        return CALL_MISMATCH;
    return tag[n_bytes] ? CALL_PREFIX : CALL_MATCH;
}

bool tool_call_skip_space(struct tool_call *c) {
    const bool skips = c->mark + 1 == c->text.n_bytes && text_is_space(c->text.data[c->mark]);
    c->mark += skips;
    return skips;
}

bool tool_call_accept_name(struct tool_call *c) {
    c->tool = tool_find(c->tools, buf_text(&c->name), c->name.n_bytes);
    return c->name.n_bytes && (c->tool || !c->must_be_known);
}

void tool_call_complete(struct tool_call *c, enum call_state next) {
    c->is_sure = c->is_complete = true;
    c->n_used = c->mark = c->text.n_bytes;
    c->state = next;
}

static bool take_closing(struct tool_call *c) {
    if (tool_call_skip_space(c)) return true;
    const enum tool_call_match match = tool_call_match(c, TOOL_CALL_CLOSE);
    if (match == CALL_MATCH) tool_call_complete(c, CALL_ENDED);
    return match != CALL_MISMATCH;
}

bool tool_call_take(struct tool_call *c, char byte) {
    buf_add_char(&c->text, byte);
    if (c->text.failed) return false;
    const bool fits = c->state == CALL_CLOSING       ? take_closing(c)
                      : c->format == TOOL_FORMAT_XML ? tool_call_take_xml(c, byte)
                                                     : tool_call_take_json(c, byte);
    return fits && c->state != CALL_ENDED;
}

void tool_call_cut(struct tool_call *c) {
    if (c->state == CALL_CLOSING) c->n_used = c->text.n_bytes;
    if (c->is_complete) return;
    if (c->format == TOOL_FORMAT_XML)
        tool_call_cut_xml(c);
    else if (c->state == CALL_VALUE)
        buf_add(&c->arguments, c->scan.escape, c->scan.n_escape);
}
