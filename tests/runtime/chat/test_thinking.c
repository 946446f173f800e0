#include "runtime/chat/thinking.h"

#include "base/util.h"
#include "tests/support/checkpoints.h"

#include <criterion/criterion.h>
#include <string.h>

/* Takes the tokens, which "|" parts. */
static struct thinking after(enum thinking_phase phase, const char *tokens) {
    struct thinking t = {.phase = phase};
    for (size_t n; *tokens; tokens += n + (tokens[n] == '|'))
        thinking_add(&t, tokens, n = strcspn(tokens, "|"));
    return t;
}

Test(thinking, tokens_of_reasoning_are_counted_less_the_tags) {
    cr_expect_eq(after(THINKING_UNKNOWN, "\n|<think>|a|b|</think>|c").n_tokens, 2);
    cr_expect_eq(after(THINKING_UNKNOWN, "<|think|>|a|b<|/|think>c").n_tokens, 2);
    cr_expect_eq(after(THINKING_REASONING, "<|/|b|<|</|think>").n_tokens, 4);
    cr_expect_eq(after(THINKING_UNKNOWN, "a|<think>|b").n_tokens, 0);
}

Test(thinking, the_answer_begins_after_the_tag_or_else_with_the_reply) {
    struct thinking t = after(THINKING_REASONING, "a</th");
    cr_expect_eq(thinking_add(&t, "in", 2), 2);
    cr_expect_eq(thinking_add(&t, "k>\nb", 4), 2);
    cr_expect_eq(thinking_add(&t, "c", 1), 0);
    cr_expect_eq(t.answer_at, strlen("a</think>"));

    t = after(THINKING_UNKNOWN, " |<th");
    cr_expect_eq(t.phase, THINKING_UNKNOWN);
    cr_expect_eq(thinking_add(&t, "e>", 2), 0);
    cr_expect(t.phase == THINKING_ANSWER && t.answer_at == 0);
}

Test(thinking, only_the_open_turn_of_a_prompt_counts) {
#define ASKED(text) "<|im_start|>user\n" text "<|im_end|>\n<|im_start|>assistant\n"
    static const struct {
        const char *prompt;
        enum thinking_phase phase;
    } cases[] = {
        {ASKED("hi") "<think>\n", THINKING_REASONING},
        {ASKED("</think>") "<think>\nSo far", THINKING_REASONING},
        {"User: hi\nAssistant: <think>\n", THINKING_REASONING},
        {ASKED("<think>"), THINKING_UNKNOWN},
        {"User: <think>\nAssistant:", THINKING_UNKNOWN},
        {ASKED("hi") "<think>\n\n</think>\n\n", THINKING_UNKNOWN},
        {ASKED("hi") "<think>\n\n</think>\n\nThe tag is <think>", THINKING_ANSWER},
    };
    struct pawl_error err;
    struct tokenizer *tokenizer = must_open_tokenizer("tests/data/models/trained");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct token_list list = {0};
        const struct tokenizer_input in = {.text = cases[i].prompt,
                                           .n_bytes = strlen(cases[i].prompt)};
        cr_assert(tokenizer_encode(tokenizer, &list, &in, &err));
        cr_expect_eq(thinking_start(tokenizer, list.ids, (int)list.n_ids).phase, cases[i].phase,
                     "%s", cases[i].prompt);
        mem_free(list.ids);
    }
    tokenizer_destroy(tokenizer);
}
