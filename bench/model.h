/* model.h: how fast an engine reads prompts and writes replies, timed through pawl.h.
 *
 * A repeat is two runs, each of `streams` requests with random prompts that no cache has seen.
 *   Prefill  Prompts of prompt_tokens, timed from submission until each has its first token.
 *   Decode   Prompts of `depth` tokens (at least one), then reply_tokens greedy steps, which are
 *            timed only while every stream is decoding.
 *
 * Threads: the engine must have no other work. */
#ifndef BENCH_MODEL_H
#define BENCH_MODEL_H

#include "base/error.h"
#include "bench/profile.h"
#include "runtime/pawl.h"

enum { BENCH_MAX_STREAMS = 1024, BENCH_MAX_REPEATS = 100 };

struct bench_plan {
    int prompt_tokens, reply_tokens; /* 0 leaves that run out */
    int depth, streams, repeats;
    bool profile;
};

enum bench_measure {
    BENCH_PREFILL_RATE,   /* tokens a second, of all streams together */
    BENCH_FIRST_TOKEN_MS, /* prefill included; the mean of the streams */
    BENCH_DECODE_RATE,    /* tokens a second, of all streams together */
    BENCH_GAP_P50_MS,     /* between the tokens of one stream */
    BENCH_GAP_P95_MS,
    BENCH_N_MEASURES,
};

/* One sample for each repeat, or none if the run was left out. */
struct bench_series {
    double samples[BENCH_MAX_REPEATS];
    int n_samples;
    double mean, stddev;
};

struct bench_result {
    struct bench_series series[BENCH_N_MEASURES];
    uint64_t peak_resident_bytes;        /* of the process, loading included */
    int64_t n_drafts, n_drafts_accepted; /* over the timed repeats */

    /* What turns the rates into shares of the device's own. */
    uint64_t flop_per_token;        /* two for each weight of the layers that a row uses */
    uint64_t weight_bytes_per_step; /* what a step reads of those and the head, as stored */

    /* If the plan asks: sums over what the repeats timed. They point into the engine. */
    struct profile prefill, decode;
    enum profile_clock profile_clock;
};

/* Runs one repeat more than the plan's, as a warm-up. A plan that the engine's context or batch
 * cannot hold is PAWL_BAD_INPUT. */
bool bench_model(struct bench_result *out, struct pawl_engine *engine,
                 const struct bench_plan *plan, struct pawl_error *err);

#endif
