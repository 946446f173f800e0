/* cache.h: the pool and the prefix cache, as requests use them: restoring a prefix, taking
 * snapshots on the way, and leaving what was computed for others.
 *
 * A request that is preempted or rewound goes the same way: it leaves all that it has, and is
 * restored like a newcomer. Without a prefix cache that still holds, under a salt of its own.
 *
 * Threads: the engine thread only. Nothing here may be called while a pass is being built, apart
 * from cache_add_stores. */
#ifndef RUNTIME_CACHE_CACHE_H
#define RUNTIME_CACHE_CACHE_H

#include "runtime/cache/tiers.h"
#include "runtime/pass.h"

struct cache {
    const struct setup *setup;
    struct pass *pass;
    struct pool pool;
    struct tree tree;
    struct tiers *tiers; /* or NULL */
    int snapshot_interval;
    uint64_t n_requests;
    int32_t *pages, *state; /* room to list one sequence's */
};

/* cache_free accepts a zeroed struct. `c` must not move. */
bool cache_init(struct cache *c, struct pass *pass, struct tiers_wake wake, struct pawl_error *err);
void cache_free(struct cache *c);

/* ---- restore.c ---- */

/* The most positions that a request could take from the cache. */
int cache_most_usable(const struct pawl_request *r);

/* Brings a waiting request's r->cache.offer up to date. The lower tiers are asked only once. */
void cache_look(struct cache *c, struct pawl_request *r);

/* Of the pages that it would then share, how many are already held, and so cost nothing. */
int cache_shared_blocks(const struct cache *c, const struct pawl_request *r);

/* Gives a waiting request a table of n_blocks, restored as far as can be. Returns false, with
 * nothing changed, if blocks are short. It cannot run while r->cache.load is set. */
bool cache_admit(struct cache *c, struct pawl_request *r, int n_blocks);

/* If the request's load has ended, takes what it brought. Returns false if it failed: the request
 * must then be released, and admitted again. */
bool cache_check_load(struct cache *c, struct pawl_request *r);

/* ---- cache.c ---- */

/* Grows a table to n_blocks. Returns false, with nothing changed, if blocks are short. */
bool cache_reserve(struct cache *c, struct block_table *table, int n_blocks);

/* Has the pass store a snapshot at each mark that the sequence's first n_rows reach. Returns
 * whether cache_publish will keep those rows, which then need a sample to show that they are
 * finite. */
bool cache_add_stores(struct cache *c, struct pawl_request *r, struct batch_seq *seq, int n_rows);

/* After a step for which that was true: hands the snapshots, and the pages so far, to the cache. */
void cache_publish(struct cache *c, struct pawl_request *r);

/* Takes all of a request's blocks, and keeps what it has computed. Unless it has stopped, it is
 * going to be admitted again. */
void cache_release(struct cache *c, struct pawl_request *r);

static inline struct cache_text cache_text_of(const struct pawl_request *r, int n_positions) {
    return (struct cache_text){r->cache.salt, r->tokens, n_positions};
}

static inline int32_t *cache_pages_of(const struct pawl_request *r) {
    return r->table.blocks + r->setup->table.pages_at;
}

/* Copies blocks on the device, one for one. */
void cache_copy(struct cache *c, const int32_t *to, const int32_t *from, int n_blocks);

/* A snapshot whose blocks are held, but not filled; NULL if it is not worth what it would evict. */
struct snapshot *cache_new_snapshot(struct cache *c, const struct pawl_request *r,
                                    struct mark mark);

#endif
