/* text.h: tests on strings that C lacks. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <string.h>

static inline bool text_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static inline bool text_ends_with(const char *text, const char *end) {
    const size_t n_text = strlen(text), n_end = strlen(end);
    return n_end <= n_text && strcmp(text + n_text - n_end, end) == 0;
}

/* Whether these bytes, which need no NUL after them, are `word`. */
static inline bool text_is(const char *bytes, size_t n_bytes, const char *word) {
    return n_bytes == strlen(word) && memcmp(bytes, word, n_bytes) == 0;
}

/* JSON's whitespace, whatever the locale. */
static inline bool text_is_space(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

#endif
