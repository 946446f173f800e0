/* Speed never changes the answer: each way of running a request is compared, bit for bit, with
 * running it alone. */
#include "base/util.h"
#include "tests/support/reply.h"
#include "tests/support/rig.h"

#include <stdio.h>

enum { N_REQUESTS = 9 };

/* Request 0 is long enough for several chunks, pages and attention spans. */
static struct reply *request(int i, int longest) {
    struct reply *r = reply_prepare(i ? 1 + (i - 1) * longest / 50 : longest, 12 + 5 * i, 100 + i);
    if (i % 4 == 1) r->sampling.temperature = 0;
    if (i % 2 == 0) r->options.prompt_logprobs = 1;
    if (i % 3 == 0) {
        r->sampling.top_k = 50;
        r->sampling.top_p = 0.9f;
        r->sampling.repetition_penalty = 1.2f;
        r->sampling.frequency_penalty = 0.3f;
    }
    if (i % 4 == 2) {
        r->sampling.top_n_sigma = 1.5f;
        r->sampling.dry_multiplier = 0.8f;
        r->sampling.dry_allowed_length = 1;
        r->sampling.lz_penalty = 0.5f;
    }
    return r;
}

static void run_alone(struct reply *alone[], struct pawl_options options, int longest) {
    options.threads = 1;
    options.draft = "none";
    struct pawl_engine *engine = engine_with(options);
    for (int i = 0; i < N_REQUESTS; i++) reply_run(alone[i] = request(i, longest), engine);
    pawl_engine_destroy(engine);
}

static void expect_same_together(struct reply *const alone[], struct pawl_options options) {
    char what[256];
    snprintf(what, sizeof what, "%s, chunk %d, %d threads", options.model, options.chunk,
             options.threads);
    struct pawl_engine *engine = engine_with(options);
    struct reply *together[N_REQUESTS];
    for (int i = 0; i < N_REQUESTS; i++) together[i] = request(i, (int)alone[0]->prompt.n_ids);
    for (int i = 0; i < N_REQUESTS; i++) reply_submit(together[(i + 5) % N_REQUESTS], engine);
    for (int i = 0; i < N_REQUESTS; i++) {
        reply_wait(together[i]);
        expect_same_reply(together[i], alone[i], what);
        free(together[i]);
    }
    pawl_engine_destroy(engine);
}

static void check_all_ways(const char *device, const char *model, const char *quant) {
    const bool is_slow = strcmp(device, "reference") == 0;
    const int most_threads = strncmp(device, "cpu", 3) == 0 ? 2 : 1;
    struct pawl_options options = {.model = model, .device = device, .quant = quant};
    struct reply *alone[N_REQUESTS];
    run_alone(alone, options, is_slow ? 40 : is_cuda(device) ? 150 : 530);
    static const int chunks[] = {1, 7, 512};
    for (size_t i = 0; i < COUNT_OF(chunks); i++) {
        options.chunk = chunks[i];
        for (options.threads = 1; options.threads <= most_threads; options.threads++)
            expect_same_together(alone, options);
    }
    for (int i = 0; i < N_REQUESTS; i++) free(alone[i]);
}

TEST_ON_DEVICES(promise, a_hybrid_gives_the_same_bits_alone_and_among_eight_others) {
    check_all_ways(device, TINY("qwen3_5"), NULL);
}

TEST_ON_KERNELS(promise, so_does_a_quantised_hybrid) {
    check_all_ways(device, TINY("qwen3_5.gguf"), "q4_k");
}

TEST_ON_KERNELS(promise, so_does_each_other_family) {
    check_all_ways(device, TINY("llama"), "q4_k");
    check_all_ways(device, TINY("qwen2"), NULL);
    check_all_ways(device, TINY("qwen3.gguf"), "q8_0");
}

/* Which rows share an expert depends on the batch, and a rejected draft is among them. */
TEST_ON_KERNELS(promise, so_do_experts_mamba_and_short_convolutions_with_drafts_or_without) {
    static const struct pawl_options ways[] = {
        {.model = TINY("qwen3_moe"), .draft = TINY("lfm2")},
        {.model = TINY("qwen3_5_moe.gguf"), .quant = "q8_0", .draft = "mtp"},
        {.model = TINY("granitemoehybrid"), .quant = "q4_k", .draft = TINY("granite_dense")},
        {.model = TINY("nemotron_h.gguf"), .draft = "suffix"},
        {.model = TINY("nemotron_h_latent"), .quant = "q8_0", .draft = "mtp"},
        {.model = TINY("lfm2"), .quant = "q8_0", .draft = TINY("nemotron_h_moe")},
    };
    for (size_t w = 0; w < COUNT_OF(ways); w++) {
        struct pawl_options options = ways[w];
        options.device = device;
        struct reply *alone[N_REQUESTS];
        run_alone(alone, options, is_cuda(device) ? 40 : 300);

        options.threads = 2, options.chunk = 7, options.draft_depth = 3;
        if (!is_cuda(device)) expect_same_together(alone, options);
        options.chunk = 512, options.draft = "none", options.draft_depth = 0;
        expect_same_together(alone, options);
        for (int i = 0; i < N_REQUESTS; i++) free(alone[i]);
    }
}

/* The MTP head is random, so most drafts are rejected and their places written again. */
TEST_ON_KERNELS(promise, so_does_a_q8_0_cache_with_drafts_or_without) {
    struct pawl_options options = {.model = TINY("qwen3_5"), .device = device, .kv_type = "q8_0"};
    struct reply *alone[N_REQUESTS];
    run_alone(alone, options, is_cuda(device) ? 40 : 530);

    options.threads = 2;
    options.chunk = 7;
    options.draft = "mtp";
    options.draft_depth = 3;
    expect_same_together(alone, options);
    options.chunk = 512;
    options.draft = "none";
    options.draft_depth = 0;
    if (!is_cuda(device)) expect_same_together(alone, options);
    for (int i = 0; i < N_REQUESTS; i++) free(alone[i]);
}

TEST_ON_KERNELS(promise, replies_that_outgrow_the_pool_are_evicted_and_still_the_same) {
    static const char *const models[] = {TINY("llama"), TINY("qwen3_5")};
    /* A simulated GPU takes a minute over the hybrid. The next test evicts one too. */
    for (size_t m = 0; m < (is_cuda(device) ? 1 : COUNT_OF(models)); m++) {
        struct pawl_options options = {
            .model = models[m], .device = device, .context = 256, .chunk = 16, .threads = 2};
        struct pawl_engine *roomy = engine_with(options);
        options.memory = memory_for(options, 320, 3); /* three can start, but not all finish */
        struct pawl_engine *tight = engine_with(options);

        struct reply *alone[4], *together[4];
        for (int i = 0; i < 4; i++) {
            alone[i] = reply_prepare(10 + i, 230, i);
            together[i] = reply_prepare(10 + i, 230, i);
            alone[i]->options.prompt_logprobs = together[i]->options.prompt_logprobs = 0;
            reply_run(alone[i], roomy);
        }
        reply_submit_together(together, 4, tight);
        int n_evictions = 0;
        for (int i = 0; i < 4; i++) {
            reply_wait(together[i]);
            expect_same_reply(together[i], alone[i], models[m]);
            n_evictions += together[i]->stats.n_evictions;
            free(alone[i]);
            free(together[i]);
        }
        cr_expect_gt(n_evictions, 0);
        pawl_engine_destroy(roomy);
        pawl_engine_destroy(tight);
    }
}

TEST_ON_KERNELS(promise, a_paused_request_gives_up_its_place_and_resumes_unchanged) {
    struct pawl_engine *engine = engine_with(
        (struct pawl_options){.model = TINY("qwen3_5"), .device = device, .max_batch = 1});
    struct reply *alone = reply_prepare(20, 50, 1), *paused = reply_prepare(20, 50, 1);
    struct reply *other = reply_prepare(1, 5, 2);
    reply_run(alone, engine);

    paused->pause_at = 17;
    reply_submit(paused, engine);
    reply_await_tokens(paused, 17);
    reply_run(other, engine); /* which needs the only place, and takes over its blocks */
    cr_expect_eq(paused->n_reply_tokens, 17);
    pawl_request_pause(paused->request, false);
    reply_wait(paused);

    expect_same_reply(paused, alone, "paused");
    cr_expect_eq(paused->stats.n_evictions, 1);
    free(alone), free(paused), free(other);
    pawl_engine_destroy(engine);
}
