#include "runtime/sched/plan.h"

#include "base/util.h"

struct planner {
    struct sched_order *orders;
    const struct sched_seq *seqs;
    const struct sched_limits *limits;
    int n_seqs, n_running, n_free;
    bool admitting; /* until one has to wait: nobody overtakes it */
};

static int blocks_for(const struct planner *p, int n_tokens) {
    return p->limits->state_blocks + ceil_div(n_tokens, p->limits->page_tokens);
}

static int own_blocks(const struct planner *p, int i, int n_blocks) {
    return n_blocks ? n_blocks - p->seqs[i].n_shared_blocks : 0;
}

static void hold(struct planner *p, int i, int n_blocks) {
    p->n_running += (n_blocks > 0) - (p->orders[i].n_blocks > 0);
    p->n_free -= own_blocks(p, i, n_blocks) - own_blocks(p, i, p->orders[i].n_blocks);
    p->orders[i].n_blocks = n_blocks;
}

static bool ranks_below(const struct planner *p, int i, int j) {
    const struct sched_seq *a = &p->seqs[i], *b = &p->seqs[j];
    if (a->paused != b->paused) return a->paused;
    if (a->priority != b->priority) return a->priority > b->priority;
    return a->n_evictions != b->n_evictions ? a->n_evictions < b->n_evictions : i > j;
}

/* Evicts the lowest running sequence, if it is below `for_whom`. */
static bool evict_one(struct planner *p, int for_whom) {
    int victim = for_whom;
    for (int i = 0; i < p->n_seqs; i++)
        if (p->orders[i].n_blocks && ranks_below(p, i, victim)) victim = i;
    if (victim == for_whom) return false;
    hold(p, victim, 0);
    p->orders[victim] = (struct sched_order){.evict = true};
    return true;
}

static bool is_decoding(const struct sched_seq *s) {
    return s->n_blocks && !s->paused && !s->loading && s->n_pending == 1;
}

static void plan_decode(struct planner *p, int i) {
    const int n_blocks = max_int(blocks_for(p, p->seqs[i].n_computed + 1), p->seqs[i].n_blocks);
    while (n_blocks - p->orders[i].n_blocks > p->n_free)
        if (!evict_one(p, i)) return;
    hold(p, i, n_blocks);
    p->orders[i].n_tokens = 1;
}

/* Leaves a spare page for each running sequence, or the newcomer would soon be evicted again. */
static bool has_room(const struct planner *p, int n_blocks, int n_running, int n_free) {
    return n_running < p->limits->max_batch && n_blocks + n_running <= n_free;
}

/* Evicts paused sequences, but only if that makes enough room. */
static bool admit(struct planner *p, int i) {
    const int n_blocks = blocks_for(p, p->seqs[i].n_computed + p->seqs[i].n_pending);
    const int n_own = own_blocks(p, i, n_blocks);
    int n_paused = 0, n_paused_blocks = 0;
    for (int j = 0; j < p->n_seqs; j++) {
        n_paused += p->seqs[j].paused && p->orders[j].n_blocks;
        n_paused_blocks += p->seqs[j].paused ? own_blocks(p, j, p->orders[j].n_blocks) : 0;
    }
    /* What they share only with each other would be freed too. */
    const bool is_alone = n_paused == p->n_running;
    if (!is_alone && !has_room(p, n_own, p->n_running - n_paused, p->n_free + n_paused_blocks))
        return false;
    while (!has_room(p, n_own, p->n_running, p->n_free))
        if (!evict_one(p, i)) return false;
    hold(p, i, n_blocks);
    return true;
}

/* Returns how many tokens of the budget the sequence has taken. */
static int plan_prompt(struct planner *p, int i, int budget) {
    if (!p->orders[i].n_blocks && !(p->admitting = p->admitting && admit(p, i))) return 0;
    return p->orders[i].n_tokens = min_int(p->seqs[i].n_pending, budget);
}

static bool has_prompt(const struct planner *p, int i) {
    const struct sched_seq *s = &p->seqs[i];
    return !s->paused && !s->loading && !is_decoding(s) && !p->orders[i].evict;
}

/* Sequence `first` has taken the rest of the budget, and not finished. */
static void let_short_ones_by(struct planner *p, int first) {
    int budget = p->orders[first].n_tokens / 2;
    for (int i = first + 1; i < p->n_seqs && budget > 0; i++) {
        const struct sched_seq *s = &p->seqs[i], *long_one = &p->seqs[first];
        const bool is_short =
            s->n_pending <= p->limits->short_prompt && 2 * s->n_pending < long_one->n_pending;
        const bool goes = has_prompt(p, i) && (is_short || s->priority < long_one->priority);
        if (!goes && s->is_overdue) return;
        if (!goes) continue;
        const int n_taken = plan_prompt(p, i, budget);
        budget -= n_taken;
        p->orders[first].n_tokens -= n_taken;
    }
}

void sched_plan(struct sched_order orders[], const struct sched_seq seqs[], int n_seqs,
                const struct sched_limits *limits) {
    struct planner p = {orders,           seqs, limits, n_seqs, .n_free = limits->n_free_blocks,
                        .admitting = true};
    for (int i = 0; i < n_seqs; i++) {
        orders[i] = (struct sched_order){.n_blocks = seqs[i].n_blocks};
        p.n_running += seqs[i].n_blocks > 0;
    }
    for (int i = 0; i < n_seqs; i++)
        if (is_decoding(&seqs[i]) && !orders[i].evict) plan_decode(&p, i);

    for (int i = 0, budget = limits->chunk; i < n_seqs && budget > 0; i++) {
        if (!has_prompt(&p, i)) continue;
        budget -= plan_prompt(&p, i, budget);
        if (!budget && orders[i].n_tokens < seqs[i].n_pending) let_short_ones_by(&p, i);
    }
}
