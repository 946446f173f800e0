#include "base/util.h"
#include "runtime/draft/suffix.h"

#include <criterion/criterion.h>
#include <string.h>

enum { MOST_TOKENS = 4000 };

struct text {
    struct arena memory;
    struct suffix_index index;
    int32_t tokens[MOST_TOKENS + PAWL_MAX_DRAFTS];
    float confidence[PAWL_MAX_DRAFTS];
};

static int extend(struct text *t, int n_tokens, int n_drafts, int n_wanted) {
    struct pawl_error err;
    if (!t->index.latest) cr_assert(suffix_init(&t->index, &t->memory, MOST_TOKENS, &err));
    struct pawl_draft d = {.tokens = t->tokens,
                           .n_tokens = n_tokens,
                           .n_wanted = n_wanted,
                           .n_drafts = n_drafts,
                           .drafts = t->tokens + n_tokens,
                           .confidence = t->confidence};
    suffix_extend(&t->index, &d);
    return d.n_drafts;
}

Test(suffix, drafts_what_followed_the_longest_match) {
    static const char *const cases[][3] = {
        /* the tokens, the drafts so far, and all the drafts after */
        {"a", "", ""},
        {"abca", "", ""},
        {"abcdefab", "", "cdefa"},
        {"xab1_ab2_xab", "", "1_ab2"},
        {"ab1_ab2_ab", "", "2_ab2"},
        {"aaa", "", "aaaaa"},
        {"abcdef_a", "b", "bcdef"},
        {"abcdef_", "ax", "ax"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        static struct text t;
        t = (struct text){0};
        const int n = (int)strlen(cases[i][0]), n_given = (int)strlen(cases[i][1]);
        for (int j = 0; j < n + n_given; j++)
            t.tokens[j] = (unsigned char)(j < n ? cases[i][0][j] : cases[i][1][j - n]);

        const int n_drafts = extend(&t, n, n_given, 5);

        char drafts[8] = "";
        for (int j = 0; j < n_drafts; j++) drafts[j] = (char)t.tokens[n + j];
        cr_expect_str_eq(drafts, cases[i][2], "after %s: %s", cases[i][0], drafts);
        arena_free(&t.memory);
    }
}

Test(suffix, a_copy_of_a_long_text_is_followed_with_growing_confidence) {
    static struct text t;
    static int32_t whole[MOST_TOKENS];
    for (int i = 0; i < MOST_TOKENS; i++)
        whole[i] = i < 3000 ? (int32_t)(random_at(1, (uint64_t)i) % 20) : whole[i - 2900];
    float first_confidence = 0;

    for (int n = 3006; n < MOST_TOKENS - 8; n += 3) {
        memcpy(t.tokens, whole, (size_t)n * sizeof *whole);
        cr_assert_eq(extend(&t, n, 0, 8), 8);
        cr_assert_arr_eq(t.tokens + n, whole + n, 8 * sizeof *whole, "at %d", n);
        if (!first_confidence) first_confidence = t.confidence[0];
    }

    cr_expect(first_confidence < 0.85f && t.confidence[0] > 0.95f && t.confidence[7] < 1);
    arena_free(&t.memory);
}
