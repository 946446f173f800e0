/* plan.h: what a load test is to do. Its strings and its JSON are borrowed for the whole test. */
#ifndef BENCH_SERVE_PLAN_H
#define BENCH_SERVE_PLAN_H

#include <jansson.h>
#include <stdbool.h>

struct load_plan {
    /* Whom to ask */
    const char *url;
    const char *model;             /* NULL for the first that the server lists */
    const char *api_key, *ca_file; /* either may be NULL */
    bool is_chat;                  /* else the completions route */
    float timeout;                 /* seconds for one request, from its sending to its end */

    /* When */
    int concurrency; /* the most conversations at once */
    float rate;      /* conversations that arrive in a second; 0 starts one whenever one ends */
    int requests;    /* every turn counts; INT_MAX for no limit */
    float duration;  /* seconds after which no more arrive; 0 for no limit */
    int warm_up;     /* requests before the measured ones */

    /* What */
    int turns;
    int prompt_tokens, reply_tokens; /* of one turn, on average */
    float length_spread;             /* the share by which those two vary, either way */
    int prefix_tokens, prefixes;
    int seed, salt;
    json_t *extra_body; /* NULL, or members to lay over each request's; a null one removes */

    /* Which replies count towards the goodput; 0 for no limit */
    float max_first_token_ms, max_token_gap_ms;
};

#endif
