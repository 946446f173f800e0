/* tool_call_python.c: a call as Python writes one, with a keyword for each argument.
 *
 * Some templates put a string between quotes and escape nothing, and so may their models. A quote
 * therefore closes an argument only if the call goes on after it. The bytes from that quote on are
 * held until that is known, and are then read again. They end at the next quote at the latest. */
#include "base/json.h"
#include "base/text.h"
#include "runtime/chat/tool_call.h"
#include "runtime/chat/tool_types.h"

static bool extend_word(struct buf *word, char byte, const char *banned) {
    buf_add_char(word, byte);
    return (unsigned char)byte >= ' ' && !strchr(banned, byte) &&
           word->n_bytes <= CALL_MAX_NAME_BYTES;
}

static void trim(struct buf *word) {
    while (word->n_bytes && word->data[word->n_bytes - 1] == ' ')
        buf_truncate(word, word->n_bytes - 1);
}

/* ---- After a quote ---- */

static enum tool_call_match expect(struct tool_call *c, enum python_sequel sequel) {
    c->python.sequel = sequel;
    buf_truncate(&c->scanned, 0);
    return CALL_PREFIX;
}

/* After a comma: the next key up to its "=", or the next name up to its "(". */
static enum tool_call_match match_word(struct tool_call *c, char byte) {
    const bool is_key = c->python.sequel == SEQUEL_KEY;
    struct buf *word = &c->scanned;
    if (!word->n_bytes && text_is_space(byte)) return CALL_PREFIX;
    if (!word->n_bytes && byte == (is_key ? ')' : ']'))
        return expect(c, is_key ? SEQUEL_CALL_END : SEQUEL_LIST_END);
    if (byte != (is_key ? '=' : '('))
        return extend_word(word, byte, TOOL_PYTHON_NOT_IN_KEY) ? CALL_PREFIX : CALL_MISMATCH;
    trim(word);
    const bool is_known = is_key ? word->n_bytes && tool_expects(c->tool, buf_text(word))
                                 : tool_find(c->tools, buf_text(word), word->n_bytes) != NULL;
    return is_known ? CALL_MATCH : CALL_MISMATCH;
}

/* Valid Python is decided by the first byte that is not white space. A string that has had a bare
 * quote is likely to be code, with commas and parentheses of its own, so it takes more to end it.
 */
static enum tool_call_match match_sequel(struct tool_call *c, char byte) {
    const struct python_call *p = &c->python;
    if (p->sequel == SEQUEL_KEY || p->sequel == SEQUEL_NAME) return match_word(c, byte);
    if (text_is_space(byte)) return CALL_PREFIX;
    if (p->sequel == SEQUEL_LIST_END) return byte == '<' ? CALL_MATCH : CALL_MISMATCH;
    if (p->sequel == SEQUEL_CALL_END) {
        if (byte != ',' && byte != ']') return CALL_MISMATCH;
        return expect(c, byte == ',' ? SEQUEL_NAME : SEQUEL_LIST_END);
    }
    const bool follows_space = p->n_read > c->mark + 2;
    const bool opens_long = p->scan.string == PYTHON_OPENED && byte == p->scan.quote;

    /* Strings that Python would join make the call malformed, rather than its argument wrong. */
    const bool joins = !p->has_bare_quote && (byte == '\'' || byte == '"' || byte == '+');
    if (follows_space ? joins : opens_long) return CALL_MATCH;
    if (byte != ',' && byte != ')') return CALL_MISMATCH;
    return p->has_bare_quote ? expect(c, byte == ',' ? SEQUEL_KEY : SEQUEL_CALL_END) : CALL_MATCH;
}

/* Settles the meaning of the quote at c->mark, and goes back to the byte after it. */
static void settle_quote(struct tool_call *c, bool closes) {
    struct python_call *p = &c->python;
    if (closes)
        python_scan_take(&p->scan, &c->arguments, p->scan.quote);
    else
        python_scan_keep_quote(&p->scan, &c->arguments);
    p->has_bare_quote |= !closes;
    p->n_read = c->mark + 1;
    c->state = CALL_VALUE;
}

/* ---- Calls ---- */

static void begin_key(struct tool_call *c) {
    buf_truncate(&c->key, 0);
    c->state = CALL_KEY;
}

static void complete(struct tool_call *c) {
    buf_add_char(&c->arguments, '}');
    tool_call_complete(c, CALL_ENDED);
    c->n_used = c->python.n_read;
}

static bool take_name(struct tool_call *c, char byte) {
    if (!c->name.n_bytes && text_is_space(byte)) return true;
    if (byte != '(') return extend_word(&c->name, byte, TOOL_PYTHON_NOT_IN_NAME);
    buf_add_char(&c->arguments, '{');
    begin_key(c);
    return tool_call_accept_name(c);
}

static void write_key(struct tool_call *c) {
    if (c->arguments.n_bytes > 1) buf_add_string(&c->arguments, ", ");
    json_write_string(&c->arguments, buf_text(&c->key), c->key.n_bytes);
}

static bool take_key(struct tool_call *c, char byte) {
    if (!c->key.n_bytes && byte == ')') complete(c);
    if (!c->key.n_bytes && (byte == ')' || text_is_space(byte))) return true;
    if (byte != '=' || !c->key.n_bytes) return extend_word(&c->key, byte, TOOL_PYTHON_NOT_IN_KEY);
    trim(&c->key);
    write_key(c);
    buf_add_string(&c->arguments, ": ");
    c->python = (struct python_call){.n_read = c->python.n_read};
    c->state = CALL_VALUE;
    return true;
}

static bool take_value(struct tool_call *c, char byte) {
    struct python_scan *scan = &c->python.scan;
    if (python_scan_would_close(scan, byte)) {
        c->mark = c->python.n_read - 1;
        c->state = CALL_AFTER_QUOTE;
        expect(c, SEQUEL_ANY);
        return true;
    }
    if (python_scan_is_outside(scan) && (byte == ',' || byte == ')')) {
        if (!python_scan_end(scan, &c->arguments)) return false;
        begin_key(c);
        if (byte == ')') complete(c);
        return true;
    }
    if (!python_scan_take(scan, &c->arguments, byte)) return false;
    c->is_sure |= scan->json.state == SCAN_STRING && !scan->json.is_key;
    return true;
}

static bool take(struct tool_call *c, char byte) {
    switch (c->state) {
    case CALL_START: return take_name(c, byte);
    case CALL_KEY: return take_key(c, byte);
    case CALL_VALUE: return take_value(c, byte);
    default: break;
    }
    const enum tool_call_match match = match_sequel(c, byte);
    if (match != CALL_PREFIX) settle_quote(c, match == CALL_MATCH);
    return true;
}

static bool take_unread(struct tool_call *c) {
    while (c->python.n_read < c->text.n_bytes && c->state != CALL_ENDED)
        if (!take(c, c->text.data[c->python.n_read++])) return false;
    return true;
}

bool tool_call_take_python(struct tool_call *c) {
    c->python.n_read = c->text.n_bytes - 1;
    return take_unread(c);
}

void tool_call_cut_python(struct tool_call *c) {
    if (c->state == CALL_AFTER_QUOTE) {
        settle_quote(c, !c->python.has_bare_quote || c->python.sequel == SEQUEL_LIST_END);
        take_unread(c);
    }
    if (c->state == CALL_VALUE) python_scan_cut(&c->python.scan, &c->arguments);
    if (c->state == CALL_KEY && c->key.n_bytes) write_key(c);
}
