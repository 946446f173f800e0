/* bench_serve.c: `pawl bench serve` puts a server under load, and prints how it bore up. */
#include "base/clock.h"
#include "base/machine.h"
#include "base/util.h"
#include "bench/serve/report.h"
#include "tools/cli/cli.h"
#include "tools/cli/input.h"
#include "tools/cli/output.h"

#include <limits.h>
#include <signal.h>
#include <unistd.h>

enum { DEFAULT_REQUESTS = 32, CONCURRENCY_AT_A_RATE = 1024 };
enum { MAX_CONCURRENCY = 1 << 15, MAX_TOKENS = 1 << 22, MAX_COUNT = 1 << 30, DAY_S = 86400 };

struct serve_flags {
    struct load_plan plan;
    const char *route, *api_key_file, *extra_body;
    bool json;
};

/* A default of 0 or -1 outside its row's range stands for a flag that was not given. */
#define PLAN(member) #member, offsetof(struct serve_flags, plan.member)
#define OWN(member) FIELD_OF(struct serve_flags, member)
static const struct field fields[] = {
    {PLAN(concurrency), FIELD_INT, 0, 1, MAX_CONCURRENCY,
     "conversations at once (default 1); with --rate, the most (default 1024)"},
    {PLAN(rate), FIELD_FLOAT, 0, 1e-3, 1e6, "conversations that arrive in a second, at random"},
    {PLAN(requests), FIELD_INT, 0, 1, MAX_COUNT,
     "requests in all (default 32, or no limit with --duration)"},
    {PLAN(duration), FIELD_FLOAT, 0, 1e-3, DAY_S, "seconds after which no conversation arrives"},
    {PLAN(warm_up), FIELD_INT, 1, 0, MAX_COUNT, "requests before the measured ones"},
    {PLAN(turns), FIELD_INT, 1, 1, MAX_COUNT, "requests in a conversation"},
    {PLAN(prompt_tokens), FIELD_INT, 512, 1, MAX_TOKENS,
     "new words in each turn, of about one token each"},
    {PLAN(reply_tokens), FIELD_INT, 128, 1, MAX_TOKENS, "tokens to ask for in each turn"},
    {PLAN(length_spread), FIELD_FLOAT, 0, 0, 1, "the share by which those two vary, either way"},
    {PLAN(prefix_tokens), FIELD_INT, 0, 0, MAX_TOKENS, "words of a shared prefix, before the rest"},
    {PLAN(prefixes), FIELD_INT, 1, 1, MAX_COUNT, "how many different prefixes there are"},
    {PLAN(seed), FIELD_INT, 1, 0, INT_MAX, "decides arrivals, lengths and who shares a prefix"},
    {PLAN(salt), FIELD_INT, -1, 0, INT_MAX,
     "decides the words (default: a new one, so no cache hits)"},
    {PLAN(max_first_token_ms), FIELD_FLOAT, 0, 1e-3, 1e9,
     "for goodput: the limit on the first token"},
    {PLAN(max_token_gap_ms), FIELD_FLOAT, 0, 1e-3, 1e9,
     "for goodput: the limit on a reply's mean gap"},
    {OWN(route), FIELD_STRING, 0, 0, 0, "chat (the default) or completions"},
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

static atomic_bool is_stopping;

static void on_stop_signal(int number) {
    (void)number;
    is_stopping = true;
}

/* A second signal ends the program at once. */
static void catch_signals(void) {
    const struct sigaction stop = {.sa_handler = on_stop_signal,
                                   .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    signal(SIGPIPE, SIG_IGN); /* TLS may write to a connection that the server has closed */
}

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

/* Fills in what the flags left open. */
static bool complete_plan(struct load_plan *plan, struct buf *key, const struct serve_flags *flags,
                          struct pawl_error *err) {
    if (!plan->concurrency) plan->concurrency = plan->rate > 0 ? CONCURRENCY_AT_A_RATE : 1;
    if (!plan->requests) plan->requests = plan->duration > 0 ? INT_MAX : DEFAULT_REQUESTS;
    if (plan->salt < 0)
        plan->salt = (int)(random_at((uint64_t)(clock_ms() * 1e6), (uint64_t)getpid()) & INT_MAX);
    if (plan->prefixes > 1 && !plan->prefix_tokens)
        return error_field(err, "prefixes", "prefixes needs --prefix-tokens");
    plan->is_chat = !flags->route || strcmp(flags->route, "chat") == 0;
    if (!plan->is_chat && strcmp(flags->route, "completions") != 0)
        return error_field(err, "route", "route must be chat or completions, not %.40s",
                           flags->route);
    return (!flags->extra_body || read_extra_body(plan, flags->extra_body, err)) &&
           (!flags->api_key_file || read_key(plan, key, flags->api_key_file, err));
}

static bool measure(const struct load_plan *plan, bool as_json, struct pawl_error *err) {
    catch_signals();
    machine_raise_descriptor_limit();
    struct load_result result;
    bool ok = load_test(&result, plan, &is_stopping, err);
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
    struct buf key = {0};
    const bool ok = complete_plan(&plan, &key, flags, err) && measure(&plan, flags->json, err);
    json_decref(plan.extra_body);
    buf_free(&key);
    return ok;
}

const struct cli_command cli_bench_serve = {
    .name = "bench serve",
    .arguments = {"URL"},
    .summary = "measure an OpenAI-compatible server under load",
    .description =
        "Sends streamed requests to the server at URL, such as http://127.0.0.1:8000, a fixed\n"
        "number at once or arriving at a rate. Prints throughput, goodput, percentiles of the\n"
        "first-token time, the token gap and the latency, and failures by cause.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct serve_flags),
    .run = bench,
};
