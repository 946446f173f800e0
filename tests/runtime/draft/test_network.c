/* MTP heads and draft models. A mistake here changes no reply, so the drafts themselves are
 * checked: against those of PyTorch, and against a drafter that must always be right. */
#include "base/file.h"
#include "tests/support/rig.h"
#include "tests/support/stepper.h"

#include <math.h>
#include <stdio.h>

#define TRAINED TINY("trained")

enum { DEPTH = 3, MOST_TOKENS = 1024 };

static struct backend_ops sound;
static float seen[DEPTH * MOST_TOKENS];
static int n_seen, vocab_size;

static void submit_and_keep_logits(struct backend *be, forward_fn *forward, const void *model) {
    if ((forward == mtp_draft || forward == mtp_chain) && n_seen < DEPTH)
        ((struct batch *)be->batch)->logits = seen + n_seen++ * vocab_size;
    sound.submit(be, forward, model);
}

/* The file has four counts and the tokens. Each case is then how many of them are known, and the
 * drafts and their logits. With a chunk of 1, the last known token takes a step of its own, as a
 * reply's does. So does it when the chunk divides the others evenly. */
static void compare_drafts(const char *path, struct pawl_options options, int case_step,
                           double tolerance) {
    struct pawl_error err;
    struct file_map file;
    cr_assert(file_map(&file, path, &err), "%s", err.message);
    const int32_t *counts = (const int32_t *)file.data, *tokens = counts + 4;
    vocab_size = counts[1];
    cr_assert(vocab_size <= MOST_TOKENS && counts[2] > 8 && counts[3] == DEPTH);

    for (int i = 0; i < counts[2]; i += case_step) {
        const int32_t *known = tokens + counts[0] + i * (1 + DEPTH + DEPTH * vocab_size);
        struct stepper s;
        options.draft = "mtp", options.draft_depth = DEPTH;
        options.chunk = (*known - 1) / (*known % 2 ? 2 : 1), options.context = 256;
        options.no_prefix_cache = true; /* which would have the head take its rows before then */
        stepper_open(&s, options);
        sound = s.ops, s.ops.submit = submit_and_keep_logits, n_seen = 0;
        struct reply *r = reply_prepare(*known, DEPTH + 1, 0);
        memcpy(r->ids, tokens, (size_t)*known * sizeof *tokens);
        r->sampling.temperature = 0;

        stepper_submit(&s, r);
        while (stepper_step(&s)) continue;

        cr_expect_eq(n_seen, DEPTH);
        expect_close(seen, (const float *)(known + 1 + DEPTH), DEPTH * (size_t)vocab_size,
                     tolerance, options.model);
        stepper_close(&s);
        free(r);
    }
    file_unmap(&file);
}

/* Sums in another order. Taking the hidden state before its norm is off by more than 1. */
Test(network, draft_logits_match_the_training_scripts) {
    compare_drafts(TRAINED ".drafts",
                   (struct pawl_options){.model = TRAINED, .device = "reference", .kv_type = "f32"},
                   1, 2e-4);
}

/* Keys and values are rounded to F16, and on cuda so are weights and inputs. Logits reach 20. */
TEST_ON_KERNELS(network, so_they_do_with_the_fast_kernels) {
    compare_drafts(TRAINED ".drafts", (struct pawl_options){.model = TRAINED, .device = device},
                   is_cuda(device) ? 4 : 1, 5e-2);
}

TEST_ON_DEVICES(network, heads_with_experts_draft_as_transformers_layers_do) {
    static const char *const names[] = {"qwen3_5_moe", "nemotron_h_moe", "nemotron_h_latent"};
    const bool is_exact = strcmp(device, "reference") == 0;
    for (size_t i = 0; i < 2 * COUNT_OF(names); i++) {
        char model[128], drafts[128];
        snprintf(model, sizeof model, TINY("%s%s"), names[i / 2], i % 2 ? ".gguf" : "");
        snprintf(drafts, sizeof drafts, TINY("%s.drafts"), names[i / 2]);
        const struct pawl_options options = {
            .model = model, .device = device, .kv_type = is_exact ? "f32" : NULL};

        compare_drafts(drafts, options, is_cuda(device) ? 5 : 1, is_exact ? 2e-4 : 3e-2);
    }
}

static struct pawl_stats run_together(struct pawl_options options, const char *const texts[], int n,
                                      int n_reply, void (*adjust)(struct reply *r, int i)) {
    struct pawl_engine *engine = engine_with(options);
    struct reply *replies[8];
    for (int i = 0; i < n; i++) {
        replies[i] = reply_prepare(5 + 23 * i, n_reply, i);
        if (texts) reply_set_chat(replies[i], engine, texts[i]);
        adjust(replies[i], i);
        reply_submit(replies[i], engine);
    }
    struct pawl_stats total = {0};
    for (int i = 0; i < n; i++) {
        reply_wait(replies[i]);
        total.n_drafts += replies[i]->stats.n_drafts;
        total.n_drafts_accepted += replies[i]->stats.n_drafts_accepted;
        free(replies[i]);
    }
    pawl_engine_destroy(engine);
    return total;
}

static void vary(struct reply *r, int i) {
    if (i % 2) r->sampling.temperature = 0;
    if (i < 2) r->sampling.repetition_penalty = 1.5f, r->sampling.frequency_penalty = 0.5f;
}

TEST_ON_KERNELS(network, a_model_that_drafts_for_itself_is_always_right) {
    static const char *const models[] = {TINY("qwen3_5"), TINY("llama"), TINY("granitemoehybrid"),
                                         TINY("lfm2")};
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        const struct pawl_options options = {.model = models[m],
                                             .device = device,
                                             .chunk = 32,
                                             .draft = models[m],
                                             .draft_depth = 5};

        const struct pawl_stats s = run_together(options, NULL, is_cuda(device) ? 2 : 4, 30, vary);

        cr_expect_gt(s.n_drafts, 40);
        cr_expect_eq(s.n_drafts_accepted, s.n_drafts, "%s", models[m]);
    }
}

/* Of the 20 fixed rows and 3 slots, only 2 slots can be had, for tokens that the prompt brings. */
static void allow_three_tokens(struct reply *r, int i) {
    static struct pawl_bias bias[] = {{5, 100}, {200, 100}, {333, 100}};
    (void)i;
    r->ids[3] = 333, r->ids[4] = 200;
    r->options.logit_bias = bias;
    r->options.n_logit_bias = COUNT_OF(bias);
    r->sampling.temperature = 2;
    r->sampling.frequency_penalty = 2;
}

/* The penalty keeps the three level, so the noise decides, and the drafter needs the same noise and
 * the same edits for the rows in its slots. Only the 4 bits of token 5's row can make it wrong. */
TEST_ON_DEVICES(network, a_trimmed_head_drafts_the_tokens_that_a_sequence_uses) {
    const struct pawl_options options = {.model = TINY("llama"),
                                         .device = device,
                                         .draft = TINY("llama"),
                                         .draft_depth = 1,
                                         .draft_vocab = 20};

    const struct pawl_stats s = run_together(options, NULL, 1, 80, allow_three_tokens);

    cr_expect_geq(s.n_drafts, 39);
    cr_expect_geq(s.n_drafts_accepted, s.n_drafts * 9 / 10);
}

static void greedy(struct reply *r, int i) { (void)i, r->sampling.temperature = 0; }

static const char *const chats[] = {"Tell me a story.", "Count from 12 to 40.",
                                    "Tell me a story about the fox."};

/* Rows are independent, so a head that lost or misplaced one would draft differently. */
Test(network, a_heads_drafts_do_not_depend_on_chunks_or_neighbours) {
    struct pawl_options options = {.model = TRAINED,
                                   .device = rig_require("cpu"),
                                   .draft = "mtp",
                                   .draft_depth = 4,
                                   .max_batch = 1};
    const struct pawl_stats alone = run_together(options, chats, 3, 60, greedy);
    options.max_batch = 3, options.chunk = 64;
    const struct pawl_stats together = run_together(options, chats, 3, 60, greedy);

    cr_expect(alone.n_drafts_accepted > alone.n_drafts / 3 &&
              alone.n_drafts_accepted < alone.n_drafts);
    cr_expect_eq(together.n_drafts, alone.n_drafts);
    cr_expect_eq(together.n_drafts_accepted, alone.n_drafts_accepted);
}
