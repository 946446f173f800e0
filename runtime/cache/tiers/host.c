#include "runtime/cache/tiers/host.h"

bool host_tier_init(struct host_tier *h, struct host_limits limits, size_t block_bytes,
                    struct pawl_error *err) {
    h->limits = limits;
    const size_t n_with_room = limits.n_kept + limits.n_transit;
    const size_t n_blocks = n_with_room + limits.n_waiting;
    return slab_init(&h->room, n_with_room, block_bytes, err) &&
           slab_init(&h->items, n_blocks, sizeof(struct item), err) &&
           slab_init(&h->blocks, n_blocks, sizeof(struct item_block), err) &&
           index_init(&h->index, n_blocks, err);
}

void host_tier_free(struct host_tier *h) {
    index_free(&h->index);
    slab_free(&h->blocks);
    slab_free(&h->items);
    slab_free(&h->room);
}

struct item *host_new_item(struct host_tier *h, const struct item_id *id, int n_blocks,
                           bool is_listed) {
    struct item *item = slab_take(&h->items);
    *item =
        (struct item){.entry.id = *id, .n_blocks = n_blocks, .n_users = 1, .is_listed = is_listed};
    for (int i = 0; i < n_blocks; i++) {
        struct item_block *b = slab_take(&h->blocks);
        *b = (struct item_block){.next = item->blocks, .item = item};
        item->blocks = b;
    }
    if (is_listed) index_add(&h->index, &item->entry);
    return item;
}

static void discard(struct host_tier *h, struct item *item) {
    if (item->is_listed) index_remove(&h->index, &item->entry);
    for (struct item_block *b = item->blocks, *next; b; b = next) {
        next = b->next;
        if (b->data) slab_give(&h->room, b->data);
        slab_give(&h->blocks, b);
    }
    slab_give(&h->items, item);
}

/* Discards the oldest idle item. False if there is none that is older than `bound`. */
static bool evict(struct host_tier *h, const struct item *bound) {
    if (!h->n_idle_blocks) return false;
    struct item *item = (struct item *)index_newer(&h->index, NULL);
    while (item != bound && item->n_users)
        item = (struct item *)index_newer(&h->index, &item->entry);
    if (item == bound) return false;
    h->n_idle_blocks -= (size_t)item->n_blocks;
    discard(h, item);
    return true;
}

bool host_find_room(struct host_tier *h, struct item *item) {
    if (item->blocks->data) return true;
    while (h->room.n_free < (size_t)item->n_blocks)
        if (!evict(h, item)) return false;
    for (struct item_block *b = item->blocks; b; b = b->next) b->data = slab_take(&h->room);
    return true;
}

void host_hold(struct host_tier *h, struct item *item) {
    if (item->n_users++ == 0) h->n_idle_blocks -= (size_t)item->n_blocks;
}

void host_release(struct host_tier *h, struct item *item) {
    if (--item->n_users > 0) return;
    if (!item->is_listed || !item->is_ready || (size_t)item->n_blocks > h->limits.n_kept) {
        discard(h, item);
        return;
    }
    h->n_idle_blocks += (size_t)item->n_blocks;
    while (h->n_idle_blocks > h->limits.n_kept) evict(h, NULL);
}
