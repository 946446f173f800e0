#include "loader/tokenizer/json_cursor.h"

#include "base/text.h"
#include "base/utf8.h"

#include <ctype.h>
#include <string.h>

static bool fail(struct json_cursor *c, const char *expected) {
    if (!c->expected) c->expected = expected;
    return false;
}

/* The next byte, or 0 at the end or after a fault. */
static char current(const struct json_cursor *c) {
    return (char)(c->at < c->n_bytes && !c->expected ? c->text[c->at] : 0);
}

char json_cursor_peek(struct json_cursor *c) {
    for (;; c->at++) {
        const char next = current(c);
        if (!text_is_space(next)) return next;
    }
}

static bool take(struct json_cursor *c, char wanted) {
    if (json_cursor_peek(c) != wanted) return false;
    c->at++;
    return true;
}

void json_cursor_open(struct json_cursor *c, char bracket) {
    if (!take(c, bracket)) fail(c, bracket == '[' ? "an array" : "an object");
    c->just_opened = true;
}

static bool next_in(struct json_cursor *c, char closing) {
    const bool is_first = c->just_opened;
    c->just_opened = false;
    if (c->expected || take(c, closing)) return false;
    return is_first || take(c, ',') || fail(c, "a comma or a closing bracket");
}

bool json_cursor_item(struct json_cursor *c) { return next_in(c, ']'); }

bool json_cursor_member(struct json_cursor *c, struct buf *key) {
    if (!next_in(c, '}')) return false;
    buf_truncate(key, 0);
    json_cursor_string(c, key);
    return take(c, ':') || fail(c, "a colon");
}

/* Reads a \uXXXX, or returns -1. */
static long take_code_unit(struct json_cursor *c) {
    if (c->n_bytes - c->at < 6 || memcmp(c->text + c->at, "\\u", 2) != 0) return -1;
    const int unit = text_hex(c->text + c->at + 2, 4);
    if (unit >= 0) c->at += 6;
    return unit;
}

static void read_escape(struct json_cursor *c, struct buf *out) {
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *name =
        c->at + 1 < c->n_bytes ? memchr(names, c->text[c->at + 1], sizeof names - 1) : NULL;
    if (name) {
        buf_add_char(out, meanings[name - names]);
        c->at += 2;
        return;
    }
    long code = take_code_unit(c);
    if (code >= 0xd800 && code <= 0xdfff) {
        const long low = code < 0xdc00 ? take_code_unit(c) - 0xdc00 : -1;
        code = low >= 0 && low < 0x400 ? 0x10000 + ((code - 0xd800) << 10) + low : -1;
    }
    if (code < 0)
        fail(c, "a valid escape");
    else
        utf8_add(out, (uint32_t)code);
}

/* Moves to the next quote or backslash, and returns it; or 0 at a NUL, the end or a fault. */
static char pass_plain_text(struct json_cursor *c) {
    for (;; c->at++) {
        const char next = current(c);
        if (!next || next == '"' || next == '\\') return next;
    }
}

void json_cursor_string(struct json_cursor *c, struct buf *out) {
    if (!take(c, '"')) fail(c, "a string");
    for (;;) {
        const size_t start = c->at;
        const char next = pass_plain_text(c);
        buf_add(out, c->text + start, c->at - start);
        if (next != '\\') break;
        read_escape(c, out);
    }
    if (!take(c, '"')) fail(c, "a closing quote");
}

int64_t json_cursor_count(struct json_cursor *c) {
    if (!isdigit((unsigned char)json_cursor_peek(c))) fail(c, "a whole number");
    int64_t value = 0;
    for (; isdigit((unsigned char)current(c)) && value < INT64_MAX / 10; c->at++)
        value = 10 * value + (current(c) - '0');
    return value;
}

/* Moves from a string's opening quote to its closing one. */
static void pass_string(struct json_cursor *c) {
    c->at++;
    while (pass_plain_text(c) == '\\') c->at += 2;
}

size_t json_cursor_skip(struct json_cursor *c) {
    size_t depth = 0, n_commas = 0;
    bool has_items = false;
    for (;; c->at++) {
        const char next = json_cursor_peek(c);
        const bool closes = next == ']' || next == '}';
        if (!depth && (closes || next == ',')) break;
        if (next == '"') pass_string(c);
        if (!current(c)) return fail(c, "the rest of a value");
        has_items = has_items || (depth && !closes);
        n_commas += depth == 1 && next == ',';
        depth += next == '[' || next == '{';
        depth -= closes;
    }
    return n_commas + has_items;
}

bool json_cursor_check(const struct json_cursor *c, struct pawl_error *err) {
    if (!c->expected) return true;
    size_t line = 1;
    for (size_t i = 0; i < c->at && i < c->n_bytes; i++) line += c->text[i] == '\n';
    return error_set(err, PAWL_BAD_MODEL, "expected %s at line %zu%s", c->expected, line,
                     c->at >= c->n_bytes ? ", where the file ends; is the download complete?" : "");
}
