/* An input is a trace's file. */
#include "base/util.h"
#include "bench/traces/trace.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>

enum { N_IDS = 1000, N_TOKENS = 20 };

static void check_tokens(const struct trace *t, int request, int first, int n_tokens) {
    int32_t tokens[N_TOKENS];
    trace_tokens(tokens, t, request, first, n_tokens, N_IDS);
    for (int i = 0; i < n_tokens; i++) REQUIRE(is_below(tokens[i], N_IDS));
}

static void check_trace(const struct trace *t) {
    REQUIRE(t->n_requests >= 1 && t->n_clients >= 1 && t->block_tokens >= TRACE_GRAIN);
    double last_ms = 0;
    for (int i = 0; i < t->n_requests; i++) {
        const struct trace_request *r = &t->requests[i];
        REQUIRE(r->after == -1 && isfinite(r->at_ms) && r->at_ms >= last_ms);
        REQUIRE(is_below(r->n_prompt_tokens - 1, TRACE_MAX_TOKENS));
        REQUIRE(is_below(r->n_reply_tokens - 1, TRACE_MAX_TOKENS));
        REQUIRE(is_below(r->client, t->n_clients));
        REQUIRE(r->first_token_target_ms >= 0 && r->gap_target_ms >= 0);
        last_ms = r->at_ms;

        const int n_all = r->n_prompt_tokens + r->n_reply_tokens, n = min_int(n_all, N_TOKENS);
        check_tokens(t, i, 0, n);
        check_tokens(t, i, n_all - n, n);
    }
}

void fuzz_traces(struct bytes input) {
    struct trace t;
    struct pawl_error err = {0};
    if (fuzz_succeeded(trace_read(&t, fuzz_only_file(input), &err), &err)) {
        check_trace(&t);
        trace_keep_first(&t, 2);
        REQUIRE(t.n_requests <= 2 && t.n_clients <= 2);
    }
    trace_free(&t);
}
