/* json.h: JSON text to and from jansson's values, as real clients and Python write it. */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include "base/buf.h"

#include <jansson.h>
#include <string.h>

enum { JSON_MAX_DEPTH = 2048 }; /* of arrays and objects within each other */

/* Parses any JSON value; the caller owns it. It is lenient:
 *   - strings may hold \u0000, so read them with their length;
 *   - lone surrogates and invalid bytes become U+FFFD, and so does \u0000 in a key;
 *   - an integer beyond 64 bits becomes a real;
 *   - Python's Infinity, -Infinity and NaN become the largest reals and null;
 *   - a byte order mark is skipped.
 * A fault in the text is PAWL_BAD_INPUT, with the line and column. */
json_t *json_parse(const char *text, size_t n_bytes, struct pawl_error *err);

/* Refuses all of those instead, and a key that an object has twice. */
json_t *json_parse_strictly(const char *text, size_t n_bytes, struct pawl_error *err);

/* The same for a file of a model that must hold an object. Bad contents are PAWL_BAD_MODEL. */
json_t *json_parse_file(const char *path, struct pawl_error *err);

/* The same for a file that a model's folder may lack, which then reads as an empty object. */
json_t *json_parse_optional(const char *folder, const char *name, struct pawl_error *err);

/* Whether a file of pawl's own has this "format" and "format_version". If not, PAWL_BAD_MODEL. */
bool json_check_format(const json_t *file, const char *format, int version, struct pawl_error *err);

/* What a "$ref" such as "#/$defs/a" points to in `root`. NULL if nothing, or if it is not local. */
const json_t *json_follow(const json_t *root, const char *reference);

/* Whether `value`, which may be NULL, is a string of exactly these bytes. */
static inline bool json_is_text(const json_t *value, const char *text, size_t n_bytes) {
    return json_is_string(value) && json_string_length(value) == n_bytes &&
           memcmp(json_string_value(value), text, n_bytes) == 0;
}

static inline bool json_is_word(const json_t *value, const char *word) {
    return json_is_text(value, word, strlen(word));
}

/* Appends compact JSON, with reals in their shortest form and keys in their order. */
void json_write(struct buf *out, const json_t *value);

/* Appends a quoted JSON string. Invalid bytes become U+FFFD; other non-ASCII is not escaped. */
void json_write_string(struct buf *out, const char *text, size_t n_bytes);

/* Appends one byte of valid UTF-8 as it stands between the quotes. */
void json_write_string_byte(struct buf *out, char c);

#endif
