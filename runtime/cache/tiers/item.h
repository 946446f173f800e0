/* item.h: a page or a snapshot in the host's memory, or on its way there. */
#ifndef RUNTIME_CACHE_TIERS_ITEM_H
#define RUNTIME_CACHE_TIERS_ITEM_H

#include "runtime/cache/tiers/index.h"

struct item_block {
    struct item_block *next;
    void *data; /* NULL until the item has room */

    /* While the item waits to be copied from the pool: */
    struct item *item;
    int32_t source;
    struct item_block *next_of_source;
};

/* While it has an item, the file thread reads `entry.id` and the blocks, and writes the last group
 * of members. All else is the engine thread's. */
struct item {
    struct index_entry entry;
    struct item_block *blocks; /* a snapshot's state, and then its page if it has one */
    int n_blocks;
    int n_users;    /* the queue of copies, the file thread and loads */
    bool is_listed; /* in the host's index; one that is read for a load is not */
    bool is_ready;  /* the blocks have their content */
    bool is_for_disk, is_with_disk;
    struct ring queue;

    struct ring job;
    bool was_read;
};

#endif
