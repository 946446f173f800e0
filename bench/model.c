#include "bench/model.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/util.h"
#include "runtime/engine.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct bench;

struct stream {
    struct bench *bench;
    struct pawl_request *request;
    double first_token_ms; /* by clock_ms */
    int n_tokens;

    /* The bench's counts when this stream's first and last tokens came. */
    int n_decoding_at_first, n_decoding_at_last;
    int64_t n_all_at_first, n_all_at_last;
};

/* From a run's first submission until its streams have ended, the counts are the engine thread's.
 */
struct bench {
    struct pawl_engine *engine;
    const struct bench_plan *plan;
    struct stream *streams;
    int32_t *prompt_ids;
    uint64_t salt, n_drawn;
    struct profiler *profiler;        /* or NULL */
    struct profile *prefill, *decode; /* NULL in the warm-up */

    int n_decoding;       /* streams between their first token and their end */
    int64_t n_all_tokens; /* of all streams */
    int64_t n_drafts, n_drafts_accepted;
    bool submit_failed;
    struct pawl_error submit_err;
};

static void note_event(void *user, const struct pawl_event *event) {
    struct stream *s = user;
    struct bench *b = s->bench;
    if (event->kind == PAWL_EVENT_END) b->n_decoding -= s->n_tokens > 0;
    if (event->kind != PAWL_EVENT_TOKEN) return;
    b->n_decoding += s->n_tokens == 0;
    s->n_decoding_at_last = b->n_decoding;
    s->n_all_at_last = ++b->n_all_tokens;
    if (s->n_tokens++ > 0) return;
    s->first_token_ms = clock_ms();
    s->n_decoding_at_first = s->n_decoding_at_last;
    s->n_all_at_first = s->n_all_at_last;
}

static bool submit(struct stream *s, int n_prompt_tokens, int n_reply_tokens,
                   pawl_callback *callback, struct pawl_error *err) {
    struct bench *b = s->bench;
    const uint64_t vocab_size = (uint64_t)pawl_engine_info(b->engine)->vocab_size;
    for (int i = 0; i < n_prompt_tokens; i++)
        b->prompt_ids[i] = (int32_t)(random_at(b->salt, b->n_drawn++) % vocab_size);
    const struct pawl_tokens prompt = {.ids = b->prompt_ids, .n_ids = (size_t)n_prompt_tokens};

    struct pawl_sampling sampling;
    pawl_sampling_init(&sampling, sizeof sampling, NULL);
    sampling.temperature = 0;
    sampling.ignore_eos = true;
    sampling.max_tokens = n_reply_tokens;

    struct pawl_request_options options;
    pawl_request_options_init(&options, sizeof options);
    options.prompt = &prompt;
    options.sampling = &sampling;
    options.callback = callback;
    options.user = s;
    s->request = pawl_submit(b->engine, &options, err);
    return s->request != NULL;
}

/* Waits for the streams in their order, and returns the last one's statistics. */
static const struct pawl_stats *wait_for_streams(struct bench *b, struct pawl_error *err) {
    const struct pawl_stats *stats = NULL;
    for (int i = 0; i < b->plan->streams; i++) {
        stats = pawl_request_wait(b->streams[i].request, err);
        if (stats && b->submit_failed) *err = b->submit_err;
        if (!stats || b->submit_failed) return NULL;
    }
    return stats;
}

static void reset_streams(struct bench *b) {
    for (int i = 0; i < b->plan->streams; i++) {
        pawl_request_destroy(b->streams[i].request);
        b->streams[i] = (struct stream){.bench = b};
    }
}

static bool run_prefill(double *sample, struct bench *b, struct pawl_error *err) {
    const struct bench_plan *plan = b->plan;
    profiler_start(b->profiler, b->prefill);
    const double started_ms = clock_ms();
    for (int i = 0; i < plan->streams; i++)
        if (!submit(&b->streams[i], plan->prompt_tokens, 1, note_event, err)) return false;
    if (!wait_for_streams(b, err)) return false;
    profiler_stop(b->profiler);

    double longest_ms = 0, sum_ms = 0;
    for (int i = 0; i < plan->streams; i++) {
        const double ms = b->streams[i].first_token_ms - started_ms;
        longest_ms = fmax(longest_ms, ms);
        sum_ms += ms;
    }
    sample[BENCH_PREFILL_RATE] = 1000.0 * plan->streams * plan->prompt_tokens / longest_ms;
    sample[BENCH_FIRST_TOKEN_MS] = sum_ms / plan->streams;
    return true;
}

static int decode_prompt_tokens(const struct bench_plan *plan) { return max_int(1, plan->depth); }

/* The decode run is timed over its last stream's reply. The streams before it start sooner, so
 * they get this many more tokens, to outlast it: one for each step that the later prompts can
 * take, and two for the steps at either end. */
static int64_t lead_tokens(const struct bench_plan *plan, const struct pawl_info *info) {
    if (plan->streams == 1) return 0;
    const int64_t n_later_tokens = (int64_t)(plan->streams - 1) * decode_prompt_tokens(plan);
    return n_later_tokens / max_int(1, info->chunk - plan->streams) + 1 + 2;
}

/* The profile covers what is timed: the last stream's reply. */
static void note_decode_event(void *user, const struct pawl_event *event) {
    struct stream *s = user;
    struct bench *b = s->bench;
    note_event(user, event);
    if (event->kind != PAWL_EVENT_TOKEN || s != &b->streams[b->plan->streams - 1]) return;
    if (s->n_tokens == 1) profiler_start(b->profiler, b->decode);
    if (s->n_tokens == 1 + b->plan->reply_tokens) profiler_stop(b->profiler);
}

static bool submit_decode(struct bench *b, int index, pawl_callback *callback,
                          struct pawl_error *err) {
    const struct bench_plan *plan = b->plan;
    const bool is_last = index == plan->streams - 1;
    const int n_lead = is_last ? 0 : (int)lead_tokens(plan, pawl_engine_info(b->engine));
    /* The first token comes from the prefill, so it is not one of the timed steps. */
    return submit(&b->streams[index], decode_prompt_tokens(plan), 1 + plan->reply_tokens + n_lead,
                  callback, err);
}

/* The first stream submits the others from the engine's thread, so that no step can fall between
 * them, however the system schedules ours. */
static void note_event_and_start_others(void *user, const struct pawl_event *event) {
    struct stream *s = user;
    struct bench *b = s->bench;
    note_decode_event(user, event);
    if (event->kind != PAWL_EVENT_TOKEN || s->n_tokens != 1) return;
    for (int i = 1; i < b->plan->streams && !b->submit_failed; i++)
        b->submit_failed = !submit_decode(b, i, note_decode_event, &b->submit_err);
}

static bool run_decode(double *sample, struct bench *b, struct pawl_error *err) {
    if (!submit_decode(b, 0, note_event_and_start_others, err)) return false;
    const struct pawl_stats *stats = wait_for_streams(b, err);
    if (!stats) return false;

    const int n_streams = b->plan->streams;
    const struct stream *last = &b->streams[n_streams - 1];
    if (last->n_decoding_at_first < n_streams || last->n_decoding_at_last < n_streams)
        return error_field(err, "streams",
                           "streams is %d, but the pool did not hold that many at once; raise "
                           "--memory",
                           n_streams);
    const int64_t n_timed_tokens = last->n_all_at_last - last->n_all_at_first;
    sample[BENCH_DECODE_RATE] = 1000 * (double)n_timed_tokens / stats->decode_ms;
    b->n_drafts += stats->n_drafts;
    b->n_drafts_accepted += stats->n_drafts_accepted;
    sample[BENCH_GAP_P50_MS] = stats->gap_p50_ms;
    sample[BENCH_GAP_P95_MS] = stats->gap_p95_ms;
    return true;
}

static bool run_repeat(double *sample, struct bench *b, struct pawl_error *err) {
    reset_streams(b);
    if (b->plan->prompt_tokens && !run_prefill(sample, b, err)) return false;
    reset_streams(b);
    return !b->plan->reply_tokens || run_decode(sample, b, err);
}

static bool check_plan(const struct bench_plan *plan, const struct pawl_info *info,
                       struct pawl_error *err) {
    if (plan->streams > info->max_batch)
        return error_field(err, "streams",
                           "streams is %d, but --max-batch lets only %d run at once", plan->streams,
                           info->max_batch);
    if (plan->prompt_tokens >= info->context)
        return error_field(err, "prompt_tokens",
                           "prompt_tokens is %d, which needs a context of %d, but it is %d",
                           plan->prompt_tokens, plan->prompt_tokens + 1, info->context);
    const int64_t n_needed =
        lead_tokens(plan, info) + decode_prompt_tokens(plan) + 1 + plan->reply_tokens;
    if (plan->reply_tokens && n_needed > info->context)
        return error_set(err, PAWL_BAD_INPUT,
                         "--depth %d and --reply-tokens %d need a context of %lld, but it is %d",
                         plan->depth, plan->reply_tokens, (long long)n_needed, info->context);
    return true;
}

static void summarise(struct bench_series *s) {
    double squares = 0;
    for (int i = 0; i < s->n_samples; i++) s->mean += s->samples[i] / s->n_samples;
    for (int i = 0; i < s->n_samples; i++) squares += pow(s->samples[i] - s->mean, 2);
    s->stddev = s->n_samples > 1 ? sqrt(squares / (s->n_samples - 1)) : 0;
}

/* Not getrusage, whose peak may be that of the program that started this one. */
static bool read_peak_resident(uint64_t *n_bytes, struct pawl_error *err) {
    static const char path[] = "/proc/self/status", label[] = "\nVmHWM:";
    struct buf status = {0};
    bool ok = file_read(&status, path, err);
    const char *line = strstr(buf_text(&status), label);
    if (line)
        *n_bytes = 1024 * strtoull(line + strlen(label), NULL, 10);
    else if (ok)
        ok = error_set(err, PAWL_IO, "%s does not give the peak memory, VmHWM", path);
    buf_free(&status);
    return ok;
}

static bool run_repeats(struct bench_result *out, struct bench *b, struct pawl_error *err) {
    double sample[BENCH_N_MEASURES] = {0};
    if (!run_repeat(sample, b, err)) return false; /* the warm-up */
    b->n_drafts = b->n_drafts_accepted = 0;
    b->prefill = &out->prefill;
    b->decode = &out->decode;
    for (int i = 0; i < b->plan->repeats; i++) {
        if (!run_repeat(sample, b, err)) return false;
        for (enum bench_measure m = 0; m < BENCH_N_MEASURES; m++) {
            struct bench_series *s = &out->series[m];
            const bool ran = m < BENCH_DECODE_RATE ? b->plan->prompt_tokens : b->plan->reply_tokens;
            if (ran) s->samples[s->n_samples++] = sample[m];
        }
    }
    for (enum bench_measure m = 0; m < BENCH_N_MEASURES; m++) summarise(&out->series[m]);
    out->n_drafts = b->n_drafts;
    out->n_drafts_accepted = b->n_drafts_accepted;
    return profiler_check(b->profiler, err) && read_peak_resident(&out->peak_resident_bytes, err);
}

bool bench_model(struct bench_result *out, struct pawl_engine *engine,
                 const struct bench_plan *plan, struct pawl_error *err) {
    assert(plan->streams >= 1 && plan->repeats <= BENCH_MAX_REPEATS);
    *out = (struct bench_result){0};
    if (!check_plan(plan, pawl_engine_info(engine), err)) return false;
    const struct model_work *work = &engine->setup.model->work;
    out->flop_per_token = (uint64_t)llround(work->n_flop);
    out->weight_bytes_per_step = (uint64_t)llround(model_bytes_read(work, plan->streams));
    const int n_longest = max_int(plan->prompt_tokens, decode_prompt_tokens(plan));
    struct bench b = {
        .engine = engine,
        .plan = plan,
        .streams = mem_array((size_t)plan->streams, sizeof *b.streams, err),
        .prompt_ids = mem_array((size_t)n_longest, sizeof *b.prompt_ids, err),
        .salt = mix64((uint64_t)(clock_ms() * 1e6)),
        .profiler = plan->profile ? profiler_create(&engine->setup, err) : NULL,
    };
    out->profile_clock = profile_clock_of(engine->setup.backend);
    const bool ok =
        b.streams && b.prompt_ids && (b.profiler || !plan->profile) && run_repeats(out, &b, err);
    if (b.streams) reset_streams(&b);
    profiler_destroy(b.profiler);
    mem_free(b.streams);
    mem_free(b.prompt_ids);
    return ok;
}
