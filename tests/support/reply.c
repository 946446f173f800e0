#include "tests/support/reply.h"

#include "base/util.h"
#include "tests/support/rig.h"

#include <stdio.h>
#include <unistd.h>

enum { ORDINARY_TOKENS = 380 }; /* every tiny model has at least these */

struct pawl_engine *engine_with(struct pawl_options options) {
    struct pawl_error err;
    options.size = sizeof options;
    if (!options.device) options.device = "cpu";
    struct pawl_engine *engine = pawl_engine_create(&options, &err);
    cr_assert(engine, "%s", err.message);
    return engine;
}

uint64_t memory_for(struct pawl_options options, int n_tokens, int n_states) {
    struct pawl_error err;
    options.size = sizeof options;
    struct pawl_info *info = pawl_inspect(&options, &err);
    cr_assert(info, "%s", err.message);
    const uint64_t n_bytes =
        info->weight_bytes + info->scratch_bytes + (uint64_t)n_tokens * info->kv_bytes_per_token +
        (uint64_t)n_states * (info->state_bytes_per_sequence + info->log_bytes_per_sequence);
    pawl_free(info);
    return n_bytes;
}

static void take_back(struct reply *r, const struct pawl_event *event) {
    const int n_dropped = r->n_reply_tokens - (event->position - (int)r->prompt.n_ids);
    r->n_tokens -= n_dropped;
    r->n_reply_tokens -= n_dropped;
    memset(r->tokens + r->n_tokens, 0, (size_t)n_dropped * sizeof *r->tokens);
    memset(r->top_tokens + r->n_tokens, 0, (size_t)n_dropped * sizeof *r->top_tokens);
    memset(r->logprobs + r->n_tokens, 0, (size_t)n_dropped * sizeof *r->logprobs);
    memset(r->text + event->n_kept_bytes, 0, sizeof r->text - event->n_kept_bytes);
    r->n_text_bytes = event->n_kept_bytes;
}

static void await_submission(const struct reply *r) {
    while (!r->request) usleep(100);
}

static void record(void *user, const struct pawl_event *event) {
    struct reply *r = user;
    if (r->awaited) await_submission(r->awaited);
    r->awaited = NULL;
    if (event->kind == PAWL_EVENT_REWIND) {
        take_back(r, event);
        return;
    }
    if (r->n_text_bytes + event->n_text_bytes >= sizeof r->text) abort();
    memcpy(r->text + r->n_text_bytes, event->text, event->n_text_bytes);
    r->n_text_bytes += event->n_text_bytes;
    const int first_position = r->options.prompt_logprobs < 0 ? (int)r->prompt.n_ids : 1;
    r->out_of_order |= r->n_ends > 0;
    if (event->kind == PAWL_EVENT_END) {
        r->n_ends++;
        r->stats = *event->stats;
        if (event->error) r->error = *event->error;
        return;
    }
    r->out_of_order |= event->position != first_position + r->n_tokens;
    if (r->n_tokens == REPLY_MAX_TOKENS) abort();
    r->logprobs[r->n_tokens][0] = event->logprob;
    for (int i = 0; i < min_int(event->n_top, REPLY_N_TOP); i++) {
        r->top_tokens[r->n_tokens][i] = event->top[i].token;
        r->logprobs[r->n_tokens][1 + i] = event->top[i].logprob;
    }
    r->tokens[r->n_tokens++] = event->token;
    if (event->kind != PAWL_EVENT_TOKEN) return;

    if (r->n_reply_tokens + 1 == r->pause_at) {
        await_submission(r); /* pawl_submit may not have returned yet */
        pawl_request_pause(r->request, true);
    }
    r->n_reply_tokens++;
}

struct reply *reply_prepare(int n_prompt, int n_reply, int seed) {
    struct reply *r = calloc(1, sizeof *r);
    if (!r) abort();
    for (int i = 0; i < n_prompt; i++)
        r->ids[i] = (int32_t)(random_at((uint64_t)seed, (uint64_t)i) % ORDINARY_TOKENS);
    r->prompt = (struct pawl_tokens){.ids = r->ids, .n_ids = (size_t)n_prompt};
    pawl_sampling_init(&r->sampling, sizeof r->sampling, NULL);
    r->sampling.seed = seed;
    r->sampling.max_tokens = n_reply;
    r->sampling.ignore_eos = true;
    pawl_request_options_init(&r->options, sizeof r->options);
    r->options.prompt = &r->prompt;
    r->options.sampling = &r->sampling;
    r->options.logprobs = REPLY_N_TOP;
    r->options.callback = record;
    r->options.user = r;
    return r;
}

void reply_set_chat(struct reply *r, const struct pawl_engine *engine, const char *text) {
    char messages[512];
    snprintf(messages, sizeof messages, "[{\"role\": \"user\", \"content\": \"%s\"}]", text);
    struct pawl_chat chat;
    pawl_chat_init(&chat, sizeof chat);
    chat.messages = messages;
    struct pawl_error err;
    struct pawl_tokens tokens = {0};
    cr_assert(pawl_tokenize_chat(engine, &tokens, &chat, &err), "%s", err.message);
    memcpy(r->ids, tokens.ids, tokens.n_ids * sizeof *tokens.ids);
    r->prompt.n_ids = tokens.n_ids;
    pawl_free(tokens.ids);
}

void reply_submit(struct reply *r, struct pawl_engine *engine) {
    struct pawl_error err;
    r->request = pawl_submit(engine, &r->options, &err);
    cr_assert(r->request, "%s", err.message);
}

void reply_wait(struct reply *r) {
    struct pawl_error err;
    const bool ok = pawl_request_wait(r->request, &err) != NULL;
    cr_expect_eq(ok, r->stats.stop != PAWL_STOP_ERROR);
    cr_expect(r->n_ends == 1 && !r->out_of_order, "events come in order, and END once");
    pawl_request_destroy(r->request);
}

void reply_run(struct reply *r, struct pawl_engine *engine) {
    reply_submit(r, engine);
    reply_wait(r);
}

void reply_submit_together(struct reply *const replies[], int n, struct pawl_engine *engine) {
    replies[0]->awaited = replies[n - 1];
    for (int i = 0; i < n; i++) reply_submit(replies[i], engine);
}

void reply_await_tokens(const struct reply *r, int n_reply_tokens) {
    for (int i = 0; i < 120000 && r->n_reply_tokens < n_reply_tokens; i++) usleep(1000);
    cr_assert_geq(r->n_reply_tokens, n_reply_tokens);
}

bool is_same_reply(const struct reply *a, const struct reply *b) {
    return memcmp(a->tokens, b->tokens, sizeof a->tokens) == 0 &&
           memcmp((const char *)a->logprobs, (const char *)b->logprobs, sizeof a->logprobs) == 0;
}

void expect_same_reply(const struct reply *got, const struct reply *wanted, const char *what) {
    const size_t n = (size_t)wanted->n_tokens;
    cr_assert(n > 0 && got->n_tokens == wanted->n_tokens, "%s: %d tokens, not %zu", what,
              got->n_tokens, n);
    cr_expect(memcmp(got->tokens, wanted->tokens, sizeof got->tokens) == 0, "%s: tokens", what);
    cr_expect(memcmp(got->top_tokens, wanted->top_tokens, sizeof got->top_tokens) == 0, "%s: top",
              what);
    cr_expect(memcmp(got->text, wanted->text, sizeof got->text) == 0, "%s: text", what);
    expect_same_bits((const float *)got->logprobs, (const float *)wanted->logprobs,
                     n * (1 + REPLY_N_TOP), what);
}
