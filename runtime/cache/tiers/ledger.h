/* ledger.h: which files the folder has, and which go next when it is over its limit.
 *
 * A file's time of modification is its time of last use. That carries the order of eviction to
 * later runs, and to other processes that share the folder.
 *
 * Threads: the engine thread asks, the file thread changes. The lock is held for one entry at a
 * time, and never across a system call. */
#ifndef RUNTIME_CACHE_TIERS_LEDGER_H
#define RUNTIME_CACHE_TIERS_LEDGER_H

#include "runtime/cache/tiers/folder.h"

#include <pthread.h>

struct ledger {
    struct folder *folder;
    uint64_t limit_bytes, n_bytes;
    int64_t changed_ns; /* the folder's, when it was last listed */
    unsigned n_listings;

    pthread_mutex_t lock; /* for the rest */
    struct index index;
    bool has_new_uses;
};

/* Lists the folder. ledger_free accepts a zeroed struct, and one that this failed on. */
bool ledger_init(struct ledger *l, struct folder *folder, uint64_t limit_bytes,
                 struct pawl_error *err);
void ledger_free(struct ledger *l);

/* ---- For any thread. The first two return whether there is such a file. ---- */

bool ledger_has(struct ledger *l, const struct item_id *id);
bool ledger_use(struct ledger *l, const struct item_id *id);
int ledger_last_snapshot(struct ledger *l, struct item_key parent, int most);

/* ---- For the file thread ---- */

/* Evicts to make room, and writes. Returns 0 or an errno. */
int ledger_write(struct ledger *l, const struct item *item);

/* After a failure the ledger no longer has the file. */
bool ledger_read(struct ledger *l, const struct item *item);

/* Takes in what other processes have done, and records the latest uses in the files. */
void ledger_sync(struct ledger *l);

#endif
