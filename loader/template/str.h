/* str.h: a template's strings: immutable arrays of code points, as in Python.
 *
 * A character carries STR_DATA if it came from the variables. Copying a character keeps the mark
 * and comparing ignores it. Code that derives one character from another must hand the mark on. */
#ifndef LOADER_TEMPLATE_STR_H
#define LOADER_TEMPLATE_STR_H

#include "loader/template/run.h"

#define STR_DATA 0x80000000U
#define STR_NOT_FOUND SIZE_MAX

/* A zeroed struct is the empty string. */
struct str {
    struct run run;
};

#define STR_LITERAL(text) ((struct str){{U##text, sizeof U##text / sizeof(uint32_t) - 1, NULL}})

static inline size_t str_length(struct str s) { return s.run.n; }

/* Character i with its mark, and without. */
static inline uint32_t str_marked(struct str s, size_t i) {
    return ((const uint32_t *)s.run.items)[i];
}
static inline uint32_t str_code(struct str s, size_t i) { return str_marked(s, i) & ~STR_DATA; }

/* The same, but 0 beyond the end. */
static inline uint32_t str_peek(struct str s, size_t i) { return i < s.run.n ? str_code(s, i) : 0; }

/* These share the characters of `s`. start <= end <= length. */
static inline struct str str_slice(struct str s, size_t start, size_t end) {
    if (start == end) return STR_LITERAL("");
    return (struct str){{(const uint32_t *)s.run.items + start, end - start, s.run.room}};
}
static inline struct str str_from(struct str s, size_t start) {
    return str_slice(s, start, s.run.n);
}

/* `mark` is 0 or STR_DATA. Invalid bytes become U+FFFD. */
struct str str_decode(struct tpl *t, const char *text, size_t n_bytes, uint32_t mark);

/* As a C string, which lives as long as the context. */
const char *str_encode(struct tpl *t, struct str s);

/* STR_DATA if any character has it. */
uint32_t str_mark(struct tpl *t, struct str s);

void str_add(struct tpl *t, struct str *out, struct str s);
void str_add_char(struct tpl *t, struct str *out, uint32_t marked);
void str_add_ascii(struct tpl *t, struct str *out, const char *text, uint32_t mark);
void str_add_repeated(struct tpl *t, struct str *out, struct str s, int64_t n_times);

bool str_is(struct str s, const char *ascii);
bool str_equal(struct tpl *t, struct str a, struct str b);
int str_compare(struct tpl *t, struct str a, struct str b);

/* Where the first or last occurrence starts, or STR_NOT_FOUND. */
size_t str_find(struct tpl *t, struct str s, struct str wanted, bool last);

/* Replaces the first n_most occurrences, or all if that is negative. */
struct str str_replace(struct tpl *t, struct str s, struct str old, struct str with,
                       int64_t n_most);

enum str_side { STR_LEFT = 1, STR_RIGHT = 2, STR_BOTH = 3 };

/* Strips any of `chars`, or white space if that is NULL. */
struct str str_strip(struct tpl *t, struct str s, const struct str *chars, enum str_side side);

/* Removes the first line from `rest` and returns it, by the rules of Python's splitlines. */
struct str str_take_line(struct tpl *t, struct str *rest, bool keep_end);

struct str str_escape_html(struct tpl *t, struct str s);

#endif
