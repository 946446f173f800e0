/* pool.h: which of the pool's blocks are in use. Only indices live here; the back end has the data.
 *
 * KV pages and recurrent states draw on the same blocks. The block freed last is taken first, so
 * that a large pool under a light load keeps little memory resident.
 *
 * Invariant, verified by pool_check(): each block is either free or in exactly one table, once.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_CACHE_POOL_H
#define RUNTIME_CACHE_POOL_H

#include "base/error.h"

#include <stdint.h>

struct pool {
    int32_t *free_blocks;
    int n_free, n_blocks;
};

/* Its owner provides the array, with room for the most that it will ever hold. */
struct block_table {
    int32_t *blocks;
    int n_blocks;
};

bool pool_init(struct pool *pool, int n_blocks, struct pawl_error *err);
void pool_free(struct pool *pool);

/* Grows `table` to n_blocks. Returns false, with nothing changed, if blocks are short. */
bool pool_reserve(struct pool *pool, struct block_table *table, int n_blocks);
void pool_release(struct pool *pool, struct block_table *table);

bool pool_check(const struct pool *pool, const struct block_table tables[], int n_tables,
                struct pawl_error *err);

#endif
