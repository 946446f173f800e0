#include "runtime/chat/python_scan.h"

#include "base/json.h"
#include "base/text.h"
#include "base/utf8.h"

#include <ctype.h>
#include <stdlib.h>

/* ---- Escapes ---- */

static bool is_octal(char c) { return c >= '0' && c <= '7'; }

/* The length of the whole escape that has this second byte, if digits belong to it; else 0. */
static size_t numbered_length(char c) {
    return c == 'x' || is_octal(c) ? 4 : c == 'u' ? 6 : c == 'U' ? 10 : 0;
}

/* An escape that names no character stands for itself. */
static void end_escape(struct python_scan *s, struct buf *copy) {
    if (!s->n_escape) return;
    s->escape[s->n_escape] = '\0';
    const char kind = s->escape[1];
    const bool is_whole = is_octal(kind) || s->n_escape == numbered_length(kind);
    const unsigned long code = !is_whole        ? 0
                               : is_octal(kind) ? strtoul(s->escape + 1, NULL, 8)
                                                : strtoul(s->escape + 2, NULL, 16);
    if (is_whole && kind == 'u')
        buf_add_string(copy, s->escape); /* it may be half of a pair, which JSON joins */
    else if (!is_whole || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        buf_printf(copy, "\\%s", s->escape);
    else if (code < 0x80)
        json_write_string_byte(copy, (char)code);
    else
        utf8_add(copy, (uint32_t)code);
    s->n_escape = 0;
}

/* The byte after a backslash, where no digits follow. */
static void take_letter(struct python_scan *s, struct buf *copy, char c) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = s->is_raw ? NULL : memchr(letters, c, sizeof letters - 1);
    const bool drops_backslash = !s->is_raw && (c == '\n' || (c == '/' && s->quote == '"'));
    s->n_escape = 0;
    if (!letter && !drops_backslash) json_write_string_byte(copy, '\\');
    if (letter)
        json_write_string_byte(copy, meanings[letter - letters]);
    else if (c != '\n' || s->is_raw)
        json_write_string_byte(copy, c);
}

/* Returns false if the byte is no part of the escape, which has then been copied. */
static bool take_escape(struct python_scan *s, struct buf *copy, char c) {
    if (s->n_escape == 1 && (s->is_raw || !numbered_length(c))) {
        take_letter(s, copy, c);
        return true;
    }
    const bool fits =
        s->n_escape == 1 || (is_octal(s->escape[1]) ? is_octal(c) : isxdigit((unsigned char)c));
    if (fits) s->escape[s->n_escape++] = c;
    if (!fits || s->n_escape == numbered_length(s->escape[1])) end_escape(s, copy);
    return fits;
}

/* ---- Strings ---- */

static void close_string(struct python_scan *s, struct buf *copy) {
    json_scan_take(&s->json, copy, '"');
    s->string = PYTHON_NO_STRING;
    s->is_raw = false;
    s->n_quotes = 0;
}

static void release_quotes(struct python_scan *s, struct buf *copy) {
    for (; s->n_quotes; s->n_quotes--) json_write_string_byte(copy, s->quote);
}

static void take_string(struct python_scan *s, struct buf *copy, char c) {
    if (s->n_escape && take_escape(s, copy, c)) return;
    if (c == s->quote) {
        if (s->string == PYTHON_OPENED)
            s->string = PYTHON_EMPTY;
        else if (s->string == PYTHON_EMPTY)
            s->string = PYTHON_LONG;
        else if (s->string == PYTHON_SHORT || ++s->n_quotes == 3)
            close_string(s, copy);
        return;
    }
    if (s->string == PYTHON_OPENED) s->string = PYTHON_SHORT;
    release_quotes(s, copy);
    if (c == '\\')
        s->escape[s->n_escape++] = c;
    else
        json_write_string_byte(copy, c);
}

bool python_scan_would_close(const struct python_scan *s, char c) {
    return !s->json.depth && (s->string == PYTHON_OPENED || s->string == PYTHON_SHORT) &&
           c == s->quote && s->n_escape != 1;
}

void python_scan_keep_quote(struct python_scan *s, struct buf *copy) {
    end_escape(s, copy);
    json_write_string_byte(copy, s->quote);
    s->string = PYTHON_SHORT;
}

void python_scan_cut(struct python_scan *s, struct buf *copy) {
    end_escape(s, copy);
    release_quotes(s, copy);
}

/* ---- Structure ---- */

/* It ends a number, and is not copied. */
static bool take_space(struct python_scan *s, struct buf *copy) {
    const size_t n_before = copy->n_bytes;
    const bool fits = json_scan_take(&s->json, copy, ' ');
    buf_truncate(copy, n_before);
    return fits;
}

static bool take_comma(struct python_scan *s, struct buf *copy) {
    if (!s->json.depth || s->holds_comma || !take_space(s, copy)) return false;
    char *closer = &s->closers[s->json.depth - 1];
    if (!*closer) *closer = ')';
    s->holds_comma = true;
    return s->json.state == SCAN_AFTER_VALUE;
}

static bool take_closer(struct python_scan *s, struct buf *copy, char c) {
    if (!s->json.depth) return false;
    const char closer = s->closers[s->json.depth - 1];
    const bool is_empty_tuple = !closer && c == ')' && s->json.state == SCAN_FIRST_ITEM;
    s->holds_comma = false;
    return (c == closer || is_empty_tuple) && json_scan_take(&s->json, copy, c == '}' ? '}' : ']');
}

static bool take_opener(struct python_scan *s, struct buf *copy, char c) {
    if (!json_scan_take(&s->json, copy, c == '{' ? '{' : '[')) return false;
    s->closers[s->json.depth - 1] = (char)(c == '{' ? '}' : c == '[' ? ']' : 0);
    return true;
}

static bool take_separator(struct python_scan *s, struct buf *copy, char c) {
    if (!json_scan_take(&s->json, copy, c)) return false;
    buf_add_char(copy, ' ');
    return true;
}

static bool open_string(struct python_scan *s, struct buf *copy, char c) {
    s->string = PYTHON_OPENED;
    s->quote = c;
    return (c == '\'' || c == '"') && json_scan_take(&s->json, copy, '"');
}

static bool take_structure(struct python_scan *s, struct buf *copy, char c) {
    if (s->json.state == SCAN_WORD) return json_scan_take(&s->json, copy, c);
    if (text_is_space(c)) return take_space(s, copy);
    if (c == ',') return take_comma(s, copy);
    if (c == ')' || c == ']' || c == '}') return take_closer(s, copy, c);
    if (s->holds_comma && !take_separator(s, copy, ',')) return false;
    s->holds_comma = false;
    switch (c) {
    case '(':
    case '[':
    case '{': return take_opener(s, copy, c);
    case ':': return take_separator(s, copy, c);
    case '\'':
    case '"': return open_string(s, copy, c);
    case 'r':
        s->string = PYTHON_PREFIXED;
        s->is_raw = true;
        return true;
    default: return json_scan_take(&s->json, copy, c);
    }
}

bool python_scan_take(struct python_scan *s, struct buf *copy, char c) {
    if (s->string == PYTHON_EMPTY && c != s->quote) close_string(s, copy);
    if (s->string == PYTHON_NO_STRING) return take_structure(s, copy, c);
    if (s->string == PYTHON_PREFIXED) return open_string(s, copy, c);
    take_string(s, copy, c);
    return true;
}

bool python_scan_is_outside(const struct python_scan *s) {
    return !s->json.depth && (s->string == PYTHON_NO_STRING || s->string == PYTHON_EMPTY);
}

bool python_scan_end(struct python_scan *s, struct buf *copy) {
    return python_scan_take(s, copy, ' ') && json_scan_is_whole(&s->json);
}
