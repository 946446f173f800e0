/* arena.h: many small allocations that are freed together. A zeroed struct is an empty arena.
 *
 * Threads: one at a time. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include "base/error.h"

#include <stddef.h>

struct arena {
    struct arena_chunk *newest;
    size_t n_bytes; /* taken from the heap so far */
};

/* Zeroed, and aligned for any type. */
void *arena_array(struct arena *a, size_t n_items, size_t item_bytes, struct pawl_error *err);

/* Points `array` at n_items of its type, and yields it. */
#define ARENA_TAKE(arena, array, n_items, err)                                                     \
    ((array) = arena_array(arena, (size_t)(n_items), sizeof(__typeof__(*(array))), err))

/* A copy of n_bytes with a NUL after them. */
void *arena_copy(struct arena *a, const void *data, size_t n_bytes, struct pawl_error *err);

char *arena_printf(struct arena *a, struct pawl_error *err, const char *format, ...) PRINTF_LIKE(3);

/* Frees everything, and leaves the arena empty. */
void arena_free(struct arena *a);

#endif
