#include "loader/template/str.h"

#include "base/utf8.h"
#include "base/util.h"
#include "loader/template/unicode.h"

#include <string.h>

struct str str_decode(struct tpl *t, const char *text, size_t n_bytes, uint32_t mark) {
    uint32_t *chars = tpl_alloc(t, n_bytes, sizeof *chars);
    size_t n_chars = 0;
    for (size_t i = 0; i < n_bytes;) {
        uint32_t code = (unsigned char)text[i];
        const int n = code < 0x80 ? 1 : utf8_decode(text + i, n_bytes - i, &code);
        chars[n_chars++] = (n > 0 ? code : 0xfffd) | mark;
        i += n > 0 ? (size_t)n : 1;
    }
    return (struct str){{chars, n_chars, NULL}};
}

const char *str_encode(struct tpl *t, struct str s) {
    struct buf *bytes = tpl_scratch(t);
    for (size_t i = 0; i < str_length(s); i++) utf8_add(bytes, str_code(s, i));
    const char *text = tpl_scratch_text(t);
    return memcpy(tpl_alloc(t, bytes->n_bytes + 1, 1), text, bytes->n_bytes + 1);
}

uint32_t str_mark(struct tpl *t, struct str s) {
    uint32_t mark = 0;
    tpl_scan(t, str_length(s));
    for (size_t i = 0; i < str_length(s); i++) mark |= str_marked(s, i) & STR_DATA;
    return mark;
}

void str_add(struct tpl *t, struct str *out, struct str s) {
    out->run = run_join(t, out->run, s.run, sizeof(uint32_t));
}

void str_add_char(struct tpl *t, struct str *out, uint32_t marked) {
    *(uint32_t *)run_extend(t, &out->run, 1, sizeof marked) = marked;
}

void str_add_ascii(struct tpl *t, struct str *out, const char *text, uint32_t mark) {
    const size_t n_chars = strlen(text);
    uint32_t *chars = run_extend(t, &out->run, n_chars, sizeof *chars);
    for (size_t i = 0; i < n_chars; i++) chars[i] = (unsigned char)text[i] | mark;
}

void str_add_repeated(struct tpl *t, struct str *out, struct str s, int64_t n_times) {
    if (n_times <= 0 || !str_length(s)) return;
    const size_t n_bytes = str_length(s) * sizeof(uint32_t);
    size_t n_chars;
    if (__builtin_mul_overflow(str_length(s), n_times, &n_chars)) n_chars = SIZE_MAX;
    char *copies = run_extend(t, &out->run, n_chars, sizeof(uint32_t));
    for (size_t i = 0; i < (size_t)n_times; i++) memcpy(copies + i * n_bytes, s.run.items, n_bytes);
}

bool str_is(struct str s, const char *ascii) {
    size_t i = 0;
    while (ascii[i] && str_peek(s, i) == (unsigned char)ascii[i]) i++;
    return !ascii[i] && i == str_length(s);
}

int str_compare(struct tpl *t, struct str a, struct str b) {
    const size_t n = min_size(str_length(a), str_length(b));
    size_t i = 0;
    while (i < n && str_code(a, i) == str_code(b, i)) i++;
    tpl_scan(t, i);
    if (i < n) return str_code(a, i) < str_code(b, i) ? -1 : 1;
    return (str_length(a) > n) - (str_length(b) > n);
}

bool str_equal(struct tpl *t, struct str a, struct str b) {
    return str_length(a) == str_length(b) && str_compare(t, a, b) == 0;
}

static uint32_t code_from_side(struct str s, size_t i, bool from_end) {
    return str_code(s, from_end ? str_length(s) - 1 - i : i);
}

/* Rabin-Karp: linear time with no table, however long or repetitive the wanted text is. */
size_t str_find(struct tpl *t, struct str s, struct str wanted, bool last) {
    const uint64_t base = 0x100000001b3U;
    const size_t n = str_length(s), n_wanted = str_length(wanted);
    if (n_wanted > n) return STR_NOT_FOUND;

    uint64_t target = 0, window = 0, oldest_weight = 1;
    for (size_t i = 0; i < n_wanted; i++) {
        target = target * base + code_from_side(wanted, i, last);
        window = window * base + code_from_side(s, i, last);
        oldest_weight *= base;
    }
    for (size_t i = 0;; i++) {
        const size_t start = last ? n - n_wanted - i : i;
        const bool found =
            window == target && str_equal(t, str_slice(s, start, start + n_wanted), wanted);
        if (found || i + n_wanted == n) {
            tpl_scan(t, i + n_wanted);
            return found ? start : STR_NOT_FOUND;
        }
        window = window * base + code_from_side(s, i + n_wanted, last) -
                 oldest_weight * code_from_side(s, i, last);
    }
}

struct str str_replace(struct tpl *t, struct str s, struct str old, struct str with,
                       int64_t n_most) {
    struct str out = {0};
    for (int64_t n_done = 0; n_done != n_most; n_done++) {
        /* An empty `old` matches before every character, and at the end. */
        const size_t at = str_length(old) || !n_done ? str_find(t, s, old, false) : 1;
        if (at > str_length(s)) break;
        tpl_step(t, 1);
        str_add(t, &out, str_slice(s, 0, at));
        str_add(t, &out, with);
        s = str_from(s, at + str_length(old));
    }
    str_add(t, &out, s);
    return out;
}

static bool is_stripped(struct tpl *t, struct str s, size_t i, const struct str *chars) {
    tpl_step(t, 1);
    if (!chars) return unicode_is_space(str_code(s, i));
    return str_find(t, *chars, str_slice(s, i, i + 1), false) != STR_NOT_FOUND;
}

struct str str_strip(struct tpl *t, struct str s, const struct str *chars, enum str_side side) {
    size_t start = 0, end = str_length(s);
    while (side & STR_LEFT && start < end && is_stripped(t, s, start, chars)) start++;
    while (side & STR_RIGHT && start < end && is_stripped(t, s, end - 1, chars)) end--;
    return str_slice(s, start, end);
}

struct str str_take_line(struct tpl *t, struct str *rest, bool keep_end) {
    const struct str s = *rest;
    size_t end = 0;
    while (end < str_length(s) && !unicode_ends_line(str_code(s, end))) end++;
    tpl_scan(t, end + 8);
    const bool crlf = str_peek(s, end) == '\r' && str_peek(s, end + 1) == '\n';
    const size_t next = min_size(end + 1 + crlf, str_length(s));
    *rest = str_from(s, next);
    return str_slice(s, 0, keep_end ? next : end);
}

struct str str_escape_html(struct tpl *t, struct str s) {
    static const char *const entities[] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;"};
    struct str out = {0};
    for (size_t i = 0; i < str_length(s); i++) {
        const uint32_t code = str_code(s, i);
        if (code < COUNT_OF(entities) && entities[code])
            str_add_ascii(t, &out, entities[code], str_marked(s, i) & STR_DATA);
        else
            str_add_char(t, &out, str_marked(s, i));
    }
    return out;
}
