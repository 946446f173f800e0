/* Keeping what requests compute. */
#include "runtime/cache/cache.h"

#include "base/mem.h"
#include "runtime/cache/evict.h"
#include "runtime/draft/network.h"
#include "runtime/ranks/device.h"

enum { LEAST_SNAPSHOT_INTERVAL = 1024 };

static void let_go(void *tiers, int32_t block) { tiers_let_go(tiers, block); }

bool cache_init(struct cache *c, struct pass *pass, struct tiers_wake wake,
                struct pawl_error *err) {
    const struct setup *s = c->setup = pass->setup;
    const int page_tokens = s->pool.page_tokens, state_blocks = s->table.spare_state_at;
    c->pass = pass;
    /* Regular snapshots take at most half as much memory as the pages between them. */
    c->snapshot_interval = max_int(LEAST_SNAPSHOT_INTERVAL, 2 * state_blocks * page_tokens);
    c->pages = mem_array((size_t)ceil_div(s->info.context, page_tokens), sizeof *c->pages, err);
    c->state = mem_array((size_t)state_blocks + 1, sizeof *c->state, err);
    if (!c->pages || !c->state || !pool_init(&c->pool, s->pool.n_blocks, err) ||
        !tree_init(&c->tree, &c->pool, page_tokens, state_blocks, err) ||
        !tiers_create(&c->tiers, s, wake, err))
        return false;
    c->tree.let_go = c->tiers ? let_go : NULL;
    c->tree.user = c->tiers;
    return true;
}

void cache_free(struct cache *c) {
    tiers_destroy(c->tiers);
    tree_free(&c->tree);
    pool_free(&c->pool);
    mem_free(c->pages);
    mem_free(c->state);
}

bool cache_reserve(struct cache *c, struct block_table *table, int n_blocks) {
    if (n_blocks - table->n_blocks > pool_available(&c->pool)) return false;
    evict_for_blocks(&c->tree, n_blocks - table->n_blocks);
    while (table->n_blocks < n_blocks) table->blocks[table->n_blocks++] = pool_take(&c->pool);
    return true;
}

void cache_copy(struct cache *c, const int32_t *to, const int32_t *from, int n_blocks) {
    device_copy_blocks(c->setup, to, from, n_blocks);
}

/* ---- Snapshots on the way ---- */

struct snapshot *cache_new_snapshot(struct cache *c, const struct pawl_request *r,
                                    struct mark mark) {
    if (!evict_for_snapshot(&c->tree, mark.position, mark.kind)) return NULL;
    struct snapshot *s = tree_new_snapshot(&c->tree, mark.position, mark.kind, r->cache.id);
    for (int i = 0; i < c->tree.state_blocks; i++) s->blocks[i] = pool_take(&c->pool);
    return s;
}

/* The tree's snapshots of one kind that the request owns: how many, and the first taken. */
static int find_own(struct cache *c, const struct pawl_request *r, enum snapshot_kind kind,
                    struct snapshot **oldest) {
    int n = 0;
    for (struct snapshot *s = c->tree.snapshots; s < c->tree.snapshots + c->tree.n_snapshots; s++)
        if (s->page && s->kind == kind && s->owner == r->cache.id)
            if (!n++ || s->serial < (*oldest)->serial) *oldest = s;
    return n;
}

static void keep_at_most(struct cache *c, const struct pawl_request *r, enum snapshot_kind kind,
                         int n) {
    struct snapshot *oldest = NULL;
    while (find_own(c, r, kind, &oldest) > n) tree_remove_snapshot(&c->tree, oldest);
}

static void add_store(struct cache *c, struct pawl_request *r, struct batch_seq *seq,
                      struct mark mark) {
    struct snapshot *s = cache_new_snapshot(c, r, mark), **end = &r->cache.taken;
    if (!s) return;
    while (*end) end = &(*end)->next;
    *end = s;
    pass_add_store(c->pass, seq, mark.position - seq->position, s->blocks,
                   c->setup->table.drafter_state_at);
}

/* Drafts may carry a reply past the very position, so it is the first step after that. */
static bool is_ring_due(const struct pawl_request *r, const struct batch_seq *seq) {
    const int n_reply = r->stats.n_reply_tokens, interval = r->cache.ring_interval;
    return r->cache.n_ring_snapshots &&
           n_reply / interval != (n_reply - 1 - seq->n_fold) / interval;
}

bool cache_add_stores(struct cache *c, struct pawl_request *r, struct batch_seq *seq, int n_rows) {
    const int end = seq->position + n_rows;
    const bool is_prompt = seq->position < r->stats.n_prompt_tokens - 1;
    if (r->cache.is_tainted) return false;
    if (is_prompt && c->setup->info.has_prefix_cache) {
        struct mark m = {.position = seq->position};
        while (c->tree.state_blocks &&
               (m = marks_next(&r->cache.marks, m.position, c->snapshot_interval)).position <=
                   end &&
               m.position < r->stats.n_prompt_tokens)
            add_store(c, r, seq, m);
        return true;
    }
    if (!c->tree.state_blocks || end != r->n_tokens || !is_ring_due(r, seq)) return false;
    keep_at_most(c, r, SNAPSHOT_RING, r->cache.n_ring_snapshots - 1);
    add_store(c, r, seq, (struct mark){end, SNAPSHOT_RING});
    return r->cache.taken != NULL;
}

/* ---- Publishing ---- */

/* Takes over `s`, which may be NULL. A lower tier gets the tree's blocks, since those are the ones
 * that it will hear about. */
static void publish(struct cache *c, struct pawl_request *r, int n_positions, struct snapshot *s) {
    const struct cache_text text = cache_text_of(r, n_positions);
    const bool is_private = !c->setup->info.has_prefix_cache || (s && s->kind == SNAPSHOT_RING);
    r->cache.owns_entries |= is_private || (s && s->kind == SNAPSHOT_PARKED);
    struct cache_page *page = tree_add_pages(&c->tree, text, cache_pages_of(r));
    if (s) s = tree_add_snapshot(&c->tree, page, s);
    if (!c->tiers || is_private) return;
    for (; page != &c->tree.root; page = page->parent)
        c->pages[page->position / c->tree.page_tokens] = tree_block(&c->tree, page);
    tiers_offer(c->tiers, text, c->pages, s ? s->blocks : NULL);
}

void cache_publish(struct cache *c, struct pawl_request *r) {
    const struct sequence_table *table = &c->setup->table;
    const int at = table->drafter_state_at;
    int n_published = 0;
    for (struct snapshot *s; (s = r->cache.taken);) {
        r->cache.taken = s->next;
        if (r->cache.is_tainted) {
            tree_discard_snapshot(&c->tree, s);
            continue;
        }
        network_settle(c->pass, r, n_published = s->position);
        cache_copy(c, s->blocks + at, r->table.blocks + at, table->spare_state_at - at);
        publish(c, r, n_published, s);
    }
    const int n_positions = min_int(r->n_computed, r->stats.n_prompt_tokens - 1);
    if (r->cache.is_tainted || n_positions <= n_published) return;
    network_settle(c->pass, r, n_positions);
    publish(c, r, n_positions, NULL);
}

/* ---- Releasing ---- */

/* Brings the state up to r->n_computed. No weights are read. */
static void fold(struct cache *c, const struct pawl_request *r) {
    struct pawl_error reported_by_the_step;
    if (!r->n_unfolded || !c->setup->model->n_recurrent_layers) return;
    pass_begin(c->pass);
    pass_add_seq(c->pass, r, NULL, r->n_computed, 0)->n_fold = r->n_unfolded;
    pass_run(c->pass, model_fold, c->setup->model, &reported_by_the_step);
}

/* The request's own state becomes the snapshot, with no copy. */
static void leave_all(struct cache *c, struct pawl_request *r) {
    struct snapshot *s = NULL;
    network_settle(c->pass, r, r->n_computed);
    if (c->tree.state_blocks) {
        fold(c, r);
        if (r->cache.owns_entries) keep_at_most(c, r, SNAPSHOT_PARKED, 0); /* left by a rewind */
        const enum snapshot_kind kind = r->stats.stop ? SNAPSHOT_TURN : SNAPSHOT_PARKED;
        s = tree_new_snapshot(&c->tree, r->n_computed, kind, r->cache.id);
        for (int i = 0; i < c->tree.state_blocks; i++)
            pool_share(&c->pool, s->blocks[i] = r->table.blocks[i]);
    }
    publish(c, r, r->n_computed, s);
}

static void drop_own_entries(struct cache *c, const struct pawl_request *r) {
    keep_at_most(c, r, SNAPSHOT_RING, 0);
    for (struct snapshot *s = NULL; find_own(c, r, SNAPSHOT_PARKED, &s);) s->kind = SNAPSHOT_TURN;
    if (c->setup->info.has_prefix_cache) return;
    for (struct cache_page *page = c->tree.root.children, *next; page; page = next) {
        next = page->sibling;
        if (cache_salts_equal(page->salt, r->cache.salt)) tree_remove_page(&c->tree, page);
    }
}

void cache_release(struct cache *c, struct pawl_request *r) {
    if (r->cache.load) tiers_load_end(c->tiers, r->cache.load);
    r->cache.load = NULL;
    r->cache.is_tainted |= r->stats.stop == PAWL_STOP_ERROR;
    if (r->cache.taken) cache_publish(c, r); /* only to discard them: the step has failed */

    const bool is_wanted =
        r->stats.stop ? c->setup->info.has_prefix_cache && r->n_computed >= MARKS_LEAST_GAIN
                      : r->n_computed > 0;
    if (is_wanted && !r->cache.is_tainted) leave_all(c, r);
    pool_release(&c->pool, &r->table);
    r->n_computed = r->n_unfolded = 0;
    r->cache.offer_version = 0;
    if (r->stats.stop && r->cache.owns_entries) drop_own_entries(c, r);
}
