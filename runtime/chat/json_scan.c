#include "runtime/chat/json_scan.h"

#include "base/json.h"
#include "base/text.h"
#include "base/util.h"

#include <ctype.h>

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static bool go(struct json_scan *s, enum json_scan_state state) {
    s->state = state;
    return true;
}

/* Returns false if the byte is no part of the escape, which has then been copied as plain text. */
static bool take_escape(struct json_scan *s, struct buf *copy, char c) {
    const bool fits = s->n_escape == 1 ? is_one_of(c, "\"\\/bfnrtu") : isxdigit((unsigned char)c);
    if (fits) s->escape[s->n_escape++] = c;
    if (fits && s->escape[1] == 'u' && s->n_escape < sizeof s->escape) return true;
    if (!fits) buf_add_char(copy, '\\');
    buf_add(copy, s->escape, s->n_escape);
    s->n_escape = 0;
    return fits;
}

static void take_string(struct json_scan *s, struct buf *copy, char c) {
    if (s->n_escape && take_escape(s, copy, c)) return;
    if (c == '\\') {
        s->escape[s->n_escape++] = c;
    } else if (c == '"') {
        buf_add_char(copy, c);
        s->state = s->is_key ? SCAN_COLON : SCAN_AFTER_VALUE;
    } else {
        json_write_string_byte(copy, c);
    }
}

static bool take_word(struct json_scan *s, struct buf *copy, char c) {
    if (c != *s->word_left) return false;
    if (*++s->word_left) return true;
    buf_add_string(copy, s->word);
    return go(s, SCAN_AFTER_VALUE);
}

/* The state of a number after one more byte, or SCAN_VALUE if the byte is no part of it. */
static enum json_scan_state extend_number(enum json_scan_state state, char c) {
    const bool is_digit = c >= '0' && c <= '9', is_e = c == 'e' || c == 'E';
    switch (state) {
    case SCAN_MINUS: return c == '0' ? SCAN_ZERO : is_digit ? SCAN_INTEGER : SCAN_VALUE;
    case SCAN_ZERO:
    case SCAN_INTEGER:
        if (is_digit && state == SCAN_INTEGER) return SCAN_INTEGER;
        return c == '.' ? SCAN_POINT : is_e ? SCAN_E : SCAN_VALUE;
    case SCAN_POINT: return is_digit ? SCAN_FRACTION : SCAN_VALUE;
    case SCAN_FRACTION: return is_digit ? SCAN_FRACTION : is_e ? SCAN_E : SCAN_VALUE;
    case SCAN_E: return is_digit ? SCAN_EXPONENT : is_one_of(c, "+-") ? SCAN_E_SIGN : SCAN_VALUE;
    case SCAN_E_SIGN:
    case SCAN_EXPONENT: return is_digit ? SCAN_EXPONENT : SCAN_VALUE;
    default: return SCAN_VALUE;
    }
}

static bool may_end_value(enum json_scan_state state) {
    return state == SCAN_AFTER_VALUE || state == SCAN_ZERO || state == SCAN_INTEGER ||
           state == SCAN_FRACTION || state == SCAN_EXPONENT;
}

static bool begin_value(struct json_scan *s, char c) {
    static const char *const words[][2] = {{"true", "true"}, {"false", "false"}, {"null", "null"},
                                           {"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (c != words[i][0][0]) continue;
        s->word_left = words[i][0] + 1;
        s->word = words[i][1];
        return go(s, SCAN_WORD);
    }
    if (c == '{' || c == '[') {
        if (s->depth == JSON_SCAN_MAX_DEPTH) return false;
        s->is_object[s->depth++] = c == '{';
        return go(s, c == '{' ? SCAN_FIRST_KEY : SCAN_FIRST_ITEM);
    }
    s->is_key = false;
    s->state = c == '"' ? SCAN_STRING : c == '-' ? SCAN_MINUS : extend_number(SCAN_MINUS, c);
    return s->state != SCAN_VALUE;
}

static bool close_container(struct json_scan *s, char c) {
    if (!s->depth || c != (s->is_object[s->depth - 1] ? '}' : ']')) return false;
    s->depth--;
    return go(s, SCAN_AFTER_VALUE);
}

/* Outside strings, words and numbers. */
static bool take_structure(struct json_scan *s, char c) {
    if (text_is_space(c)) return true;
    switch (s->state) {
    case SCAN_FIRST_ITEM: return close_container(s, c) || begin_value(s, c);
    case SCAN_FIRST_KEY:
    case SCAN_KEY:
        s->is_key = true;
        if (c == '"') return go(s, SCAN_STRING);
        return s->state == SCAN_FIRST_KEY && close_container(s, c);
    case SCAN_COLON: return c == ':' && go(s, SCAN_VALUE);
    case SCAN_AFTER_VALUE:
        if (c != ',' || !s->depth) return close_container(s, c);
        return go(s, s->is_object[s->depth - 1] ? SCAN_KEY : SCAN_VALUE);
    default: return begin_value(s, c);
    }
}

bool json_scan_take(struct json_scan *s, struct buf *copy, char c) {
    if (s->state == SCAN_WORD) return take_word(s, copy, c);
    if (s->state == SCAN_STRING) {
        take_string(s, copy, c);
        return true;
    }
    const enum json_scan_state number = extend_number(s->state, c);
    if (number != SCAN_VALUE) {
        s->state = number;
    } else {
        if (may_end_value(s->state)) s->state = SCAN_AFTER_VALUE;
        if (s->state >= SCAN_MINUS || !take_structure(s, c)) return false;
    }
    if (s->state != SCAN_WORD) buf_add_char(copy, c);
    return true;
}

bool json_scan_is_whole(const struct json_scan *s) { return !s->depth && may_end_value(s->state); }
