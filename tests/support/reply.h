/* reply.h: engines on the tiny models, and requests whose events are recorded. */
#ifndef TESTS_SUPPORT_REPLY_H
#define TESTS_SUPPORT_REPLY_H

#include "runtime/pawl.h"

#include <stdatomic.h>

#define TINY(family) "tests/data/models/" family

enum { REPLY_MAX_TOKENS = 1024, REPLY_N_TOP = 3 };

/* An engine with these options, whose size may be left out. The default device is the cpu. */
struct pawl_engine *engine_with(struct pawl_options options);

/* A budget with room for `n_tokens` tokens and the states and logs of n_states sequences. */
uint64_t memory_for(struct pawl_options options, int n_tokens, int n_states);

struct reply {
    /* Set by reply_prepare; change them before reply_submit. */
    int32_t ids[REPLY_MAX_TOKENS];
    struct pawl_tokens prompt;
    struct pawl_sampling sampling;
    struct pawl_request_options options;
    int pause_at; /* the request pauses itself after this many reply tokens, if not 0 */
    const struct reply *awaited; /* if not NULL, its first event waits for that one's submission */

    /* What came: prompt tokens that were scored, then the reply's. */
    struct pawl_request *_Atomic request;
    int32_t tokens[REPLY_MAX_TOKENS], top_tokens[REPLY_MAX_TOKENS][REPLY_N_TOP];
    float logprobs[REPLY_MAX_TOKENS][1 + REPLY_N_TOP];
    int n_tokens, n_ends;
    atomic_int n_reply_tokens;
    bool out_of_order;
    char text[8 * REPLY_MAX_TOKENS];
    size_t n_text_bytes;
    struct pawl_stats stats;
    struct pawl_error error;
};

/* A random prompt, and a sampled reply of exactly n_reply tokens with logprobs, all from `seed`.
 * The result is the caller's to free. */
struct reply *reply_prepare(int n_prompt, int n_reply, int seed);

/* Replaces the prompt by a chat in which the user says `text`, which needs no escapes. */
void reply_set_chat(struct reply *r, const struct pawl_engine *engine, const char *text);

void reply_submit(struct reply *r, struct pawl_engine *engine);
void reply_wait(struct reply *r);
void reply_run(struct reply *r, struct pawl_engine *engine);

/* Submits them in order. None can get far before the last has come, however slow this thread is. */
void reply_submit_together(struct reply *const replies[], int n, struct pawl_engine *engine);

/* Waits until the reply has at least this many tokens. */
void reply_await_tokens(const struct reply *r, int n_reply_tokens);

/* The same tokens and logprob bits; and the same text and alternatives too. */
bool is_same_reply(const struct reply *a, const struct reply *b);
void expect_same_reply(const struct reply *got, const struct reply *wanted, const char *what);

#endif
