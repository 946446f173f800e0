/* What a guide allows, token by token. No model runs. The trained model has a token for each tag;
 * the tiny llama has to spell them. */
#include "base/util.h"
#include "runtime/sample/guide.h"
#include "runtime/sample/lexicon.h"
#include "runtime/sample/mask.h"
#include "tests/support/reply.h"

#include <criterion/criterion.h>

#define TURN "<|im_start|>assistant\n"
#define ON TURN "<think>\n"
#define OFF ON "\n</think>\n\n"
#define END "<|im_end|>"

#define SCHEMA                                                                                     \
    "{\"type\": \"object\", \"properties\": {\"a\": {\"type\": \"boolean\"}}, "                    \
    "\"required\": [\"a\"], \"additionalProperties\": false}"
#define ANSWER "{\"a\": true}"
#define TOOLS "[{\"function\": {\"name\": \"f\"}}, {\"function\": {\"name\": \"g\"}}]"
#define CALL(name) "<tool_call>\n<function=" name ">\n</function>\n</tool_call>"

enum { MOST_TOKENS = 256, MOST_WORDS = 1024 / 32 };

static const char *const models[] = {TINY("trained"), TINY("llama")};

static struct setup setup;
static struct pawl_rules_options options;

static void open_model(const char *model) {
    struct pawl_error err;
    setup_close(&setup);
    setup = (struct setup){0};
    const struct pawl_options how = {.size = sizeof how,
                                     .model = model,
                                     .device = "reference",
                                     .draft = "none",
                                     .chat_template = TINY("trained/chat_template.jinja")};
    cr_assert(setup_open(&setup, &how, &err), "%s", err.message);
    pawl_rules_options_init(&options, sizeof options);
}

static void close_model(void) { setup_close(&setup); }

TestSuite(guide, .fini = close_model);

static int encode(int32_t *ids, const char *text) {
    struct pawl_error err;
    struct token_list list = {0};
    const struct tokenizer_input input = {.text = text, .n_bytes = strlen(text)};
    cr_assert(tokenizer_encode(setup.tokenizer, &list, &input, &err), "%s", err.message);
    for (size_t i = 0; i < list.n_ids; i++) ids[i] = list.ids[i];
    mem_free(list.ids);
    return (int)list.n_ids;
}

/* Spells a </think> as a budget would. */
static int encode_reply(int32_t *ids, const char *text) {
    const char *tag = strstr(text, THINKING_CLOSE);
    if (!tag) return encode(ids, text);
    char before[MOST_TOKENS];
    snprintf(before, sizeof before, "%.*s", (int)(tag - text), text);
    int n = encode(ids, before);
    for (size_t at = 0, n_bytes; at < strlen(THINKING_CLOSE); at += n_bytes)
        tokenizer_bytes(setup.tokenizer, ids[n++] = setup.lexicon->closers[at], &n_bytes);
    return n + encode(ids + n, tag + strlen(THINKING_CLOSE));
}

struct walk {
    struct pawl_rules *rules;
    struct guide *guide;
    int32_t tokens[MOST_TOKENS];
    int n_prompt, n_tokens;
};

static void walk_start(struct walk *w, const char *prompt) {
    struct pawl_error err;
    w->n_tokens = w->n_prompt = encode(w->tokens, prompt);
    const struct pawl_tokens tokens = {.ids = w->tokens, .n_ids = (size_t)w->n_prompt};
    cr_assert((w->rules = rules_create(&setup, &options, &err)), "%s", err.message);
    cr_assert((w->guide = guide_create(w->rules, &tokens, false, &err)), "%s", err.message);
}

static void walk_end(struct walk *w) {
    guide_destroy(w->guide);
    pawl_rules_destroy(w->rules);
}

/* The guidance at a position, whatever its form, as a mask. */
static void allowed_at(uint32_t mask[MOST_WORDS], struct walk *w, int position) {
    memset(mask, 0, MOST_WORDS * sizeof *mask);
    const struct guidance guidance = guide_at(w->guide, mask, w->tokens, position);
    for (int32_t t = 0; t < setup.info.vocab_size && !guidance.has_mask; t++)
        mask_set(mask, t, guidance.forced < 0 || t == guidance.forced);
}

/* A draft is let through exactly if the mask has it, unless it ends the reply. */
static void expect_drafts_to_agree(struct walk *w, const uint32_t *mask) {
    for (int32_t t = 0; t < setup.info.vocab_size; t++) {
        w->tokens[w->n_tokens] = t;
        const bool passes = guide_check_drafts(w->guide, w->tokens, 1);
        if (passes != (mask_allows(mask, t) && !setup_is_end_token(&setup, t)))
            cr_assert_fail("token %d after %d of the reply", t, w->n_tokens - w->n_prompt);
    }
}

/* Goes on with `text` for as long as it is allowed. Returns whether all of it was. */
static bool walk_on(struct walk *w, const char *text) {
    int32_t ids[MOST_TOKENS];
    const int n = encode_reply(ids, text);
    for (int i = 0; i < n; i++) {
        uint32_t mask[MOST_WORDS];
        allowed_at(mask, w, w->n_tokens);
        expect_drafts_to_agree(w, mask);
        if (!mask_allows(mask, ids[i])) return false;
        w->tokens[w->n_tokens++] = ids[i];
        guide_add(w->guide, w->tokens, w->n_tokens);
    }
    return true;
}

static bool allows(const char *prompt, const char *reply) {
    struct walk w;
    walk_start(&w, prompt);
    const bool is_allowed = walk_on(&w, reply);
    walk_end(&w);
    return is_allowed;
}

Test(guide, the_grammar_starts_where_the_answer_does) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        open_model(models[m]);
        options.json_schema = SCHEMA;
        cr_expect(allows(ON, "a < b {</th\n</think>\n\n" ANSWER END));
        cr_expect(allows(OFF, ANSWER END));
        cr_expect(allows(TURN, ANSWER END));
        cr_expect(allows(TURN, "\n<think>Hm.</think>" ANSWER END), "unasked");

        cr_expect_not(allows(ON, "Hm." END), "an answer is owed");
        cr_expect_not(allows(ON, "</think>" END));
        cr_expect_not(allows(ON, "</think>Hi"));
        cr_expect_not(allows(ON, "</think><think>"));
        cr_expect_not(allows(OFF, "<think>"), "the prompt has closed it");
        cr_expect_not(allows(TURN, "<b>"));
        cr_expect_not(allows(TURN, "{{"));
        cr_expect_not(allows(TURN, "{\"a\": true" END));
        cr_expect_not(allows(TURN, ANSWER "."));
        cr_expect_not(allows(TURN, "\n \n \n \n \n \n \n \n \n \n \n \n \n \n \n \n \n \n \n \n "));
    }
}

Test(guide, plain_text_has_no_reasoning) {
    open_model(models[0]);
    options.json_schema = SCHEMA;
    options.is_chat = false;
    cr_expect(allows(ON, ANSWER END));
    cr_expect_not(allows(ON, "Hm."));
    cr_expect_not(allows(TURN, "<think>"));
}

/* Each character of "1a2b" is a token. */
Test(guide, the_budget_closes_reasoning_exactly_and_an_answer_follows) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        open_model(models[m]);
        options.thinking_token_budget = 0;
        cr_expect(allows(ON, "</think>Hi" END) && allows(TURN, "Hi" END));
        cr_expect(allows(TURN, "<think></think>Hi" END));
        cr_expect(!allows(ON, "1") && !allows(TURN, "<think>1") && !allows(OFF, "<think>1"));

        options.thinking_token_budget = 3;
        cr_expect(allows(ON, "1a2</think>\n\nHi" END) && allows(ON, "1</think>Hi" END));
        cr_expect(allows(TURN, "<think>1a2</think>Hi" END));
        cr_expect(!allows(ON, "1a2b") && !allows(TURN, "<think>1a2b") && !allows(ON, "1a2" END));
        cr_expect_not(allows(ON, "1a2</think>\n\n" END));
        cr_expect_not(allows(ON, "1a2</think>\n \n \n \n \n \n "));
    }
}

Test(guide, tool_choice_decides_where_a_call_may_come) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        open_model(models[m]);
        options.tools = TOOLS;
        options.tool_choice = PAWL_TOOLS_NONE;
        cr_expect(allows(OFF, "A <tool> call." END));
        cr_expect(!allows(OFF, "Well: <<tool_call>") && !allows(ON, "<tool_call>"));

        options.tool_choice = PAWL_TOOLS_REQUIRED;
        cr_expect(allows(ON, "Hm.\n</think>\n\n" CALL("f") "\n" CALL("g") END));
        cr_expect(allows(TURN, "<think></think>" CALL("g") END));
        cr_expect(!allows(OFF, "Hi") && !allows(OFF, END) && !allows(OFF, CALL("h")));
        cr_expect_not(allows(ON, "<tool_call>"), "in reasoning it would escape the grammar");

        options.tool_name = "g";
        cr_expect(allows(OFF, CALL("g") END));
        cr_expect(!allows(OFF, CALL("f")) && !allows(OFF, CALL("g") "\n" CALL("g")));

        options.tool_name = NULL;
        options.tool_choice = PAWL_TOOLS_AUTO;
        options.json_schema = SCHEMA;
        cr_expect(allows(OFF, CALL("f") END) && allows(OFF, ANSWER END) && !allows(OFF, "Hi"));
        options.tool_choice = PAWL_TOOLS_NONE;
        cr_expect(!allows(OFF, CALL("f")) && allows(OFF, ANSWER END));
    }
}

Test(guide, a_strict_tool_holds_each_call_and_leaves_the_text_free) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        open_model(models[m]);
        options.tools = "[{\"function\": {\"name\": \"f\", \"strict\": true}}]";
        cr_expect(allows(OFF, END) && allows(OFF, "A <tool> {" END));
        cr_expect(allows(ON, "Hm.</think>So:" CALL("f") " and " CALL("f") "Done" END));
        cr_expect(allows(OFF, "<think></think>" CALL("f") END) && allows(TURN, CALL("f") END));
        cr_expect(!allows(OFF, "So:" CALL("h")) && !allows(OFF, CALL("f") "or" CALL("h")));
        cr_expect_not(allows(OFF, "<tool_call>\n<function=f>\n" END));
        cr_expect_not(allows(ON, "<tool_call>"), "in reasoning it would escape the grammar");
    }
}

Test(guide, a_position_has_one_mask_whether_drafts_or_a_rewind_lead_to_it) {
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        open_model(models[m]);
        options.json_schema = SCHEMA;
        options.thinking_token_budget = 3;
        struct walk w;
        walk_start(&w, TURN);
        cr_assert(walk_on(&w, "\n<think>1a2</think>\n\n" ANSWER));
        static uint32_t noted[MOST_TOKENS][MOST_WORDS];
        for (int at = w.n_tokens; at >= w.n_prompt; at--) {
            guide_rewind(w.guide, w.tokens, at);
            allowed_at(noted[at], &w, at);
        }

        for (int at = w.n_prompt; at < w.n_tokens; at++) {
            for (uint64_t i = 0; i < 20; i++) {
                const int n_drafts = (int)(random_at((uint64_t)at, i) % (1 + PAWL_MAX_DRAFTS));
                const int position = min_int(at + n_drafts, w.n_tokens);
                uint32_t mask[MOST_WORDS];
                allowed_at(mask, &w, position);
                cr_assert(memcmp(mask, noted[position], sizeof mask) == 0, "%d from %d", position,
                          at);
            }
            guide_add(w.guide, w.tokens, at + 1);
        }
        walk_end(&w);
    }
}
