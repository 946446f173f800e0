/* What requests get from the prefix cache, and what it costs them. */
#include "tests/support/rig.h"
#include "tests/support/stepper.h"

#include <math.h>

static const char *const models[] = {TINY("llama"), TINY("qwen3_5"), TINY("granitemoehybrid"),
                                     TINY("lfm2")};

static void open_on(struct stepper *s, struct pawl_options options) {
    options.device = rig_require("cpu");
    options.context = REPLY_MAX_TOKENS;
    stepper_open(s, options);
}

/* Its first n_common tokens are the same for every `ending`. */
static struct reply *variant(int n_common, int n_prompt, int ending) {
    struct reply *r = reply_prepare(n_prompt, 8, 1);
    for (int i = n_common; i < n_prompt; i++) r->ids[i] = (r->ids[i] + ending) % 380;
    return r;
}

static struct pawl_stats stats_of(struct stepper *s, struct reply *r) {
    stepper_run(s, r);
    const struct pawl_stats stats = r->stats;
    cr_expect_eq(stats.n_cached_tokens + stats.n_computed_tokens, stats.n_prompt_tokens);
    free(r);
    return stats;
}

Test(reuse, attention_is_restored_to_the_token) {
    struct stepper s;
    open_on(&s, (struct pawl_options){.model = TINY("llama")});
    stats_of(&s, variant(0, 100, 0));

    for (int n = 1; n <= 100; n++)
        cr_expect_eq(stats_of(&s, variant(n, 100, n)).n_cached_tokens, n - 1);
    stepper_close(&s);
}

Test(reuse, a_state_is_restored_at_the_prompts_end_the_replys_end_and_a_fork_once_seen) {
    struct stepper s;
    open_on(&s, (struct pawl_options){
                    .model = TINY("qwen3_5"), .draft = TINY("qwen3_5"), .draft_depth = 3});
    struct reply *first = variant(0, 100, 0), *next = variant(100, 120, 1);
    stepper_run(&s, first);
    memcpy(next->ids + 100, first->tokens, 8 * sizeof *first->tokens);

    cr_expect_eq(stats_of(&s, variant(0, 100, 0)).n_cached_tokens, 99);
    const struct pawl_stats continued = stats_of(&s, next),
                            forked = stats_of(&s, variant(70, 100, 1));
    cr_expect_eq(continued.n_cached_tokens, 107);
    cr_expect(continued.n_drafts > 0 && continued.n_drafts_accepted == continued.n_drafts,
              "the drafter's state came too");
    cr_expect(forked.n_matched_tokens == 69 && forked.n_cached_tokens == 0);
    cr_expect_eq(stats_of(&s, variant(70, 100, 2)).n_cached_tokens, 69);
    free(first);
    stepper_close(&s);
}

Test(reuse, a_snapshot_is_still_found_after_its_page_has_been_copied) {
    struct stepper s;
    open_on(&s, (struct pawl_options){.model = TINY("qwen3_5")});
    stats_of(&s, variant(0, 41, 0));

    cr_expect_eq(stats_of(&s, variant(200, 200, 0)).n_cached_tokens, 40);
    cr_expect_eq(stats_of(&s, variant(150, 200, 1)).n_cached_tokens, 40);
    stepper_close(&s);
}

static struct backend_ops sound;
static int n_passes;

static void count_passes(struct backend *be, forward_fn *forward, const void *model) {
    n_passes += forward == model_forward;
    sound.submit(be, forward, model);
}

Test(reuse, a_long_prompt_has_snapshots_at_intervals_for_no_further_pass) {
    static int32_t ids[2600];
    for (int i = 0; i < 2600; i++) ids[i] = (int32_t)(random_at(1, (uint64_t)i) % 380);
    struct stepper s;
    stepper_open(&s, (struct pawl_options){.model = TINY("qwen3_5"),
                                           .device = rig_require("cpu"),
                                           .context = 4096,
                                           .chunk = 1300,
                                           .draft = "none"});
    sound = s.ops, s.ops.submit = count_passes;
    struct reply *r = reply_prepare(1, 1, 0), *edited = reply_prepare(1, 1, 0);
    r->prompt = edited->prompt = (struct pawl_tokens){.ids = ids, .n_ids = COUNT_OF(ids)};

    stats_of(&s, r);
    cr_expect_eq(n_passes, 2);
    ids[2500] ^= 1;

    cr_expect_eq(stats_of(&s, edited).n_cached_tokens,
                 2499 / s.step->cache.snapshot_interval * s.step->cache.snapshot_interval);
    cr_expect_lt(s.step->cache.snapshot_interval, 2499);
    stepper_close(&s);
}

/* A head whose keys and values were missing or stale would draft differently. */
Test(reuse, a_head_drafts_alike_cold_and_after_a_request_that_did_not_speculate) {
    struct pawl_engine *text =
        engine_with((struct pawl_options){.model = TINY("trained"), .device = rig_require("cpu")});
    struct pawl_stats stats[2];
    for (int warm = 0; warm < 2; warm++) {
        struct stepper s;
        open_on(&s,
                (struct pawl_options){.model = TINY("trained"), .draft = "mtp", .draft_depth = 4});
        struct reply *first = reply_prepare(1, 40, 1), *next = reply_prepare(1, 80, 1);
        reply_set_chat(first, text, "Tell me a story.");
        first->sampling.speculate = false;
        first->options.cache_salt = (struct pawl_text){"x", !warm};
        stepper_run(&s, first);
        memcpy(next->ids, first->ids, sizeof next->ids);
        memcpy(next->ids + first->prompt.n_ids, first->tokens, 40 * sizeof *next->ids);
        next->prompt.n_ids = first->prompt.n_ids + 42;
        stats[warm] = stats_of(&s, next);
        free(first);
        stepper_close(&s);
    }
    cr_expect(stats[0].n_cached_tokens == 0 && stats[1].n_computed_tokens == 3);
    cr_expect(stats[1].n_drafts == stats[0].n_drafts &&
              stats[1].n_drafts_accepted == stats[0].n_drafts_accepted);
    cr_expect_gt(stats[1].n_drafts_accepted, 10);
    pawl_engine_destroy(text);
}

Test(reuse, requests_that_arrive_together_compute_each_common_part_once) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        struct stepper s;
        open_on(&s, (struct pawl_options){.model = models[m], .chunk = 128});
        struct reply *replies[] = {variant(300, 400, 0), variant(300, 400, 1),
                                   variant(300, 400, 1), variant(300, 400, 0),
                                   variant(100, 400, 2), variant(300, 400, 0)};
        replies[5]->options.cache_salt = (struct pawl_text){"tenant", 6};
        for (int i = 0; i < 6; i++) stepper_submit(&s, replies[i]);

        while (stepper_step(&s)) continue;

        static const int n_computed[] = {400, 101, 1, 1, 301, 400};
        for (int i = 0; i < 6; i++) {
            cr_expect_eq(replies[i]->stats.n_computed_tokens, n_computed[i], "%s, request %d: %d",
                         models[m], i, replies[i]->stats.n_computed_tokens);
            if (i == 3) expect_same_reply(replies[3], replies[0], "the same prompt");
        }
        for (int i = 0; i < 6; i++) free(replies[i]);
        stepper_close(&s);
    }
}

Test(reuse, a_prompt_that_was_cancelled_is_taken_up_where_it_stood) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        struct stepper s;
        open_on(&s, (struct pawl_options){.model = models[m], .chunk = 50});
        struct reply *leader = variant(0, 400, 0), *follower = variant(0, 400, 0);
        stepper_submit(&s, leader), stepper_submit(&s, follower);
        for (int i = 0; i < 3; i++) stepper_step(&s);

        atomic_store(&s.live->cancelled, true);
        while (stepper_step(&s)) continue;

        cr_expect(follower->stats.n_cached_tokens == 150 && follower->n_reply_tokens == 8);
        free(leader), free(follower);
        stepper_close(&s);
    }
}

Test(reuse, short_side_requests_do_not_flush_a_long_conversation) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        struct pawl_options options = {
            .model = models[m], .device = "cpu", .context = REPLY_MAX_TOKENS, .draft = "none"};
        options.memory = memory_for(options, 1500, 5);
        struct stepper s;
        open_on(&s, options);
        stats_of(&s, variant(0, 900, 0));
        stats_of(&s, variant(900, 950, 1));

        /* Together they need the pool several times over. */
        for (int i = 0; i < 50; i++) stats_of(&s, reply_prepare(40, 8, 100 + i));

        cr_expect_geq(stats_of(&s, variant(900, 950, 1)).n_cached_tokens, 899, "%s", models[m]);
        cr_expect_eq(stats_of(&s, reply_prepare(40, 8, 100)).n_cached_tokens, 0);
        stepper_close(&s);
    }
}

Test(reuse, but_one_that_has_ended_gives_way_in_time) {
    struct pawl_options options = {
        .model = TINY("llama"), .device = "cpu", .context = REPLY_MAX_TOKENS};
    options.memory = memory_for(options, 1100, 0);
    struct stepper s;
    open_on(&s, options);
    stats_of(&s, variant(0, 950, 0));
    int n_cached = 0;

    for (int i = 0; i < 200; i++)
        n_cached = stats_of(&s, reply_prepare(90, 2, 100 + i % 6)).n_cached_tokens;

    cr_expect_eq(n_cached, 89);
    stepper_close(&s);
}

Test(reuse, a_preempted_request_resumes_without_computing_again) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        struct stepper s;
        open_on(&s, (struct pawl_options){.model = models[m],
                                          .max_batch = 1,
                                          .no_prefix_cache = true,
                                          .draft = models[m],
                                          .draft_depth = 4});
        struct reply *parked = reply_prepare(50, 40, 1);
        stepper_submit(&s, parked);
        while (parked->n_reply_tokens < 20) stepper_step(&s);
        atomic_store(&s.live->paused, true);
        stats_of(&s, reply_prepare(50, 5, 1));

        atomic_store(&s.live->paused, false);
        while (stepper_step(&s)) continue;

        cr_expect(parked->stats.n_evictions == 1 && parked->stats.n_computed_tokens == 50);
        free(parked);
        stepper_close(&s);
    }
}

/* ---- A NaN ---- */

static int nan_position;

static void embed_with_nan(struct backend *be, struct tensor *y, const struct matrix *table) {
    static float x[REPLY_MAX_TOKENS * 256];
    sound.embed(be, y, table);
    op_read(be, x, y);
    for (int row = 0; row < be->batch->n_rows; row++)
        if (be->batch->positions[row] == nan_position) x[row * y->width] = NAN, nan_position = -1;
    op_write(be, y, x);
}

Test(reuse, a_nan_fails_one_request_and_is_never_cached) {
    for (size_t i = 0; i < 3 * COUNT_OF(models); i++) {
        struct stepper s;
        open_on(&s, (struct pawl_options){.model = models[i / 3], .chunk = 64, .draft = "none"});
        struct reply *clean = variant(0, 200, 0), *hit = variant(0, 200, 0),
                     *after = variant(0, 200, 0);
        clean->options.cache_salt = (struct pawl_text){"apart", 5};
        stepper_run(&s, clean);
        sound = s.ops, s.ops.embed = embed_with_nan;
        nan_position = i % 3 == 2 ? 203 : 70; /* in the reply, or in the second chunk */

        stepper_submit(&s, hit), stepper_submit(&s, after);
        for (int step = 0; step < 2; step++) stepper_step(&s);
        if (i % 3 == 1) atomic_store(&s.live->cancelled, true); /* before any logit is wanted */
        while (stepper_step(&s)) continue;

        cr_expect_eq(hit->stats.stop, i % 3 == 1 ? PAWL_STOP_CANCELLED : PAWL_STOP_ERROR);
        expect_same_reply(after, clean, "after a NaN");
        free(clean), free(hit), free(after);
        stepper_close(&s);
    }
}

/* ---- Rewinding ---- */

static uint64_t hash_at(struct stepper *s, int n_computed) {
    while (s->live->n_computed - s->live->n_unfolded < n_computed) stepper_step(s);
    return stepper_state_hash(s, s->live);
}

Test(reuse, a_rewind_restores_the_state_from_the_ring_which_stays_bounded) {
    struct stepper s;
    open_on(&s, (struct pawl_options){
                    .model = TINY("qwen3_5"), .draft = "none", .no_prefix_cache = true});
    struct reply *plain = reply_prepare(100, 90, 1), *rewound = reply_prepare(100, 90, 1);
    plain->sampling.frequency_penalty = rewound->sampling.frequency_penalty = 1;
    rewound->options.rewind_snapshots = 3, rewound->options.rewind_interval = 10;
    stepper_run(&s, plain);
    stepper_submit(&s, rewound);
    const uint64_t hash = hash_at(&s, 100 + 65);
    hash_at(&s, 100 + 85);
    int n_snapshots = 0;
    for (int i = 0; i < s.step->cache.tree.n_snapshots; i++)
        n_snapshots += s.step->cache.tree.snapshots[i].page != NULL;
    cr_expect_eq(n_snapshots, 3);

    request_ask_rewind(s.live, (struct rewind){65, -1});
    stepper_step(&s);

    cr_expect_eq(stepper_state_hash(&s, s.live), hash);
    while (stepper_step(&s)) continue;
    expect_same_reply(rewound, plain, "rewound");
    cr_expect(rewound->stats.n_rewinds == 1 && rewound->stats.n_computed_tokens == 100 + 4);
    free(plain), free(rewound);
    stepper_close(&s);
}

Test(reuse, a_paused_request_is_rewound_from_another_thread_and_takes_another_way) {
    struct pawl_engine *engine =
        engine_with((struct pawl_options){.model = TINY("qwen3_5"), .device = rig_require("cpu")});
    struct reply *plain = reply_prepare(30, 40, 1), *rewound = reply_prepare(30, 40, 1);
    struct pawl_error err;
    reply_run(plain, engine);
    rewound->pause_at = 25;
    reply_submit(rewound, engine);
    reply_await_tokens(rewound, 25);
    rewound->pause_at = 0;

    cr_expect(!pawl_request_rewind(rewound->request, 26, -1, &err) &&
              strstr(err.message, "reply's 25"));
    cr_expect(!pawl_request_rewind(rewound->request, 3, 400, &err) && strstr(err.message, "400"));
    cr_expect(pawl_request_rewind(rewound->request, 7, plain->tokens[7], &err));
    pawl_request_pause(rewound->request, false);
    reply_wait(rewound);

    cr_expect_arr_eq(rewound->tokens, plain->tokens, 7 * sizeof *plain->tokens);
    cr_expect(rewound->tokens[7] != plain->tokens[7] && rewound->n_reply_tokens == 40);
    expect_same_bits(rewound->logprobs[7] + 1, plain->logprobs[7] + 1, REPLY_N_TOP,
                     "the logits there");
    free(plain), free(rewound);
    pawl_engine_destroy(engine);
}
