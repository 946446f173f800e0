/* json_scan.h: checks and copies one JSON value that a model writes, a byte at a time.
 *
 * The copy is the text itself, but for three slips that it mends: Python's True, False and None; a
 * control character in a string; and a backslash that begins no escape, which stands for itself. */
#ifndef RUNTIME_CHAT_JSON_SCAN_H
#define RUNTIME_CHAT_JSON_SCAN_H

#include "base/buf.h"

enum { JSON_SCAN_MAX_DEPTH = 256 };

enum json_scan_state {
    SCAN_VALUE,
    SCAN_FIRST_ITEM,
    SCAN_FIRST_KEY,
    SCAN_KEY,
    SCAN_COLON,
    SCAN_AFTER_VALUE,
    SCAN_STRING,
    SCAN_WORD,
    SCAN_MINUS,
    SCAN_ZERO,
    SCAN_INTEGER,
    SCAN_POINT,
    SCAN_FRACTION,
    SCAN_E,
    SCAN_E_SIGN,
    SCAN_EXPONENT,
};

/* A zeroed struct has taken nothing. */
struct json_scan {
    enum json_scan_state state;
    int depth;
    bool is_object[JSON_SCAN_MAX_DEPTH];
    bool is_key;
    const char *word_left, *word; /* what is to come of a literal, and its spelling in JSON */
    char escape[6];               /* an escape that is not yet whole */
    size_t n_escape;
};

/* Returns false if no JSON value goes on so. The scan is then of no further use. */
bool json_scan_take(struct json_scan *s, struct buf *copy, char c);

/* Whether the bytes so far are a whole value. */
bool json_scan_is_whole(const struct json_scan *s);

#endif
