/* Penalties, bias and bans, as logit edits. */
#include "base/util.h"
#include "loader/tokenizer/tokenizer.h"
#include "runtime/sample/edits.h"
#include "tests/support/checkpoints.h"
#include "tests/support/reply.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

enum { VOCAB = 400, LENGTH = 400 };

static struct tokenizer *tokenizer;

static void start(void) { tokenizer = must_open_tokenizer(TINY("qwen3")); }
static void stop(void) { tokenizer_destroy(tokenizer); }

TestSuite(edits, .init = start, .fini = stop);

static int32_t token_of(const char *text, size_t n_bytes) {
    for (int32_t id = 0; id < VOCAB; id++) {
        size_t n;
        const char *bytes = tokenizer_bytes(tokenizer, id, &n);
        if (n == n_bytes && memcmp(bytes, text, n) == 0) return id;
    }
    cr_assert_fail("no token of %zu bytes starts with %c", n_bytes, *text);
    return -1;
}

struct story {
    int32_t tokens[LENGTH];
    struct pawl_tokens prompt;
    struct pawl_sampling sampling;
    struct pawl_request_options request;
    struct arena arena;
};

static void story_init(struct story *s, int n_prompt) {
    *s = (struct story){.prompt = {.ids = s->tokens, .n_ids = (size_t)n_prompt}};
    pawl_sampling_init(&s->sampling, sizeof s->sampling, NULL);
    pawl_request_options_init(&s->request, sizeof s->request);
    s->request.prompt = &s->prompt;
}

/* Random tokens and copies of earlier passages, with random settings for DRY and LZ. */
static void story_invent(struct story *s, uint64_t seed) {
    static const char *const words[] = {"a", "b",  "c",  " the", "d", "e", "h", "he",
                                        "l", "el", "):", "\n",   "*", "x", "y", "z"};
    static const struct pawl_text spanning[] = {{"hel", 3}, {"ab", 2}, {"th", 2}};
    static const int windows[] = {-1, -1, 0, 1, 3, 20, 300, 1000};
    static const int prompts[] = {1, 10, 290};
    uint64_t counter = 0;
#define DRAW(n) ((int)(random_at(seed, counter++) % (uint64_t)(n)))
    story_init(s, prompts[DRAW(COUNT_OF(prompts))]);
    const int n_words = 1 + DRAW(COUNT_OF(words));
    for (int at = 0, n_to_copy = 0, shift = 0; at < LENGTH; at++, n_to_copy--) {
        if (at > 0 && n_to_copy <= 0 && DRAW(6) == 0) n_to_copy = DRAW(25), shift = 1 + DRAW(at);
        const char *word = words[DRAW(n_words)];
        s->tokens[at] = n_to_copy > 0 ? s->tokens[at - shift] : token_of(word, strlen(word));
    }
    s->sampling.dry_multiplier = DRAW(8) ? 0.8f : 0;
    s->sampling.dry_base = 1 + 0.25f * (float)DRAW(4);
    s->sampling.dry_allowed_length = DRAW(5);
    s->sampling.dry_penalty_last_n = windows[DRAW(COUNT_OF(windows))];
    s->sampling.lz_penalty = DRAW(2) ? 0.3f : 0;
    if (DRAW(2)) {
        s->request.dry_sequence_breakers = spanning;
        s->request.n_dry_sequence_breakers = (size_t)DRAW(COUNT_OF(spanning) + 1);
    }
#undef DRAW
}

static struct edits edits_of(struct story *s) {
    const struct edits_setup setup = {.sampling = &s->sampling,
                                      .request = &s->request,
                                      .end_tokens = s->tokens,
                                      .n_end_tokens = 1,
                                      .max_reply_tokens = LENGTH - (int)s->prompt.n_ids,
                                      .vocab_size = VOCAB,
                                      .tokenizer = tokenizer};
    struct edits e;
    struct pawl_error err;
    cr_assert(edits_init(&e, &s->arena, &setup, &err), "%s", err.message);
    return e;
}

/* Sets what the edits for position n take from each token's logit. */
static void write_losses(float losses[VOCAB], const struct edits *e, const int32_t *tokens, int n) {
    struct batch_edit edits[VOCAB];
    memset(losses, 0, VOCAB * sizeof *losses);
    for (int i = edits_write(e, edits, tokens, n); i-- > 0;) {
        if (losses[edits[i].token] != 0) cr_assert_fail("a token has two edits");
        losses[edits[i].token] = -edits[i].add;
    }
}

/* ---- The definitions of docs/sampling.md, by brute force ---- */

/* Whether a breaker ends in the last of the n tokens. */
static bool ends_a_breaker(const struct story *s, const int32_t *tokens, int n) {
    char text[64];
    size_t n_bytes = 0, n_last = 0;
    for (int i = max_int(n - 3, 0); i < n; i++) { /* no breaker here is longer than 3 bytes */
        const char *bytes = tokenizer_bytes(tokenizer, tokens[i], &n_last);
        memcpy(text + n_bytes, bytes, n_last);
        n_bytes += n_last;
    }
    for (size_t i = 0; i < s->request.n_dry_sequence_breakers; i++) {
        const struct pawl_text b = s->request.dry_sequence_breakers[i];
        for (size_t end = max_size(n_bytes - n_last + 1, b.n_bytes); end <= n_bytes; end++)
            if (memcmp(text + end - b.n_bytes, b.data, b.n_bytes) == 0) return true;
    }
    return false;
}

static void add_dry(double losses[VOCAB], const struct story *s, int n) {
    const struct pawl_sampling *how = &s->sampling;
    const int first = how->dry_penalty_last_n < 0 ? 0 : max_int(n - how->dry_penalty_last_n, 0);
    int n_unbroken = 0;
    while (n_unbroken < n && !ends_a_breaker(s, s->tokens, n - n_unbroken)) n_unbroken++;

    for (int at = first + 1; at < n; at++) {
        int length = 0;
        while (length < min_int(at - first, n_unbroken) &&
               s->tokens[at - 1 - length] == s->tokens[n - 1 - length])
            length++;
        if (length < how->dry_allowed_length || ends_a_breaker(s, s->tokens + at, 1)) continue;
        const double loss =
            how->dry_multiplier * pow(how->dry_base, length - how->dry_allowed_length);
        losses[s->tokens[at]] = fmax(losses[s->tokens[at]], loss);
    }
}

static void add_lz(double losses[VOCAB], const struct story *s, int n) {
    for (int size = 3; size <= 5; size++)
        for (int at = max_int(n - 256, 0); at + size <= n; at++)
            if (!memcmp(s->tokens + at, s->tokens + n - (size - 1),
                        sizeof(int32_t) * (size_t)(size - 1)))
                losses[s->tokens[at + size - 1]] += (size - 2) * (double)s->sampling.lz_penalty;
}

Test(edits, dry_and_lz_follow_their_definitions) {
    int n_lowered = 0;
    for (uint64_t seed = 0; seed < 120; seed++) {
        struct story s;
        story_invent(&s, seed);
        struct edits e = edits_of(&s);
        for (int n = (int)s.prompt.n_ids; n < LENGTH; n++) {
            double wanted[VOCAB] = {0};
            add_dry(wanted, &s, n);
            add_lz(wanted, &s, n);
            float got[VOCAB];
            write_losses(got, &e, s.tokens, n);
            for (int id = 0; id < VOCAB; id++) {
                n_lowered += wanted[id] > 0;
                if (!(fabs(got[id] - fmin(wanted[id], 1000)) <= 1e-6 * got[id])) /* a float's */
                    cr_assert_fail("seed %d, position %d: token %d loses %g, not %g", (int)seed, n,
                                   id, got[id], wanted[id]);
            }
            edits_add(&e, s.tokens, n + 1);
        }
        arena_free(&s.arena);
    }
    cr_expect_gt(n_lowered, 10000, "the stories repeat themselves");
}

Test(edits, worked_examples_of_dry_and_lz) {
    static const struct {
        const char *text; /* a token for each letter */
        float dry_multiplier, lz_penalty;
        char lowered;
        float loss;
    } cases[] = {
        {"abcxa", 1, 0, 'b', 0},      {"abcxab", 1, 0, 'c', 1},      {"abcdxabc", 3, 0, 'd', 6},
        {"a:bcda:bc", 1, 0, 'd', 1},  {"ab:xab", 1, 0, ':', 0},      {"ab:xab", 0, 1, ':', 1},
        {"abcxabcyab", 0, 1, 'c', 2}, {"abcdefabcde", 0, 1, 'f', 6}, {"abcdxabc", 1, 1, 'd', 5},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct story s;
        const int n = (int)strlen(cases[i].text);
        story_init(&s, n);
        for (int at = 0; at < n; at++) s.tokens[at] = token_of(cases[i].text + at, 1);
        s.sampling.dry_multiplier = cases[i].dry_multiplier;
        s.sampling.dry_base = 2;
        s.sampling.lz_penalty = cases[i].lz_penalty;
        const struct edits e = edits_of(&s);

        float losses[VOCAB];
        write_losses(losses, &e, s.tokens, n);

        cr_expect_eq(losses[token_of(&cases[i].lowered, 1)], cases[i].loss, "case %zu", i);
        arena_free(&s.arena);
    }
}

Test(edits, the_penalties_on_one_token_add_up) {
    struct story s;
    story_init(&s, 1); /* its tokens are all 0 */
    s.request.logit_bias = &(struct pawl_bias){0, 64};
    s.request.n_logit_bias = 1;
    s.sampling.repetition_penalty = 1.5f;
    s.sampling.presence_penalty = 0.5f;
    s.sampling.frequency_penalty = 2;
    s.sampling.dry_multiplier = 8;
    s.sampling.lz_penalty = 16;
    struct edits e = edits_of(&s);
    for (int n = 2; n <= 3; n++) edits_add(&e, s.tokens, n);

    struct batch_edit edits[VOCAB];
    cr_assert_eq(edits_write(&e, edits, s.tokens, 3), 1);

    cr_expect(edits[0].penalty == 1.5f && edits[0].add == 64 - 0.5f - 2 * 2 - 8 - 16);
    arena_free(&s.arena);
}

Test(edits, drafts_give_the_edits_that_noting_them_gives) {
    for (uint64_t seed = 0; seed < 40; seed++) {
        struct story s;
        story_invent(&s, seed);
        const struct pawl_bias bias[] = {{s.tokens[5], 0.3f}, {s.tokens[9], -100}, {VOCAB - 1, 2}};
        s.request.logit_bias = bias;
        s.request.n_logit_bias = COUNT_OF(bias);
        s.sampling.min_tokens = 9;
        s.sampling.dry_multiplier = 0.8f;
        s.sampling.lz_penalty = 0.3f;
        if (seed % 4) { /* without these, edits_most has no slack from them */
            s.sampling.presence_penalty = 0.7f;
            s.sampling.frequency_penalty = 0.11f;
            s.sampling.repetition_penalty = 1.3f;
        }
        struct edits plain = edits_of(&s), drafted = edits_of(&s);

        static struct batch_edit wanted[LENGTH][VOCAB], got[VOCAB];
        int n_wanted[LENGTH];
        for (int at = (int)s.prompt.n_ids; at < LENGTH; at++) {
            n_wanted[at] = edits_write(&plain, wanted[at], s.tokens, at);
            edits_add(&plain, s.tokens, at + 1);
        }
        for (int noted = (int)s.prompt.n_ids; noted < LENGTH; noted++) {
            int32_t rejected[LENGTH + 3];
            memcpy(rejected, s.tokens, sizeof s.tokens);
            rejected[noted] = rejected[noted + 2] = s.tokens[noted / 2];
            rejected[noted + 1] = token_of("\n", 1);
            edits_write(&drafted, got, rejected, min_int(noted + 3, LENGTH)); /* leaves no trace */

            for (int at = noted; at <= min_int(noted + EDITS_MAX_DRAFTS, LENGTH - 1); at++) {
                const int n = edits_write(&drafted, got, s.tokens, at);
                if (n != n_wanted[at] || n > edits_most(&drafted) ||
                    memcmp(got, wanted[at], (size_t)n * sizeof *got) != 0)
                    cr_assert_fail("seed %d, position %d, %d noted", (int)seed, at, noted);
            }
            edits_add(&drafted, s.tokens, noted + 1);
        }
        arena_free(&s.arena);
    }
}
