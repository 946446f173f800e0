#include "runtime/sched/plan.h"

#include "base/util.h"

struct planner {
    struct sched_order *orders;
    const struct sched_seq *seqs;
    int n_seqs, n_running, n_free;
};

static int blocks_for(const struct sched_limits *limits, int n_tokens) {
    return limits->state_blocks + ceil_div(n_tokens, limits->page_tokens);
}

static void hold(struct planner *p, int i, int n_blocks) {
    p->n_running += (n_blocks > 0) - (p->orders[i].n_blocks > 0);
    p->n_free -= n_blocks - p->orders[i].n_blocks;
    p->orders[i].n_blocks = n_blocks;
}

/* Evicts the youngest paused sequence or, failing that, the youngest one after `spared`. */
static bool evict_one(struct planner *p, int spared) {
    int victim = -1;
    for (int i = 0; i < p->n_seqs; i++) {
        if (!p->orders[i].n_blocks) continue;
        const bool victim_is_paused = victim >= 0 && p->seqs[victim].paused;
        if (p->seqs[i].paused || (i > spared && !victim_is_paused)) victim = i;
    }
    if (victim < 0) return false;
    hold(p, victim, 0);
    p->orders[victim].evict = true;
    return true;
}

static void plan_decode(struct planner *p, int i, const struct sched_limits *limits) {
    const int n_blocks =
        max_int(blocks_for(limits, p->seqs[i].n_computed + 1), p->seqs[i].n_blocks);
    while (n_blocks - p->orders[i].n_blocks > p->n_free)
        if (!evict_one(p, i)) return;
    hold(p, i, n_blocks);
    p->orders[i].n_tokens = 1;
}

/* Leaves a spare page for each running sequence, or the newcomer would soon be evicted again. */
static bool has_room(int n_blocks, int n_running, int n_free, const struct sched_limits *limits) {
    return n_running < limits->max_batch && n_blocks + n_running <= n_free;
}

/* Evicts paused sequences, but only if that makes enough room. */
static bool admit(struct planner *p, int i, const struct sched_limits *limits) {
    const int n_blocks = blocks_for(limits, p->seqs[i].n_pending);
    int n_paused = 0, n_paused_blocks = 0;
    for (int j = 0; j < p->n_seqs; j++) {
        n_paused += p->seqs[j].paused && p->orders[j].n_blocks;
        n_paused_blocks += p->seqs[j].paused ? p->orders[j].n_blocks : 0;
    }
    if (!has_room(n_blocks, p->n_running - n_paused, p->n_free + n_paused_blocks, limits))
        return false;
    while (!has_room(n_blocks, p->n_running, p->n_free, limits)) evict_one(p, p->n_seqs);
    hold(p, i, n_blocks);
    return true;
}

void sched_plan(struct sched_order orders[], const struct sched_seq seqs[], int n_seqs,
                const struct sched_limits *limits) {
    struct planner p = {orders, seqs, n_seqs, .n_free = limits->n_free_blocks};
    for (int i = 0; i < n_seqs; i++) {
        orders[i] = (struct sched_order){.n_blocks = seqs[i].n_blocks};
        p.n_running += seqs[i].n_blocks > 0;
    }
    for (int i = 0; i < n_seqs; i++)
        if (orders[i].n_blocks && !seqs[i].paused && seqs[i].n_pending == 1)
            plan_decode(&p, i, limits);

    bool admitting = true; /* until one has to wait: nobody overtakes it */
    for (int i = 0, budget = limits->chunk; i < n_seqs && budget > 0; i++) {
        if (seqs[i].paused || (orders[i].n_blocks && seqs[i].n_pending == 1)) continue;
        if (!orders[i].n_blocks) {
            admitting = admitting && !orders[i].evict && admit(&p, i, limits);
            if (!admitting) continue;
        }
        orders[i].n_tokens = min_int(seqs[i].n_pending, budget);
        budget -= orders[i].n_tokens;
    }
}
