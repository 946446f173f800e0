/* The tiers' life, and the pump that shares the engine's time between loads and copies. */
#include "base/clock.h"
#include "base/util.h"
#include "runtime/cache/tiers/internal.h"

#include <math.h>

static struct host_limits limits_of(const struct setup *s) {
    const size_t block_bytes = s->pool.block_bytes;
    const size_t snapshot = (size_t)s->table.spare_state_at + 1;
    const size_t transit_bytes = min_size(256 << 20, s->info.cache_dir_bytes / 4);
    return (struct host_limits){
        .n_kept = s->info.cache_host_bytes / block_bytes,
        .n_transit = s->cache_dir ? max_size(transit_bytes / block_bytes, 2 * snapshot) : 0,
        /* A page can be queued as itself and with a snapshot. One more item waits to be read. */
        .n_waiting = 2 * (size_t)s->pool.n_blocks + snapshot};
}

static bool start(struct tiers *t, const struct setup *s, struct tiers_wake wake,
                  struct pawl_error *err) {
    t->setup = s;
    t->pool = s->pool;
    t->state_blocks = s->table.spare_state_at;
    ring_init(&t->store.queue);
    ring_init(&t->loads.running);
    t->store.most_blocks = 2 * (size_t)s->pool.n_blocks;
    t->store.of_source = mem_array((size_t)s->pool.n_blocks, sizeof(struct item_block *), err);
    return t->store.of_source && keys_init(&t->keys, s, err) &&
           slab_init(&t->loads.all, (size_t)s->info.max_batch, load_bytes(s), err) &&
           host_tier_init(&t->host, limits_of(s), s->pool.block_bytes, err) &&
           (!s->cache_dir || (t->disk = disk_create(s, wake, err)));
}

bool tiers_create(struct tiers **out, const struct setup *s, struct tiers_wake wake,
                  struct pawl_error *err) {
    *out = NULL;
    if (!s->cache_dir && s->info.cache_host_bytes < s->pool.block_bytes) return true;
    struct tiers *t = mem_zalloc(sizeof *t, err);
    if (t && start(t, s, wake, err))
        *out = t;
    else
        tiers_destroy(t);
    return *out != NULL;
}

void tiers_destroy(struct tiers *t) {
    if (!t) return;
    if (t->disk) {
        do tiers_pump(t, INFINITY);
        while (tiers_collect(t, true) || t->store.n_blocks);
    }
    disk_destroy(t->disk);
    host_tier_free(&t->host);
    slab_free(&t->loads.all);
    keys_free(&t->keys);
    mem_free(t->store.of_source);
    mem_free(t);
}

bool tiers_use(struct tiers *t, const struct item_id *id) {
    struct item *item = host_find(&t->host, id);
    if (item) index_use(&t->host.index, &item->entry);
    return t->disk && ledger_use(&t->disk->ledger, id);
}

void tiers_send_to_disk(struct tiers *t, struct item *item) {
    host_hold(&t->host, item);
    item->is_with_disk = true;
    disk_hand_over(t->disk, item);
}

bool tiers_collect(struct tiers *t, bool waits) {
    bool any = false;
    for (struct item *item; t->disk && (item = disk_take_back(t->disk, waits)); any = true) {
        item->is_with_disk = false;
        if (!item->is_listed) item->is_ready = item->was_read;
        host_release(&t->host, item);
    }
    return any;
}

bool tiers_pump(struct tiers *t, double budget_ms) {
    const double end_ms = clock_ms() + budget_ms;
    for (bool may = true;; may = clock_ms() < end_ms) {
        tiers_collect(t, false);
        if (!loads_advance(t, may) && !store_advance(t, may)) return false;
        if (!may) return true;
    }
}
