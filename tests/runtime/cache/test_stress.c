/* Conversations that share prefixes, edit their histories, pause, rewind and hang up, on a pool too
 * small for them. Each request must get the bits of running alone and cold, and the stepper checks
 * the pool and the tree after every step. */
#include "tests/support/rig.h"
#include "tests/support/stepper.h"

enum { MOST_REQUESTS = 50, MOST_LIVE = 9, CONTEXT = 224 };

struct crowd {
    uint64_t seed, n_drawn;
    int n_requests, most_prompt, most_reply;
    struct reply *cold[MOST_REQUESTS];
    struct pawl_stats total;
    int n_cancelled, n_from_below;
};

static int draw(struct crowd *c, int n) { return (int)(random_at(c->seed, c->n_drawn++) % n); }

/* Few distinct tokens, so that pages often begin alike and suffixes match. */
static void append_random(struct crowd *c, struct reply *r, int n) {
    while (n-- && (int)r->prompt.n_ids < c->most_prompt)
        r->ids[r->prompt.n_ids++] = 40 + draw(c, 4);
}

/* A new prompt, or an earlier one: again, with its reply and more, cut short, or edited. */
static void write_prompt(struct crowd *c, struct reply *r, int i) {
    const int way = i ? draw(c, 8) : 0;
    r->prompt.n_ids = 0;
    if (way == 0) {
        append_random(c, r, 1 + draw(c, c->most_prompt));
        return;
    }
    const struct reply *parent = c->cold[max_int(0, i - 1 - draw(c, 6))];
    int n = (int)parent->prompt.n_ids;
    memcpy(r->ids, parent->ids, sizeof r->ids);
    memcpy(r->ids + n, parent->tokens + parent->n_tokens - parent->n_reply_tokens,
           (size_t)parent->n_reply_tokens * sizeof *r->ids);
    if (way <= 3) n = min_int(n + parent->n_reply_tokens, c->most_prompt);
    if (way == 4) n = 1 + draw(c, n);
    if (way == 5) r->ids[draw(c, n)] ^= 1;
    r->prompt.n_ids = (size_t)n;
    if (way <= 4) append_random(c, r, draw(c, 30));
    r->options.cache_salt =
        draw(c, 12) ? parent->options.cache_salt : (struct pawl_text){"other", 5};
}

static struct reply *invent(struct crowd *c, int i) {
    struct reply *r = reply_prepare(1, 1 + draw(c, c->most_reply), i);
    write_prompt(c, r, i);
    r->sampling.temperature = draw(c, 2) ? 0 : 0.7f;
    r->sampling.priority = draw(c, 4) ? 0 : draw(c, 3) - 1;
    r->sampling.speculate = draw(c, 6);
    if (!draw(c, 4)) r->sampling.frequency_penalty = 0.3f, r->sampling.dry_multiplier = 0.5f;
    if (!draw(c, 10)) r->options.prompt_logprobs = 1;
    r->options.rewind_snapshots = draw(c, 3);
    r->options.rewind_interval = 1 + draw(c, 12);
    return r;
}

static struct reply *same_request(const struct reply *cold) {
    struct reply *r = reply_prepare(1, 1, 0);
    memcpy(r->ids, cold->ids, sizeof r->ids);
    r->prompt.n_ids = cold->prompt.n_ids;
    r->sampling = cold->sampling;
    r->options = cold->options;
    r->options.prompt = &r->prompt, r->options.sampling = &r->sampling, r->options.user = r;
    return r;
}

static void run_cold(struct crowd *c, struct pawl_options options) {
    struct stepper s;
    options.draft = "none", options.no_prefix_cache = true, options.cache_host_size = 0;
    stepper_open(&s, options);
    for (int i = 0; i < c->n_requests; i++) stepper_run(&s, c->cold[i] = invent(c, i));
    stepper_close(&s);
}

/* Returns how many requests are live. */
static int meddle(struct crowd *c, struct stepper *s) {
    int n_live = 0;
    for (struct pawl_request *r = s->live; r; r = r->next, n_live++) {
        if (!draw(c, r->paused ? 4 : 60)) atomic_store(&r->paused, !r->paused);
        if (!draw(c, 250)) atomic_store(&r->cancelled, true);
        if (!draw(c, 60))
            request_ask_rewind(r, (struct rewind){draw(c, r->stats.n_reply_tokens + 1), -1});
    }
    return n_live;
}

static void compare(struct crowd *c, struct reply *warm, const struct reply *cold) {
    cr_expect(warm->n_ends == 1 && !warm->out_of_order);
    c->total.n_cached_tokens += warm->stats.n_cached_tokens;
    c->total.n_prompt_tokens += warm->stats.n_prompt_tokens;
    c->total.n_evictions += warm->stats.n_evictions;
    c->total.n_rewinds += warm->stats.n_rewinds;
    c->total.n_drafts_accepted += warm->stats.n_drafts_accepted;
    c->n_from_below += strcmp(warm->stats.cache_tier, "host") == 0;
    if (warm->stats.stop != PAWL_STOP_CANCELLED) {
        expect_same_reply(warm, cold, "warm");
        return;
    }
    c->n_cancelled++;
    cr_expect_arr_eq(warm->tokens, cold->tokens, (size_t)warm->n_tokens * sizeof *warm->tokens);
    expect_same_bits(warm->logprobs[0], cold->logprobs[0],
                     (size_t)warm->n_tokens * (1 + REPLY_N_TOP), "cancelled");
}

static void run_crowd(struct crowd *c, struct pawl_options options, int n_pool_tokens,
                      int n_states) {
    options.context = CONTEXT, options.max_batch = 5, options.threads = 1;
    run_cold(c, options);
    struct stepper s;
    struct reply *warm[MOST_REQUESTS];
    options.memory = memory_for(options, n_pool_tokens, n_states);
    stepper_open(&s, options);
    for (int n_submitted = 0; n_submitted < c->n_requests || s.live;) {
        const int n_live = meddle(c, &s), n_new = !n_live || !draw(c, 5) ? 1 + draw(c, 3) : 0;
        for (int i = 0; i < n_new && n_submitted < c->n_requests && n_live + i < MOST_LIVE;
             i++, n_submitted++)
            stepper_submit(&s, warm[n_submitted] = same_request(c->cold[n_submitted]));
        bool all_paused = true;
        for (const struct pawl_request *r = s.live; r; r = r->next)
            all_paused &= r->paused || r->cancelled;
        if (!stepper_step(&s) && !all_paused) cr_assert_fail("stuck, with seed %d", (int)c->seed);
    }
    stepper_close(&s);
    for (int i = 0; i < c->n_requests; i++) {
        compare(c, warm[i], c->cold[i]);
        free(warm[i]), free(c->cold[i]);
    }
}

static void expect_all_was_tried(const struct crowd *c, const char *what) {
    const struct pawl_stats *t = &c->total;
    cr_expect(t->n_evictions > 0 && t->n_rewinds > 0 && t->n_drafts_accepted > 0 &&
                  c->n_cancelled > 0,
              "%s: %d preemptions, %d rewinds, %d drafts, %d cancelled", what, t->n_evictions,
              t->n_rewinds, t->n_drafts_accepted, c->n_cancelled);
}

Test(stress, every_request_gets_the_bits_of_its_cold_run) {
    static const struct {
        struct pawl_options options;
        int n_pool_tokens, n_states;
    } ways[] = {
        {{.model = TINY("trained"), .draft_depth = 3, .chunk = 24}, CONTEXT, 3},
        {{.model = TINY("qwen3_5"), .draft_depth = 5, .chunk = 100, .cache_host_size = 40 << 20},
         CONTEXT,
         2},
        {{.model = TINY("qwen3_5"), .draft = TINY("qwen3_5"), .draft_depth = 2, .chunk = 7},
         CONTEXT,
         3},
        {{.model = TINY("llama"), .draft_depth = 4, .chunk = 40}, CONTEXT + 64, 0},
        {{.model = TINY("llama"),
          .draft = TINY("llama"),
          .draft_depth = 2,
          .cache_host_size = 4 << 20},
         CONTEXT,
         0},
        {{.model = TINY("qwen3_5"), .draft_depth = 3, .no_prefix_cache = true}, CONTEXT, 3},
        {{.model = TINY("qwen3_moe"), .draft_depth = 3, .chunk = 40}, CONTEXT + 64, 0},
        {{.model = TINY("qwen3_5_moe"), .draft_depth = 3, .chunk = 24}, 2 * CONTEXT, 4},
        {{.model = TINY("granitemoehybrid"),
          .draft_depth = 4,
          .chunk = 100,
          .cache_host_size = 8 << 20},
         CONTEXT,
         2},
        {{.model = TINY("nemotron_h"), .draft = TINY("nemotron_h"), .draft_depth = 2, .chunk = 7},
         CONTEXT,
         3},
        {{.model = TINY("nemotron_h_moe"), .draft_depth = 3, .chunk = 50}, 2 * CONTEXT, 9},
        {{.model = TINY("lfm2"), .draft = TINY("lfm2"), .draft_depth = 5, .chunk = 24}, CONTEXT, 5},
    };
    for (size_t w = 0; w < COUNT_OF(ways); w++) {
        struct crowd c = {
            .seed = w, .n_requests = MOST_REQUESTS, .most_prompt = 160, .most_reply = 60};
        struct pawl_options options = ways[w].options;
        options.device = rig_require("cpu");

        run_crowd(&c, options, ways[w].n_pool_tokens, ways[w].n_states);

        expect_all_was_tried(&c, options.model);
        const double share = (double)c.total.n_cached_tokens / c.total.n_prompt_tokens;
        cr_expect(options.no_prefix_cache ? share == 0 : share > 0.05 && share < 0.9, "way %zu: %g",
                  w, share);
        cr_expect_eq(c.n_from_below > 0, options.cache_host_size > 0, "way %zu", w);
    }
}

Test(stress, so_does_a_smaller_crowd_on_cuda) {
    static const char *const models[] = {TINY("qwen3_5"),           TINY("qwen3_moe"),
                                         TINY("qwen3_5_moe"),       TINY("granitemoehybrid"),
                                         TINY("nemotron_h_latent"), TINY("lfm2")};
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        struct crowd c = {.seed = 1, .n_requests = 16, .most_prompt = 70, .most_reply = 30};
        if (strcmp(models[m], TINY("qwen3_moe")) == 0)
            c.most_prompt = 170; /* no state fills its pool */
        const struct pawl_options options = {.model = models[m],
                                             .device = rig_require("cuda"),
                                             .draft_depth = 2,
                                             .chunk = 24,
                                             .cache_host_size = 40 << 20};

        run_crowd(&c, options, CONTEXT + 32, 1);

        const struct pawl_stats *t = &c.total;
        cr_expect(t->n_cached_tokens > 0 && t->n_evictions > 0 && t->n_rewinds > 0 &&
                      c.n_from_below > 0,
                  "%s: %d cached, %d preemptions, %d rewinds, %d from the host", models[m],
                  t->n_cached_tokens, t->n_evictions, t->n_rewinds, c.n_from_below);
    }
}
