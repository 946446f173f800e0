/* pool.h: which of the pool's blocks are in use. Only indices live here; the back end has the data.
 *
 * KV pages, recurrent states and snapshots draw on the same blocks. A block may be held by any
 * number of tables, and kept by the prefix cache as well. One that is only kept can be had back.
 * The block freed last is taken first, so that a large pool under a light load keeps little memory
 * resident.
 *
 * Invariants, verified by pool_check():
 *   1. A block's count of holders equals the number of tables that list it.
 *   2. A block is on the free list, once, exactly when it is neither held nor kept.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_CACHE_POOL_H
#define RUNTIME_CACHE_POOL_H

#include "base/error.h"

#include <stdint.h>

struct pool {
    int32_t *free_blocks, *n_holders;
    bool *is_kept;
    int n_blocks, n_free, n_held;
};

/* Its owner provides the array, with room for the most that it will ever hold. */
struct block_table {
    int32_t *blocks;
    int n_blocks;
};

bool pool_init(struct pool *pool, int n_blocks, struct pawl_error *err);
void pool_free(struct pool *pool);

/* The blocks that are free, or would be if the cache let go of everything. */
static inline int pool_available(const struct pool *pool) { return pool->n_blocks - pool->n_held; }

/* Holds a free block, of which there must be one. */
int32_t pool_take(struct pool *pool);

/* Holds a block that is in use; gives one up. */
void pool_share(struct pool *pool, int32_t block);
void pool_drop(struct pool *pool, int32_t block);

/* Only a block that is held can start to be kept. */
void pool_set_kept(struct pool *pool, int32_t block, bool is_kept);

void pool_release(struct pool *pool, struct block_table *table);

bool pool_check(const struct pool *pool, const struct block_table tables[], int n_tables,
                struct pawl_error *err);

#endif
