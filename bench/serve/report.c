#include "bench/serve/report.h"

#include "base/json_build.h"
#include "bench/figures_json.h"

#include <limits.h>

static const struct {
    const char *key, *label;
} measures[TALLY_N_MEASURES] = {
    [TALLY_FIRST_TOKEN] = {"first_token_ms", "first token"},
    [TALLY_TOKEN_GAP] = {"token_gap_ms", "token gap"},
    [TALLY_CHUNK_GAP] = {"chunk_gap_ms", "chunk gap"},
    [TALLY_LATENCY] = {"latency_ms", "latency"},
    [TALLY_SEND_DELAY] = {"send_delay_ms", "send delay"},
};

static double per_second(const struct tally *t, int64_t n) {
    return n ? 1e3 * (double)n / t->elapsed_ms : 0;
}

/* A sum over only some of the replies would pass for a slow server. */
static bool has_tokens(const struct tally *t) {
    return t->n_completed && t->n_with_usage == t->n_completed;
}

static bool has_limits(const struct load_plan *plan) {
    for (int i = 0; plan->trace && i < plan->trace->n_requests; i++) {
        const struct trace_request *r = &plan->trace->requests[i];
        if (r->first_token_target_ms > 0 || r->gap_target_ms > 0) return true;
    }
    return plan->limits.max_first_token_ms > 0 || plan->limits.max_token_gap_ms > 0;
}

static const char *route_name(const struct load_plan *plan) {
    return plan->is_chat ? "chat" : "completions";
}

/* ---- Text ---- */

static void print_trace(FILE *out, const struct load_result *r, const struct load_plan *plan) {
    const struct trace *t = plan->trace;
    fprintf(out, "trace          %s (%s): %d requests over %.2f s", plan->trace_path, t->format,
            t->n_requests, t->requests[t->n_requests - 1].at_ms / 1e3);
    if (t->n_clients > 1) fprintf(out, ", from %d clients", t->n_clients);
    if (t->n_skipped) fprintf(out, "; %d rows with no work left out", t->n_skipped);
    fprintf(out, "\nload           %g times the trace's, up to %d at once; %s, salt %d\n",
            plan->load, r->tally.most_in_flight, plan->sends_ids ? "token ids" : "words",
            plan->salt);
}

static void print_generated(FILE *out, const struct load_result *r, const struct load_plan *plan) {
    const struct generate_plan *work = &plan->work;
    if (work->rate > 0)
        fprintf(out, "load           %g arrivals/s, up to %d at once", work->rate,
                r->tally.most_in_flight);
    else
        fprintf(out, "load           %d at once", r->tally.most_in_flight);
    if (work->clients > 1) fprintf(out, ", from %d clients", work->clients);
    fprintf(out, "; turns %d, seed %d, salt %d\n", work->turns, work->seed, plan->salt);
    fprintf(out, "lengths        prompt %d, reply %d", work->prompt_tokens, work->reply_tokens);
    if (work->length_spread > 0) fprintf(out, ", each +/- %.3g%%", 100 * work->length_spread);
    if (work->prefix_tokens)
        fprintf(out, "; prefix %d, one of %d", work->prefix_tokens, work->prefixes);
    fputc('\n', out);
}

static void print_plan(FILE *out, const struct load_result *r, const struct load_plan *plan) {
    fprintf(out, "server         %s, %s, model %s\n", r->base_url, route_name(plan), r->model);
    (plan->trace ? print_trace : print_generated)(out, r, plan);
}

static void print_requests(FILE *out, const struct tally *t) {
    fprintf(out, "requests       %d completed, %d failed", t->n_completed, t->n_failed);
    if (t->n_skipped) fprintf(out, ", %d later turns skipped", t->n_skipped);
    fprintf(out, " in %.2f s", t->elapsed_ms / 1e3);
    if (t->was_interrupted) fprintf(out, "; interrupted with %d unfinished", t->n_unfinished);
    fputc('\n', out);
    for (const struct tally_cause *c = t->causes; c < t->causes + t->n_causes; c++)
        fprintf(out, "  %-12s %d, the first: %s\n", c->first.cause, c->n,
                c->first.message[0] ? c->first.message : "(no message)");
}

static void print_tokens(FILE *out, const struct tally *t, const char *label, int64_t n) {
    fprintf(out, "%-14s %10.2f tokens/s, %.1f a request\n", label, per_second(t, n),
            (double)n / t->n_completed);
}

static void print_rates(FILE *out, const struct tally *t, const struct load_plan *plan) {
    fprintf(out, "throughput     %10.2f requests/s\n", per_second(t, t->n_completed));
    if (has_limits(plan))
        fprintf(out, "goodput        %10.2f requests/s: %d of %d were within the limits\n",
                per_second(t, t->n_good), t->n_good, t->n_completed + t->n_failed);
    if (has_tokens(t)) {
        print_tokens(out, t, "replies", t->n_reply_tokens);
        print_tokens(out, t, "prompts", t->n_prompt_tokens);
    } else {
        fprintf(out, "replies        %10.2f chunks/s\n", per_second(t, t->n_chunks));
    }
    if (!t->n_with_cached)
        fputs("cached         not reported by the server\n", out);
    else if (has_tokens(t) && t->n_prompt_tokens)
        fprintf(out, "cached         %10.2f %% of the prompts' tokens\n",
                100.0 * (double)t->n_cached_tokens / (double)t->n_prompt_tokens);
    else
        fprintf(out, "cached         %10lld tokens\n", (long long)t->n_cached_tokens);
}

static void print_times(FILE *out, struct tally *t, const struct load_plan *plan) {
    fprintf(out, "\n%-14s %10s %10s %10s %10s %10s %10s\n", "ms", "mean", "p50", "p90", "p95",
            "p99", "max");
    for (int m = 0; m < TALLY_N_MEASURES; m++) {
        const struct percentiles p = samples_percentiles(&t->samples_ms[m]);
        if (p.n == 0 || (m == TALLY_SEND_DELAY && !load_has_arrivals(plan))) continue;
        fprintf(out, "%-14s %10.2f %10.2f %10.2f %10.2f %10.2f %10.2f\n", measures[m].label, p.mean,
                p.p50, p.p90, p.p95, p.p99, p.max);
    }
}

static void print_note(FILE *out, const struct tally *t, int n, const char *what) {
    if (n) fprintf(out, "note: %d of %d replies %s\n", n, t->n_completed, what);
}

void load_report_print(FILE *out, struct load_result *result, const struct load_plan *plan) {
    struct tally *t = &result->tally;
    print_plan(out, result, plan);
    print_requests(out, t);
    if (!t->n_completed) return;
    print_rates(out, t, plan);
    print_times(out, t, plan);
    print_note(out, t, t->n_completed - t->n_with_usage,
               "came with no usage, so tokens are not counted, and their token gap is by chunks");
    print_note(out, t, t->n_stopped_early, "stopped before the length that was asked for");
    print_note(out, t, t->n_silent, "had no output, so their end stands for their first token");
}

/* ---- JSON ---- */

static json_t *count_or_null(bool is_known, int64_t n) {
    return is_known ? json_integer(n) : json_null();
}

static json_t *rate_or_null(bool is_known, const struct tally *t, int64_t n) {
    return is_known ? json_real(per_second(t, n)) : json_null();
}

static json_t *trace_json(const struct load_plan *plan) {
    const struct trace *t = plan->trace;
    if (!t) return json_null();
    return json_pack("{ss ss si si sb}", "file", plan->trace_path, "format", t->format, "clients",
                     t->n_clients, "skipped_rows", t->n_skipped, "token_ids", plan->sends_ids);
}

static json_t *plan_json(const struct load_plan *plan) {
    const struct generate_plan *work = &plan->work;
    const bool is_generated = !plan->trace;
    /* clang-format off */
    return json_pack("{ss si so so so so so si so so so so so so so so si si sO? so so}",
        "route", route_name(plan),
        "concurrency", work->concurrency,
        "rate", setting_json(work->rate),
        "trace", trace_json(plan),
        "load", setting_json(plan->load),
        "requests", count_or_null(work->requests < INT_MAX, work->requests),
        "duration", setting_json(plan->duration),
        "warm_up", plan->warm_up,
        "timeout", setting_json(plan->timeout),
        "turns", count_or_null(is_generated, work->turns),
        "prompt_tokens", count_or_null(is_generated, work->prompt_tokens),
        "reply_tokens", count_or_null(is_generated, work->reply_tokens),
        "length_spread", setting_json(work->length_spread),
        "prefix_tokens", count_or_null(is_generated, work->prefix_tokens),
        "prefixes", count_or_null(is_generated, work->prefixes),
        "clients", count_or_null(is_generated, work->clients),
        "seed", work->seed,
        "salt", plan->salt,
        "extra_body", plan->extra_body,
        "max_first_token_ms", setting_json(plan->limits.max_first_token_ms),
        "max_token_gap_ms", setting_json(plan->limits.max_token_gap_ms));
    /* clang-format on */
}

static json_t *failures_json(const struct tally *t) {
    json_t *causes = json_object();
    for (const struct tally_cause *c = t->causes; c < t->causes + t->n_causes; c++) {
        json_t *cause = json_pack("{si ss}", "count", c->n, "first_message", c->first.message);
        causes = json_with_member(causes, c->first.cause, cause);
    }
    return causes;
}

json_t *load_report_json(struct load_result *result, const struct load_plan *plan) {
    struct tally *t = &result->tally;
    /* clang-format off */
    json_t *body = json_pack(
        "{ss ss so sb sf si s{si si si si so si si si} so s{so so so} sI sf so so so}",
        "url", result->base_url,
        "model", result->model,
        "plan", plan_json(plan),
        "interrupted", t->was_interrupted,
        "elapsed_s", t->elapsed_ms / 1e3,
        "most_in_flight", t->most_in_flight,
        "requests",
            "completed", t->n_completed,
            "failed", t->n_failed,
            "skipped", t->n_skipped,
            "unfinished", t->n_unfinished,
            "good", count_or_null(has_limits(plan), t->n_good),
            "without_usage", t->n_completed - t->n_with_usage,
            "stopped_early", t->n_stopped_early,
            "without_output", t->n_silent,
        "failures", failures_json(t),
        "tokens",
            "prompt", count_or_null(has_tokens(t), t->n_prompt_tokens),
            "reply", count_or_null(has_tokens(t), t->n_reply_tokens),
            "cached", count_or_null(t->n_with_cached > 0, t->n_cached_tokens),
        "chunks", (json_int_t)t->n_chunks,
        "requests_per_s", per_second(t, t->n_completed),
        "good_requests_per_s", rate_or_null(has_limits(plan), t, t->n_good),
        "prompt_tokens_per_s", rate_or_null(has_tokens(t), t, t->n_prompt_tokens),
        "reply_tokens_per_s", rate_or_null(has_tokens(t), t, t->n_reply_tokens));
    /* clang-format on */
    for (int m = 0; m < TALLY_N_MEASURES; m++) {
        json_t *measure = percentiles_json(samples_percentiles(&t->samples_ms[m]));
        body = json_with_member(body, measures[m].key, measure);
    }
    return body;
}
