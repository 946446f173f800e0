/* Rules in a running engine: the promise holds with them, and what they force is drafted. */
#include "base/util.h"
#include "runtime/sample/guide.h"
#include "tests/support/rig.h"
#include "tests/support/stepper.h"

#define TRAINED TINY("trained")
#define ASK "<|im_start|>user\nAdd 3 and 4.<|im_end|>\n<|im_start|>assistant\n"
#define ON ASK "<think>\n"
#define OFF ON "\n</think>\n\n"

#define SCHEMA                                                                                     \
    "{\"type\": \"object\", \"additionalProperties\": false, \"required\": [\"name\", \"age\"], "  \
    "\"properties\": {\"name\": {\"type\": \"string\", \"maxLength\": 12}, "                       \
    "\"age\": {\"type\": \"integer\", \"minimum\": 0, \"maximum\": 999}}}"
#define TOOLS                                                                                      \
    "[{\"function\": {\"name\": \"add\", \"parameters\": {\"type\": \"object\", "                  \
    "\"properties\": {\"a\": {\"enum\": [3, 5]}, \"b\": {\"enum\": [4, 6]}}, "                     \
    "\"required\": [\"a\", \"b\"], \"additionalProperties\": false}}}]"

enum { CALL_TOKEN = 999, CLOSE_TOKEN = 1002 };

static struct pawl_rules_options plain_options(void) {
    struct pawl_rules_options options;
    pawl_rules_options_init(&options, sizeof options);
    return options;
}

/* A sampled reply under rules of its own, which `finish` frees with it. */
static struct reply *prepare(const struct stepper *s, struct pawl_rules_options options,
                             const char *prompt, int seed) {
    struct pawl_error err;
    struct token_list ids = {0};
    const struct tokenizer_input input = {.text = prompt, .n_bytes = strlen(prompt)};
    cr_assert(tokenizer_encode(s->setup.tokenizer, &ids, &input, &err), "%s", err.message);
    struct reply *r = reply_prepare((int)ids.n_ids, 300, seed);
    memcpy(r->ids, ids.ids, ids.n_ids * sizeof *ids.ids);
    mem_free(ids.ids);
    r->sampling.ignore_eos = false;
    cr_assert((r->options.rules = rules_create(&s->setup, &options, &err)), "%s", err.message);
    return r;
}

static void finish(struct reply *r) {
    pawl_rules_destroy((struct pawl_rules *)r->options.rules);
    free(r);
}

/* ---- The promise ---- */

enum { N_CASES = 6 };

static struct reply *case_of(const struct stepper *s, int i) {
    static const char *const prompts[N_CASES] = {ON, OFF, ON, OFF, ON, ASK};
    struct pawl_rules_options options = plain_options();
    if (i == 0 || i == 1 || i == 5) options.json_schema = SCHEMA;
    if (i == 2 || i == 3) options.tools = TOOLS;
    if (i == 2) options.tool_choice = PAWL_TOOLS_REQUIRED, options.tool_name = "add";
    if (i == 3) options.tool_choice = PAWL_TOOLS_NONE;
    if (i != 1 && i != 3) options.thinking_token_budget = 3 + i;
    struct reply *r = prepare(s, options, prompts[i], i);
    if (!options.json_schema && i != 2) r->sampling.max_tokens = 24;
    if (i % 3 == 1) r->sampling.temperature = 0;
    if (i % 3 == 2) r->sampling.top_k = 5, r->sampling.frequency_penalty = 0.5f;
    return r;
}

static void run_alone(struct reply *alone[], const char *device, int n_cases) {
    struct stepper s;
    stepper_open(&s, (struct pawl_options){.model = TRAINED,
                                           .device = device,
                                           .threads = 1,
                                           .draft = "none",
                                           .no_prefix_cache = true});
    for (int i = 0; i < n_cases; i++) {
        stepper_run(&s, alone[i] = case_of(&s, i));
        cr_expect_eq(alone[i]->stats.n_drafts, 0);
        cr_expect(alone[i]->stats.stop == PAWL_STOP_END_TOKEN || i == 3 || i == 4, "case %d", i);
    }
    stepper_close(&s);
}

/* Returns the sums of some of their statistics. */
static struct pawl_stats run_together(struct stepper *s, struct reply *const alone[], int n_cases,
                                      const char *what) {
    struct reply *together[N_CASES];
    for (int i = 0; i < n_cases; i++) stepper_submit(s, together[i] = case_of(s, i));
    while (stepper_step(s)) continue;
    struct pawl_stats sum = {0};
    for (int i = 0; i < n_cases; i++) {
        expect_same_reply(together[i], alone[i], what);
        sum.n_cached_tokens += together[i]->stats.n_cached_tokens;
        sum.n_drafts_accepted += together[i]->stats.n_drafts_accepted;
        finish(together[i]);
    }
    return sum;
}

TEST_ON_KERNELS(rules, replies_are_the_same_in_a_crowd_at_any_depth_and_cached) {
    const int n_cases = is_cuda(device) ? 2 : N_CASES;
    struct reply *alone[N_CASES];
    run_alone(alone, device, n_cases);
    for (int depth = is_cuda(device) ? 4 : 0; depth <= 4; depth++) {
        struct stepper s;
        stepper_open(&s, (struct pawl_options){.model = TRAINED,
                                               .device = device,
                                               .threads = 1,
                                               .chunk = 16,
                                               .draft = depth == 2 ? TRAINED : NULL,
                                               .draft_depth = depth,
                                               .draft_vocab = depth > 2 ? 300 : 0});
        const struct pawl_stats cold = run_together(&s, alone, n_cases, "cold");
        if (depth) cr_expect_gt(cold.n_drafts_accepted, 0);
        if (depth == 3) cr_expect_gt(run_together(&s, alone, n_cases, "cached").n_cached_tokens, 0);
        stepper_close(&s);
    }
    for (int i = 0; i < n_cases; i++) finish(alone[i]);
}

Test(rules, a_crowd_at_the_greatest_depth_shares_out_the_masks) {
    struct reply *alone[N_CASES];
    run_alone(alone, rig_require("cpu"), N_CASES);
    struct stepper s;
    stepper_open(&s, (struct pawl_options){.model = TRAINED,
                                           .threads = 1,
                                           .max_batch = N_CASES,
                                           .draft_depth = PAWL_MAX_DRAFTS});
    run_together(&s, alone, N_CASES, "deep");
    stepper_close(&s);
    for (int i = 0; i < N_CASES; i++) finish(alone[i]);
}

/* Case 0 is rewound from its answer to each earlier part: the answer, the tag, the reasoning. */
Test(rules, replies_are_the_same_after_a_preemption_and_after_a_rewind) {
    struct reply *alone[1];
    run_alone(alone, rig_require("cpu"), 1);
    struct stepper s;
    stepper_open(&s, (struct pawl_options){
                         .model = TRAINED, .threads = 1, .max_batch = 1, .draft_depth = 2});
    for (int n_kept = 0; n_kept < 8; n_kept++) {
        struct reply *r = case_of(&s, 0), *urgent = case_of(&s, 0);
        stepper_submit(&s, r);
        while (r->n_reply_tokens < 9) stepper_step(&s);
        if (n_kept % 4 == 0) {
            atomic_store(&r->request->paused, true);
            stepper_run(&s, urgent);
            atomic_store(&r->request->paused, false);
            stepper_step(&s);
        }
        request_ask_rewind(r->request, (struct rewind){n_kept, -1});
        while (stepper_step(&s)) continue;

        expect_same_reply(r, alone[0], "rewound");
        cr_expect(r->stats.n_rewinds == 1 && (n_kept % 4 || r->stats.n_evictions > 0));
        finish(r), finish(urgent);
    }
    stepper_close(&s);
    finish(alone[0]);
}

/* ---- Drafts ---- */

static int n_drafted;
static pawl_callback *record;

static void count_drafted(void *user, const struct pawl_event *event) {
    n_drafted += event->was_drafted;
    record(user, event);
}

/* The tiny llama has no head, and spells out the tag. Being random, it would cut a word into tokens
 * as it pleases, but it has no token that joins any of these ten letters. */
static struct pawl_stats run_forced(const char *draft, bool speculate) {
    struct stepper s;
    stepper_open(&s, (struct pawl_options){
                         .model = TINY("llama"), .threads = 1, .draft = draft, .draft_depth = 8});
    struct pawl_rules_options options = plain_options();
    options.thinking_token_budget = 2;
    options.json_schema = "{\"const\": \"QZXJKVWYBG\"}";
    struct reply *r = prepare(&s, options, "<|im_start|>assistant\n<think>", 1);
    r->sampling.speculate = speculate;
    record = r->options.callback, r->options.callback = count_drafted, n_drafted = 0;

    stepper_run(&s, r);

    cr_expect(strstr(r->text, "\"QZXJKVWYBG\"") && r->stats.stop == PAWL_STOP_END_TOKEN);
    cr_expect_eq(n_drafted, r->stats.n_drafts_accepted);
    const struct pawl_stats stats = r->stats;
    finish(r);
    stepper_close(&s);
    return stats;
}

Test(rules, forced_tokens_are_drafted_and_accepted_unless_speculation_is_off) {
    rig_require("cpu");
    cr_expect_geq(run_forced("auto", true).n_drafts_accepted, 12, "more than the letters alone");
    cr_expect_eq(run_forced("auto", false).n_drafts, 0);
    cr_expect_eq(run_forced("none", true).n_drafts, 0);
}

/* With the same masks, a model that drafts for itself agrees with itself through forced tokens. */
Test(rules, a_network_drafts_under_the_masks) {
    struct stepper s;
    stepper_open(&s, (struct pawl_options){.model = TRAINED,
                                           .device = rig_require("cpu"),
                                           .threads = 1,
                                           .draft = TRAINED,
                                           .draft_depth = 5});
    struct reply *r = case_of(&s, 0);

    stepper_run(&s, r);

    cr_expect_gt(r->stats.n_drafts, 12);
    cr_expect_eq(r->stats.n_drafts_accepted, r->stats.n_drafts);
    finish(r);
    stepper_close(&s);
}

/* The tag is far beyond the 300 fixed rows, so it has a slot. */
Test(rules, a_trimmed_head_gets_the_mask_in_its_own_rows) {
    struct stepper s;
    stepper_open(
        &s, (struct pawl_options){.model = TRAINED, .device = "reference", .draft_vocab = 300});
    const struct draft_head *head = s.setup.draft.head;
    struct pass *p = &s.step->pass;
    struct pawl_rules_options options = plain_options();
    options.tools = TOOLS, options.tool_choice = PAWL_TOOLS_REQUIRED;
    options.thinking_token_budget = 0;
    struct reply *masked = prepare(&s, options, OFF, 1), *forced = prepare(&s, options, ON, 1);
    stepper_submit(&s, masked), stepper_submit(&s, forced);
    pass_begin(p);
    pass_add_pick(p, masked->request, 0, (int)masked->prompt.n_ids);
    pass_add_pick(p, forced->request, 0, (int)forced->prompt.n_ids);
    uint32_t by_token[1024 / 32];
    memcpy(by_token, p->masks, sizeof by_token);

    head_adapt(head, p);

    bool allows_call = false;
    for (int32_t row = 0; row < head->matrix->n_rows; row++) {
        cr_assert_eq(mask_allows(p->masks, row), mask_allows(by_token, head_token(head, row)));
        allows_call |= mask_allows(p->masks, row) && head_token(head, row) == CALL_TOKEN;
    }
    cr_expect(allows_call && head->n_slots > 0);
    cr_expect(p->samples[1].given < head->matrix->n_rows &&
              head_token(head, p->samples[1].given) == CLOSE_TOKEN);
    atomic_store(&masked->request->cancelled, true);
    atomic_store(&forced->request->cancelled, true);
    stepper_step(&s);
    finish(masked), finish(forced);
    stepper_close(&s);
}

static bool propose_tags(void *user, struct pawl_draft *const requests[], int n_requests) {
    (void)user;
    for (int i = 0; i < n_requests; i++) requests[i]->drafts[requests[i]->n_drafts++] = CLOSE_TOKEN;
    return false;
}

Test(rules, a_draft_that_they_refuse_is_never_verified) {
    const struct pawl_drafter drafter = {.size = sizeof drafter, .propose = propose_tags};
    struct stepper s;
    stepper_open(&s, (struct pawl_options){.model = TRAINED,
                                           .device = rig_require("cpu"),
                                           .threads = 1,
                                           .drafter = &drafter,
                                           .draft_depth = 1});
    struct pawl_rules_options options = plain_options();
    options.json_schema = "{\"type\": \"string\", \"pattern\": \"^[QZ]{9}$\"}";
    struct reply *r = prepare(&s, options, OFF, 1);

    stepper_submit(&s, r);
    while (stepper_step(&s))
        for (int i = 0; i < s.step->pass.batch.n_rows && r->n_reply_tokens > 1; i++)
            cr_assert_neq(s.step->pass.tokens[i], CLOSE_TOKEN);

    cr_expect(r->stats.stop == PAWL_STOP_END_TOKEN && r->n_reply_tokens > 9);
    finish(r);
    stepper_close(&s);
}

/* ---- Contradictions and bad input ---- */

Test(rules, bans_yield_only_where_they_would_leave_no_token) {
    struct stepper s;
    stepper_open(
        &s, (struct pawl_options){.model = TRAINED, .device = rig_require("cpu"), .threads = 1});
    static struct pawl_bias bans[1024];
    size_t n_bans = 0;
    for (int32_t t = 0; t < s.setup.info.vocab_size; t++) {
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(s.setup.tokenizer, t, &n_bytes);
        if (n_bytes != 1 || *bytes != '7') bans[n_bans++] = (struct pawl_bias){t, -100};
    }
    struct pawl_rules_options options = plain_options();
    options.json_schema = "{\"type\": \"string\", \"pattern\": \"^[0-9]{3}$\"}";
    options.thinking_token_budget = 2;
    struct reply *r = prepare(&s, options, ON, 1);
    r->options.logit_bias = bans, r->options.n_logit_bias = n_bans;
    r->sampling.min_tokens = 100;

    stepper_run(&s, r);

    cr_expect(r->tokens[2] == CLOSE_TOKEN && strstr(r->text, "\"777\""), "%s", r->text);
    cr_expect_eq(r->stats.stop, PAWL_STOP_END_TOKEN);
    finish(r);
    stepper_close(&s);
}

static void expect_refused(const struct pawl_engine *e, struct pawl_rules_options options,
                           const char *field, const char *words) {
    struct pawl_error err;
    if (!options.size) options.size = sizeof options;
    cr_assert_null(pawl_rules_create(e, &options, &err), "%s", words);
    cr_expect(err.status == PAWL_BAD_INPUT && strstr(err.field, field) &&
                  strstr(err.message, words),
              "%s: %s", err.field, err.message);
}

Test(rules, bad_ones_are_refused_by_name) {
    struct pawl_engine *e = engine_with(
        (struct pawl_options){.model = TINY("llama"), .device = "reference", .context = 64});
#define CHAT(...) ((struct pawl_rules_options){.is_chat = true, __VA_ARGS__})
    expect_refused(e, CHAT(.size = 4), "", "pawl_rules_options_init");
    expect_refused(e, CHAT(.tool_choice = 3), "tool_choice", "unknown");
    expect_refused(e, CHAT(.tool_choice = PAWL_TOOLS_REQUIRED, .tools = "[]"), "tool_choice",
                   "no tools");
    expect_refused(e, CHAT(.tool_choice = PAWL_TOOLS_REQUIRED, .tools = TOOLS), "tools",
                   "template");
    expect_refused(e, CHAT(.tool_choice = PAWL_TOOLS_REQUIRED, .tools = TOOLS, .tool_name = "ad"),
                   "tool_choice", "names ad,");
    expect_refused(e, CHAT(.tools = TOOLS, .tool_name = "add"), "tool_choice", "tool_name");
    expect_refused(e, CHAT(.tools = "{}"), "tools", "array");
    expect_refused(e, CHAT(.tools = "[{}]"), "tools[0]", "function");
    expect_refused(e, CHAT(.json_schema = "{"), "json_schema", "line 1");
    expect_refused(e, CHAT(.json_schema = "{\"not\": {\"type\": \"null\"}}", .strict = true),
                   "json_schema", "not");
    expect_refused(e, CHAT(.thinking_token_budget = -2), "thinking_token_budget", "-2");
    expect_refused(e, CHAT(.max_tool_call_tokens = -1), "max_tool_call_tokens", "-1");
    expect_refused(e, CHAT(.max_tool_call_repeats = -1), "max_tool_call_repeats", "-1");
#undef CHAT
    expect_refused(e, (struct pawl_rules_options){.tools = TOOLS}, "tools", "chat");
    expect_refused(e, (struct pawl_rules_options){0}, "thinking_token_budget", "chat");
    pawl_engine_destroy(e);
}

Test(rules, so_is_a_request_that_cannot_go_with_them) {
    const struct pawl_options how = {.model = TINY("llama"), .device = "reference", .context = 64};
    struct pawl_engine *e = engine_with(how), *other = engine_with(how);
    struct pawl_error err;
    struct pawl_rules_options options = plain_options();
    options.json_schema = SCHEMA;
    struct reply *r = reply_prepare(3, 3, 1);
    cr_assert((r->options.rules = pawl_rules_create(e, &options, &err)), "%s", err.message);

    cr_expect(!pawl_submit(e, &r->options, &err) && strcmp(err.field, "ignore_eos") == 0);
    r->sampling.ignore_eos = false;
    cr_expect(!pawl_submit(other, &r->options, &err) && strcmp(err.field, "rules") == 0);
    cr_expect(pawl_request_check(e, &r->options, &err));

    finish(r);
    pawl_engine_destroy(e), pawl_engine_destroy(other);
}
