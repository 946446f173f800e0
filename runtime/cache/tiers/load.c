/* From the tiers to the pool: finding a text, and loading it. */
#include "base/util.h"
#include "runtime/cache/tiers/internal.h"

static struct item *find_ready(const struct tiers *t, const struct item_id *id) {
    struct item *item = host_find(&t->host, id);
    return item && item->is_ready ? item : NULL;
}

/* Without a host tier, what is in the host's memory is on its way to disk. */
static enum cache_tier locate(struct tiers *t, const struct item_id *id) {
    if (find_ready(t, id)) return t->host.limits.n_kept ? TIER_HOST : TIER_DISK;
    return t->disk && ledger_has(&t->disk->ledger, id) ? TIER_DISK : TIER_NONE;
}

/* The last snapshot that has exactly n_pages whole pages before it. */
static enum cache_tier find_snapshot(struct tiers *t, struct chain *chain, int n_pages,
                                     int *n_positions) {
    const struct item_key parent = chain_key(chain, n_pages);
    const int start = n_pages * t->pool.page_tokens;
    for (int most = min_int(start + t->pool.page_tokens - 1, chain->text.n_positions);;) {
        int n = index_last_snapshot(&t->host.index, parent, most);
        if (t->disk) n = max_int(n, ledger_last_snapshot(&t->disk->ledger, parent, most));
        if (!n || n < start) return TIER_NONE;
        const struct item_id id = chain_snapshot(chain, n);
        const enum cache_tier tier = locate(t, &id);
        if (tier != TIER_NONE) {
            *n_positions = n;
            return tier;
        }
        most = n - 1;
    }
}

struct tiers_match tiers_match(struct tiers *t, struct cache_text text, int n_held_pages) {
    struct chain *chain = keys_of(&t->keys, text);
    const int page_tokens = t->pool.page_tokens, n_whole = text.n_positions / page_tokens;
    int n_pages = min_int(n_held_pages, n_whole), first_on_disk = n_whole;
    for (; n_pages < n_whole; n_pages++) {
        const struct item_id id = chain_page(chain, n_pages);
        const enum cache_tier tier = locate(t, &id);
        if (tier == TIER_NONE) break;
        if (tier == TIER_DISK) first_on_disk = min_int(first_on_disk, n_pages);
    }

    struct tiers_match m = {.n_matched = n_pages * page_tokens};
    if (t->state_blocks) {
        for (int n = n_pages; n >= 0 && m.tier == TIER_NONE; n--)
            m.tier = find_snapshot(t, chain, n, &m.n_restorable);
    } else if (n_pages > n_held_pages) {
        m.tier = TIER_HOST;
        m.n_restorable = m.n_matched;
    }
    if (m.n_restorable / page_tokens > first_on_disk) m.tier = TIER_DISK;
    return m;
}

/* The parts that were in the host's memory come first, and the rest get their items in order. So
 * whatever room a load holds, it can give back without waiting for more. */
struct tiers_load {
    struct ring link;
    enum load_state state;
    const int32_t *pages, *state_blocks;
    int n_held_pages;
    int n_parts, n_asked, n_moved; /* those from n_moved to n_asked hold an item */
    int n_moved_blocks;            /* of the first of those */
    const struct item_block *last_moved;
    struct part {
        struct item_id id;
        struct item *item;
    } parts[];
};

size_t load_bytes(const struct setup *s) {
    const size_t n_parts = (size_t)(s->info.context / s->pool.page_tokens) + 1;
    return sizeof(struct tiers_load) + n_parts * sizeof(struct part);
}

static void add_part(struct tiers *t, struct tiers_load *load, const struct item_id *id) {
    struct part part = {*id, find_ready(t, id)};
    load->parts[load->n_parts++] = part;
    if (!part.item) return;
    host_hold(&t->host, part.item);
    load->parts[load->n_parts - 1] = load->parts[load->n_asked];
    load->parts[load->n_asked++] = part;
}

static void finish_part(struct tiers *t, struct tiers_load *load) {
    struct item *item = load->parts[load->n_moved++].item;
    if (!item->is_listed) t->n_read_blocks -= (size_t)item->n_blocks;
    host_release(&t->host, item);
    load->n_moved_blocks = 0;
}

static void stop(struct tiers *t, struct tiers_load *load, enum load_state state) {
    while (load->n_moved < load->n_asked) finish_part(t, load);
    ring_remove(&load->link);
    load->state = state;
}

static struct tiers_load *load_after(const struct tiers *t, const struct tiers_load *load) {
    const struct ring *running = &t->loads.running;
    struct ring *link = ring_after(running, load ? &load->link : running);
    return link ? RING_MEMBER(link, struct tiers_load, link) : NULL;
}

static bool ask_disk(struct tiers *t, struct part *part) {
    const int n_blocks = tiers_count_blocks(t, &part->id);
    if (t->n_read_blocks + (size_t)n_blocks > t->host.limits.n_transit) return false;
    struct item *item = host_new_item(&t->host, &part->id, n_blocks, false);
    if (!host_find_room(&t->host, item)) {
        host_release(&t->host, item);
        return false;
    }
    t->n_read_blocks += (size_t)n_blocks;
    tiers_send_to_disk(t, item);
    part->item = item;
    return true;
}

/* Reads as far ahead as there is room, for the oldest load first. */
static void read_ahead(struct tiers *t) {
    t->loads.is_short_of_room = true;
    for (struct tiers_load *load = load_after(t, NULL); load; load = load_after(t, load))
        for (; load->n_asked < load->n_parts; load->n_asked++)
            if (!ask_disk(t, &load->parts[load->n_asked])) return;
    t->loads.is_short_of_room = false;
}

struct tiers_load *tiers_load_start(struct tiers *t, struct cache_text text, int n_held_pages,
                                    const int32_t *pages, const int32_t *state) {
    struct tiers_load *load = slab_take(&t->loads.all);
    *load = (struct tiers_load){
        .state = LOAD_RUNNING, .pages = pages, .state_blocks = state, .n_held_pages = n_held_pages};
    ring_put_before(&load->link, &t->loads.running);

    struct chain *chain = keys_of(&t->keys, text);
    const int n_pages = text.n_positions / t->pool.page_tokens;
    for (int i = 0; i < n_pages + (t->state_blocks > 0); i++) {
        const struct item_id id =
            i < n_pages ? chain_page(chain, i) : chain_snapshot(chain, text.n_positions);
        tiers_use(t, &id);
        if (id.is_snapshot || i >= n_held_pages) add_part(t, load, &id);
    }
    if (!load->n_parts)
        stop(t, load, LOAD_DONE);
    else if (!t->disk && load->n_asked < load->n_parts)
        stop(t, load, LOAD_FAILED);
    read_ahead(t);
    return load;
}

enum load_state tiers_load_state(const struct tiers_load *load) { return load->state; }

void tiers_load_end(struct tiers *t, struct tiers_load *load) {
    stop(t, load, load->state);
    slab_give(&t->loads.all, load);
}

static void move_block(struct tiers *t, struct tiers_load *load, const struct item *item) {
    const int i = load->n_moved_blocks++;
    const struct item_block *b = load->last_moved = i ? load->last_moved->next : item->blocks;
    const struct item_id *id = &item->entry.id;
    const bool is_state = id->is_snapshot && i < t->state_blocks;
    const int page = (id->n_positions - 1) / t->pool.page_tokens;
    if (is_state || page >= load->n_held_pages)
        device_write_block(t->setup, is_state ? load->state_blocks[i] : load->pages[page], b->data);
    if (!b->next) finish_part(t, load);
    if (load->n_moved == load->n_parts) stop(t, load, LOAD_DONE);
}

static bool awaits_disk(const struct tiers_load *load) {
    for (int i = load->n_moved; i < load->n_asked; i++)
        if (!load->parts[i].item->is_ready && load->parts[i].item->is_with_disk) return true;
    return false;
}

bool loads_advance(struct tiers *t, bool may) {
    read_ahead(t);
    for (struct tiers_load *load = load_after(t, NULL); load; load = load_after(t, load)) {
        if (load->n_moved == load->n_asked) continue;
        const struct item *item = load->parts[load->n_moved].item;
        /* A load fails only when its other files are read too. Until then damaged ones count as
         * stored, and what is computed in their place would not be written. */
        if (!item->is_ready && awaits_disk(load)) continue;
        if (may && item->is_ready)
            move_block(t, load, item);
        else if (may)
            stop(t, load, LOAD_FAILED);
        return true;
    }
    return false;
}
