/* tool_call_json.c: a call as one JSON object, whose name and arguments may come in either order.
 */
#include "base/json.h"
#include "base/text.h"
#include "runtime/chat/tool_call.h"

#define QUOTED(key) "\"" key "\""

static bool key_is(const struct tool_call *c, const char *quoted) {
    return text_is(c->key.data, c->key.n_bytes, quoted);
}

/* Models that were taught one of the two keys often write the other. */
static bool is_at_arguments(const struct tool_call *c) {
    return key_is(c, QUOTED(TOOL_HERMES_ARGUMENTS_KEY)) ||
           key_is(c, QUOTED(TOOL_LLAMA3_ARGUMENTS_KEY));
}

static void begin(struct tool_call *c, enum call_state state) {
    c->state = state;
    c->scan = (struct json_scan){0};
    buf_truncate(state == CALL_KEY ? &c->key : &c->scanned, 0);
}

/* Any other key shows that this is no call, and an answer in JSON is not held back for long. */
static bool take_key(struct tool_call *c, char byte) {
    if (!c->key.n_bytes && byte != '"') return text_is_space(byte);
    json_scan_take(&c->scan, &c->key, byte);
    if (!json_scan_is_whole(&c->scan)) return true;
    c->state = CALL_BEFORE_VALUE;
    if (is_at_arguments(c)) return !c->arguments.n_bytes;
    if (key_is(c, QUOTED(TOOL_NAME_KEY))) return !c->name.n_bytes;
    return key_is(c, QUOTED("type")) || key_is(c, QUOTED("id"));
}

static bool read_name(struct tool_call *c) {
    struct pawl_error err;
    json_t *name = json_parse(buf_text(&c->scanned), c->scanned.n_bytes, &err);
    buf_add(&c->name, json_string_value(name), json_string_length(name));
    c->name.failed |= !name; /* the scan has checked it, so only memory can lack */
    json_decref(name);
    return tool_call_accept_name(c);
}

static bool take_value(struct tool_call *c, char byte) {
    const bool is_arguments = is_at_arguments(c);
    struct buf *copy = is_arguments ? &c->arguments : &c->scanned;
    if (!copy->n_bytes && byte != (is_arguments ? '{' : '"')) return text_is_space(byte);
    if (!json_scan_take(&c->scan, copy, byte) || c->scanned.n_bytes > CALL_MAX_NAME_BYTES)
        return false;
    c->is_sure |=
        is_arguments && c->name.n_bytes && c->scan.state == SCAN_STRING && !c->scan.is_key;
    if (!json_scan_is_whole(&c->scan)) return true;

    if (key_is(c, QUOTED(TOOL_NAME_KEY)) && !read_name(c)) return false;
    c->state = CALL_BETWEEN;
    if (c->name.n_bytes && c->arguments.n_bytes) tool_call_complete(c, CALL_BETWEEN);
    return true;
}

static bool take_between(struct tool_call *c, char byte) {
    const bool has_tags = c->format != TOOL_FORMAT_LLAMA3;
    const bool has_own_tags = c->format == TOOL_FORMAT_HERMES;
    if (byte == ',') {
        begin(c, CALL_KEY);
    } else if (byte == '}' && (c->is_complete || (has_tags && c->name.n_bytes))) {
        if (!c->arguments.n_bytes) buf_add_string(&c->arguments, "{}");
        tool_call_complete(c, has_own_tags ? CALL_CLOSING : CALL_ENDED);
    } else if (byte == '<' && has_own_tags && c->is_complete) { /* the last brace is missing */
        c->state = CALL_CLOSING;
        c->mark = c->text.n_bytes - 1;
    } else {
        return text_is_space(byte);
    }
    return true;
}

bool tool_call_take_json(struct tool_call *c, char byte) {
    switch (c->state) {
    case CALL_KEY: return take_key(c, byte);
    case CALL_VALUE: return take_value(c, byte);
    case CALL_BETWEEN: return take_between(c, byte);
    default: break;
    }
    if (byte != (c->state == CALL_START ? '{' : ':')) return text_is_space(byte);
    begin(c, c->state == CALL_START ? CALL_KEY : CALL_VALUE);
    return true;
}
