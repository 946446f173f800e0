/* json_parse.c: JSON text into jansson's values.
 *
 * jansson's own parser will not do. Where it cannot grow a buffer it drops a byte of the text and
 * goes on, and it reports other failures to allocate as faults of syntax. */
#include "base/json.h"

#include "base/c_locale.h"
#include "base/text.h"
#include "base/utf8.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

struct parser {
    const char *start, *at, *end;
    bool is_strict;
    struct buf texts; /* the keys of the open objects, each with its NUL, and the latest token */
    struct pawl_error *err;
};

static bool refuse(const struct parser *p, const char *problem) {
    size_t line = 1, column = 1;
    for (const char *s = p->start; s < p->at; s++) {
        line += *s == '\n';
        column = *s == '\n' ? 1 : column + ((*s & 0xc0) != 0x80);
    }
    const int n_shown = p->end - p->at < 12 ? (int)(p->end - p->at) : 12;
    if (n_shown)
        error_set(p->err, PAWL_BAD_INPUT, "%s near '%.*s'", problem, n_shown, p->at);
    else
        error_set(p->err, PAWL_BAD_INPUT, "%s near the end of the text", problem);
    return error_context(p->err, "invalid JSON at line %zu, column %zu", line, column);
}

static json_t *made(const struct parser *p, json_t *value) {
    if (!value) error_no_memory(p->err);
    return value;
}

/* NUL at the end of the text. */
static char peek(const struct parser *p) { return p->at < p->end ? *p->at : '\0'; }

static bool take(struct parser *p, char c) {
    const bool is_there = peek(p) == c;
    p->at += is_there;
    return is_there;
}

static bool take_word(struct parser *p, const char *word) {
    const size_t n_bytes = strlen(word);
    if ((size_t)(p->end - p->at) < n_bytes || memcmp(p->at, word, n_bytes) != 0) return false;
    p->at += n_bytes;
    return true;
}

static void skip_space(struct parser *p) {
    while (take(p, ' ') || take(p, '\n') || take(p, '\r') || take(p, '\t')) continue;
}

/* ---- Strings ---- */

/* The code unit of a \uXXXX at the cursor, or -1. */
static long peek_unit(const struct parser *p) {
    if (p->end - p->at < 6 || memcmp(p->at, "\\u", 2) != 0) return -1;
    return text_hex(p->at + 2, 4);
}

static bool read_code_point(struct parser *p, bool is_key) {
    long code = peek_unit(p);
    if (code < 0) return refuse(p, "invalid escape");
    p->at += 6;
    const long low = code >= 0xd800 && code < 0xdc00 ? peek_unit(p) : -1;
    if (low >= 0xdc00 && low < 0xe000) {
        code = 0x10000 + (code - 0xd800) * 0x400 + (low - 0xdc00);
        p->at += 6;
    }
    const bool is_surrogate = code >= 0xd800 && code < 0xe000;
    if (p->is_strict && (is_surrogate || !code)) {
        p->at -= 6;
        return refuse(p, "a NUL or half of a surrogate pair");
    }
    utf8_add(&p->texts, is_surrogate || (is_key && !code) ? 0xfffd : (uint32_t)code);
    return true;
}

static bool read_escape(struct parser *p, bool is_key) {
    static const char escaped[] = "\"\\/bfnrt", plain[] = "\"\\/\b\f\n\r\t";
    const char *known = p->end - p->at > 1 ? memchr(escaped, p->at[1], sizeof escaped - 1) : NULL;
    if (!known) return read_code_point(p, is_key);
    buf_add_char(&p->texts, plain[known - escaped]);
    p->at += 2;
    return true;
}

/* From after the opening quote. Appends to `texts`. */
static bool read_string(struct parser *p, bool is_key) {
    for (;;) {
        const char *run = p->at;
        for (char c; (unsigned char)(c = peek(p)) >= ' ' && c != '"' && c != '\\';) p->at++;
        const size_t n_bytes = (size_t)(p->at - run);
        if (p->is_strict && !utf8_valid(run, n_bytes)) return refuse(p, "invalid UTF-8");
        if (n_bytes) utf8_repair(&p->texts, run, n_bytes, true);
        if (take(p, '"')) return buf_check(&p->texts, p->err);
        if (peek(p) != '\\')
            return refuse(p, p->at < p->end ? "a control character in a string" : "'\"' expected");
        if (!read_escape(p, is_key)) return false;
    }
}

static json_t *parse_string(struct parser *p) {
    const size_t start = p->texts.n_bytes;
    if (!read_string(p, false)) return NULL;
    json_t *value = json_stringn_nocheck(buf_text(&p->texts) + start, p->texts.n_bytes - start);
    buf_truncate(&p->texts, start);
    return made(p, value);
}

/* ---- Numbers ---- */

static bool take_digits(struct parser *p) {
    const char *first = p->at;
    while (peek(p) >= '0' && peek(p) <= '9') p->at++;
    return p->at > first || refuse(p, "a digit expected");
}

static bool skip_number(struct parser *p, bool *is_whole) {
    take(p, '-');
    if (!take(p, '0') && !take_digits(p)) return false;
    const char *whole_end = p->at;
    if (take(p, '.') && !take_digits(p)) return false;
    if (take(p, 'e') || take(p, 'E')) {
        if (!take(p, '+')) take(p, '-');
        if (!take_digits(p)) return false;
    }
    *is_whole = p->at == whole_end;
    return true;
}

static json_t *parse_number(struct parser *p) {
    const char *first = p->at;
    const size_t start = p->texts.n_bytes;
    bool is_whole;
    if (!skip_number(p, &is_whole)) return NULL;
    buf_add(&p->texts, first, (size_t)(p->at - first));
    if (!buf_check(&p->texts, p->err)) return NULL;

    errno = 0;
    const long long whole = is_whole ? strtoll(p->texts.data + start, NULL, 10) : 0;
    const bool fits = is_whole && errno != ERANGE;
    const double real = fits ? 0 : c_strtod(p->texts.data + start, NULL);
    buf_truncate(&p->texts, start);
    if (fits) return made(p, json_integer(whole));
    if (isfinite(real) && !(is_whole && p->is_strict)) return made(p, json_real(real));
    p->at = first;
    refuse(p, "a number is too large");
    return NULL;
}

/* ---- Values ---- */

static json_t *parse_value(struct parser *p, int depth);

static bool add_item(struct parser *p, json_t *array, int depth) {
    json_t *item = parse_value(p, depth);
    return item && (json_array_append_new(array, item) == 0 || error_no_memory(p->err));
}

static bool add_member(struct parser *p, json_t *object, int depth) {
    const size_t key = p->texts.n_bytes;
    skip_space(p);
    if (!take(p, '"')) return refuse(p, "a key in double quotes expected");
    if (!read_string(p, true)) return false;
    if (p->is_strict && json_object_get(object, buf_text(&p->texts) + key)) {
        refuse(p, "a duplicate key ends");
        return error_context(p->err, "%.80s", buf_text(&p->texts) + key);
    }
    buf_add_char(&p->texts, '\0');
    if (!buf_check(&p->texts, p->err)) return false;
    skip_space(p);
    if (!take(p, ':')) return refuse(p, "':' expected");

    json_t *value = parse_value(p, depth);
    if (!value) return false;
    const bool is_set = json_object_set_new_nocheck(object, p->texts.data + key, value) == 0;
    buf_truncate(&p->texts, key);
    return is_set || error_no_memory(p->err);
}

static bool fill(struct parser *p, json_t *container, int depth) {
    const bool is_object = json_is_object(container);
    const char closer = is_object ? '}' : ']';
    skip_space(p);
    if (take(p, closer)) return true;
    do {
        if (!(is_object ? add_member : add_item)(p, container, depth)) return false;
        skip_space(p);
    } while (take(p, ','));
    return take(p, closer) || refuse(p, is_object ? "',' or '}' expected" : "',' or ']' expected");
}

static json_t *parse_container(struct parser *p, int depth) {
    if (depth > JSON_MAX_DEPTH) {
        struct pawl_error problem;
        error_set(&problem, PAWL_BAD_INPUT, "the maximum parsing depth of %d is passed",
                  JSON_MAX_DEPTH);
        refuse(p, problem.message);
        return NULL;
    }
    json_t *container = made(p, *p->at++ == '{' ? json_object() : json_array());
    if (container && fill(p, container, depth)) return container;
    json_decref(container);
    return NULL;
}

/* `depth` containers are open. */
static json_t *parse_value(struct parser *p, int depth) {
    skip_space(p);
    const char c = peek(p);
    if (c == '{' || c == '[') return parse_container(p, depth + 1);
    if (take(p, '"')) return parse_string(p);
    if (take_word(p, "true")) return json_true();
    if (take_word(p, "false")) return json_false();
    if (take_word(p, "null") || (!p->is_strict && take_word(p, "NaN"))) return json_null();
    if (!p->is_strict && (take_word(p, "Infinity") || take_word(p, "-Infinity")))
        return made(p, json_real(c == '-' ? -DBL_MAX : DBL_MAX));
    if (c == '-' || (c >= '0' && c <= '9')) return parse_number(p);
    refuse(p, "a value expected");
    return NULL;
}

static json_t *parse(const char *text, size_t n_bytes, bool is_strict, struct pawl_error *err) {
    if (!n_bytes) text = "";
    struct parser p = {text, text, text + n_bytes, .is_strict = is_strict, .err = err};
    if (!is_strict && take_word(&p, "\xef\xbb\xbf")) p.start = p.at;
    json_t *value = parse_value(&p, 0);
    buf_free(&p.texts);
    skip_space(&p);
    if (!value || p.at == p.end) return value;
    json_decref(value);
    refuse(&p, "the end of the text expected");
    return NULL;
}

json_t *json_parse(const char *text, size_t n_bytes, struct pawl_error *err) {
    return parse(text, n_bytes, false, err);
}

json_t *json_parse_strictly(const char *text, size_t n_bytes, struct pawl_error *err) {
    return parse(text, n_bytes, true, err);
}
