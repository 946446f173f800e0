/* internal.h: what tiers.c, store.c and load.c share. The engine thread only. */
#ifndef RUNTIME_CACHE_TIERS_INTERNAL_H
#define RUNTIME_CACHE_TIERS_INTERNAL_H

#include "runtime/cache/tiers/disk.h"
#include "runtime/cache/tiers/host.h"
#include "runtime/cache/tiers/keys.h"
#include "runtime/ranks/device.h"

/* The items that wait to be copied from the pool. Only the first can be partly copied. */
struct store {
    struct ring queue;
    size_t n_blocks, most_blocks;
    struct item_block *next;       /* of the first item; NULL if it has not been started */
    struct item_block **of_source; /* for each of the pool's blocks */
};

struct loads {
    struct ring running; /* oldest first */
    struct slab all;
    bool is_short_of_room;
};

struct tiers {
    const struct setup *setup;
    struct pool_shape pool;
    int state_blocks;
    struct keys keys;
    struct host_tier host;
    struct disk *disk;    /* or NULL */
    size_t n_read_blocks; /* of the items that running loads have asked the disk for */
    struct store store;
    struct loads loads;
};

static inline int tiers_count_blocks(const struct tiers *t, const struct item_id *id) {
    return id->is_snapshot ? t->state_blocks + (id->n_positions % t->pool.page_tokens != 0) : 1;
}

/* Counts the item as just used, wherever it is. Returns whether the disk has it. */
bool tiers_use(struct tiers *t, const struct item_id *id);

/* Hands an item to the file thread, and takes back those that it is done with. If it `waits`, that
 * is all of them. Returns whether there were any. */
void tiers_send_to_disk(struct tiers *t, struct item *item);
bool tiers_collect(struct tiers *t, bool waits);

/* Each returns whether a block can move, and moves it if it `may`. */
bool store_advance(struct tiers *t, bool may);
bool loads_advance(struct tiers *t, bool may);

/* Of a load of the longest text. */
size_t load_bytes(const struct setup *s);

#endif
