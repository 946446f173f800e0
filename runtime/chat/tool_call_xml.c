/* tool_call_xml.c: a call in Qwen's XML, whose raw values get their types from the tool's schema.
 */
#include "base/json.h"
#include "base/text.h"
#include "runtime/chat/tool_call.h"
#include "runtime/chat/tool_types.h"

/* ---- Values ---- */

static void begin_value(struct tool_call *c, bool is_inline) {
    const size_t start = c->text.n_bytes - is_inline;
    c->value = (struct xml_value){XML_TYPED, tool_argument_types(c->tool, buf_text(&c->key)), start,
                                  start, is_inline};
    c->scan = (struct json_scan){0};
    buf_truncate(&c->scanned, 0);
    if (c->arguments.n_bytes > 1) buf_add_char(&c->arguments, ',');
    json_write_string(&c->arguments, buf_text(&c->key), c->key.n_bytes);
    buf_add_char(&c->arguments, ':');
}

static void become_string(struct tool_call *c) {
    c->value.kind = XML_STRING;
    c->is_sure = true;
    buf_add_char(&c->arguments, '"');
    for (size_t at = c->value.start; at < c->value.end; at++)
        json_write_string_byte(&c->arguments, c->text.data[at]);
}

/* The types that the value can still turn out to have, other than a string. */
static unsigned possible_types(const struct json_scan *s) {
    if (s->depth) return s->is_object[0] ? TYPE_OBJECT : TYPE_ARRAY;
    switch (s->state) {
    case SCAN_STRING: return 0; /* strings are raw, so the quotes are a part of this one */
    case SCAN_WORD: return *s->word == 'n' ? TYPE_NULL : TYPE_BOOLEAN;
    case SCAN_MINUS:
    case SCAN_ZERO:
    case SCAN_INTEGER: return TYPE_INTEGER | TYPE_FRACTION;
    case SCAN_VALUE:
    case SCAN_AFTER_VALUE: return TYPE_ANY;
    default: return TYPE_FRACTION;
    }
}

/* Where a string is allowed, all that is not exactly of another allowed type is a string. Elsewhere
 * any JSON is nearer to what the tool wants than a string would be. */
static bool stays_typed(struct tool_call *c, char byte) {
    if (!json_scan_take(&c->scan, &c->scanned, byte)) return false;
    const unsigned possible = possible_types(&c->scan);
    if (!(c->value.types & TYPE_STRING)) return possible != 0;
    return (possible & c->value.types) && (c->scan.depth || !text_is_space(byte));
}

/* Gives the value the text up to `end`. */
static void extend_value(struct tool_call *c, size_t end) {
    for (; c->value.end < end; c->value.end++) {
        const char byte = c->text.data[c->value.end];
        if (c->value.kind == XML_TYPED && !stays_typed(c, byte)) become_string(c);
        if (c->value.kind == XML_STRING) json_write_string_byte(&c->arguments, byte);
    }
}

static bool ends_typed(const struct tool_call *c) {
    return json_scan_is_whole(&c->scan) &&
           !tool_argument_lists(c->tool, buf_text(&c->key), c->text.data + c->value.start,
                                c->value.end - c->value.start);
}

static void end_value(struct tool_call *c) {
    if (c->value.kind == XML_TYPED && !ends_typed(c)) become_string(c);
    if (c->value.kind == XML_TYPED) buf_add(&c->arguments, c->scanned.data, c->scanned.n_bytes);
    if (c->value.kind == XML_STRING) buf_add_char(&c->arguments, '"');
    c->value.kind = XML_NO_VALUE;
}

/* The closing tag with the line break before it, which is no part of the value. */
static const char *terminator(const struct tool_call *c) {
    const bool lacks_break = c->value.is_inline && c->text.data[c->mark] != '\n';
    return lacks_break ? TOOL_PARAMETER_CLOSE : "\n" TOOL_PARAMETER_CLOSE;
}

/* Moves c->mark on to the first byte that may begin the terminator. */
static void take_value(struct tool_call *c) {
    enum tool_call_match match = CALL_MISMATCH;
    for (; c->mark < c->text.n_bytes; c->mark++)
        if ((match = tool_call_match(c, terminator(c))) != CALL_MISMATCH) break;
    extend_value(c, c->mark);
    c->state = match == CALL_MATCH ? CALL_BETWEEN : CALL_VALUE;
    if (match == CALL_MATCH) c->mark = c->text.n_bytes;
}

/* ---- Tags ---- */

/* After the name, or after what seems to end a value. It does so only if a tag follows. */
static bool take_between(struct tool_call *c) {
    if (tool_call_skip_space(c)) return true;
    const enum tool_call_match parameter = tool_call_match(c, TOOL_PARAMETER_OPEN),
                               function = tool_call_match(c, TOOL_FUNCTION_CLOSE),
                               call = tool_call_match(c, TOOL_CALL_CLOSE);
    if (parameter == CALL_MATCH) {
        end_value(c);
        buf_truncate(&c->key, 0);
        c->state = CALL_KEY;
    } else if (function == CALL_MATCH || call == CALL_MATCH) {
        end_value(c);
        buf_add_char(&c->arguments, '}');
        tool_call_complete(c, call == CALL_MATCH ? CALL_ENDED : CALL_CLOSING);
    } else if (parameter != CALL_PREFIX && function != CALL_PREFIX && call != CALL_PREFIX) {
        if (c->value.kind == XML_NO_VALUE) return false;
        c->mark--; /* to a line break that may begin the true terminator */
        take_value(c);
    }
    return true;
}

static bool take_name(struct tool_call *c, char byte) {
    struct buf *name = c->state == CALL_NAME ? &c->name : &c->key;
    if (byte != '>') {
        buf_add_char(name, byte);
        return byte != '<' && (unsigned char)byte >= ' ' && name->n_bytes <= CALL_MAX_NAME_BYTES;
    }
    c->mark = c->text.n_bytes;
    if (c->state == CALL_KEY) {
        c->state = CALL_BEFORE_VALUE;
        return true;
    }
    c->state = CALL_BETWEEN;
    buf_add_char(&c->arguments, '{');
    return tool_call_accept_name(c);
}

static bool take_start(struct tool_call *c) {
    if (tool_call_skip_space(c)) return true;
    const enum tool_call_match match = tool_call_match(c, TOOL_FUNCTION_OPEN);
    if (match == CALL_MATCH) c->state = CALL_NAME;
    return match != CALL_MISMATCH;
}

bool tool_call_take_xml(struct tool_call *c, char byte) {
    switch (c->state) {
    case CALL_START: return take_start(c);
    case CALL_NAME:
    case CALL_KEY: return take_name(c, byte);
    case CALL_BETWEEN: return take_between(c);
    case CALL_BEFORE_VALUE: begin_value(c, byte != '\n'); break;
    default: break;
    }
    take_value(c); /* an empty value's two line breaks may be one, so the first is read here too */
    return true;
}

void tool_call_cut_xml(struct tool_call *c) {
    if (!c->is_sure || c->value.kind == XML_NO_VALUE) return;
    if (c->state == CALL_BETWEEN) {
        end_value(c);
        return;
    }
    extend_value(c, c->text.n_bytes);
    if (c->value.kind == XML_TYPED) buf_add(&c->arguments, c->scanned.data, c->scanned.n_bytes);
}
