#include "runtime/sched/scheduler.h"

#include "base/clock.h"
#include "runtime/emit.h"

#include <assert.h>

void scheduler_release(struct scheduler *s, struct pawl_request *r) {
    if (r->stats.stop && r->table.n_blocks && !r->sched.was_paused)
        rates_note_stay(&s->rates, clock_ms() - r->admitted_ms);
    leaders_resign(r);
    cache_release(s->cache, r);
    drafting_release(s->drafting, r);
}

/* ---- What has happened since the last step ---- */

static void note_restored(const struct scheduler *s, struct pawl_request *r) {
    static const char *const tiers[] = {"none", "pool", "host", "disk"};
    if (r->started_ms) return; /* it is only resuming */
    r->stats.n_matched_tokens = r->cache.offer.n_matched;
    r->stats.n_cached_tokens = r->n_computed;
    r->stats.cache_tier = tiers[r->cache.offer.tier];
    r->stats.saved_ms = r->n_computed * rates_token_ms(&s->rates);
    r->stats.restore_ms = r->n_computed ? clock_ms() - r->admitted_ms : 0;
}

static void catch_up(struct scheduler *s, struct pawl_request *r) {
    struct rewind to;
    r->sched.was_paused |= atomic_load(&r->paused);
    if (request_take_rewind(r, &to) && to.n_reply_tokens <= r->stats.n_reply_tokens) {
        scheduler_release(s, r);
        emit_rewind(r, to.n_reply_tokens, to.banned_token);
        drafting_rewind(r);
    }
    if (!r->cache.load) return;
    if (!cache_check_load(s->cache, r))
        scheduler_release(s, r);
    else if (!r->cache.load)
        note_restored(s, r);
}

/* ---- The planner's view ---- */

static bool is_waiting(const struct pawl_request *r) {
    return !r->table.n_blocks && !r->stats.stop && !atomic_load(&r->paused);
}

/* Keeps requests[first ...] in order, and to at most n_most. */
static void insert(struct scheduler *s, int first, int n_most, struct pawl_request *r,
                   bool (*goes_before)(const struct queue_place *, const struct queue_place *)) {
    int i = s->n_requests;
    for (; i > first && goes_before(&r->sched.place, &s->requests[i - 1]->sched.place); i--)
        s->requests[i] = s->requests[i - 1];
    s->requests[i] = r;
    s->n_requests = min_int(s->n_requests + 1, first + n_most);
}

static bool is_more_urgent(const struct queue_place *a, const struct queue_place *b) {
    return a->priority < b->priority;
}

static int shared_blocks(const struct pool *pool, const struct pawl_request *r) {
    const int n_pages = r->table.n_blocks - r->setup->table.pages_at;
    int n = 0;
    while (n < n_pages && pool->n_holders[cache_pages_of(r)[n]] > 1) n++;
    return n;
}

static struct sched_seq view_of(struct scheduler *s, struct pawl_request *r) {
    struct sched_seq v = {.n_computed = r->n_computed,
                          .n_pending = request_pending(r),
                          .n_blocks = r->table.n_blocks,
                          .loading = r->cache.load != NULL,
                          .priority = r->sampling.priority,
                          .n_evictions = r->stats.n_evictions,
                          .is_overdue = queue_is_overdue(&r->sched.place)};
    if (v.n_blocks) {
        v.paused = atomic_load(&r->paused);
        v.n_shared_blocks = shared_blocks(&s->cache->pool, r);
        return v;
    }
    v.n_computed = r->cache.offer.n_restorable;
    v.n_pending -= v.n_computed;
    v.n_shared_blocks = cache_shared_blocks(s->cache, r);
    return v;
}

static void gather(struct scheduler *s, struct pawl_request *oldest) {
    const int max_batch = s->setup->info.max_batch;
    int n_places = max_batch;
    s->n_requests = 0;
    for (struct pawl_request *r = oldest; r; r = r->next) {
        if (!r->table.n_blocks) continue;
        insert(s, 0, max_batch, r, is_more_urgent);
        n_places -= !atomic_load(&r->paused);
    }
    s->n_running = s->n_requests;
    for (struct pawl_request *r = oldest; r; r = r->next) {
        if (!is_waiting(r) || (!n_places && r->cache.offer_version)) continue;
        cache_look(s->cache, r);
        r->sched.place.saved_ms = r->cache.offer.n_restorable * rates_token_ms(&s->rates);
        if (!leaders_hold_back(oldest, r) && n_places)
            insert(s, s->n_running, max_batch, r, queue_goes_before);
    }
    for (int i = 0; i < s->n_requests; i++) s->view[i] = view_of(s, s->requests[i]);
}

static int chunk_of(const struct scheduler *s) {
    struct chunk_target target = {s->setup->info.chunk, .step_ms = s->setup->limits.chunk_ms};
    for (int i = 0; i < s->n_running; i++)
        target.n_decoding += s->view[i].n_pending == 1 && !s->view[i].paused;
    target.decode_ms = cost_of_base(&s->drafting->depth.cost, target.n_decoding);
    return rates_chunk(&s->rates, target);
}

/* Returns whether the plan stands, which it does unless it has preempted a request. */
static bool try_plan(struct scheduler *s, struct pawl_request *oldest) {
    gather(s, oldest);
    const struct sched_limits limits = {
        .max_batch = s->setup->info.max_batch,
        .chunk = chunk_of(s),
        .short_prompt = s->setup->info.chunk,
        .page_tokens = s->setup->pool.page_tokens,
        .state_blocks = s->setup->table.pages_at,
        .n_free_blocks = pool_available(&s->cache->pool),
    };
    sched_plan(s->orders, s->view, s->n_requests, &limits);
    bool stands = true;
    for (int i = 0; i < s->n_requests; i++) {
        if (!s->orders[i].evict) continue;
        scheduler_release(s, s->requests[i]);
        s->requests[i]->stats.n_evictions++;
        s->n_preemptions++;
        stands = false;
    }
    return stands;
}

/* ---- Carrying it out ---- */

static void note_admission(struct pawl_request *oldest, struct pawl_request *r) {
    bool is_first = true;
    for (struct pawl_request *other = oldest; other; other = other->next) {
        if (other == r) is_first = false;
        if (!is_waiting(other)) continue;
        if (is_first && !other->sched.leader) other->sched.place.n_overtaken++, is_first = false;
        if (r->cache.offer.prefix && other->cache.offer.prefix == r->cache.offer.prefix &&
            !r->sched.place.rides_along)
            other->sched.place.rides_along = true;
    }
    r->sched.place.n_overtaken = 0;
    r->sched.place.has_run = true;
}

/* An earlier admission may have changed the cache, so the request may start from elsewhere than
 * planned. Returns how many tokens it can compute now. */
static int admit(struct scheduler *s, struct pawl_request *oldest, struct pawl_request *r,
                 struct sched_order order) {
    const double now_ms = clock_ms();
    if (!cache_admit(s->cache, r, order.n_blocks)) return 0;
    if (!r->started_ms) r->admitted_ms = now_ms;
    s->n_running++;
    note_admission(oldest, r);
    if (r->cache.load) return 0;
    note_restored(s, r);
    return min_int(order.n_tokens, request_pending(r));
}

bool scheduler_plan(struct scheduler *s, struct pawl_request *oldest) {
    bool has_changed = false;
    for (struct pawl_request *r = oldest; r; r = r->next) {
        catch_up(s, r);
        has_changed |= r->stats.stop != 0; /* a rewind can fail */
    }
    while (!try_plan(s, oldest)) continue;

    for (int i = 0; i < s->n_requests; i++) {
        struct pawl_request *r = s->requests[i];
        struct sched_order *order = &s->orders[i];
        has_changed |= order->n_tokens > 0;
        if (r->table.n_blocks) {
            const bool reserved = cache_reserve(s->cache, &r->table, order->n_blocks);
            assert(reserved), (void)reserved;
        } else if (order->n_blocks) {
            order->n_tokens = admit(s, oldest, r, *order);
        }
    }
    for (struct pawl_request *r = oldest; r; r = r->next)
        r->stats.n_turns_waited += has_changed && !r->admitted_ms;
    return admission_refuse(s, oldest, clock_ms()) || has_changed;
}

/* ---- Memory ---- */

bool scheduler_init(struct scheduler *s, struct cache *cache, struct drafting *drafting,
                    struct pawl_error *err) {
    const size_t n = 2 * (size_t)cache->setup->info.max_batch + 1;
    *s = (struct scheduler){.setup = cache->setup, .cache = cache, .drafting = drafting};
    return ARENA_TAKE(&s->memory, s->requests, n, err) && ARENA_TAKE(&s->memory, s->view, n, err) &&
           ARENA_TAKE(&s->memory, s->orders, n, err);
}

void scheduler_free(struct scheduler *s) { arena_free(&s->memory); }
