/* The public API, on the tiny models. */
#include "base/clock.h"
#include "base/util.h"
#include "runtime/engine.h"
#include "tests/support/reply.h"
#include "tests/support/rig.h"

#include <math.h>
#include <unistd.h>

static struct pawl_engine *engine;

static void start(void) {
    engine =
        engine_with((struct pawl_options){.model = TINY("qwen3"), .context = 400, .max_batch = 2});
}

static void stop(void) { pawl_engine_destroy(engine); }

TestSuite(engine, .init = start, .fini = stop);

static int32_t token_of(const char *text) {
    struct pawl_tokens tokens;
    struct pawl_error err;
    cr_assert(pawl_tokenize(engine, &tokens, text, strlen(text), PAWL_TEXT_CONTROL, &err));
    cr_assert_eq(tokens.n_ids, 1);
    const int32_t token = tokens.ids[0];
    pawl_free(tokens.ids);
    return token;
}

/* A greedy reply that is pushed towards some tokens. */
static struct reply *biased(const struct pawl_bias *bias, size_t n_bias, int n_reply) {
    struct reply *r = reply_prepare(3, n_reply, 1);
    r->sampling.temperature = 0;
    r->options.logit_bias = bias;
    r->options.n_logit_bias = n_bias;
    return r;
}

Test(engine, a_reply_reports_its_text_and_statistics) {
    struct reply *r = reply_prepare(9, 30, 1);
    r->prompt.tokenize_ms = 1000;
    reply_run(r, engine);

    struct pawl_error err;
    size_t n_bytes;
    char *text = pawl_detokenize(engine, &n_bytes, r->tokens, 30, 0, &err);
    cr_expect(n_bytes == r->n_text_bytes && memcmp(text, r->text, n_bytes) == 0);
    const struct pawl_stats *s = &r->stats;
    cr_expect(s->stop == PAWL_STOP_LENGTH && s->n_prompt_tokens == 9 && s->n_reply_tokens == 30);
    cr_expect_str_eq(s->device, pawl_engine_info(engine)->device);
    cr_expect_float_eq(s->first_token_ms, 1000 + s->queue_ms + s->prefill_ms, 1e-6);
    cr_expect_float_eq(s->decode_ms, 29 * s->gap_mean_ms, 1e-6);
    cr_expect(0 < s->gap_p50_ms && s->gap_p50_ms <= s->gap_p95_ms && s->gap_p95_ms < s->decode_ms);
    cr_expect(s->sampling_ms > 0 && s->callback_ms > 0);
    pawl_free(text);
    free(r);
}

Test(engine, each_seed_and_choice_gives_its_own_reply) {
    static const int64_t seeds[] = {7, 7, 7 + ((int64_t)1 << 32), -1, -1};
    struct reply *r[COUNT_OF(seeds)];
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        r[i] = reply_prepare(4, 20, 1);
        r[i]->sampling.seed = seeds[i];
        r[i]->options.choice = i == 1;
        reply_run(r[i], engine);
        for (size_t j = 0; j < i; j++)
            cr_expect(memcmp(r[i]->tokens, r[j]->tokens, sizeof r[i]->tokens) != 0);
    }
    for (size_t i = 0; i < COUNT_OF(seeds); i++) free(r[i]);
}

Test(engine, an_end_token_ends_the_reply_unless_it_is_too_early_or_ignored) {
    const struct pawl_bias end = {token_of("<|im_end|>"), 100};
    static const struct {
        int min_tokens, ignore_eos, n_tokens;
        enum pawl_stop stop;
    } cases[] = {{0, 0, 1, PAWL_STOP_END_TOKEN},
                 {4, 0, 5, PAWL_STOP_END_TOKEN},
                 {0, 1, 9, PAWL_STOP_LENGTH}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reply *r = biased(&end, 1, 9);
        r->sampling.min_tokens = cases[i].min_tokens;
        r->sampling.ignore_eos = cases[i].ignore_eos;
        reply_run(r, engine);
        cr_expect(r->n_tokens == cases[i].n_tokens && r->stats.stop == cases[i].stop, "case %zu",
                  i);
        cr_expect_null(strstr(r->text, "im_end"));
        free(r);
    }
}

Test(engine, a_stop_string_ends_the_reply_once_it_is_long_enough) {
    const struct pawl_bias x = {token_of("x"), 100};
    for (int min_tokens = 0; min_tokens <= 7; min_tokens += 7) {
        struct reply *r = biased(&x, 1, 20);
        r->options.stop = &(struct pawl_text){"xxx", 3};
        r->options.n_stop = 1;
        r->sampling.min_tokens = min_tokens;
        reply_run(r, engine);
        cr_expect(r->stats.stop == PAWL_STOP_STRING && r->n_tokens == max_int(3, min_tokens));
        cr_expect_str_eq(r->text, min_tokens ? "xxxx" : "");
        free(r);
    }
}

/* The model's logits lie within 8 of 0, so a lead of 20 is lost after 2 to 18 uses at 2 each. */
Test(engine, penalties_count_the_right_tokens) {
    const struct pawl_bias bias[] = {{token_of("x"), 100}, {token_of("y"), 80}};
    struct reply *frequency = biased(bias, 2, 20), *presence = biased(bias, 2, 20);
    frequency->sampling.frequency_penalty = presence->sampling.presence_penalty = 2;
    reply_run(frequency, engine);
    reply_run(presence, engine);
    cr_expect(strncmp(frequency->text, "xx", 2) == 0 && strchr(frequency->text, 'y'));
    cr_expect_null(strchr(presence->text, 'y'));

    struct reply *repetition = reply_prepare(40, 100, 3);
    repetition->sampling.temperature = 0;
    repetition->sampling.repetition_penalty = 100;
    reply_run(repetition, engine);
    int n_uses[400] = {0}, n_repeats = 0;
    for (int i = 0; i < 40; i++) n_uses[repetition->ids[i]]++;
    for (int i = 0; i < 100; i++) n_repeats += n_uses[repetition->tokens[i]]++ > 0;
    cr_expect_eq(n_repeats, 0, "neither the prompt's tokens nor the reply's come again");
    free(frequency), free(presence), free(repetition);
}

Test(engine, scoring_a_reply_as_a_prompt_gives_the_bits_that_it_was_sampled_with) {
    struct reply *sampled = reply_prepare(1, 60, 5), *scored = reply_prepare(61, 0, 5);
    reply_run(sampled, engine);
    memcpy(scored->ids + 1, sampled->tokens, 60 * sizeof(int32_t));
    scored->options.prompt_logprobs = REPLY_N_TOP;
    reply_run(scored, engine);

    cr_expect(scored->n_tokens == 60 && scored->stats.n_reply_tokens == 0);
    expect_same_bits((float *)scored->logprobs, (float *)sampled->logprobs, (size_t)60 * 4,
                     "scores");
    free(sampled), free(scored);
}

Test(engine, the_reply_is_clamped_to_the_context) {
    static const int cases[][3] = {
        {390, -1, 10}, {390, 1 << 30, 10}, {399, 5, 1}, {400, 0, 0}, {1, 0, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct reply *r = reply_prepare(cases[i][0], cases[i][1], 1);
        reply_run(r, engine);
        cr_expect(r->n_tokens == cases[i][2] && r->stats.stop == PAWL_STOP_LENGTH, "case %zu", i);
        free(r);
    }
}

Test(engine, cancelling_ends_a_running_or_waiting_request_and_frees_its_place) {
    struct reply *r[3];
    for (int i = 0; i < 3; i++) {
        r[i] = reply_prepare(5, 300, i);
        r[i]->pause_at = 2;
        reply_submit(r[i], engine);
        reply_await_tokens(r[i], 2);
    }
    int n_running, n_waiting;
    pawl_engine_count(engine, &n_running, &n_waiting);
    cr_expect(n_running == 2 && n_waiting == 1);

    for (int i = 0; i < 3; i++) {
        pawl_request_cancel(r[i]->request);
        reply_wait(r[i]);
        cr_expect(r[i]->stats.stop == PAWL_STOP_CANCELLED && r[i]->n_tokens == 2);
        free(r[i]);
    }
    pawl_engine_count(engine, &n_running, &n_waiting);
    cr_expect(n_running == 0 && n_waiting == 0);
}

Test(engine, metrics_count_a_request_by_its_end_and_fill_only_the_callers_size) {
    struct reply *r = reply_prepare(9, 30, 1);
    reply_run(r, engine);

    struct pawl_metrics now, older = {.n_reply_tokens = 77};
    pawl_engine_metrics(engine, &now, sizeof now);
    pawl_engine_metrics(engine, &older, offsetof(struct pawl_metrics, n_reply_tokens));

    cr_expect(now.n_prompt_tokens == 9 && now.n_reply_tokens == 30);
    cr_expect(now.n_ended[PAWL_STOP_LENGTH] == 1 && now.n_running == 0 && now.n_kv_blocks == 0);
    cr_expect(older.n_prompt_tokens == 9 && older.n_reply_tokens == 77);
    free(r);
}

Test(engine, a_loop_ends_the_reply_once_it_is_long_enough) {
    const struct pawl_bias x = {token_of("x"), 100};
    for (int min_tokens = 0; min_tokens <= 7; min_tokens += 7) {
        struct reply *r = biased(&x, 1, 20);
        for (int i = 0; i < 3; i++) r->ids[i] = x.token; /* the prompt does not count */
        r->sampling.repetition_detection.max_pattern_size = 5;
        r->sampling.repetition_detection.min_count = 4;
        r->sampling.min_tokens = min_tokens;
        r->options.stop = &(struct pawl_text){"xy", 2}; /* holds the last x back */
        r->options.n_stop = 1;
        reply_run(r, engine);
        cr_expect_eq(r->stats.stop, PAWL_STOP_REPETITION);
        cr_expect_str_eq(r->text, min_tokens ? "xxxxxxx" : "xxxx");
        free(r);
    }
}

/* ---- max_time, on a device that takes at least 2 ms a step ---- */

static struct backend_ops fast_ops;

static bool wait_slowly(struct backend *be, struct pawl_error *err) {
    usleep(2000);
    return fast_ops.wait(be, err);
}

static void restart_slowly(void) {
    pawl_engine_destroy(engine);
    engine = engine_with(
        (struct pawl_options){.model = TINY("qwen3"), .context = 400, .max_batch = 1, .chunk = 1});
    static struct backend_ops ops;
    ops = fast_ops = *engine->setup.backend->ops;
    ops.wait = wait_slowly;
    engine->setup.backend->ops = &ops;
}

static void expect_timed_out(struct reply *r) {
    r->sampling.max_time = 0.1f;
    const double start_ms = clock_ms();
    reply_run(r, engine);
    cr_expect_eq(r->stats.stop, PAWL_STOP_MAX_TIME);
    cr_expect_geq(clock_ms() - start_ms, 100);
}

Test(engine, max_time_ends_a_prefill_or_a_reply_and_changes_no_token) {
    struct reply *whole = reply_prepare(1, 399, 1), *ample = reply_prepare(1, 399, 1);
    ample->sampling.max_time = 1e9f;
    reply_run(whole, engine);
    reply_run(ample, engine);
    expect_same_reply(ample, whole, "with time to spare");
    restart_slowly();
    struct reply *prefill = reply_prepare(399, 1, 1), *decode = reply_prepare(1, 399, 1);
    decode->sampling.min_tokens = 399;

    expect_timed_out(prefill);
    expect_timed_out(decode);

    cr_expect_eq(prefill->n_tokens, 0);
    cr_expect_lt(decode->n_tokens, 399);
    cr_expect(memcmp(decode->tokens, whole->tokens, (size_t)decode->n_tokens * 4) == 0);
    free(whole), free(ample), free(prefill), free(decode);
}

Test(engine, max_time_ends_a_queued_request) {
    restart_slowly();
    struct reply *ahead = reply_prepare(1, 399, 1), *queued = reply_prepare(1, 1, 2);
    ahead->awaited = queued;
    reply_submit(ahead, engine);

    expect_timed_out(queued);

    cr_expect(queued->n_tokens == 0 && queued->stats.prefill_ms == 0);
    cr_expect_geq(queued->stats.queue_ms, 100);
    pawl_request_cancel(ahead->request);
    reply_wait(ahead);
    free(ahead), free(queued);
}

Test(engine, max_time_ends_a_paused_request_though_nothing_else_wakes_the_engine, .timeout = 60) {
    struct reply *r = reply_prepare(1, 399, 1);
    r->pause_at = 1;

    expect_timed_out(r);

    int n_running, n_waiting;
    pawl_engine_count(engine, &n_running, &n_waiting);
    cr_expect(r->n_tokens <= 1 && n_running == 0 && n_waiting == 0);
    free(r);
}

/* ---- Failures ---- */

static void expect_refused(struct reply *r, enum pawl_status status, const char *field) {
    struct pawl_error err = {0};
    cr_expect(!pawl_request_check(engine, &r->options, &err));
    cr_expect_null(pawl_submit(engine, &r->options, &err));
    cr_expect(err.status == status && strcmp(err.field, field) == 0, "%s: %s", field, err.message);
    cr_expect_eq(r->n_ends, 0);
    free(r);
}

#define EXPECT_BAD(field, change)                                                                  \
    do {                                                                                           \
        struct reply *r = reply_prepare(5, 5, 1);                                                  \
        (change);                                                                                  \
        expect_refused(r, PAWL_BAD_INPUT, field);                                                  \
    } while (0)

Test(engine, a_bad_request_is_refused_with_its_field_named) {
    expect_refused(reply_prepare(400, 1, 1), PAWL_CONTEXT_EXCEEDED, "prompt");
    expect_refused(reply_prepare(401, 0, 1), PAWL_CONTEXT_EXCEEDED, "prompt");
    EXPECT_BAD("prompt", r->prompt.n_ids = 0);
    EXPECT_BAD("prompt", r->ids[2] = 400);
    EXPECT_BAD("prompt", r->ids[2] = -1);
    EXPECT_BAD("temperature", r->sampling.temperature = NAN);
    EXPECT_BAD("max_tokens", r->sampling.max_tokens = -2);
    EXPECT_BAD("logprobs", r->options.logprobs = 21);
    EXPECT_BAD("stop", (r->options.stop = &(struct pawl_text){"", 0}, r->options.n_stop = 1));
    EXPECT_BAD("max_time", r->sampling.max_time = NAN);
    EXPECT_BAD("dry_base", r->sampling.dry_base = 0.5f);
    EXPECT_BAD("repetition_detection.min_count",
               r->sampling.repetition_detection.max_pattern_size = 3);
    static const struct pawl_text bad_breakers[] = {{"", 0}, {"\xff", 1}};
    for (size_t i = 0; i < COUNT_OF(bad_breakers); i++)
        EXPECT_BAD("dry_sequence_breakers", (r->options.dry_sequence_breakers = &bad_breakers[i],
                                             r->options.n_dry_sequence_breakers = 1));
    EXPECT_BAD("", r->options.size = 0);
    EXPECT_BAD("", r->sampling.size += 8);

    struct pawl_bias bans[400];
    for (int i = 0; i < 400; i++) bans[i] = (struct pawl_bias){i, -100};
    expect_refused(biased(bans, 400, 5), PAWL_BAD_INPUT, "logit_bias");
    expect_refused(biased(&(struct pawl_bias){400, 1}, 1, 5), PAWL_BAD_INPUT, "logit_bias");
    expect_refused(biased(&(struct pawl_bias){4, 101}, 1, 5), PAWL_BAD_INPUT, "logit_bias");
}

static atomic_bool device_is_broken;

static bool wait_unless_broken(struct backend *be, struct pawl_error *err) {
    (void)be;
    return !device_is_broken || error_set(err, PAWL_FAILED, "the device broke");
}

Test(engine, a_device_that_fails_ends_every_request_and_takes_no_more) {
    pawl_engine_destroy(engine);
    engine = engine_with((struct pawl_options){
        .model = TINY("qwen3"), .device = "reference", .context = 64, .max_batch = 2});
    static struct backend_ops ops;
    ops = *engine->setup.backend->ops;
    ops.wait = wait_unless_broken;
    engine->setup.backend->ops = &ops;
    struct pawl_error err;
    struct reply *r[3];
    for (int i = 0; i < 3; i++) r[i] = reply_prepare(4, 20, i);
    for (int i = 0; i < 2; i++) {
        r[i]->pause_at = 2;
        reply_submit(r[i], engine);
        reply_await_tokens(r[i], 2);
    }
    cr_assert(pawl_engine_check(engine, &err));

    device_is_broken = true;
    pawl_request_pause(r[0]->request, false); /* the other stays paused, and is in no step */

    for (int i = 0; i < 2; i++) {
        reply_wait(r[i]);
        cr_expect(r[i]->stats.stop == PAWL_STOP_ERROR && r[i]->n_reply_tokens == 2);
        cr_expect_str_eq(r[i]->error.message, "the device broke");
    }
    device_is_broken = false;
    cr_expect_not(pawl_engine_check(engine, &err));
    cr_expect_null(pawl_submit(engine, &r[2]->options, &err));
    cr_expect_str_eq(err.message, "the device broke");
    for (int i = 0; i < 3; i++) free(r[i]);
}

Test(engine, a_caller_built_against_a_shorter_struct_gets_defaults_for_the_rest) {
    struct reply *old = reply_prepare(5, 8, 1), *current = reply_prepare(5, 8, 1);
    const size_t old_size = offsetof(struct pawl_sampling, presence_penalty);
    memset(&old->sampling, 0x7f, sizeof old->sampling);
    pawl_sampling_init(&old->sampling, old_size, engine);
    pawl_sampling_init(&current->sampling, sizeof current->sampling, engine);
    cr_expect_eq(((unsigned char *)&old->sampling)[old_size], 0x7f, "nothing is written beyond it");

    old->sampling.seed = current->sampling.seed = 3;
    old->sampling.max_tokens = current->sampling.max_tokens = 8;
    reply_run(old, engine);
    reply_run(current, engine);
    expect_same_reply(old, current, "old struct");
    free(old), free(current);
}
