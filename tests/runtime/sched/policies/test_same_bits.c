/* No policy changes an answer. Requests that share prefixes run with speculation on a pool that is
 * too small for them, and each must get the bits of running alone, cold and without drafts. */
#include "base/util.h"
#include "runtime/sched/policies/policies.h"
#include "tests/support/rig.h"
#include "tests/support/stepper.h"

enum { N_REQUESTS = 6, N_SHARED = 40, CONTEXT = 192 };

/* ---- A policy that does at random all that is allowed ---- */

struct chaos {
    double seed;
    uint64_t n_drawn;
};

static int draw(const struct pawl_plan *plan, int n) {
    struct chaos *s = plan->state;
    return (int)(random_at((uint64_t)s->seed, s->n_drawn++) % n);
}

static bool tosses_heads(const struct pawl_plan *plan, const struct pawl_job *job) {
    (void)job;
    return draw(plan, 2);
}

static bool is_shuffled_before(const struct pawl_plan *plan, const struct pawl_job *a,
                               const struct pawl_job *b) {
    const struct chaos *s = plan->state;
    return random_at(s->n_drawn, a->id) < random_at(s->n_drawn, b->id);
}

static void plan_chaos(struct pawl_plan *plan) {
    pawl_plan_wake(plan, plan->now_ms + 0.01);
    const struct pawl_job *job = pawl_plan_next(plan, PAWL_JOBS_RUNNING, NULL, is_shuffled_before);
    if (job && job->n_preemptions < 4 && !draw(plan, 25)) pawl_plan_preempt(plan, job);

    /* It ends early as often as not, which holds the other replies back. */
    while ((job = pawl_plan_next(plan, PAWL_JOBS_ALL, tosses_heads, is_shuffled_before))) {
        const int n_most = job->is_decoding ? 1 : plan->max_chunk - plan->n_chunk_tokens;
        const int n_tokens = n_most && draw(plan, 5) ? 1 + draw(plan, n_most) : 0;
        if (pawl_plan_run(plan, job, n_tokens) > 0 && job->is_decoding && draw(plan, 3))
            pawl_plan_draft(plan, job, draw(plan, plan->max_drafts + 1));
    }
}

static const struct pawl_policy chaos = {
    .version = PAWL_POLICY_VERSION,
    .name = "chaos",
    .summary = "anything valid",
    .state_bytes = sizeof(struct chaos),
    .parameters =
        (const struct pawl_policy_parameter[]){
            {PAWL_PARAMETER(struct chaos, seed), 1, 0, 1e9, "of its choices"}, {0}},
    .plan = plan_chaos,
    .victim = is_shuffled_before,
};

/* ---- The comparison ---- */

static struct reply *request(int i) {
    struct reply *r = reply_prepare(N_SHARED + 1 + 7 * (i % 4), i == 5 ? 4 : 70 + 3 * i, i);
    for (int t = 0; t < N_SHARED; t++) r->ids[t] = 40 + (t + i % 2) % 5;
    r->sampling.temperature = i % 3 ? 0 : 0.7f;
    r->sampling.priority = i % 3 - 1;
    r->options.client = (struct pawl_text){i < 5 ? "a" : "b", 1};
    return r;
}

static void expect_same_under(const char *policy, struct reply *const alone[],
                              struct pawl_options options) {
    struct stepper s;
    options.policy = policy;
    stepper_open(&s, options);
    struct reply *together[N_REQUESTS], *warm_up = request(0);
    warm_up->sampling.max_tokens = 1;
    stepper_submit(&s, warm_up);
    while (s.live) stepper_step(&s);
    free(warm_up);
    for (int i = 0; i < N_REQUESTS; i++) {
        stepper_submit(&s, together[i] = request(i));
        while (i == 0 && !s.live->admitted_ms) stepper_step(&s); /* so that it has a hit */
        if (i >= 3) stepper_step(&s);
    }
    while (s.live) stepper_step(&s);

    int n_preemptions = 0, n_cached_tokens = 0, n_accepted = 0;
    for (int i = 0; i < N_REQUESTS; i++) {
        expect_same_reply(together[i], alone[i], policy);
        n_preemptions += together[i]->stats.n_evictions;
        n_cached_tokens += together[i]->stats.n_cached_tokens;
        n_accepted += together[i]->stats.n_drafts_accepted;
        free(together[i]);
    }
    cr_expect(n_preemptions && n_cached_tokens && n_accepted,
              "%s: %d preemptions, %d cached tokens, %d accepted drafts", policy, n_preemptions,
              n_cached_tokens, n_accepted);
    cr_expect_eq(s.step->plan.fault.status, PAWL_OK, "%s", s.step->plan.fault.message);
    stepper_close(&s);
}

static void check_every_policy(const char *model, const char *draft) {
    struct pawl_options options = {.model = model, .threads = 1, .context = CONTEXT, .chunk = 24};
    struct reply *alone[N_REQUESTS];
    options.draft = "none";
    options.no_prefix_cache = true;
    struct pawl_engine *engine = engine_with(options);
    for (int i = 0; i < N_REQUESTS; i++) reply_run(alone[i] = request(i), engine);
    pawl_engine_destroy(engine);

    options.draft = draft;
    options.draft_depth = 3;
    options.no_prefix_cache = false;
    options.max_batch = 4;
    options.own_policy = &chaos;
    options.memory = memory_for(options, 288, 3);
    for (int i = 0; policy_builtin(i); i++) {
        const bool is_wave =
            policy_builtin(i) == &policy_wave; /* it would wait for hundreds of steps */
        expect_same_under(is_wave ? "wave:wait_ms=5" : policy_builtin(i)->name, alone, options);
    }
    expect_same_under("srf:preemptions=2", alone, options);
    expect_same_under("chaos:seed=1", alone, options);
    expect_same_under("chaos:seed=2", alone, options);
    for (int i = 0; i < N_REQUESTS; i++) free(alone[i]);
}

Test(same_bits, no_policy_changes_a_hybrids_answers) { check_every_policy(TINY("trained"), "mtp"); }

Test(same_bits, nor_those_of_a_model_with_attention_alone) {
    check_every_policy(TINY("llama"), TINY("llama"));
}
