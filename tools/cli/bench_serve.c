/* bench_serve.c: `pawl bench serve` puts a server under load, and prints how it bore up. */
#include "base/clock.h"
#include "base/machine.h"
#include "base/utf8.h"
#include "base/util.h"
#include "bench/serve/report.h"
#include "tools/cli/cli.h"
#include "tools/cli/input.h"
#include "tools/cli/output_json.h"
#include "tools/cli/stop.h"

#include <limits.h>
#include <signal.h>
#include <unistd.h>

enum { CONCURRENCY_WITH_ARRIVALS = 1024, DAY_S = 86400 };

struct serve_flags {
    struct load_plan plan;
    const char *trace, *route, *api_key_file, *extra_body;
    bool words, json;
};

/* A default of 0 or -1 outside its row's range stands for a flag that was not given. */
#define PLAN(member) #member, offsetof(struct serve_flags, plan.member)
#define LIMIT(member) #member, offsetof(struct serve_flags, plan.limits.member)
#define OWN(member) FIELD_OF(struct serve_flags, member)
static const struct field fields[] = {
    {OWN(trace), FIELD_STRING, 0, 0, 0, "a trace file to play, instead of a generated workload"},
    {PLAN(load), FIELD_FLOAT, 0, 1e-3, 1e6, "play the trace so many times as fast"},
    {OWN(words), FIELD_BOOL, 0, 0, 1, "send the trace's prompts as words, and not as token ids"},
    GENERATE_FIELDS(struct serve_flags, plan.work),
    {PLAN(duration), FIELD_FLOAT, 0, 1e-3, DAY_S,
     "seconds after which none arrives; lifts the default of --requests"},
    {PLAN(warm_up), FIELD_INT, 1, 0, GENERATE_MAX_COUNT, "requests before the measured ones"},
    {PLAN(salt), FIELD_INT, -1, 0, INT_MAX,
     "decides the words (default: a new one, so no cache hits)"},
    {LIMIT(max_first_token_ms), FIELD_FLOAT, 0, 1e-3, 1e9,
     "for goodput: the limit on the first token"},
    {LIMIT(max_token_gap_ms), FIELD_FLOAT, 0, 1e-3, 1e9,
     "for goodput: the limit on a reply's mean gap"},
    {OWN(route), FIELD_STRING, 0, 0, 0,
     "chat or completions (default chat; with --trace, completions)"},
    {PLAN(model), FIELD_STRING, 0, 0, 0, "the model's name (default: the server's first)"},
    {OWN(extra_body), FIELD_STRING, 0, 0, 0,
     "a JSON object to lay over each request; null removes"},
    {PLAN(api_key), FIELD_STRING, 0, 0, 0, "a key to send as a bearer token"},
    {OWN(api_key_file), FIELD_STRING, 0, 0, 0, "a file that holds the key"},
    {PLAN(ca_file), FIELD_STRING, 0, 0, 0, "certificates to trust for https"},
    {PLAN(timeout), FIELD_FLOAT, 600, 1e-3, DAY_S, "seconds that one request may take"},
    {OWN(json), FIELD_BOOL, 0, 0, 1, "print the result as JSON"},
    {0},
};

static bool read_extra_body(struct load_plan *plan, const char *text, struct pawl_error *err) {
    static const char *const reserved[] = {"model", "messages", "prompt", "stream", "n"};
    plan->extra_body = json_parse(text, strlen(text), err);
    if (!json_is_object(plan->extra_body))
        return error_field(err, "extra_body", "extra_body must be a JSON object, not %.80s", text);
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (json_object_get(plan->extra_body, reserved[i]))
            return error_field(err, "extra_body", "extra_body cannot set \"%s\"", reserved[i]);
    return true;
}

static bool read_key(struct load_plan *plan, struct buf *key, const char *path,
                     struct pawl_error *err) {
    if (plan->api_key)
        return error_set(err, PAWL_BAD_INPUT, "give --api-key or --api-key-file, not both");
    if (!input_read_text(key, path, err)) return false;
    plan->api_key = buf_text(key);
    return true;
}

/* What a plan borrows. */
struct holdings {
    struct buf key, trace_path;
    struct trace trace;
};

static bool read_trace(struct load_plan *plan, struct holdings *held,
                       const struct serve_flags *flags, struct pawl_error *err) {
    if (!generate_check_unused(&plan->work, err) || !trace_read(&held->trace, flags->trace, err))
        return false;
    trace_keep_first(&held->trace, plan->work.requests);
    buf_add_string(&held->trace_path, flags->trace);
    if (!buf_check(&held->trace_path, err)) return false;
    utf8_make_printable(held->trace_path.data);
    plan->trace = &held->trace;
    plan->trace_path = held->trace_path.data;
    plan->work.requests = held->trace.n_requests;
    plan->sends_ids = !plan->is_chat && !flags->words;
    if (plan->load == 0) plan->load = 1;
    return true;
}

static bool complete_work(struct load_plan *plan, struct holdings *held,
                          const struct serve_flags *flags, struct pawl_error *err) {
    if (flags->trace && !read_trace(plan, held, flags, err)) return false;
    if (!flags->trace && plan->load > 0) return error_field(err, "load", "load needs --trace");
    if (!flags->trace && flags->words) return error_field(err, "words", "words needs --trace");
    struct generate_plan *work = &plan->work;
    if (!work->concurrency && load_has_arrivals(plan))
        work->concurrency = CONCURRENCY_WITH_ARRIVALS;
    if (!work->requests && plan->duration > 0) work->requests = INT_MAX;
    return generate_complete(work, err);
}

/* Fills in what the flags left open. */
static bool complete_plan(struct load_plan *plan, struct holdings *held,
                          const struct serve_flags *flags, struct pawl_error *err) {
    if (plan->salt < 0)
        plan->salt = (int)(random_at((uint64_t)(clock_ms() * 1e6), (uint64_t)getpid()) & INT_MAX);
    plan->is_chat = flags->route ? strcmp(flags->route, "chat") == 0 : !flags->trace;
    if (flags->route && !plan->is_chat && strcmp(flags->route, "completions") != 0)
        return error_field(err, "route", "route must be chat or completions, not %.40s",
                           flags->route);
    return (!flags->extra_body || read_extra_body(plan, flags->extra_body, err)) &&
           (!flags->api_key_file || read_key(plan, &held->key, flags->api_key_file, err)) &&
           complete_work(plan, held, flags, err);
}

static bool measure(const struct load_plan *plan, bool as_json, struct pawl_error *err) {
    signal(SIGPIPE, SIG_IGN); /* TLS may write to a connection that the server has closed */
    machine_raise_descriptor_limit();
    struct load_result result;
    bool ok = load_test(&result, plan, stop_on_signal(), err);
    if (ok && as_json)
        ok = output_json(output_json_format("bench serve", LOAD_FORMAT_VERSION),
                         load_report_json(&result, plan), err);
    else if (ok)
        load_report_print(stdout, &result, plan);
    if (ok && !result.tally.n_completed) ok = error_set(err, PAWL_FAILED, "no request completed");
    load_result_free(&result);
    return ok;
}

static bool bench(const struct cli_call *call, struct pawl_error *err) {
    const struct serve_flags *flags = call->flags;
    struct load_plan plan = flags->plan;
    plan.url = call->arguments[0];
    struct holdings held = {0};
    const bool ok = complete_plan(&plan, &held, flags, err) && measure(&plan, flags->json, err);
    json_decref(plan.extra_body);
    buf_free(&held.key);
    buf_free(&held.trace_path);
    trace_free(&held.trace);
    return ok;
}

const struct cli_command cli_bench_serve = {
    .name = "bench serve",
    .arguments = {"URL"},
    .summary = "measure an OpenAI-compatible server under load",
    .description =
        "Sends streamed requests to the server at URL, such as http://127.0.0.1:8000, a fixed\n"
        "number at once, arriving at a rate, or as a trace has them. Prints throughput, goodput,\n"
        "percentiles of the first-token time, the token gap and the latency, and failures by "
        "cause.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct serve_flags),
    .run = bench,
};
