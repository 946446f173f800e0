/* What observers and policies are told. */
#include "runtime/pawl_policy.h"
#include "tests/support/reply.h"
#include "tests/support/rig.h"

enum { N_REQUESTS = 3 };

/* By id, from 1. */
struct seen {
    char kinds[1 + N_REQUESTS][8];
    uint64_t clients[1 + N_REQUESTS];
    int n_computed[1 + N_REQUESTS], n_emitted[1 + N_REQUESTS];
    double last_ms;
    bool is_out_of_order;
};

static void note_news(void *user, const struct pawl_news *news) {
    struct seen *seen = user;
    char *kinds = seen->kinds[news->id];
    kinds[strlen(kinds)] = "?nape"[news->kind];
    seen->clients[news->id] = news->client;
    if (news->kind == PAWL_NEWS_ADMITTED) seen->n_computed[news->id] = news->n_restored;
    seen->is_out_of_order |= news->at_ms < seen->last_ms;
}

static void note_step(void *user, const struct pawl_step *step) {
    struct seen *seen = user;
    for (const struct pawl_share *s = step->shares; s < step->shares + step->n_shares; s++) {
        seen->is_out_of_order |= s->position != seen->n_computed[s->id];
        seen->n_computed[s->id] += s->is_decoding ? s->n_emitted : s->n_tokens;
        seen->n_emitted[s->id] += s->n_emitted;
    }
    seen->is_out_of_order |= step->started_ms < seen->last_ms || step->ms <= 0;
    seen->last_ms = step->started_ms + step->ms / 2;
}

static int n_served_tokens, n_arrived, n_ended, n_closed;

static void count_served(void *state, const struct pawl_job *job, int n_chunk, int n_reply) {
    (void)state;
    *(int *)job->state += n_chunk + n_reply;
}

static void count_arrived(void *state, const struct pawl_job *job) {
    (void)state, (void)job, n_arrived++;
}
static void count_closed(void *state) { (void)state, n_closed++; }

static void count_ended(void *state, const struct pawl_job *job) {
    (void)state;
    n_ended++;
    n_served_tokens += *(int *)job->state;
}

static void preempt_the_second_once(struct pawl_plan *plan) {
    const struct pawl_job *job = plan->running;
    if (job && job->id == 2 && job->n_reply_tokens && !job->n_preemptions)
        pawl_plan_preempt(plan, job);
    pawl_plan_replies(plan);
    pawl_plan_prompts(plan, plan->chunk, NULL, NULL);
}

Test(news, every_request_and_token_is_told_of_in_order) {
    struct seen seen = {0};
    const struct pawl_observer observer = {sizeof observer, &seen, note_news, .step = note_step};
    const struct pawl_policy policy = {PAWL_POLICY_VERSION,
                                       "mine",
                                       .plan = preempt_the_second_once,
                                       .served = count_served,
                                       .arrived = count_arrived,
                                       .ended = count_ended,
                                       .close = count_closed};
    struct pawl_engine *e = engine_with((struct pawl_options){
        .model = TINY("llama"), .chunk = 16, .own_policy = &policy, .observer = &observer});

    for (int i = 0; i < N_REQUESTS; i++) {
        struct reply *r = reply_prepare(40, 6, i);
        if (i) r->options.client = (struct pawl_text){"someone", 7};
        reply_run(r, e);
        free(r);
    }
    pawl_engine_destroy(e);

    cr_expect_str_eq(seen.kinds[1], "nae");
    cr_expect_str_eq(seen.kinds[2], "napae");
    cr_expect(!seen.clients[1] && seen.clients[2] && seen.clients[2] == seen.clients[3]);
    for (int id = 1; id <= N_REQUESTS; id++)
        cr_expect(seen.n_computed[id] == 45 && seen.n_emitted[id] == 6, "request %d", id);
    cr_expect_not(seen.is_out_of_order);
    cr_expect(n_arrived == 3 && n_ended == 3 && n_closed == 1);
    cr_expect_eq(n_served_tokens, 3 * 46 + 1, "the second's last token is a chunk when it resumes");
}
