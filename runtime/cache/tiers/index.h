/* index.h: what one tier holds, by name and by recency.
 *
 * An entry that is used goes just behind the page before it, or to the front if that is not here.
 * So a text that is used from its start comes to the front with its end hindmost, and is evicted
 * from its end.
 *
 * Threads: one at a time. */
#ifndef RUNTIME_CACHE_TIERS_INDEX_H
#define RUNTIME_CACHE_TIERS_INDEX_H

#include "base/error.h"
#include "runtime/cache/tiers/ring.h"

#include <stdint.h>

struct item_key {
    uint64_t words[2];
};

/* A whole page, or a snapshot together with the part of a page that leads up to it. */
struct item_id {
    struct item_key key, parent; /* the parent is the last whole page before it */
    int n_positions;             /* from the start of the text to its end */
    bool is_snapshot;
};

/* The first member of a tier's own record. */
struct index_entry {
    struct item_id id;
    struct index_entry *next_in_bucket;
    struct ring recency;
};

struct index {
    struct index_entry **buckets;
    size_t n_buckets;
    struct ring recency; /* oldest first */
};

/* It holds any number, and is quick up to about n_expected. It must not move. */
bool index_init(struct index *x, size_t n_expected, struct pawl_error *err);
void index_free(struct index *x);

/* Adding counts as a use. */
void index_add(struct index *x, struct index_entry *e);
void index_use(struct index *x, struct index_entry *e);
void index_remove(struct index *x, struct index_entry *e);

struct index_entry *index_find(const struct index *x, const struct item_id *id);

/* The largest n_positions, up to `most`, of the snapshots that have this parent; or 0. */
int index_last_snapshot(const struct index *x, struct item_key parent, int most);

/* The entry that is next newer than `e`, or the oldest if `e` is NULL. NULL if there is none. */
struct index_entry *index_newer(const struct index *x, const struct index_entry *e);

#endif
