/* python_scan.h: checks one Python literal that a model writes, a byte at a time, and copies it as
 * JSON.
 *
 * It takes strings in any quotes, raw ones too; lists, tuples, and dicts whose keys are strings;
 * and the numbers and words that json_scan.h takes. Text in JSON keeps its meaning, so "\/" is "/"
 * between double quotes. A string may hold line breaks. */
#ifndef RUNTIME_CHAT_PYTHON_SCAN_H
#define RUNTIME_CHAT_PYTHON_SCAN_H

#include "runtime/chat/json_scan.h"

enum python_string {
    PYTHON_NO_STRING,
    PYTHON_PREFIXED, /* after the r of a raw string */
    PYTHON_OPENED,   /* after one quote */
    PYTHON_EMPTY,    /* after two, which a third may follow */
    PYTHON_SHORT,
    PYTHON_LONG, /* in triple quotes */
};

/* A zeroed struct has taken nothing. */
struct python_scan {
    struct json_scan json;             /* sees the copy, less the insides of strings */
    char closers[JSON_SCAN_MAX_DEPTH]; /* 0 for a parenthesis until a comma makes it a tuple */
    bool holds_comma;                  /* which is not copied if a closer follows */

    enum python_string string;
    char quote;
    bool is_raw;
    int n_quotes;    /* in a row, in a long string */
    char escape[11]; /* one that is not yet whole, and a NUL */
    size_t n_escape;
};

/* Returns false if no literal goes on so. The scan is then of no further use. */
bool python_scan_take(struct python_scan *s, struct buf *copy, char c);

/* Whether no string and no bracket is open. */
bool python_scan_is_outside(const struct python_scan *s);

/* Ends a scan of which that holds, and returns whether it has taken a whole literal. */
bool python_scan_end(struct python_scan *s, struct buf *copy);

/* Whether the literal is a string that this byte would close. If it is not meant to, call
 * python_scan_keep_quote instead of python_scan_take. */
bool python_scan_would_close(const struct python_scan *s, char c);
void python_scan_keep_quote(struct python_scan *s, struct buf *copy);

/* The text ends here. Copies what was held back of a string. */
void python_scan_cut(struct python_scan *s, struct buf *copy);

#endif
