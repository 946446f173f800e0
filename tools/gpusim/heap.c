#include "tools/gpusim/heap.h"

#include "base/mem.h"
#include "base/util.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <wchar.h>

#define MAPPED_FROM_BYTES ((size_t)256 << 10)

/* Allocation i starts at RANGE_START within range i. That is aligned to 256 bytes and no more,
 * which is all that the real driver promises. */
#define FIRST_RANGE ((uint64_t)1 << 54)
#define RANGE_SHIFT 38
#define RANGE_START (((uint64_t)1 << 36) + 256)

static struct allocation **allocations, *pinned;
static size_t n_allocations, capacity;

void heap_poison(char *memory, size_t n_bytes) {
    static_assert(sizeof(wchar_t) == 4, "wmemset fills in words");
    wmemset((wchar_t *)memory, POISON, n_bytes / 4);
    memcpy(memory + n_bytes / 4 * 4, &(uint32_t){POISON}, n_bytes % 4);
}

static bool is_mapped(const struct allocation *a) {
    return a->is_pinned || a->n_bytes >= MAPPED_FROM_BYTES;
}

static size_t writer_bytes(const struct allocation *a) { return a->n_bytes + 4; }

bool heap_track_writers(struct allocation *a, struct pawl_error *err) {
    if (!a->writers) a->writers = mem_map(writer_bytes(a), err);
    return a->writers != NULL;
}

static void release(struct allocation *a) {
    if (is_mapped(a))
        mem_unmap(a->data, a->n_bytes);
    else
        mem_free(a->data);
    mem_free(a->is_ready);
    mem_unmap(a->writers, writer_bytes(a));
    a->writers = NULL;
    a->data = NULL;
    a->is_ready = NULL;
}

struct allocation *heap_allocate(int device, size_t n_bytes, struct pawl_error *err) {
    if (!mem_grow(&allocations, &capacity, n_allocations + 1, sizeof *allocations, err))
        return NULL;
    struct allocation *a = mem_zalloc(sizeof *a, err);
    if (!a) return NULL;
    a->address = FIRST_RANGE + ((uint64_t)n_allocations << RANGE_SHIFT) + RANGE_START;
    a->n_bytes = n_bytes;
    a->device = device;
    a->n_fresh = round_up_size(n_bytes, CHUNK_BYTES) / CHUNK_BYTES;
    a->data = is_mapped(a) ? mem_map(n_bytes, err) : mem_zalloc(n_bytes, err);
    a->is_ready = mem_zalloc(a->n_fresh, err);
    if (a->data && a->is_ready) return allocations[n_allocations++] = a;
    release(a);
    mem_free(a);
    return NULL;
}

struct allocation *heap_allocate_pinned(int device, size_t n_bytes, struct pawl_error *err) {
    char *data = mem_map(n_bytes, err);
    struct allocation *a = data ? mem_alloc(sizeof *a, err) : NULL;
    if (!a) {
        mem_unmap(data, n_bytes);
        return NULL;
    }
    *a = (struct allocation){.address = (uintptr_t)data,
                             .n_bytes = n_bytes,
                             .data = data,
                             .device = device,
                             .is_pinned = true,
                             .next_pinned = pinned};
    return pinned = a;
}

void heap_free(struct allocation *a) {
    release(a);
    if (!a->is_pinned) return;
    struct allocation **link = &pinned;
    while (*link != a) link = &(*link)->next_pinned;
    *link = a->next_pinned;
    mem_free(a);
}

void heap_free_device(int device) {
    for (size_t i = 0; i < n_allocations; i++)
        if (allocations[i]->device == device) release(allocations[i]);
    for (struct allocation *a = pinned, *next; a; a = next) {
        next = a->next_pinned;
        if (a->device == device) heap_free(a);
    }
}

size_t heap_bytes_in_use(int device) {
    size_t n_bytes = 0;
    for (size_t i = 0; i < n_allocations; i++)
        if (allocations[i]->data && allocations[i]->device == device)
            n_bytes += round_up_size(allocations[i]->n_bytes, 512);
    return n_bytes;
}

struct allocation *heap_find(uint64_t address) {
    const uint64_t index = (address - FIRST_RANGE) >> RANGE_SHIFT;
    if (index < n_allocations) return allocations[index];
    struct allocation *a = pinned;
    while (a && !heap_holds(a, address, 1)) a = a->next_pinned;
    return a;
}

struct allocation *heap_check(uint64_t address, size_t n_bytes, struct pawl_error *err) {
    struct allocation *a = heap_find(address);
    if (a && heap_holds(a, address, n_bytes)) return a;
    if (!a)
        error_set(err, PAWL_BAD_INPUT, "%zu bytes at 0x%" PRIx64 ", which is in no allocation",
                  n_bytes, address);
    else
        error_set(err, PAWL_BAD_INPUT, "%zu bytes at offset %" PRId64 " of %s of %zu bytes%s",
                  n_bytes, (int64_t)(address - a->address),
                  a->data ? "an allocation" : "a freed allocation", a->n_bytes,
                  a->data ? ": out of bounds" : "");
    return NULL;
}

static size_t chunk_bytes(const struct allocation *a, size_t start) {
    return min_size(CHUNK_BYTES, a->n_bytes - start);
}

static char *make_ready(struct allocation *a, uint64_t address, size_t n_bytes, bool overwritten) {
    const size_t from = address - a->address, to = from + n_bytes;
    for (size_t i = from / CHUNK_BYTES; a->n_fresh && i * CHUNK_BYTES < to; i++) {
        if (a->is_ready[i]) continue;
        const size_t start = i * CHUNK_BYTES, n = chunk_bytes(a, start);
        if (!overwritten || start < from || start + n > to) heap_poison(a->data + start, n);
        a->is_ready[i] = true;
        a->n_fresh--;
    }
    return a->data + from;
}

char *heap_read(struct allocation *a, uint64_t address, size_t n_bytes) {
    return make_ready(a, address, n_bytes, false);
}

char *heap_overwrite(struct allocation *a, uint64_t address, size_t n_bytes) {
    return make_ready(a, address, n_bytes, true);
}

void heap_fill(struct allocation *a, uint64_t address, size_t n_bytes, uint8_t value) {
    while (n_bytes) {
        const size_t from = address - a->address;
        const size_t n = min_size(n_bytes, CHUNK_BYTES - from % CHUNK_BYTES);

        /* Behind a fresh chunk are zeros that cost nothing until they are touched. */
        const bool is_zero = a->n_fresh && !a->is_ready[from / CHUNK_BYTES] && n == CHUNK_BYTES;
        char *data = heap_overwrite(a, address, n);
        if (value || !is_zero) memset(data, value, n);
        address += n;
        n_bytes -= n;
    }
}
