#include "runtime/chat/tool_call.h"

#include "base/text.h"
#include "runtime/chat/tool_types.h"

bool tool_call_check_name(enum tool_format format, const json_t *tool, struct pawl_error *err) {
    const json_t *name = json_object_get(json_object_get(tool, "function"), "name");
    const char *text = json_string_value(name);
    const size_t n_bytes = json_string_length(name);
    const char *banned = format == TOOL_FORMAT_XML      ? "<>"
                         : format == TOOL_FORMAT_PYTHON ? TOOL_PYTHON_NOT_IN_NAME
                                                        : "";
    bool fits = n_bytes && n_bytes <= CALL_MAX_NAME_BYTES;
    for (size_t i = 0; fits && i < n_bytes; i++)
        fits = (unsigned char)text[i] >= ' ' && !strchr(banned, text[i]);
    return fits || error_field(err, "tools",
                               "tools has the name \"%.100s\", which a call cannot hold: give it 1 "
                               "to %d bytes, with no control character%s",
                               text, CALL_MAX_NAME_BYTES,
                               format == TOOL_FORMAT_PYTHON ? ", space, quote, bracket, comma or ="
                                                            : " or angle bracket");
}

void tool_call_start(struct tool_call *c, bool must_be_known) {
    buf_truncate(&c->name, 0);
    buf_truncate(&c->arguments, 0);
    buf_truncate(&c->text, 0);
    c->n_used = c->mark = 0;
    c->is_sure = c->is_complete = c->goes_on = false;
    c->must_be_known = must_be_known;
    c->state = tool_format_tags(c->format)->hold_list ? CALL_BEFORE_LIST : CALL_START;
    c->value.kind = XML_NO_VALUE;
}

void tool_call_free(struct tool_call *c) {
    buf_free(&c->name);
    buf_free(&c->arguments);
    buf_free(&c->text);
    buf_free(&c->key);
    buf_free(&c->scanned);
    buf_free(&c->rest);
}

bool tool_call_check(const struct tool_call *c, struct pawl_error *err) {
    return buf_check(&c->name, err) && buf_check(&c->arguments, err) && buf_check(&c->text, err) &&
           buf_check(&c->key, err) && buf_check(&c->scanned, err) && buf_check(&c->rest, err);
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
    const enum tool_call_match match = tool_call_match(c, tool_format_tags(c->format)->close);
    if (match == CALL_MATCH) {
        c->n_used = c->text.n_bytes;
        c->state = CALL_ENDED;
    }
    return match != CALL_MISMATCH;
}

static bool take_call(struct tool_call *c, char byte) {
    return c->format == TOOL_FORMAT_XML      ? tool_call_take_xml(c, byte)
           : c->format == TOOL_FORMAT_PYTHON ? tool_call_take_python(c)
                                             : tool_call_take_json(c, byte);
}

/* Around the calls of a list. Either bracket may be forgotten, and a comma may follow the last. */
static bool take_list(struct tool_call *c, char byte) {
    if (text_is_space(byte)) return true;
    if (c->state == CALL_BEFORE_LIST) {
        c->state = CALL_START;
        return byte == '[' || take_call(c, byte);
    }
    if (byte == ']' || byte == '<') {
        c->mark = c->text.n_bytes - (byte == '<');
        if (byte == ']') c->n_used = c->mark;
        c->state = CALL_CLOSING;
        return true;
    }
    if (c->state == CALL_AFTER_COMMA) {
        c->state = CALL_START;
        return take_call(c, byte);
    }
    if (byte != ',') return false;
    c->n_used = c->text.n_bytes;
    c->state = CALL_AFTER_COMMA;
    return true;
}

bool tool_call_take(struct tool_call *c, char byte) {
    buf_add_char(&c->text, byte);
    if (c->text.failed) return false;
    const bool fits = c->state == CALL_CLOSING ? take_closing(c)
                      : c->state < CALL_START  ? take_list(c, byte)
                                               : take_call(c, byte);
    return fits && c->state != CALL_ENDED;
}

bool tool_call_go_on(struct tool_call *c) {
    struct buf *rest = &c->rest;
    buf_truncate(rest, 0);
    buf_add(rest, buf_text(&c->text) + c->n_used, c->text.n_bytes - c->n_used);
    tool_call_start(c, c->must_be_known);
    c->state = CALL_AFTER_ITEM;
    c->goes_on = true;
    bool wants_more = true;
    size_t at = 0;
    while (wants_more && at < rest->n_bytes) wants_more = tool_call_take(c, rest->data[at++]);
    buf_add(&c->text, buf_text(rest) + at, rest->n_bytes - at);
    return wants_more;
}

void tool_call_cut(struct tool_call *c) {
    if (c->state == CALL_CLOSING) c->n_used = c->text.n_bytes;
    if (c->is_complete) return;
    if (c->format == TOOL_FORMAT_XML)
        tool_call_cut_xml(c);
    else if (c->format == TOOL_FORMAT_PYTHON)
        tool_call_cut_python(c);
    else if (c->state == CALL_VALUE)
        buf_add(&c->arguments, c->scan.escape, c->scan.n_escape);
}
