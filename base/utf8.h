/* utf8.h: decoding, encoding and repairing UTF-8. */
#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include "base/buf.h"

#include <stdint.h>

#define UTF8_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */

/* Reads the character at the start of `text`, where n_bytes > 0. Returns
 *   n > 0   its length, with *code set;
 *   0       if the text ends within a character that more bytes could complete;
 *   -n      if the first n bytes are dead: they stand for one U+FFFD, as in Python and Rust. */
int utf8_decode(const char *text, size_t n_bytes, uint32_t *code);

/* The start of the character that ends at offset `at` > 0. Goes back at most four bytes. */
size_t utf8_previous(const char *text, size_t at);

/* Appends a code point, which must be at most 0x10FFFF and no surrogate. */
void utf8_add(struct buf *out, uint32_t code);

bool utf8_valid(const char *text, size_t n_bytes);

/* How many characters begin in `text`, which may start or end within one. */
size_t utf8_length(const char *text, size_t n_bytes);

/* Appends `text` with each run of dead bytes replaced, and returns how many bytes it read. Unless
 * `at_end`, it stops before an incomplete last character. */
size_t utf8_repair(struct buf *out, const char *text, size_t n_bytes, bool at_end);

/* Turns control characters into spaces and stray bytes into question marks, in place. What is left
 * is one line, which is safe on a terminal and in JSON. */
void utf8_make_printable(char *text);

#endif
