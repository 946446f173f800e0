/* Penalties, bias and bans, as logit edits. */
#include "base/util.h"
#include "runtime/sample/edits.h"

#include <criterion/criterion.h>
#include <string.h>

enum { VOCAB = 24, N_PROMPT = 10, LENGTH = 90 };

Test(edits, drafts_give_the_edits_that_noting_them_gives) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        int32_t tokens[LENGTH];
        for (int i = 0; i < LENGTH; i++)
            tokens[i] = (int32_t)(random_at(seed, (uint64_t)i) % (2 + seed));
        const struct pawl_tokens prompt = {.ids = tokens, .n_ids = N_PROMPT};
        const struct pawl_bias bias[] = {{1, 0.3f}, {4, -100}, {23, 2}};
        const struct pawl_request_options request = {
            .prompt = &prompt, .logit_bias = bias, .n_logit_bias = COUNT_OF(bias)};
        const struct pawl_sampling sampling = {.presence_penalty = 0.7f,
                                               .frequency_penalty = 0.11f,
                                               .repetition_penalty = 1.3f,
                                               .min_tokens = 9};
        const struct edits_setup setup = {&sampling, &request, (int32_t[]){0}, 1, LENGTH,
                                          VOCAB,     NULL};
        struct arena arena = {0};
        struct pawl_error err;
        struct edits plain, drafted;
        cr_assert(edits_init(&plain, &arena, &setup, &err));
        cr_assert(edits_init(&drafted, &arena, &setup, &err));

        static struct batch_edit wanted[LENGTH][VOCAB], got[VOCAB];
        int n_wanted[LENGTH];
        for (int at = N_PROMPT; at < LENGTH; at++) {
            n_wanted[at] = edits_write(&plain, wanted[at], tokens, at);
            edits_add(&plain, tokens, at + 1);
        }
        for (int noted = N_PROMPT; noted < LENGTH; noted++) {
            for (int at = noted; at <= min_int(noted + EDITS_MAX_DRAFTS, LENGTH - 1); at++) {
                const int n = edits_write(&drafted, got, tokens, at);
                if (n != n_wanted[at] || n > edits_most(&drafted) ||
                    memcmp(got, wanted[at], (size_t)n * sizeof *got) != 0)
                    cr_assert_fail("seed %d, position %d, %d noted", (int)seed, at, noted);
            }
            edits_add(&drafted, tokens, noted + 1);
        }
        arena_free(&arena);
    }
}
