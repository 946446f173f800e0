/* buf.h: a growing byte string, which may hold NULs. A zeroed struct is an empty one.
 *
 * Appends return nothing. After one has failed the rest do nothing, and buf_check reports it:
 * write a whole message, then check once. */
#ifndef BASE_BUF_H
#define BASE_BUF_H

#include "base/error.h"

#include <stddef.h>

struct buf {
    char *data; /* NULL, or followed by a NUL */
    size_t n_bytes, capacity;
    bool failed;
};

/* Makes sure that n_more bytes can be appended with no allocation. */
bool buf_reserve(struct buf *b, size_t n_more);

void buf_add(struct buf *b, const void *data, size_t n_bytes);
void buf_add_char(struct buf *b, char c);
void buf_add_string(struct buf *b, const char *text);
void buf_printf(struct buf *b, const char *format, ...) PRINTF_LIKE(2);

/* The fewest digits that read back as `value`, spelt as by Python's repr: 0.1, 3.0, 1e-07, inf. */
void buf_add_double(struct buf *b, double value);

/* Keeps the first n_bytes; removes the first n_bytes. */
void buf_truncate(struct buf *b, size_t n_bytes);
void buf_consume(struct buf *b, size_t n_bytes);

/* The contents, never NULL. */
static inline const char *buf_text(const struct buf *b) { return b->data ? b->data : ""; }

bool buf_check(const struct buf *b, struct pawl_error *err);

/* Frees the contents, and leaves the buffer empty. */
void buf_free(struct buf *b);

#endif
