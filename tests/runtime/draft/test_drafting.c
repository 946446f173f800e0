/* Drafters in a running engine: the built-in ones, and those that a program brings. */
#include "base/util.h"
#include "tests/support/reply.h"
#include "tests/support/rig.h"

#include <limits.h>
#include <math.h>

#define TRAINED TINY("trained")

enum { N_CHATS = 6 };

static struct reply *chat(const struct pawl_engine *engine, int i, int n_reply) {
    static const char *const texts[] = {"Tell me a story.", "Count from 12 to 40.",
                                        "Repeat: fox river apple stone fox river apple stone"};
    struct reply *r = reply_prepare(1, n_reply + 3 * i, i);
    reply_set_chat(r, engine, texts[i % 3]);
    r->sampling.temperature = i < 3 ? 0 : 0.8f;
    if (i % 2) r->sampling.presence_penalty = 0.3f, r->sampling.dry_multiplier = 0.1f;
    if (i == 2) r->options.prompt_logprobs = 1;
    r->sampling.speculate = i != 4;
    return r;
}

static void run_chats(struct reply *replies[], struct pawl_options options, int n_reply) {
    struct pawl_engine *engine = engine_with(options);
    for (int i = 0; i < N_CHATS; i++) replies[i] = chat(engine, i, n_reply);
    reply_submit_together(replies, N_CHATS, engine);
    for (int i = 0; i < N_CHATS; i++) reply_wait(replies[i]);
    pawl_engine_destroy(engine);
}

/* Returns the totals of the counts. */
static struct pawl_stats expect_same_chats(struct reply *const plain[], struct pawl_options options,
                                           int n_reply) {
    struct reply *drafted[N_CHATS];
    struct pawl_stats total = {0};
    run_chats(drafted, options, n_reply);
    cr_expect(drafted[4]->stats.n_drafts == 0 && drafted[4]->stats.draft_ms == 0, "it opted out");
    for (int i = 0; i < N_CHATS; i++) {
        expect_same_reply(drafted[i], plain[i], options.draft);
        total.n_drafts_accepted += drafted[i]->stats.n_drafts_accepted;
        total.n_evictions += drafted[i]->stats.n_evictions;
        free(drafted[i]);
    }
    return total;
}

TEST_ON_KERNELS(drafting, no_drafter_changes_a_reply) {
    static const struct pawl_options ways[] = {
        {.draft = "mtp", .draft_depth = 3, .draft_vocab = 256, .chunk = 9},
        {.draft = "auto"},
        {.draft = "auto", .draft_depth = 7},
        {.draft = "suffix", .draft_depth = 16, .max_batch = 2},
        {.draft = "mtp", .draft_depth = 16, .chunk = 1},
        {.draft = "mtp", .max_batch = 1, .threads = 1},
        {.draft = TRAINED, .draft_depth = 2, .draft_vocab = 256, .chunk = 5},
        {.draft = TRAINED},
    };
    const int n_reply = is_cuda(device) ? 6 : 70;
    struct reply *plain[N_CHATS];
    run_chats(plain, (struct pawl_options){.model = TRAINED, .device = device, .draft = "none"},
              n_reply);
    for (size_t w = 0; w < (is_cuda(device) ? 1 : COUNT_OF(ways)); w++) {
        struct pawl_options options = ways[w];
        options.model = TRAINED, options.device = device;

        const struct pawl_stats total = expect_same_chats(plain, options, n_reply);

        /* Without a fixed depth, the counts depend on the clock. */
        if (options.draft_depth) cr_expect_gt(total.n_drafts_accepted, 0, "%s", options.draft);
    }
    for (int i = 0; i < N_CHATS; i++) free(plain[i]);
}

TEST_ON_KERNELS(drafting, a_draft_model_may_differ_in_family_heads_and_padding) {
    static const char *const pairs[][2] = {{TINY("qwen2"), TINY("qwen3_5")},
                                           {TINY("qwen3"), TINY("qwen2")}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        struct pawl_engine *engine = engine_with((struct pawl_options){
            .model = pairs[i][0], .device = device, .draft = pairs[i][1], .draft_depth = 2});
        struct reply *plain = reply_prepare(40, 30, 1), *drafted = reply_prepare(40, 30, 1);
        plain->sampling.temperature = drafted->sampling.temperature = 2; /* the noise agrees */
        plain->sampling.speculate = false;

        reply_run(plain, engine), reply_run(drafted, engine);

        expect_same_reply(drafted, plain, pairs[i][1]);
        cr_expect_gt(drafted->stats.n_drafts_accepted, 5);
        free(plain), free(drafted);
        pawl_engine_destroy(engine);
    }
}

Test(drafting, eviction_between_a_verify_and_its_fold_changes_no_reply) {
    struct pawl_options options = {
        .model = TRAINED, .device = rig_require("cpu"), .context = 512, .draft = "none"};
    struct reply *plain[N_CHATS];
    run_chats(plain, options, 400);
    for (int i = 0; i < 2; i++) {
        options.draft = i ? TRAINED : "auto", options.draft_depth = 4, options.memory = 0;
        options.memory = memory_for(options, 512, 3); /* three can start, but not all finish */

        const struct pawl_stats total = expect_same_chats(plain, options, 400);

        cr_expect(total.n_evictions > 0 && total.n_drafts_accepted > 500,
                  "%d evictions, %d accepted", total.n_evictions, total.n_drafts_accepted);
    }
    for (int i = 0; i < N_CHATS; i++) free(plain[i]);
}

Test(drafting, a_pause_holds_back_the_drafts_that_were_accepted_after_it) {
    struct pawl_engine *engine = engine_with((struct pawl_options){
        .model = TRAINED, .device = rig_require("cpu"), .draft = TRAINED, .draft_depth = 8});
    struct reply *alone = chat(engine, 1, 40), *paused = chat(engine, 1, 40);
    struct reply *other = chat(engine, 0, 20);
    reply_run(alone, engine);

    paused->pause_at = 5;
    reply_submit(paused, engine);
    reply_await_tokens(paused, 5);
    reply_run(other, engine);
    cr_expect_eq(paused->n_reply_tokens, 5);
    pawl_request_pause(paused->request, false);
    reply_wait(paused);

    expect_same_reply(paused, alone, "paused");
    free(alone), free(paused), free(other);
    pawl_engine_destroy(engine);
}

/* ---- A program's own ---- */

struct oracle {
    const struct reply *plain;
    int n_calls, n_follows, n_releases, n_right, n_valid;
};

static void count_follow(void *user, struct pawl_draft *const requests[], int n_requests) {
    struct oracle *o = user;
    o->n_follows += n_requests;
    cr_expect_eq(requests[0]->state, o->n_follows > 1 ? o : NULL);
    requests[0]->state = o;
}

static void count_release(void *user, struct pawl_draft *request) {
    ((struct oracle *)user)->n_releases += request->state == user;
}

/* The right tokens, spoilt in a new way at each call. */
static bool propose_badly(void *user, struct pawl_draft *const requests[], int n_requests) {
    static const int32_t bad_ids[] = {-1, 388, INT32_MAX, INT32_MIN};
    static const float bad_confidences[] = {NAN, -3, INFINITY};
    struct oracle *o = user;
    struct pawl_draft *d = requests[n_requests - 1];
    const int32_t *truth = o->plain->tokens + d->n_tokens - o->plain->prompt.n_ids;
    const int call = o->n_calls++, bad_at = call % 7;
    memcpy(d->drafts, truth, PAWL_MAX_DRAFTS * sizeof *truth);
    d->drafts[bad_at] = bad_ids[call % 4];
    d->confidence[0] = bad_confidences[call % 3];
    d->n_drafts = call % 5 == 0 ? INT_MAX : call % 5 == 1 ? -4 : 6;
    o->n_valid += max_int(0, min_int(min_int(d->n_drafts, d->n_wanted), bad_at));
    d->drafts = NULL, d->n_tokens = -1;
    return false;
}

Test(drafting, invalid_ids_and_counts_from_an_outside_drafter_are_dropped) {
    struct oracle o = {0};
    const struct pawl_drafter drafter = {sizeof drafter, &o, count_follow, propose_badly,
                                         count_release};
    struct pawl_engine *engine = engine_with((struct pawl_options){.model = TINY("llama"),
                                                                   .device = "reference",
                                                                   .drafter = &drafter,
                                                                   .draft_depth = 5,
                                                                   .no_prefix_cache = true});
    struct reply *plain = reply_prepare(9, 150, 1), *drafted = reply_prepare(9, 150, 1);
    plain->sampling.speculate = false;
    plain->sampling.repetition_penalty = drafted->sampling.repetition_penalty = 1.1f;
    reply_run(plain, engine);
    cr_expect_eq(o.n_follows, 0);

    o.plain = plain;
    reply_run(drafted, engine);

    expect_same_reply(drafted, plain, "drafted");
    cr_expect_str_eq(pawl_engine_info(engine)->draft, "custom");
    cr_expect(o.n_valid > 50 && o.n_follows > o.n_calls && o.n_releases == 1);
    cr_expect_eq(drafted->stats.n_drafts, o.n_valid);
    cr_expect_eq(drafted->stats.n_drafts_accepted, o.n_valid);
    free(plain), free(drafted);
    pawl_engine_destroy(engine);
}

/* Knows nothing of the model, but adds one draft a call by the request's noise. */
static bool propose_by_noise(void *user, struct pawl_draft *const requests[], int n_requests) {
    struct pawl_draft *d = requests[n_requests - 1];
    const int position = d->n_tokens + d->n_drafts;
    int32_t best = 0;
    for (int32_t token = 1; token < *(const int *)user; token++)
        if (pawl_draft_noise(d, position, token) > pawl_draft_noise(d, position, best))
            best = token;
    d->drafts[d->n_drafts++] = best;
    return true;
}

Test(drafting, a_drafter_that_uses_the_noise_guesses_far_better_than_chance) {
    int vocab_size = 388;
    const struct pawl_drafter drafter = {sizeof drafter, &vocab_size, .propose = propose_by_noise};
    struct pawl_engine *engine = engine_with((struct pawl_options){
        .model = TINY("llama"), .device = "reference", .drafter = &drafter, .draft_depth = 2});
    struct reply *r = reply_prepare(9, 200, 1);
    r->sampling.temperature = 2;

    reply_run(r, engine);

    cr_expect_geq(r->stats.n_drafts, 2 * r->stats.n_verifies - 1, "it was called again");
    cr_expect_gt(r->stats.n_drafts_accepted, 20);
    free(r);
    pawl_engine_destroy(engine);
}

Test(drafting, a_drafter_that_cannot_work_is_refused) {
    struct pawl_drafter drafter;
    pawl_drafter_init(&drafter, sizeof drafter);
    struct pawl_options options = {
        .size = sizeof options, .device = "reference", .drafter = &drafter};
    struct pawl_error err;

    cr_expect(!pawl_options_check(&options, &err) && strstr(err.message, "no propose function"));
    drafter.propose = propose_by_noise;
    cr_expect(pawl_options_check(&options, &err));
    options.draft = "mtp";
    cr_expect(!pawl_options_check(&options, &err) && strstr(err.message, "give only one"));
}
