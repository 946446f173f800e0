/* From the pool to the tiers: the queue of copies. */
#include "runtime/cache/tiers/internal.h"

static struct item *first_queued(const struct store *s) {
    struct ring *link = ring_after(&s->queue, &s->queue);
    return link ? RING_MEMBER(link, struct item, queue) : NULL;
}

/* `page` is the item's own, or the one that a snapshot ends in. */
static struct item *enqueue(struct tiers *t, const struct item_id *id, const int32_t *page,
                            const int32_t *state) {
    struct store *s = &t->store;
    const int n_blocks = tiers_count_blocks(t, id);
    if (s->n_blocks + (size_t)n_blocks > s->most_blocks) return NULL;
    s->n_blocks += (size_t)n_blocks;
    struct item *item = host_new_item(&t->host, id, n_blocks, true);
    int i = 0;
    for (struct item_block *b = item->blocks; b; b = b->next, i++) {
        b->source = state && i < t->state_blocks ? state[i] : *page;
        b->next_of_source = s->of_source[b->source];
        s->of_source[b->source] = b;
    }
    ring_put_before(&item->queue, &s->queue);
    return item;
}

static void dequeue(struct tiers *t, struct item *item, bool is_copied) {
    struct store *s = &t->store;
    for (struct item_block *b = item->blocks; b; b = b->next) {
        struct item_block **at = &s->of_source[b->source];
        while (*at != b) at = &(*at)->next_of_source;
        *at = b->next_of_source;
    }
    if (item == first_queued(s)) s->next = NULL;
    ring_remove(&item->queue);
    s->n_blocks -= (size_t)item->n_blocks;
    item->is_ready = is_copied;
    if (is_copied && item->is_for_disk) tiers_send_to_disk(t, item);
    host_release(&t->host, item);
}

/* An item is of no use to a tier that has no room for the pages before it as well. */
static void offer(struct tiers *t, const struct item_id *id, const int32_t *pages,
                  const int32_t *state) {
    const int n_blocks = tiers_count_blocks(t, id);
    const int page = id->n_positions / t->pool.page_tokens - !id->is_snapshot;
    const bool is_on_disk = tiers_use(t, id);
    const struct disk *d = t->disk;
    const bool is_for_disk = d && !is_on_disk && !d->has_stopped_writing &&
                             (uint64_t)page * folder_file_bytes(&d->folder, 1) +
                                     folder_file_bytes(&d->folder, n_blocks) <=
                                 d->ledger.limit_bytes;
    const bool is_for_host = (size_t)page + (size_t)n_blocks <= t->host.limits.n_kept;

    struct item *item = host_find(&t->host, id);
    if (!item && (is_for_disk || is_for_host)) item = enqueue(t, id, pages + page, state);
    if (!item || !is_for_disk) return;
    item->is_for_disk = true;
    if (item->is_ready && !item->is_with_disk) tiers_send_to_disk(t, item);
}

void tiers_offer(struct tiers *t, struct cache_text text, const int32_t *pages,
                 const int32_t *snapshot) {
    struct chain *chain = keys_of(&t->keys, text);
    for (int i = 0; i < text.n_positions / t->pool.page_tokens; i++) {
        const struct item_id id = chain_page(chain, i);
        offer(t, &id, pages, NULL);
    }
    if (!snapshot || !t->state_blocks || !text.n_positions) return;
    const struct item_id id = chain_snapshot(chain, text.n_positions);
    offer(t, &id, pages, snapshot);
}

static bool copy(struct tiers *t, const struct item_block *b) {
    return device_read_block(t->setup, b->data, b->source);
}

/* The whole item is copied: the rest of a snapshot is about to go too. */
void tiers_let_go(struct tiers *t, int32_t block) {
    struct store *s = &t->store;
    while (s->of_source[block]) {
        struct item *item = s->of_source[block]->item;
        tiers_collect(t, false);
        bool ok = host_find_room(&t->host, item);
        const struct item_block *b = s->next && s->next->item == item ? s->next : item->blocks;
        for (; ok && b; b = b->next) ok = copy(t, b);
        dequeue(t, item, ok);
    }
}

bool store_advance(struct tiers *t, bool may) {
    struct store *s = &t->store;
    if (t->loads.is_short_of_room && !s->next) return false;
    struct item *item;
    while ((item = first_queued(s)) && !host_find_room(&t->host, item)) {
        if (t->disk) return false; /* room comes back as files are written */
        dequeue(t, item, false);
    }
    if (!item || !may) return item != NULL;

    const struct item_block *b = s->next ? s->next : item->blocks;
    s->next = b->next;
    const bool ok = copy(t, b);
    if (!ok || !s->next) dequeue(t, item, ok);
    return true;
}
