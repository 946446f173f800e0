#include "runtime/cache/tiers/index.h"

#include "base/mem.h"
#include "base/util.h"

bool index_init(struct index *x, size_t n_expected, struct pawl_error *err) {
    ring_init(&x->recency);
    x->n_buckets = min_size(max_size(n_expected, 1 << 10), 1 << 18);
    return (x->buckets = mem_array(x->n_buckets, sizeof(struct index_entry *), err)) != NULL;
}

void index_free(struct index *x) { mem_free(x->buckets); }

static bool same_key(struct item_key a, struct item_key b) {
    return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

static struct index_entry **bucket_at(const struct index *x, struct item_key key) {
    return &x->buckets[key.words[0] % x->n_buckets];
}

/* A snapshot lies with its parent, where it can be found before its length is known. */
static struct index_entry **bucket_of(const struct index *x, const struct item_id *id) {
    return bucket_at(x, id->is_snapshot ? id->parent : id->key);
}

void index_use(struct index *x, struct index_entry *e) {
    struct index_entry *p = *bucket_at(x, e->id.parent);
    while (p && (p == e || !same_key(p->id.key, e->id.parent))) p = p->next_in_bucket;
    ring_remove(&e->recency);
    ring_put_before(&e->recency, p ? &p->recency : &x->recency);
}

void index_add(struct index *x, struct index_entry *e) {
    struct index_entry **bucket = bucket_of(x, &e->id);
    e->next_in_bucket = *bucket;
    *bucket = e;
    ring_init(&e->recency);
    index_use(x, e);
}

void index_remove(struct index *x, struct index_entry *e) {
    struct index_entry **at = bucket_of(x, &e->id);
    while (*at != e) at = &(*at)->next_in_bucket;
    *at = e->next_in_bucket;
    ring_remove(&e->recency);
}

struct index_entry *index_find(const struct index *x, const struct item_id *id) {
    for (struct index_entry *e = *bucket_of(x, id); e; e = e->next_in_bucket)
        if (same_key(e->id.key, id->key) && same_key(e->id.parent, id->parent) &&
            e->id.n_positions == id->n_positions && e->id.is_snapshot == id->is_snapshot)
            return e;
    return NULL;
}

int index_last_snapshot(const struct index *x, struct item_key parent, int most) {
    int last = 0;
    for (const struct index_entry *e = *bucket_at(x, parent); e; e = e->next_in_bucket)
        if (e->id.is_snapshot && same_key(e->id.parent, parent) && e->id.n_positions <= most)
            last = max_int(last, e->id.n_positions);
    return last;
}

struct index_entry *index_newer(const struct index *x, const struct index_entry *e) {
    struct ring *link = ring_after(&x->recency, e ? &e->recency : &x->recency);
    return link ? RING_MEMBER(link, struct index_entry, recency) : NULL;
}
