/* host.h: the items in the host's memory. It is both the host tier and the way to and from disk.
 *
 * An item lasts while it has users. After that it is idle: it stays if it is listed and ready, for
 * as long as it is among the most recent that fit the tier's limit.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_CACHE_TIERS_HOST_H
#define RUNTIME_CACHE_TIERS_HOST_H

#include "runtime/cache/tiers/item.h"
#include "runtime/cache/tiers/slab.h"

/* All in blocks. */
struct host_limits {
    size_t n_kept;    /* of idle items */
    size_t n_transit; /* further room, for items that have users */
    size_t n_waiting; /* of items that have no room yet; the caller keeps to this */
};

struct host_tier {
    struct host_limits limits;
    size_t n_idle_blocks;
    struct index index;
    struct slab items, blocks, room;
};

/* host_tier_free accepts a zeroed struct, and one that host_tier_init failed on. */
bool host_tier_init(struct host_tier *h, struct host_limits limits, size_t block_bytes,
                    struct pawl_error *err);
void host_tier_free(struct host_tier *h);

/* It has one user, and no room yet. */
struct item *host_new_item(struct host_tier *h, const struct item_id *id, int n_blocks,
                           bool is_listed);

/* Gives all of its blocks their data, or none. Evicts only what is older than the item. */
bool host_find_room(struct host_tier *h, struct item *item);

void host_hold(struct host_tier *h, struct item *item);
void host_release(struct host_tier *h, struct item *item);

static inline struct item *host_find(const struct host_tier *h, const struct item_id *id) {
    return (struct item *)index_find(&h->index, id);
}

#endif
