/* json_cursor.h: reads JSON one value at a time, without building a tree.
 *
 * As a tree, the vocabulary and merges of a tokenizer.json would take ten times the file's size.
 *
 * A cursor keeps its first fault, after which it reads nothing: read a whole container, then call
 * json_cursor_check. A copy of a cursor is a bookmark. */
#ifndef LOADER_TOKENIZER_JSON_CURSOR_H
#define LOADER_TOKENIZER_JSON_CURSOR_H

#include "base/buf.h"

#include <stdint.h>

struct json_cursor {
    const char *text;
    size_t n_bytes, at;
    bool just_opened;     /* no item of the current container has been read */
    const char *expected; /* after a fault: what should have been at `at` */
};

/* The first character of the next value, or 0. */
char json_cursor_peek(struct json_cursor *c);

/* Steps into an array or object; `bracket` is '[' or '{'. */
void json_cursor_open(struct json_cursor *c, char bracket);

/* Moves to the next item of an array. After the last one, steps out and returns false. */
bool json_cursor_item(struct json_cursor *c);

/* The same for an object. Replaces the contents of `key`. */
bool json_cursor_member(struct json_cursor *c, struct buf *key);

/* Appends a string's contents. */
void json_cursor_string(struct json_cursor *c, struct buf *out);

/* Reads a whole number that is not negative. */
int64_t json_cursor_count(struct json_cursor *c);

/* Passes over a value, and returns how many items it holds directly. Checks only that its strings
 * and brackets close. */
size_t json_cursor_skip(struct json_cursor *c);

/* Reports a fault as PAWL_BAD_MODEL, with its line. */
bool json_cursor_check(const struct json_cursor *c, struct pawl_error *err);

#endif
