/* bench_model.c: `pawl bench model` prints a model's speed and memory. */
#include "base/json_build.h"
#include "bench/model.h"
#include "tools/cli/cli.h"
#include "tools/cli/fit_cost.h"
#include "tools/cli/output_json.h"
#include "tools/cli/profile.h"

#include <string.h>

enum { FORMAT_VERSION = 1, MAX_TOKENS = 1 << 24 };

struct bench_flags {
    struct bench_plan plan; /* first */
    const char *synthetic, *fit_cost;
    float fit_seconds;
    bool json;
};

#define PLAN(member) #member, offsetof(struct bench_flags, plan.member)
static const struct field fields[] = {
    {FIELD_OF(struct bench_flags, synthetic), FIELD_STRING, 0, 0, 0, CLI_SYNTHETIC_HELP},
    {PLAN(prompt_tokens), FIELD_INT, 512, 0, MAX_TOKENS, "tokens to prefill; 0 skips the prefill"},
    {PLAN(reply_tokens), FIELD_INT, 128, 0, MAX_TOKENS, "tokens to decode; 0 skips the decode"},
    {PLAN(depth), FIELD_INT, 0, 0, MAX_TOKENS, "tokens of context before the decode (default 0)"},
    {PLAN(streams), FIELD_INT, 1, 1, BENCH_MAX_STREAMS, "requests that run at once"},
    {PLAN(repeats), FIELD_INT, 5, 1, BENCH_MAX_REPEATS, "timed repeats, after one warm-up"},
    {PLAN(profile), FIELD_BOOL, 0, 0, 1, "also say where a step's time goes, by op"},
    {FIELD_OF(struct bench_flags, fit_cost), FIELD_STRING, 0, 0, 0,
     "instead, fit a cost model for pawl replay, and write it to this file"},
    {FIELD_OF(struct bench_flags, fit_seconds), FIELD_FLOAT, 60, 0.01, 3600,
     "how long a fit times steps"},
    {FIELD_OF(struct bench_flags, json), FIELD_BOOL, 0, 0, 1, "print the result as JSON"},
    {0},
};

static const struct {
    const char *key, *label, *unit;
} measures[BENCH_N_MEASURES] = {
    [BENCH_PREFILL_RATE] = {"prefill_tokens_per_s", "prefill", "tokens/s"},
    [BENCH_FIRST_TOKEN_MS] = {"first_token_ms", "first token", "ms"},
    [BENCH_DECODE_RATE] = {"decode_tokens_per_s", "decode", "tokens/s"},
    [BENCH_GAP_P50_MS] = {"gap_p50_ms", "token gap p50", "ms"},
    [BENCH_GAP_P95_MS] = {"gap_p95_ms", "token gap p95", "ms"},
};

/* The peak is that of this process, which is rank 0. */
static void print_peak(const struct bench_result *result, const struct pawl_info *info) {
    const struct pawl_rank_info whole = {.weight_bytes = info->weight_bytes,
                                         .scratch_bytes = info->scratch_bytes,
                                         .pool_bytes = info->pool_bytes};
    const struct pawl_rank_info *own = info->n_ranks > 1 ? info->ranks : &whole;
    printf("%-14s %10s%s (weights %s, scratch %s, pool %s)\n", "peak memory",
           format_size(result->peak_resident_bytes).text, own == &whole ? "" : " on rank 0",
           format_size(own->weight_bytes).text, format_size(own->scratch_bytes).text,
           format_size(own->pool_bytes).text);
}

static void print_text(const struct bench_result *result, const struct bench_plan *plan,
                       const struct pawl_info *info) {
    printf("prompt tokens %d, reply tokens %d, depth %d, streams %d, repeats %d\n",
           plan->prompt_tokens, plan->reply_tokens, plan->depth, plan->streams, plan->repeats);
    for (enum bench_measure m = 0; m < BENCH_N_MEASURES; m++) {
        const struct bench_series *s = &result->series[m];
        if (s->n_samples == 0) continue;
        printf("%-14s %10.2f", measures[m].label, s->mean);
        if (s->n_samples > 1) printf(" +/- %.2f", s->stddev);
        printf(" %s\n", measures[m].unit);
    }
    if (plan->prompt_tokens)
        printf("%-14s %10.2f GFLOP/s in prefill\n", "matmuls",
               result->series[BENCH_PREFILL_RATE].mean * (double)result->flop_per_token / 1e9);
    if (result->n_drafts)
        printf("%-14s %10.2f %% accepted\n", "drafts",
               100.0 * (double)result->n_drafts_accepted / (double)result->n_drafts);
    else if (plan->reply_tokens)
        printf("%-14s %10.2f GB/s in decode\n", "weights read",
               result->series[BENCH_DECODE_RATE].mean / plan->streams *
                   (double)result->weight_bytes_per_step / 1e9);
    print_peak(result, info);
    if (plan->profile && info->n_ranks > 1)
        puts(
            "\nThe profile is rank 0's. Its waits for the others are in reduce, receive and head.");
    if (plan->profile) cli_print_profile(result);
}

static json_t *series_json(const struct bench_series *s) {
    if (s->n_samples == 0) return json_null();
    json_t *samples = json_array();
    for (int i = 0; i < s->n_samples; i++)
        samples = json_with_item(samples, json_real(s->samples[i]));
    return json_pack("{sf sf so}", "mean", s->mean, "stddev", s->stddev, "samples", samples);
}

static json_t *result_json(const struct bench_result *result, const struct bench_plan *plan) {
    /* clang-format off */
    json_t *body = json_pack("{s{sI} si si si si si sI sI sI sI so}",
        "memory", "peak_resident_bytes", (json_int_t)result->peak_resident_bytes,
        "prompt_tokens", plan->prompt_tokens,
        "reply_tokens", plan->reply_tokens,
        "depth", plan->depth,
        "streams", plan->streams,
        "repeats", plan->repeats,
        "drafts", (json_int_t)result->n_drafts,
        "drafts_accepted", (json_int_t)result->n_drafts_accepted,
        "flop_per_token", (json_int_t)result->flop_per_token,
        "weight_bytes_per_step", (json_int_t)result->weight_bytes_per_step,
        "profile", plan->profile ? cli_profile_json(result) : json_null());
    /* clang-format on */
    for (enum bench_measure m = 0; m < BENCH_N_MEASURES; m++)
        body = json_with_member(body, measures[m].key, series_json(&result->series[m]));
    return body;
}

/* A fit plans its own steps, so a flag that would do so is a mistake, as is one of its own without
 * it. */
static bool check_flags(const struct cli_call *call, bool fits, struct pawl_error *err) {
    for (const struct cli_flag *flag = call->given; flag < call->given + call->n_given; flag++) {
        const char *name = flag->field->name;
        const struct field *own = field_find(fields, name, strlen(name));
        const bool plans =
            own ? own->offset < sizeof(struct bench_plan) : strcmp(name, "policy") == 0;
        if (fits && plans) return error_field(err, name, "%s cannot go with --fit-cost", name);
        if (!fits && strcmp(name, "fit_seconds") == 0)
            return error_field(err, name, "%s needs --fit-cost", name);
    }
    return true;
}

static bool bench(const struct cli_call *given, struct pawl_error *err) {
    const struct bench_flags *flags = given->flags;
    struct cli_call call = *given;
    if (!cli_take_synthetic(&call, flags->synthetic, err)) return false;
    if (!call.arguments[0])
        return error_set(err, PAWL_BAD_INPUT, "pawl bench model needs MODEL or --synthetic NAME");
    if (!check_flags(&call, flags->fit_cost != NULL, err)) return false;
    if (!call.options.draft) call.options.draft = "none";
    if (flags->fit_cost && (call.options.tensor_parallel > 1 || call.options.pipeline_parallel > 1))
        return error_field(err, "fit_cost", "fit_cost models one device, not several ranks");
    if (flags->fit_cost)
        return cli_fit_cost(&call, flags->fit_cost, flags->fit_seconds, flags->json, err);
    if (!flags->plan.prompt_tokens && !flags->plan.reply_tokens)
        return error_set(err, PAWL_BAD_INPUT,
                         "--prompt-tokens and --reply-tokens are both 0: nothing to measure");
    call.options.no_prefix_cache = true;
    if (!call.options.chunk_ms) call.options.chunk_ms = 1e9f; /* the plan counts on whole chunks */
    if (flags->plan.streams > 1 && strcmp(call.options.draft, "none") != 0)
        return error_field(err, "streams",
                           "streams must be 1 with --draft, which would take them out of step");
    struct pawl_engine *engine = cli_load(call.arguments[0], &call.options, err);
    if (!engine) return false;
    const struct pawl_info *info = pawl_engine_info(engine);
    struct bench_result result;
    bool ok = bench_model(&result, engine, &flags->plan, err);
    if (ok && flags->json)
        ok = output_json(output_json_head("bench model", FORMAT_VERSION, &call, info),
                         result_json(&result, &flags->plan), err);
    else if (ok)
        print_text(&result, &flags->plan, info);
    pawl_engine_destroy(engine);
    return ok;
}

const struct cli_command cli_bench_model = {
    .name = "bench model",
    .arguments = {"[MODEL]"},
    .summary = "measure prefill and decode speed, and peak memory",
    .description =
        "Times the prefill of random prompts and, apart from it, greedy decoding, as llama-bench\n"
        "does in its pp and tg tests. Prints the mean and standard deviation over the repeats.\n"
        "Here --draft is none by default. With --fit-cost it times steps of every size instead,\n"
        "and writes a cost model for `pawl replay --cost`.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct bench_flags),
    .takes_engine_flags = true,
    .loads_engine = true,
    .run = bench,
};
