#include "runtime/cache/pool.h"

#include "base/mem.h"

bool pool_init(struct pool *pool, int n_blocks, struct pawl_error *err) {
    *pool = (struct pool){.n_blocks = n_blocks};
    pool->free_blocks = mem_array((size_t)n_blocks, sizeof *pool->free_blocks, err);
    if (!pool->free_blocks) return false;
    for (int block = n_blocks - 1; block >= 0; block--) pool->free_blocks[pool->n_free++] = block;
    return true;
}

void pool_free(struct pool *pool) {
    mem_free(pool->free_blocks);
    *pool = (struct pool){0};
}

bool pool_reserve(struct pool *pool, struct block_table *table, int n_blocks) {
    if (n_blocks - table->n_blocks > pool->n_free) return false;
    while (table->n_blocks < n_blocks)
        table->blocks[table->n_blocks++] = pool->free_blocks[--pool->n_free];
    return true;
}

void pool_release(struct pool *pool, struct block_table *table) {
    while (table->n_blocks) pool->free_blocks[pool->n_free++] = table->blocks[--table->n_blocks];
}

bool pool_check(const struct pool *pool, const struct block_table tables[], int n_tables,
                struct pawl_error *err) {
    int *n_listed = mem_array((size_t)pool->n_blocks, sizeof *n_listed, err);
    if (!n_listed) return false;
    for (int i = 0; i < pool->n_free; i++) n_listed[pool->free_blocks[i]]++;
    for (int t = 0; t < n_tables; t++)
        for (int i = 0; i < tables[t].n_blocks; i++) n_listed[tables[t].blocks[i]]++;
    bool ok = true;
    for (int block = 0; block < pool->n_blocks && ok; block++)
        if (n_listed[block] != 1)
            ok = error_set(err, PAWL_FAILED, "block %d is listed %d times", block, n_listed[block]);
    mem_free(n_listed);
    return ok;
}
