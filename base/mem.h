/* mem.h: all heap memory comes from here. A failure returns NULL and fills `err`. Any thread. */
#ifndef BASE_MEM_H
#define BASE_MEM_H

#include "base/error.h"

#include <stddef.h>

void *mem_alloc(size_t n_bytes, struct pawl_error *err);
void *mem_zalloc(size_t n_bytes, struct pawl_error *err);

/* A zeroed array. A product that overflows is a failure. */
void *mem_array(size_t n_items, size_t item_bytes, struct pawl_error *err);

/* A copy of n_bytes with a NUL after them. */
void *mem_copy(const void *data, size_t n_bytes, struct pawl_error *err);
char *mem_string(const char *text, struct pawl_error *err);
char *mem_printf(struct pawl_error *err, const char *format, ...) PRINTF_LIKE(2);

/* Makes room for n_items in the array whose pointer is at `items_at`, by doubling *capacity.
 * On failure the array is unchanged. */
bool mem_grow(void *items_at, size_t *capacity, size_t n_items, size_t item_bytes,
              struct pawl_error *err);

void mem_free(void *p);

/* Zeroed, page-aligned memory for large buffers, whose pages become resident when first touched.
 * mem_map_huge asks for huge pages. mem_unmap takes the same size, and accepts NULL. */
void *mem_map(size_t n_bytes, struct pawl_error *err);
void *mem_map_huge(size_t n_bytes, struct pawl_error *err);
void mem_unmap(void *p, size_t n_bytes);

/* Hands freed heap pages back to the system. */
void mem_trim(void);

#endif
