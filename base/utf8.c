#include "base/utf8.h"

#include <string.h>

int utf8_decode(const char *text, size_t n_bytes, uint32_t *code) {
    const unsigned char *s = (const unsigned char *)text;
    *code = s[0];
    if (s[0] < 0x80) return 1;
    if (s[0] < 0xc2 || s[0] > 0xf4) return -1;
    const int length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;

    /* The second byte's range rules out overlong forms, surrogates and codes past 0x10FFFF. */
    unsigned low = s[0] == 0xe0 ? 0xa0 : s[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = s[0] == 0xed ? 0x9f : s[0] == 0xf4 ? 0x8f : 0xbf;
    *code = s[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((size_t)i == n_bytes) return 0;
        if (s[i] < low || s[i] > high) return -i;
        *code = *code << 6 | (s[i] & 0x3fU);
        low = 0x80;
        high = 0xbf;
    }
    return length;
}

size_t utf8_previous(const char *text, size_t at) {
    size_t start = at - 1;
    while (start > 0 && at - start < 4 && (text[start] & 0xc0) == 0x80) start--;
    return start;
}

void utf8_add(struct buf *out, uint32_t code) {
    static const unsigned char lead[] = {0, 0, 0xc0, 0xe0, 0xf0};
    const size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    unsigned char bytes[4];
    for (size_t i = length - 1; i > 0; i--, code >>= 6) bytes[i] = 0x80 | (code & 0x3f);
    bytes[0] = (unsigned char)(lead[length] | code);
    buf_add(out, bytes, length);
}

static size_t valid_prefix(const char *text, size_t n_bytes) {
    size_t i = 0;
    while (i < n_bytes) {
        uint32_t code;
        const int n = utf8_decode(text + i, n_bytes - i, &code);
        if (n <= 0) break;
        i += (size_t)n;
    }
    return i;
}

bool utf8_valid(const char *text, size_t n_bytes) { return valid_prefix(text, n_bytes) == n_bytes; }

size_t utf8_length(const char *text, size_t n_bytes) {
    size_t length = 0;
    for (size_t i = 0; i < n_bytes; i++) length += (text[i] & 0xc0) != 0x80;
    return length;
}

size_t utf8_repair(struct buf *out, const char *text, size_t n_bytes, bool at_end) {
    size_t i = 0;
    while (i < n_bytes) {
        const size_t n_valid = valid_prefix(text + i, n_bytes - i);
        buf_add(out, text + i, n_valid);
        i += n_valid;
        if (i == n_bytes) break;
        uint32_t code;
        const int n_dead = -utf8_decode(text + i, n_bytes - i, &code);
        if (n_dead == 0 && !at_end) break;
        buf_add_string(out, UTF8_REPLACEMENT);
        i = n_dead ? i + (size_t)n_dead : n_bytes;
    }
    return i;
}

void utf8_make_printable(char *text) {
    const size_t n_bytes = strlen(text);
    for (size_t i = 0; i < n_bytes;) {
        uint32_t code;
        const int n = utf8_decode(text + i, n_bytes - i, &code);
        if (n <= 0)
            text[i] = '?';
        else if (code < 0x20 || (code >= 0x7f && code <= 0x9f))
            memset(text + i, ' ', (size_t)n);
        i += n > 0 ? (size_t)n : 1;
    }
}
