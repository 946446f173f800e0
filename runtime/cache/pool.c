#include "runtime/cache/pool.h"

#include "base/mem.h"

#include <assert.h>

bool pool_init(struct pool *pool, int n_blocks, struct pawl_error *err) {
    *pool = (struct pool){.n_blocks = n_blocks};
    pool->free_blocks = mem_array((size_t)n_blocks, sizeof *pool->free_blocks, err);
    pool->n_holders = mem_array((size_t)n_blocks, sizeof *pool->n_holders, err);
    pool->is_kept = mem_array((size_t)n_blocks, sizeof *pool->is_kept, err);
    if (!pool->free_blocks || !pool->n_holders || !pool->is_kept) return false;
    for (int block = n_blocks - 1; block >= 0; block--) pool->free_blocks[pool->n_free++] = block;
    return true;
}

void pool_free(struct pool *pool) {
    mem_free(pool->free_blocks);
    mem_free(pool->n_holders);
    mem_free(pool->is_kept);
    *pool = (struct pool){0};
}

static bool is_unused(const struct pool *pool, int32_t block) {
    return !pool->n_holders[block] && !pool->is_kept[block];
}

void pool_share(struct pool *pool, int32_t block) { pool->n_held += pool->n_holders[block]++ == 0; }

int32_t pool_take(struct pool *pool) {
    assert(pool->n_free > 0);
    const int32_t block = pool->free_blocks[--pool->n_free];
    pool_share(pool, block);
    return block;
}

void pool_drop(struct pool *pool, int32_t block) {
    pool->n_held -= --pool->n_holders[block] == 0;
    if (is_unused(pool, block)) pool->free_blocks[pool->n_free++] = block;
}

void pool_set_kept(struct pool *pool, int32_t block, bool is_kept) {
    assert(!is_unused(pool, block));
    pool->is_kept[block] = is_kept;
    if (is_unused(pool, block)) pool->free_blocks[pool->n_free++] = block;
}

void pool_release(struct pool *pool, struct block_table *table) {
    while (table->n_blocks) pool_drop(pool, table->blocks[--table->n_blocks]);
}

bool pool_check(const struct pool *pool, const struct block_table tables[], int n_tables,
                struct pawl_error *err) {
    struct {
        int n_listed, n_free;
    } *seen = mem_array((size_t)pool->n_blocks, sizeof *seen, err);
    if (!seen) return false;
    for (int i = 0; i < pool->n_free; i++) seen[pool->free_blocks[i]].n_free++;
    for (int t = 0; t < n_tables; t++)
        for (int i = 0; i < tables[t].n_blocks; i++) seen[tables[t].blocks[i]].n_listed++;
    bool ok = true;
    int n_held = 0;
    for (int block = 0; block < pool->n_blocks && ok; block++) {
        n_held += seen[block].n_listed > 0;
        if (seen[block].n_listed != pool->n_holders[block] ||
            seen[block].n_free != is_unused(pool, block))
            ok = error_set(err, PAWL_FAILED,
                           "block %d has %d holders, is in %d tables, and is free %d times", block,
                           pool->n_holders[block], seen[block].n_listed, seen[block].n_free);
    }
    mem_free(seen);
    return ok && (n_held == pool->n_held ||
                  error_set(err, PAWL_FAILED, "%d blocks are held, not %d", n_held, pool->n_held));
}
