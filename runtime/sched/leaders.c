/* A request whose prompt begins like an earlier one's waits until that one has computed the common
 * part, and then restores it. It only ever waits for an earlier request, so there is no circle. */
#include "runtime/sched/scheduler.h"

static bool can_lead(const struct pawl_request *leader, const struct pawl_request *r) {
    return !atomic_load(&leader->paused) && !leader->cache.is_tainted &&
           (leader->table.n_blocks || leader->sampling.priority <= r->sampling.priority);
}

static void seek_leader(struct pawl_request *oldest, struct pawl_request *r) {
    int n_best = r->cache.offer.n_in_pool + MARKS_LEAST_GAIN - 1;
    struct pawl_request *best = NULL;
    for (struct pawl_request *other = oldest; other != r; other = other->next) {
        const int n_most = min_int(cache_most_usable(r), other->stats.n_prompt_tokens - 1);
        if (n_most <= max_int(n_best, other->n_computed) || !can_lead(other, r) ||
            other->tokens[n_best + 1] != r->tokens[n_best + 1] ||
            !cache_salts_equal(other->cache.salt, r->cache.salt))
            continue;
        const int n = cache_common_positions(other->tokens, r->tokens, n_most);
        if (n > max_int(n_best, other->n_computed)) best = other, n_best = n;
    }
    if (!best || !marks_add_fork(&best->cache.marks, n_best)) return;
    r->sched.leader = best;
    r->sched.n_common = n_best;
}

/* If the leader has not left what was hoped for, another may. */
static void part(struct pawl_request *r) {
    struct sched_sequence *s = &r->sched;
    s->place.rides_along = s->leader->n_computed >= s->n_common;
    s->has_sought_leader = false;
    s->leader = NULL;
}

bool leaders_hold_back(struct pawl_request *oldest, struct pawl_request *r) {
    struct sched_sequence *s = &r->sched;
    if (s->leader && (s->leader->n_computed >= s->n_common || !can_lead(s->leader, r))) part(r);
    if (!s->has_sought_leader && r->setup->info.has_prefix_cache) seek_leader(oldest, r);
    s->has_sought_leader = true;
    return s->leader != NULL;
}

void leaders_resign(struct pawl_request *r) {
    for (struct pawl_request *later = r->next; later; later = later->next)
        if (later->sched.leader == r) part(later);
}
