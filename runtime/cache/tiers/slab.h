/* slab.h: up to a fixed number of equal objects, with no allocation after the start. The one given
 * back last is taken first, so no more memory is resident than was once in use. */
#ifndef RUNTIME_CACHE_TIERS_SLAB_H
#define RUNTIME_CACHE_TIERS_SLAB_H

#include "base/mem.h"

#include <assert.h>
#include <string.h>

struct slab {
    char *base;
    size_t object_bytes, capacity;
    size_t n_free, n_touched;
    void *returned; /* each starts with the address of the next */
};

static inline bool slab_init(struct slab *s, size_t capacity, size_t object_bytes,
                             struct pawl_error *err) {
    *s = (struct slab){mem_map_huge(capacity * object_bytes, err), object_bytes, capacity,
                       .n_free = capacity};
    return s->base != NULL;
}

static inline void slab_free(struct slab *s) { mem_unmap(s->base, s->capacity * s->object_bytes); }

static inline void *slab_take(struct slab *s) {
    assert(s->n_free > 0);
    s->n_free--;
    void *object = s->returned;
    if (!object) return s->base + s->n_touched++ * s->object_bytes;
    memcpy(&s->returned, object, sizeof s->returned);
    return object;
}

static inline void slab_give(struct slab *s, void *object) {
    memcpy(object, &s->returned, sizeof s->returned);
    s->returned = object;
    s->n_free++;
}

#endif
