#include "runtime/cache/evict.h"

#include "base/util.h"

#include <assert.h>
#include <math.h>

static const double kind_worth[] = {[SNAPSHOT_SHARED] = 1,
                                    [SNAPSHOT_TURN] = 1,
                                    [SNAPSHOT_PASSED] = 1.0 / 16,
                                    [SNAPSHOT_RING] = 1,
                                    [SNAPSHOT_PARKED] = 64};

static double staleness(const struct tree *t, int n_positions, uint64_t last_used, bool was_hit) {
    const int n_blocks = t->state_blocks + ceil_div(n_positions, t->page_tokens);
    const double worth = sqrt(n_positions) * n_positions / n_blocks * (was_hit ? 2 : 1);
    return (double)(t->now - last_used + 1) / worth;
}

struct victim {
    struct cache_page *page;
    struct snapshot *snapshot;
    double staleness;
};

static bool is_held(const struct tree *t, int32_t block) { return t->pool->n_holders[block] > 0; }

static bool can_go(const struct tree *t, const struct cache_page *page) {
    return page != &t->root && !page->children && !page->snapshots &&
           !is_held(t, tree_block(t, page));
}

static struct victim find_victim(const struct tree *t) {
    struct victim v = {0};
    for (int i = 0; i < t->n_leaves; i++) {
        struct cache_page *p = t->leaves[i];
        if (!can_go(t, p)) continue;
        if (t->state_blocks) return (struct victim){.page = p, .staleness = INFINITY};
        const double stale = staleness(t, p->position + p->n_positions, p->last_used, p->was_hit);
        if (stale > v.staleness) v = (struct victim){.page = p, .staleness = stale};
    }
    for (struct snapshot *s = t->snapshots; s < t->snapshots + t->n_snapshots; s++) {
        if (!s->page || is_held(t, s->blocks[0])) continue;
        const double stale =
            staleness(t, s->position, s->last_used, s->was_hit) / kind_worth[s->kind];
        if (stale > v.staleness) v = (struct victim){.snapshot = s, .staleness = stale};
    }
    return v;
}

static void evict(struct tree *t, struct victim v, int n_blocks) {
    if (v.snapshot) tree_remove_snapshot(t, v.snapshot);
    t->n_snapshot_evictions += v.snapshot != NULL;
    /* The pages before a victim that were last used with it would be the next victims. */
    for (struct cache_page *page = v.page, *parent; page; page = parent) {
        parent = page->parent;
        tree_remove_page(t, page);
        if (t->pool->n_free >= n_blocks || !can_go(t, parent) ||
            parent->last_used != page->last_used)
            return;
    }
}

/* A sequence that has computed a page again holds its own copy, so the tree's may be idle between
 * pages that are not. The sequence will add those that hang on it again. */
static void evict_inner_page(struct tree *t) {
    struct cache_page *page = t->pages;
    while (!page->parent || is_held(t, tree_block(t, page))) page++;
    assert(page < t->pages + t->pool->n_blocks);
    const int n_before = t->n_kept_snapshots;
    tree_remove_page(t, page);
    t->n_snapshot_evictions += (uint64_t)(n_before - t->n_kept_snapshots);
}

void evict_for_blocks(struct tree *t, int n_blocks) {
    assert(n_blocks <= pool_available(t->pool));
    while (t->pool->n_free < n_blocks) {
        const struct victim v = find_victim(t);
        if (v.page || v.snapshot)
            evict(t, v, n_blocks);
        else
            evict_inner_page(t);
    }
}

bool evict_for_snapshot(struct tree *t, int position, enum snapshot_kind kind) {
    if (pool_available(t->pool) < t->state_blocks) return false;
    while (t->pool->n_free < t->state_blocks) {
        const struct victim v = find_victim(t);
        if (v.staleness < staleness(t, position, t->now, false) / kind_worth[kind]) return false;
        evict(t, v, t->state_blocks);
    }
    return true;
}
