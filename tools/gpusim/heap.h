/* heap.h: device memory and pinned host memory.
 *
 * Every device allocation has an address range of its own, far from the others and never used
 * again, so an address names its allocation even when it is out of bounds or freed. The host cannot
 * dereference these addresses. Memory is backed, and filled with NaNs, a chunk at a time.
 *
 * Threads: one at a time. */
#ifndef TOOLS_GPUSIM_HEAP_H
#define TOOLS_GPUSIM_HEAP_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* A NaN as f32, f64, f16 or bf16, and far out of range as an index. */
#define POISON 0x7fff7fffU

#define HEAP_MAX_BYTES ((size_t)192 << 30)
#define CHUNK_BYTES ((size_t)16 << 10)

struct traffic {
    uint64_t bytes, sectors;
};

struct allocation {
    uint64_t address;
    size_t n_bytes;
    char *data;     /* NULL once freed */
    bool *is_ready; /* for each chunk; a chunk that is not ready is still to be poisoned */
    size_t n_fresh; /* chunks that are not ready */
    int device;
    bool is_pinned;
    struct allocation *next_pinned;

    struct traffic read, written; /* by the running kernel */
    struct allocation *next_touched;
    bool is_working;   /* see overlap.h */
    uint32_t *writers; /* see overlap.h; NULL until a kernel writes here */
};

struct allocation *heap_allocate(int device, size_t n_bytes, struct pawl_error *err);
struct allocation *heap_allocate_pinned(int device, size_t n_bytes, struct pawl_error *err);
void heap_free(struct allocation *a);
void heap_free_device(int device);
size_t heap_bytes_in_use(int device);

/* The device allocation that `address` is in or near, or the pinned one that it is in, or NULL. */
struct allocation *heap_find(uint64_t address);

static inline bool heap_holds(const struct allocation *a, uint64_t address, size_t n_bytes) {
    const uint64_t offset = address - a->address;
    return a->data && offset <= a->n_bytes && n_bytes <= a->n_bytes - offset;
}

/* heap_find for a range that must lie in live memory. If it does not, `err` says where it is. */
struct allocation *heap_check(uint64_t address, size_t n_bytes, struct pawl_error *err);

/* Each takes a range that `a` holds. The first two return where its bytes are: heap_read for any
 * use, heap_overwrite for a caller that writes them all. */
char *heap_read(struct allocation *a, uint64_t address, size_t n_bytes);
char *heap_overwrite(struct allocation *a, uint64_t address, size_t n_bytes);
void heap_fill(struct allocation *a, uint64_t address, size_t n_bytes, uint8_t value);

/* Gives `a` its `writers`, unless it has them. */
bool heap_track_writers(struct allocation *a, struct pawl_error *err);

/* `memory` is aligned to 4 bytes. */
void heap_poison(char *memory, size_t n_bytes);

#endif
