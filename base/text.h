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

/* What a hexadecimal digit of either case stands for, or -1 for any other byte. */
static inline int text_hex_digit(char c) {
    if (c >= '0' && c <= '9') return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

/* The number that n_digits hexadecimal digits spell, up to 7. -1 if `text` starts with fewer. */
static inline int text_hex(const char *text, int n_digits) {
    int value = 0;
    for (int i = 0; i < n_digits; i++) {
        const int digit = text_hex_digit(text[i]);
        if (digit < 0) return -1;
        value = value * 16 + digit;
    }
    return value;
}

#endif
