#include "base/mem.h"

#include "base/util.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

static void *out_of_memory(size_t n_bytes, struct pawl_error *err) {
    error_set(err, PAWL_NO_MEMORY, "out of memory: could not allocate %zu bytes", n_bytes);
    return NULL;
}

void *mem_alloc(size_t n_bytes, struct pawl_error *err) {
    void *p = malloc(n_bytes ? n_bytes : 1);
    return p ? p : out_of_memory(n_bytes, err);
}

void *mem_zalloc(size_t n_bytes, struct pawl_error *err) {
    void *p = calloc(1, n_bytes ? n_bytes : 1);
    return p ? p : out_of_memory(n_bytes, err);
}

void *mem_array(size_t n_items, size_t item_bytes, struct pawl_error *err) {
    size_t n_bytes;
    if (__builtin_mul_overflow(n_items, item_bytes, &n_bytes)) return out_of_memory(SIZE_MAX, err);
    return mem_zalloc(n_bytes, err);
}

void *mem_copy(const void *data, size_t n_bytes, struct pawl_error *err) {
    char *copy = mem_alloc(n_bytes + 1, err);
    if (!copy) return NULL;
    if (n_bytes) memcpy(copy, data, n_bytes);
    copy[n_bytes] = '\0';
    return copy;
}

char *mem_string(const char *text, struct pawl_error *err) {
    return mem_copy(text, strlen(text), err);
}

char *mem_printf(struct pawl_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const size_t n_bytes = (size_t)max_int(vsnprintf(NULL, 0, format, args), 0) + 1;
    va_end(args);
    char *text = mem_zalloc(n_bytes, err);
    if (!text) return NULL;
    va_start(args, format);
    vsnprintf(text, n_bytes, format, args);
    va_end(args);
    return text;
}

bool mem_grow(void *items_at, size_t *capacity, size_t n_items, size_t item_bytes,
              struct pawl_error *err) {
    if (n_items <= *capacity) return true;
    const size_t wanted = max_size(n_items, max_size(2 * *capacity, 8));
    size_t n_bytes;
    if (__builtin_mul_overflow(wanted, item_bytes, &n_bytes)) return out_of_memory(SIZE_MAX, err);
    void *items;
    memcpy(&items, items_at, sizeof items);
    items = realloc(items, n_bytes);
    if (!items) return out_of_memory(n_bytes, err);
    memcpy(items_at, &items, sizeof items);
    *capacity = wanted;
    return true;
}

void mem_free(void *p) { free(p); }

static size_t mapped_bytes(size_t n_bytes) {
    return round_up_size(max_size(n_bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
}

void *mem_map(size_t n_bytes, struct pawl_error *err) {
    void *p = mmap(NULL, max_size(n_bytes, 1), PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return p != MAP_FAILED ? p : out_of_memory(n_bytes, err);
}

void *mem_map_huge(size_t n_bytes, struct pawl_error *err) {
    if (n_bytes > SIZE_MAX / 2) return out_of_memory(n_bytes, err);
    const size_t n_mapped = mapped_bytes(n_bytes);

    /* Huge pages need an aligned start: map too much, then cut both ends off. */
    char *raw = mem_map(n_mapped + HUGE_PAGE_BYTES, err);
    if (!raw) return NULL;
    const size_t n_before = round_up_size((uintptr_t)raw, HUGE_PAGE_BYTES) - (uintptr_t)raw;
    if (n_before) munmap(raw, n_before);
    munmap(raw + n_before + n_mapped, HUGE_PAGE_BYTES - n_before);
    madvise(raw + n_before, n_mapped, MADV_HUGEPAGE);
    return raw + n_before;
}

void mem_unmap(void *p, size_t n_bytes) {
    if (p) munmap(p, mapped_bytes(n_bytes));
}

void mem_trim(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
