/* As much of tests/runtime/test_promise.c as an emulator has time for. */
#include "tests/support/reply.h"
#include "tests/support/rig.h"

enum { N_REQUESTS = 3 };

/* Request 0 fills more than one tile of the cache. */
static struct reply *request(int i) {
    struct reply *r = reply_prepare(i ? 5 * i : 35, 8, 100 + i);
    if (i == 1) r->sampling.temperature = 0;
    if (i == 2) r->sampling.top_p = 0.9f, r->sampling.top_n_sigma = 1.5f;
    return r;
}

TEST_ON_KERNELS(brief_promise, a_hybrid_gives_the_same_bits_in_a_batch_in_chunks_with_drafts) {
    struct pawl_options options = {.model = TINY("qwen3_5"), .device = device, .quant = "q8_0"};
    struct reply *alone[N_REQUESTS], *together[N_REQUESTS];
    options.threads = 1, options.draft = "none";
    struct pawl_engine *plain = engine_with(options);
    options.threads = 2, options.chunk = 7, options.draft = "mtp", options.draft_depth = 2;
    struct pawl_engine *busy = engine_with(options);

    for (int i = 0; i < N_REQUESTS; i++) reply_run(alone[i] = request(i), plain);
    for (int i = 0; i < N_REQUESTS; i++) reply_submit(together[i] = request(i), busy);

    for (int i = 0; i < N_REQUESTS; i++) {
        reply_wait(together[i]);
        expect_same_reply(together[i], alone[i], options.model);
        cr_expect_gt(together[i]->stats.n_drafts, 0);
        free(alone[i]), free(together[i]);
    }
    pawl_engine_destroy(plain);
    pawl_engine_destroy(busy);
}
