/* disk.h: the file thread, which takes items to and from the folder, reads first.
 *
 * Threads: the engine thread calls these. Only disk_destroy and a waiting disk_take_back block. */
#ifndef RUNTIME_CACHE_TIERS_DISK_H
#define RUNTIME_CACHE_TIERS_DISK_H

#include "runtime/cache/tiers.h"
#include "runtime/cache/tiers/ledger.h"

#include <stdatomic.h>

struct disk {
    struct folder folder;
    struct ledger ledger;
    struct tiers_wake wake;
    atomic_bool has_stopped_writing;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t has_work, has_done;
    struct ring reads, writes, done;
    int n_jobs; /* handed over, and not yet taken back */
    bool is_closing;
};

struct disk *disk_create(const struct setup *s, struct tiers_wake wake, struct pawl_error *err);

/* Finishes the writes first. */
void disk_destroy(struct disk *d);

/* Writes the item if it is listed, and otherwise reads it and sets was_read. */
void disk_hand_over(struct disk *d, struct item *item);

/* An item that the thread is done with, or NULL. If it `waits`, NULL means that it has none. */
struct item *disk_take_back(struct disk *d, bool waits);

#endif
