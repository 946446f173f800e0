/* The order of admission, and the queue's limits. */
#include "tests/support/rig.h"
#include "tests/support/stepper.h"

#include <math.h>

enum { MOST = 40 };

static void open_with_one_place(struct stepper *s, struct pawl_options options) {
    options.model = TINY("llama"), options.device = "reference", options.max_batch = 1;
    stepper_open(s, options);
}

/* Requests with one seed have the same first 64 tokens. */
static struct reply *submit(struct stepper *s, int seed, int ending, int priority) {
    struct reply *r = reply_prepare(70, 2, seed);
    r->ids[64] = ending;
    r->sampling.priority = priority;
    stepper_submit(s, r);
    return r;
}

/* Runs them all, and spells the order in which they ended: "bac". */
static const char *order_of(struct stepper *s, struct reply *replies[], int n) {
    static char order[MOST + 1];
    memset(order, 0, sizeof order);
    while (stepper_step(s))
        for (int i = 0; i < n; i++)
            if (replies[i]->n_ends && !strchr(order, 'a' + i))
                order[strlen(order)] = (char)('a' + i);
    for (int i = 0; i < n; i++) free(replies[i]);
    return order;
}

Test(scheduler, priority_comes_first_and_then_age) {
    struct stepper s;
    open_with_one_place(&s, (struct pawl_options){0});
    struct reply *replies[] = {submit(&s, 1, 0, 5), submit(&s, 2, 0, 0), submit(&s, 3, 0, -1),
                               submit(&s, 4, 0, 0)};

    cr_expect_str_eq(order_of(&s, replies, 4), "cbda");
    stepper_close(&s);
}

Test(scheduler, shared_prefixes_stay_adjacent) {
    struct stepper s;
    open_with_one_place(&s, (struct pawl_options){0});
    struct reply *replies[6];
    for (int i = 0; i < 6; i++) replies[i] = submit(&s, i % 2, i, 0);

    cr_expect_str_eq(order_of(&s, replies, 6), "acebdf");
    stepper_close(&s);
}

Test(scheduler, the_least_urgent_is_overtaken_only_so_often) {
    struct stepper s;
    open_with_one_place(&s, (struct pawl_options){0});
    struct reply *replies[20];
    for (int i = 0; i < 20; i++) replies[i] = submit(&s, i, 0, i ? -100 : 100);

    cr_expect_eq(order_of(&s, replies, 20)[8], 'a');
    stepper_close(&s);
}

Test(scheduler, a_parameter_sets_how_often) {
    struct stepper s;
    open_with_one_place(&s, (struct pawl_options){.policy = "cache-aware:overtakes=2"});
    struct reply *replies[5];
    for (int i = 0; i < 5; i++) replies[i] = submit(&s, i, 0, i ? -100 : 100);

    cr_expect_str_eq(order_of(&s, replies, 5), "bcade");
    stepper_close(&s);
}

/* One plan has time to match the prefixes of only some of these. */
Test(scheduler, the_end_of_a_long_queue_gets_its_turn_at_the_cache) {
    enum { N = 100 };
    struct stepper s;
    open_with_one_place(&s, (struct pawl_options){.policy = "fcfs"});
    struct reply *replies[N];
    for (int i = 0; i < N; i++) replies[i] = submit(&s, i % (N - 1), i, 0);
    const struct pawl_job *last = request_job(replies[N - 1]->request);

    while (!replies[5]->n_ends) stepper_step(&s);

    cr_expect_eq(last->n_computed, 63, "it has the first one's prefix");
    for (int i = 6; i < N; i++) atomic_store(&replies[i]->request->cancelled, true);
    while (stepper_step(&s)) continue;
    for (int i = 0; i < N; i++) free(replies[i]);
    stepper_close(&s);
}

static bool is_busy(const struct reply *r, const char *cause) {
    return r->stats.stop == PAWL_STOP_ERROR && r->error.status == PAWL_BUSY &&
           strstr(r->error.message, cause);
}

Test(scheduler, a_full_queue_turns_newcomers_away) {
    struct stepper s;
    open_with_one_place(&s, (struct pawl_options){.max_queue = 2});
    struct reply *replies[5];
    for (int i = 0; i < 5; i++) replies[i] = submit(&s, i, 0, 0);

    stepper_step(&s);

    for (int i = 0; i < 5; i++)
        cr_expect_eq(is_busy(replies[i], "it holds 2"), i >= 3, "request %d", i);
    cr_expect_str_eq(order_of(&s, replies, 5), "adebc");
    stepper_close(&s);
}

Test(scheduler, a_wait_that_has_lasted_or_would_last_too_long_is_refused) {
    struct stepper s;
    open_with_one_place(&s, (struct pawl_options){.queue_timeout = 1000});
    struct reply *replies[5] = {reply_prepare(10, 20, 0)};
    stepper_submit(&s, replies[0]);
    stepper_step(&s);
    rates_note_stay(&s.step->plan.rates, 400e3);

    for (int i = 1; i < 4; i++) replies[i] = submit(&s, i, 0, 0);
    replies[4] = submit(&s, 4, 0, -1);
    stepper_step(&s);
    cr_expect(is_busy(replies[3], "would be about 1.2e+03 s"), "%s", replies[3]->error.message);
    cr_expect(fabs(replies[3]->stats.retry_after_ms - 400e3) < 1);
    cr_expect(!replies[2]->n_ends && !replies[4]->n_ends, "the urgent one has only one before it");

    request_job(s.live)->arrived_ms -= 1001e3; /* which is running, and so stays */
    request_job(s.live->next)->arrived_ms -= 1001e3;
    stepper_step(&s);
    cr_expect(is_busy(replies[1], "has waited") && !replies[0]->n_ends);
    order_of(&s, replies, 5);
    stepper_close(&s);
}
