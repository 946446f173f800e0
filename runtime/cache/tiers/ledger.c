#include "runtime/cache/tiers/ledger.h"

#include "base/mem.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Only the file thread adds and removes these, so it needs no lock to find one. */
struct record {
    struct index_entry entry;
    uint64_t n_bytes;
    unsigned listing; /* the last that had it */

    int64_t used_ns; /* this and the next are under the lock */
    bool is_newly_used;
};

static int64_t now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

static struct record *find(const struct ledger *l, const struct item_id *id) {
    return (struct record *)index_find(&l->index, id);
}

bool ledger_has(struct ledger *l, const struct item_id *id) {
    pthread_mutex_lock(&l->lock);
    const bool has = find(l, id) != NULL;
    pthread_mutex_unlock(&l->lock);
    return has;
}

bool ledger_use(struct ledger *l, const struct item_id *id) {
    const int64_t used_ns = now_ns();
    pthread_mutex_lock(&l->lock);
    struct record *r = find(l, id);
    if (r) {
        index_use(&l->index, &r->entry);
        r->used_ns = used_ns;
        r->is_newly_used = l->has_new_uses = true;
    }
    pthread_mutex_unlock(&l->lock);
    return r != NULL;
}

int ledger_last_snapshot(struct ledger *l, struct item_key parent, int most) {
    pthread_mutex_lock(&l->lock);
    const int last = index_last_snapshot(&l->index, parent, most);
    pthread_mutex_unlock(&l->lock);
    return last;
}

static void forget(struct ledger *l, struct record *r) {
    pthread_mutex_lock(&l->lock);
    index_remove(&l->index, &r->entry);
    pthread_mutex_unlock(&l->lock);
    l->n_bytes -= r->n_bytes;
    mem_free(r);
}

/* Counts the file as just used. Without memory for that, it waits for a later listing. */
static void enter(struct ledger *l, const struct folder_file *file) {
    struct record *known = find(l, &file->id);
    struct pawl_error err;
    struct record *r = known ? known : mem_zalloc(sizeof *r, &err);
    if (!r) return;
    l->n_bytes += file->n_bytes - r->n_bytes;
    r->n_bytes = file->n_bytes;
    r->listing = l->n_listings;
    if (!known) r->entry.id = file->id;
    pthread_mutex_lock(&l->lock);
    r->used_ns = file->used_ns;
    (known ? index_use : index_add)(&l->index, &r->entry);
    pthread_mutex_unlock(&l->lock);
}

static void make_room(struct ledger *l, uint64_t n_bytes) {
    while (l->n_bytes + n_bytes > l->limit_bytes) {
        pthread_mutex_lock(&l->lock);
        struct record *oldest = (struct record *)index_newer(&l->index, NULL);
        pthread_mutex_unlock(&l->lock);
        if (!oldest) return;
        const struct item_id id = oldest->entry.id;
        forget(l, oldest);
        folder_remove(l->folder, &id);
    }
}

int ledger_write(struct ledger *l, const struct item *item) {
    if (find(l, &item->entry.id)) return 0;
    const struct folder_file file = {item->entry.id, folder_file_bytes(l->folder, item->n_blocks),
                                     now_ns()};
    make_room(l, file.n_bytes);
    const int fault = folder_write(l->folder, item, file.used_ns);
    if (!fault) enter(l, &file);
    return fault;
}

bool ledger_read(struct ledger *l, const struct item *item) {
    if (folder_read(l->folder, item)) return true;
    struct record *r = find(l, &item->entry.id);
    if (r) forget(l, r);
    return false;
}

/* Returns whether the file is new, or another process has used it. */
static bool reconcile(struct ledger *l, const struct folder_file *file) {
    struct record *r = find(l, &file->id);
    if (!r) return true;
    r->listing = l->n_listings;
    pthread_mutex_lock(&l->lock);
    const int64_t used_ns = r->used_ns;
    const bool is_newly_used = r->is_newly_used;
    r->is_newly_used = false;
    pthread_mutex_unlock(&l->lock);
    if (is_newly_used) folder_stamp(l->folder, &file->id, used_ns);
    return (!is_newly_used && file->used_ns > used_ns) || file->n_bytes != r->n_bytes;
}

static int by_use(const void *left, const void *right) {
    const struct folder_file *a = left, *b = right;
    if (a->used_ns != b->used_ns) return a->used_ns < b->used_ns ? -1 : 1;
    return a->id.n_positions - b->id.n_positions;
}

static void forget_unlisted(struct ledger *l) {
    for (size_t i = 0; i < l->index.n_buckets; i++)
        for (struct index_entry *e = l->index.buckets[i], *next; e; e = next) {
            next = e->next_in_bucket;
            if (((struct record *)e)->listing != l->n_listings) forget(l, (struct record *)e);
        }
}

static bool take_in(struct ledger *l) {
    const int64_t changed_ns = folder_changed_ns(l->folder);
    struct folder_listing listing = {0};
    const bool ok = changed_ns < 0 || folder_list(l->folder, &listing);
    if (ok) {
        l->changed_ns = changed_ns;
        l->n_listings++;
        size_t n_news = 0;
        for (size_t i = 0; i < listing.n_files; i++)
            if (reconcile(l, &listing.files[i])) listing.files[n_news++] = listing.files[i];
        forget_unlisted(l);
        if (n_news) qsort(listing.files, n_news, sizeof *listing.files, by_use);
        for (size_t i = 0; i < n_news; i++) enter(l, &listing.files[i]);
        make_room(l, 0);
    }
    mem_free(listing.files);
    return ok;
}

void ledger_sync(struct ledger *l) {
    pthread_mutex_lock(&l->lock);
    const bool has_new_uses = l->has_new_uses;
    l->has_new_uses = false;
    pthread_mutex_unlock(&l->lock);
    if (has_new_uses || folder_changed_ns(l->folder) != l->changed_ns) take_in(l);
}

bool ledger_init(struct ledger *l, struct folder *folder, uint64_t limit_bytes,
                 struct pawl_error *err) {
    *l = (struct ledger){folder, limit_bytes, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!index_init(&l->index, limit_bytes / folder_file_bytes(folder, 1), err)) return false;
    return take_in(l) || folder_cannot_use(folder, err);
}

void ledger_free(struct ledger *l) {
    if (!l->index.buckets) return;
    l->n_listings++;
    forget_unlisted(l);
    index_free(&l->index);
    pthread_mutex_destroy(&l->lock);
}
