/* Rewinding what a request has emitted. The tests play the model's part, so no step runs. */
#include "base/util.h"
#include "runtime/emit.h"
#include "runtime/rules.h"
#include "tests/support/reply.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

enum { LENGTH = 80, MAX_VOCAB = 1024 };

static struct setup setup;

static void start(void) {
    struct pawl_error err;
    const struct pawl_options options = {
        .size = sizeof options, .model = TINY("qwen3"), .device = "cpu", .threads = 1};
    cr_assert(setup_open(&setup, &options, &err) && setup_load(&setup, &err), "%s", err.message);
    cr_assert_leq(setup.info.vocab_size, MAX_VOCAB);
}

static void stop(void) { setup_close(&setup); }

TestSuite(emit, .init = start, .fini = stop);

static int32_t token_of(char byte) {
    for (int32_t id = 0; id < setup.info.vocab_size; id++) {
        size_t n;
        const char *bytes = tokenizer_bytes(setup.tokenizer, id, &n);
        if (n == 1 && *bytes == byte) return id;
    }
    cr_assert_fail("no token is the byte %d", byte);
    return -1;
}

/* A request, and the text that stands for its caller. */
struct run {
    struct reply *given;
    struct pawl_request *r;
    struct buf text, reasoning;
    int rewound_to;
};

static void note_event(void *user, const struct pawl_event *event) {
    struct run *run = user;
    buf_add(&run->text, event->text, event->n_text_bytes);
    if (event->kind == PAWL_EVENT_REWIND) buf_truncate(&run->reasoning, 0);
    for (const struct pawl_part *p = event->parts; p < event->parts + event->n_parts; p++)
        if (p->kind == PAWL_PART_REASONING) buf_add(&run->reasoning, p->text, p->n_bytes);
    if (event->kind != PAWL_EVENT_REWIND) return;
    buf_truncate(&run->text, event->n_kept_bytes);
    run->rewound_to = event->position;
}

static void run_open(struct run *run, struct reply *given) {
    struct pawl_error err;
    *run = (struct run){.given = given};
    given->options.callback = note_event;
    given->options.user = run;
    given->options.logprobs = -1;
    run->r = request_create(&setup, &given->options, &err);
    cr_assert(run->r, "%s", err.message);
    run->r->started_ms = run->r->submitted_ms;
}

static void run_close(struct run *run) {
    request_free(run->r);
    buf_free(&run->text);
    buf_free(&run->reasoning);
    free(run->given);
}

static void give(struct run *run, int32_t token) {
    emit_result(run->r, &(struct batch_result){.token = token});
}

static void give_text(struct run *run, const char *text) {
    for (; *text; text++) give(run, token_of(*text));
}

static int write_edits(struct batch_edit out[MAX_VOCAB], const struct pawl_request *r) {
    const int n = edits_write(&r->edits, out, r->tokens, r->n_tokens);
    if (n > edits_most(&r->edits)) cr_assert_fail("more edits than edits_most allows for");
    return n;
}

/* The letters that are banned at the next position. */
static const char *banned_letters(const struct run *run) {
    static char letters[27];
    struct batch_edit edits[MAX_VOCAB];
    const int n_edits = write_edits(edits, run->r);
    int n = 0;
    for (int letter = 'a'; letter <= 'z'; letter++)
        for (int i = 0; i < n_edits; i++)
            if (edits[i].token == token_of((char)letter) && edits[i].add == -INFINITY)
                letters[n++] = (char)letter;
    letters[n] = '\0';
    return letters;
}

static struct reply *with_every_setting(int seed) {
    static const struct pawl_text stops[] = {{"abc#", 4}, {"\xc3\xa9#", 3}};
    static struct pawl_bias bias;
    struct reply *given = reply_prepare(5, LENGTH + 1, seed);
    bias = (struct pawl_bias){token_of('b'), 0.5f};
    given->options.stop = stops;
    given->options.n_stop = COUNT_OF(stops);
    given->options.logit_bias = &bias;
    given->options.n_logit_bias = 1;
    struct pawl_sampling *s = &given->sampling;
    s->min_tokens = LENGTH + 1; /* so that loops are followed, but end nothing */
    s->repetition_detection.max_pattern_size = 6;
    s->repetition_detection.min_count = 2;
    s->dry_multiplier = 0.8f;
    s->dry_allowed_length = seed % 3;
    s->dry_penalty_last_n = seed % 2 ? -1 : 7;
    s->lz_penalty = seed % 5 ? 0.3f : 0;
    s->frequency_penalty = seed % 4 ? 0.1f : 0;
    s->repetition_penalty = seed % 7 ? 1 : 1.2f;
    return given;
}

static bool stands_alike(const struct run *a, const struct run *b) {
    struct batch_edit of_a[MAX_VOCAB], of_b[MAX_VOCAB];
    const int n = write_edits(of_a, a->r);
    const size_t n_run_bytes = (size_t)(a->r->loops.max_size + 1) * sizeof *a->r->loops.runs;
    return n == write_edits(of_b, b->r) && memcmp(of_a, of_b, (size_t)n * sizeof *of_a) == 0 &&
           edits_most(&a->r->edits) == edits_most(&b->r->edits) &&
           memcmp(a->r->loops.runs, b->r->loops.runs, n_run_bytes) == 0 &&
           a->r->stats.n_reply_tokens == b->r->stats.n_reply_tokens &&
           strcmp(buf_text(&a->text), buf_text(&b->text)) == 0;
}

Test(emit, after_a_rewind_all_stands_as_in_a_run_that_stopped_there) {
    static const char bytes[] = "aabbcc\n\xc3\xc3\xa9\xa9xyz";
    for (int seed = 0; seed < 140; seed++) {
        uint64_t counter = 0;
#define DRAW(n) ((int)(random_at((uint64_t)seed, counter++) % (uint64_t)(n)))
        struct run rewound, straight;
        run_open(&rewound, with_every_setting(seed));
        for (int round = 0; round < 4; round++) {
            while (rewound.r->stats.n_reply_tokens < LENGTH && DRAW(40))
                give(&rewound, token_of(bytes[DRAW(sizeof bytes - 1)]));
            emit_rewind(rewound.r, DRAW(rewound.r->stats.n_reply_tokens + 1), -1);
        }
        run_open(&straight, with_every_setting(seed));
        for (int at = 5; at < rewound.rewound_to; at++) give(&straight, rewound.r->tokens[at]);

        while (straight.r->stats.n_reply_tokens < LENGTH) {
            if (!stands_alike(&rewound, &straight))
                cr_assert_fail("seed %d, after %d tokens", seed, straight.r->n_tokens);
            const int32_t token = token_of(bytes[DRAW(sizeof bytes - 1)]);
            give(&rewound, token);
            give(&straight, token);
        }
#undef DRAW
        cr_assert_eq(rewound.r->stats.n_rewinds, 4);
        run_close(&rewound);
        run_close(&straight);
    }
}

Test(emit, text_that_is_held_back_again_can_still_complete_a_stop_string) {
    struct reply *given = reply_prepare(5, LENGTH, 1);
    given->options.stop = &(struct pawl_text){"abc", 3};
    given->options.n_stop = 1;
    struct run run;
    run_open(&run, given);
    give_text(&run, "xabyz");

    emit_rewind(run.r, 3, -1);

    cr_expect_str_eq(buf_text(&run.text), "x");
    give_text(&run, "c");
    cr_expect_eq(run.r->stats.stop, PAWL_STOP_STRING);
    cr_expect_str_eq(buf_text(&run.text), "x");
    run_close(&run);
}

Test(emit, a_rewind_from_the_answer_into_the_reasoning_sends_what_still_stands) {
    const struct pawl_rules rules = {.setup = &setup,
                                     .options = {.is_chat = true, .thinking_token_budget = -1}};
    struct reply *given = reply_prepare(5, LENGTH, 1);
    given->options.rules = &rules;
    given->options.stop = (struct pawl_text[]){{"#", 1}, {"e", 1}};
    given->options.n_stop = 2;
    struct run run;
    run_open(&run, given);
    give_text(&run, "<think>abc</think>d");

    emit_rewind(run.r, (int)strlen("<think>ab"), -1);

    cr_expect_str_eq(buf_text(&run.reasoning), "ab");
    cr_expect_str_eq(buf_text(&run.text), "");
    give_text(&run, "ef</think>ge");
    cr_expect_str_eq(buf_text(&run.reasoning), "abef");
    cr_expect_str_eq(buf_text(&run.text), "g");
    const struct pawl_stats *stats = &run.r->stats;
    cr_expect(stats->n_reasoning_tokens == 4 && stats->stop == PAWL_STOP_STRING &&
              stats->stop_index == 1);
    run_close(&run);
}

Test(emit, bans_gather_at_their_position_until_a_rewind_goes_further_back) {
    struct reply *given = reply_prepare(5, LENGTH, 1);
    given->sampling.presence_penalty = 1; /* so that a banned token has another edit too */
    struct run run;
    run_open(&run, given);
    give_text(&run, "aba");
    emit_rewind(run.r, 2, token_of('a'));
    emit_rewind(run.r, 2, token_of('a'));
    give_text(&run, "cd");
    cr_expect_str_eq(banned_letters(&run), "");
    emit_rewind(run.r, 3, token_of('d'));
    cr_expect_str_eq(banned_letters(&run), "d");

    emit_rewind(run.r, 2, token_of('c'));

    cr_expect_str_eq(banned_letters(&run), "ac");
    give_text(&run, "e");
    cr_expect_str_eq(banned_letters(&run), "");
    run_close(&run);
}

Test(emit, banning_the_last_token_left_is_an_error_that_says_so) {
    struct reply *given = reply_prepare(5, LENGTH, 1);
    given->options.logit_bias = &(struct pawl_bias){0, -100};
    given->options.n_logit_bias = 1;
    struct run run;
    run_open(&run, given);
    const int last = setup.info.vocab_size - 1;
    for (int32_t token = 0; token < last; token++) emit_rewind(run.r, 0, token);
    cr_assert_eq(run.r->stats.stop, 0);

    emit_rewind(run.r, 0, last);

    cr_expect_eq(run.r->stats.stop, PAWL_STOP_ERROR);
    cr_expect(strstr(run.r->error.message, "banned the last token"), "%s", run.r->error.message);
    run_close(&run);
}

Test(emit, too_many_bans_are_an_error_that_gives_the_limit) {
    struct run run;
    run_open(&run, reply_prepare(5, LENGTH, 1));
    for (int i = 0; i <= EDITS_MAX_BANS; i++) {
        cr_assert_eq(run.r->stats.stop, 0);
        if (i % 100 == 0) give_text(&run, "a");
        emit_rewind(run.r, run.r->stats.n_reply_tokens, i % 100);
    }
    cr_expect_eq(run.r->stats.stop, PAWL_STOP_ERROR);
    cr_expect(strstr(run.r->error.message, "at most 1024"), "%s", run.r->error.message);
    run_close(&run);
}

Test(emit, a_loop_asks_for_a_rewind_to_its_start_until_none_is_left) {
    struct reply *given = reply_prepare(5, 8, 1); /* the loop is found at the very last token */
    given->sampling.repetition_detection.max_pattern_size = 3;
    given->sampling.repetition_detection.min_count = 3;
    given->sampling.repetition_rewinds = 1;
    struct run run;
    struct rewind to = {0};
    run_open(&run, given);
    give_text(&run, "xyababab");
    cr_assert(!run.r->stats.stop && request_take_rewind(run.r, &to));
    cr_expect(to.n_reply_tokens == 2 && to.banned_token == token_of('a'));

    emit_rewind(run.r, to.n_reply_tokens, to.banned_token);
    give_text(&run, "ccc");
    emit_end(run.r);

    const struct pawl_stats *stats = &run.r->stats;
    cr_expect(stats->stop == PAWL_STOP_REPETITION && !request_take_rewind(run.r, &to));
    cr_expect(stats->n_reply_tokens == 5 && stats->n_rewinds == 1);
    cr_expect(stats->first_gap_ms > 0 && stats->first_gap_ms < stats->decode_ms);
    cr_expect_str_eq(buf_text(&run.text), "xyccc");
    run_close(&run);
}

Test(emit, rewinds_without_repetition_detection_are_refused) {
    struct reply *given = reply_prepare(5, LENGTH, 1);
    struct pawl_error err;
    cr_assert(pawl_sampling_set(&given->sampling, "repetition_detection.max_rewinds", "2", &err));

    cr_expect_not(request_check(&setup, &given->options, &err));

    cr_expect(strstr(err.message, "max_rewinds needs max_pattern_size"), "%s", err.message);
    free(given);
}
