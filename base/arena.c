#include "base/arena.h"

#include "base/mem.h"
#include "base/util.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* To AddressSanitizer a chunk is one allocation, so it is told which bytes have been handed out. */
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, n_bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, n_bytes) ((void)0)
#endif

enum { FIRST_CHUNK_BYTES = 4096, LARGEST_CHUNK_BYTES = 1 << 20 };

/* From this size on a chunk is mapped. The heap would clear it when reusing it, and so make all of
 * an array resident that was sized for a worst case. */
enum { MAPPED_CHUNK_BYTES = 128 << 10 };

struct arena_chunk {
    struct arena_chunk *older;
    size_t n_used, capacity;
    alignas(max_align_t) char data[];
};

void *arena_array(struct arena *a, size_t n_items, size_t item_bytes, struct pawl_error *err) {
    size_t n_bytes;
    if (__builtin_mul_overflow(n_items, item_bytes, &n_bytes) || n_bytes > SIZE_MAX / 2) {
        error_set(err, PAWL_NO_MEMORY, "out of memory: %zu items of %zu bytes", n_items,
                  item_bytes);
        return NULL;
    }
    const size_t n_taken = round_up_size(n_bytes, alignof(max_align_t));

    struct arena_chunk *chunk = a->newest;
    if (!chunk || n_taken > chunk->capacity - chunk->n_used) {
        const size_t usual = min_size(max_size(a->n_bytes, FIRST_CHUNK_BYTES), LARGEST_CHUNK_BYTES);
        const size_t capacity = max_size(n_taken, usual);
        chunk =
            (capacity >= MAPPED_CHUNK_BYTES ? mem_map : mem_zalloc)(sizeof *chunk + capacity, err);
        if (!chunk) return NULL;
        chunk->capacity = capacity;
        chunk->older = a->newest;
        a->newest = chunk;
        a->n_bytes += capacity;
        if (capacity < MAPPED_CHUNK_BYTES) ASAN_POISON_MEMORY_REGION(chunk->data, capacity);
    }
    char *start = chunk->data + chunk->n_used;
    chunk->n_used += n_taken;
    if (chunk->capacity < MAPPED_CHUNK_BYTES) ASAN_UNPOISON_MEMORY_REGION(start, n_bytes);
    return start;
}

void *arena_copy(struct arena *a, const void *data, size_t n_bytes, struct pawl_error *err) {
    void *copy = arena_array(a, n_bytes + 1, 1, err);
    if (copy && n_bytes) memcpy(copy, data, n_bytes);
    return copy;
}

char *arena_printf(struct arena *a, struct pawl_error *err, const char *format, ...) {
    va_list args, again;
    va_start(args, format);
    va_copy(again, args);
    const size_t n_bytes = (size_t)max_int(vsnprintf(NULL, 0, format, args), 0) + 1;
    char *text = arena_array(a, n_bytes, 1, err);
    if (text) vsnprintf(text, n_bytes, format, again);
    va_end(again);
    va_end(args);
    return text;
}

void arena_free(struct arena *a) {
    while (a->newest) {
        struct arena_chunk *older = a->newest->older;
        if (a->newest->capacity >= MAPPED_CHUNK_BYTES)
            mem_unmap(a->newest, sizeof *a->newest + a->newest->capacity);
        else
            mem_free(a->newest);
        a->newest = older;
    }
    a->n_bytes = 0;
}
