/* ring.h: a doubly linked list whose links lie within its members. One link is the list itself. */
#ifndef RUNTIME_CACHE_TIERS_RING_H
#define RUNTIME_CACHE_TIERS_RING_H

#include <stddef.h>

struct ring {
    struct ring *before, *after;
};

#define RING_MEMBER(link, type, field) ((type *)((char *)(link)-offsetof(type, field)))

static inline void ring_init(struct ring *r) { r->before = r->after = r; }

/* Before the list's own link is the end of the list. */
static inline void ring_put_before(struct ring *link, struct ring *place) {
    *link = (struct ring){place->before, place};
    link->before->after = place->before = link;
}

static inline void ring_remove(struct ring *link) {
    link->before->after = link->after;
    link->after->before = link->before;
    ring_init(link);
}

/* NULL at the end. The first link is the one after the list's own. */
static inline struct ring *ring_after(const struct ring *list, const struct ring *link) {
    return link->after == list ? NULL : link->after;
}

#endif
