/* pawl.h: the C API of the pawl inference runtime.
 *
 * An engine holds one model and one thread, which batches all the requests submitted to it. On one
 * build, device and set of weights, a request with a seed (or temperature 0) gives the same tokens
 * and the same logprob bits whatever else the engine is doing.
 *
 * Errors    A call that can fail returns false or NULL and fills `err`, which must not be NULL.
 * Growth    A struct that you fill starts with its size: pass `sizeof` to its _init function, then
 *           set what you need. Structs that pawl fills come by pointer. Both kinds may gain members
 *           at the end, and enums may gain values, so ignore events that you do not know.
 *           pawl_error, pawl_tokens, pawl_logprob, pawl_text, pawl_part, pawl_bias and
 *           pawl_histogram never change.
 * Pointers  An argument is borrowed for the call only, unless a comment says otherwise.
 * Threads   Any call from any thread, apart from the limits stated at pawl_callback. */
#ifndef PAWL_H
#define PAWL_H

#include "base/pawl_error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PAWL_VERSION "0.1.0"

struct pawl_engine;
struct pawl_request;
struct pawl_sampling;
struct pawl_stats;
struct pawl_policy; /* see pawl_policy.h */

/* Frees memory that a call says is yours. Accepts NULL. */
void pawl_free(void *p);

/* ---- Drafters ---- */

enum { PAWL_MAX_DRAFTS = 16 };

/* One request, as a drafter sees it during a call. It may change `state`, and add drafts. */
struct pawl_draft {
    void *state;           /* the drafter's own; NULL at first, and after a release */
    void *user;            /* the request's */
    const int32_t *tokens; /* the prompt and the reply so far */
    int n_tokens;
    int n_computed; /* how many of them the model has been through */
    float temperature;

    int n_wanted;      /* the most drafts that the step can use; 0 if it asks for none */
    int n_drafts;      /* so far, in this step */
    int32_t *drafts;   /* tokens + n_tokens, with room for PAWL_MAX_DRAFTS */
    float *confidence; /* for each, from 0 to 1, given those before it; 0.5 unless set */
};

/* Guesses the next tokens of replies. The model checks the guesses, so they change only the speed.
 * The engine learns what a confidence is worth, and stops calling a drafter that does not pay. An
 * id that the model lacks is dropped, with the drafts after it.
 *
 * The functions run on the engine's thread, under the limits of a pawl_callback. */
struct pawl_drafter {
    size_t size;
    void *user;

    /* Optional. Before each step, with every running request that speculates. */
    void (*follow)(void *user, struct pawl_draft *const requests[], int n_requests);

    /* Then, with those that want drafts: adds any number to each, a whole block or one. Returns
     * true to be called again, with the requests that grew and that more would pay for. */
    bool (*propose)(void *user, struct pawl_draft *const requests[], int n_requests);

    /* Optional. A request that it has seen has ended, or has lost its memory and starts again. */
    void (*release)(void *user, struct pawl_draft *request);
};

void pawl_drafter_init(struct pawl_drafter *drafter, size_t size);

/* Above temperature 0, the model picks the token with the largest logit / temperature + noise at a
 * position. A drafter that does the same with its own logits is right most often. */
float pawl_draft_noise(const struct pawl_draft *request, int position, int32_t token);

/* ---- Observers ---- */

enum pawl_news_kind {
    PAWL_NEWS_ARRIVED = 1, /* the first of each request */
    PAWL_NEWS_ADMITTED = 2,
    PAWL_NEWS_PREEMPTED = 3, /* or rewound: either way it waits again */
    PAWL_NEWS_ENDED = 4,     /* the last, after its END event */
};

/* What has happened to a request. Times are in milliseconds from a fixed moment. */
struct pawl_news {
    enum pawl_news_kind kind;
    double at_ms, arrived_ms;
    uint64_t id;           /* from 1, in order of arrival */
    uint64_t client, salt; /* hashes of `client` and of `cache_salt`; 0 without one */
    void *user;            /* the request's */
    const struct pawl_sampling *sampling;
    const int32_t *tokens; /* the prompt and the reply so far */
    int n_tokens;
    int n_restored; /* ADMITTED: the tokens that it starts from */
    const struct pawl_stats *stats;
    const struct pawl_error *error; /* ENDED, under PAWL_STOP_ERROR */
    double last_token_ms;           /* when it was last sent one; 0 before its first */
};

/* One request's part in a step. This struct never changes. */
struct pawl_share {
    uint64_t id;
    int position, n_tokens; /* the known tokens that it computed */
    int n_drafts;           /* further rows, which checked drafts */
    int n_emitted;          /* tokens that it was sent */
    bool is_decoding;
};

struct pawl_step {
    double started_ms, ms;
    double drafting_ms; /* the first part of that */
    const struct pawl_share *shares;
    int n_shares;
    int n_running, n_waiting;
    int n_held_blocks, n_cached_blocks, n_blocks; /* of the pool */
};

/* Watches an engine at work. Any function may be NULL. The first two run on the engine's thread,
 * under the limits of a pawl_callback, and what they are given is valid during the call. */
struct pawl_observer {
    size_t size;
    void *user;
    void (*news)(void *user, const struct pawl_news *news);
    void (*step)(void *user, const struct pawl_step *step); /* after its tokens have been sent */

    /* One of several ranks has died, hangs or has lost its device. This comes once, on any thread,
     * even during the load. MPI and NCCL may never let go of such a rank, so the safe thing is to
     * end the process soon. */
    void (*lost)(void *user, const struct pawl_error *cause);
};

void pawl_observer_init(struct pawl_observer *observer, size_t size);

/* ---- Ranks ----
 *
 * With tensor_parallel or pipeline_parallel, a model runs on their product of processes, its ranks.
 * Rank 0 calls pawl_engine_create, and the others pawl_assist. They find each other through MPI, so
 * start them with mpirun; or, on GPUs, at a meeting. The promise holds for each such topology, and
 * a pipeline alone changes no bit. */

enum { PAWL_MAX_RANKS = 32 };

/* For the GPUs of one host, without MPI. Rank r takes the r-th GPU from `device` on. These three
 * structs never change. */
struct pawl_meeting {
    int rank, n_ranks;
    unsigned char id[128];
};

struct pawl_rank_info {
    char host[64], device_detail[176];
    int first_layer, n_layers, threads;
    uint64_t weight_bytes, scratch_bytes, pool_bytes;
};

/* Waiting is for other ranks, within a pass. On a GPU only that for other stages is told apart. */
struct pawl_rank_time {
    double compute_ms, wait_ms;
    uint64_t n_sent_bytes;
};

/* Rank 0 calls a meeting, and hands each of the others a copy with its own `rank`. */
bool pawl_meeting_call(struct pawl_meeting *meeting, int n_ranks, struct pawl_error *err);

/* ---- Engines ---- */

/* For each option, 0 or NULL picks a default that suits the model and the machine. */
struct pawl_options {
    size_t size;
    const char *model;         /* a GGUF file or a safetensors folder */
    const char *device;        /* "auto", "cuda", "cuda:N", "cpu" or "reference" */
    const char *quant;         /* quantise at load: "q8_0" or "q4_k" */
    const char *kv_type;       /* "f16" or "q8_0"; or "f32", on reference */
    const char *chat_template; /* a file that replaces the model's template */
    uint64_t memory;           /* bytes for weights, scratch and the pool together */
    int threads;
    int context;   /* tokens per sequence, prompt and reply together */
    int max_batch; /* sequences that run at once */
    int chunk;     /* prompt tokens per step */

    /* On CUDA, send long steps through cuBLAS. Results then depend on the batch. */
    bool fast_prefill;

    /* Instead of `model`, random weights in the shapes of "qwen3.5-0.8b", "qwen3.5-9b",
     * "qwen3.5-27b", "qwen3.5-35b-a3b" or "llama3.2-1b". There is no tokenizer, so prompts are
     * token ids. */
    const char *synthetic;

    /* "auto", "none", "mtp", "suffix", or the path of a draft model or of an MTP head. */
    const char *draft;
    int draft_depth; /* drafts in every step; by default their number is chosen each step */
    int draft_vocab; /* how many of the first token ids the drafter's output head always has */
    const struct pawl_drafter *drafter; /* your own, instead of `draft`; it is copied */

    bool no_prefix_cache;  /* no request starts from what another computed */
    const char *cache_dir; /* a folder that keeps the cache for later runs; none by default */
    uint64_t cache_dir_size,
        cache_host_size; /* the most there, and in the host's memory below a GPU */

    /* While replies are in progress, prompts get steps of about this time. By default it is three
     * steps of the replies alone. */
    float chunk_ms;

    /* A request beyond these ends with PAWL_BUSY. By default there are no limits. */
    int max_queue; /* requests that wait for their first step */
    float
        queue_timeout; /* seconds of that wait; it is refused at once if the wait would be longer */

    /* A table from `pawl tune`, which changes only the speed. By default, or with "none", there is
     * none: only the pawl program looks for one by itself. */
    const char *tuning;

    /* "NAME" or "./plug-in.so", either perhaps followed by ":key=value,key=value". The policy
     * decides when tokens come, never which. */
    const char *policy;
    const struct pawl_policy *own_policy; /* one more that `policy` can name, and the default */

    const struct pawl_observer *observer; /* it is copied */

    /* Ranks that share out each layer, and stages of so many that share out the layers. `memory`
     * and `threads` are then each rank's. */
    int tensor_parallel, pipeline_parallel;
    const char *pipeline_layers; /* "10,14" gives the stage of rank 0 the last 10; or by memory */
    float rank_timeout; /* seconds that a rank waits for another; 30 times that in loading */
    const struct pawl_meeting *meeting; /* instead of MPI */
};

void pawl_options_init(struct pawl_options *options, size_t size);

/* Makes the checks that need no model, so that a wrong option shows before a long download. */
bool pawl_options_check(const struct pawl_options *options, struct pawl_error *err);

/* A model, and what the options came to. */
struct pawl_info {
    const char *family;        /* "llama", "qwen3_5", ... */
    const char *device;        /* "cuda", "cpu" or "reference" */
    const char *device_detail; /* for people: "AVX-512 VNNI" */
    const char *device_reason; /* why "auto" took it; NULL if it was named */
    const char *kv_type;
    uint64_t n_parameters;
    int n_layers, n_recurrent_layers, width, vocab_size;
    int trained_context;
    int threads, context, max_batch, chunk;
    uint64_t weight_bytes, scratch_bytes, pool_bytes;
    uint64_t kv_bytes_per_token, state_bytes_per_sequence; /* both come out of the pool */
    bool has_chat_template;
    const char *draft;   /* "none", "suffix", "mtp", "mtp+suffix", "model" or "custom" */
    int draft_depth;     /* 0 if it is chosen each step */
    int draft_head_rows; /* of the output head that drafts come from; 0 if there is none */
    uint64_t log_bytes_per_sequence; /* for undoing drafts; from the pool too */
    bool has_prefix_cache;
    uint64_t cache_dir_bytes,
        cache_host_bytes; /* the limits of the lower tiers; 0 if there is none */
    int n_tuned; /* choices that the tuning table made, each for a shape and a class of rows */

    /* With more than one rank, sizes above are sums, and the device and threads are rank 0's. */
    int tensor_parallel, pipeline_parallel, n_ranks;
    struct pawl_rank_info ranks[PAWL_MAX_RANKS]; /* only then */
};

/* Checks a model and divides the memory as pawl_engine_create would, but loads no weights.
 * It takes several ranks to be on this host, with devices like the first, and needs none of them.
 * The result is yours to pawl_free. */
struct pawl_info *pawl_inspect(const struct pawl_options *options, struct pawl_error *err);

struct pawl_engine *pawl_engine_create(const struct pawl_options *options, struct pawl_error *err);

enum pawl_assist_end {
    PAWL_ASSIST_DONE = 0,    /* the engine was destroyed */
    PAWL_ASSIST_REFUSED = 1, /* it did not start, and rank 0 has the same error */
    PAWL_ASSIST_FAILED = 2,
};

/* Is one of the further ranks of an engine, until that ends. Of the options only `device`,
 * `meeting` and `observer` count, and `model`, a `draft` file, `threads`, `memory` and `tuning` if
 * they are given. The rest are rank 0's. */
enum pawl_assist_end pawl_assist(const struct pawl_options *options, struct pawl_error *err);

/* Destroy the engine's requests first. Accepts NULL. */
void pawl_engine_destroy(struct pawl_engine *engine);

/* Valid for the engine's life. */
const struct pawl_info *pawl_engine_info(const struct pawl_engine *engine);

/* How many requests are running, and how many wait for their turn. Never waits for a step. */
void pawl_engine_count(struct pawl_engine *engine, int *n_running, int *n_waiting);

/* Fails, with the cause, once the engine's device or a rank has failed. That is for good: every
 * request then ends with PAWL_STOP_ERROR, and pawl_submit fails. Never waits for a step. */
bool pawl_engine_check(struct pawl_engine *engine, struct pawl_error *err);

/* ---- Metrics ---- */

enum { PAWL_MAX_BUCKETS = 32, PAWL_MAX_STOPS = 32 };

/* counts[i] is of the values up to bounds[i] and above those before; counts[n_bounds] of the rest.
 */
struct pawl_histogram {
    const double *bounds; /* static */
    int n_bounds;
    uint64_t counts[PAWL_MAX_BUCKETS];
    double sum;
};

/* An engine's state, and its totals since it was created. */
struct pawl_metrics {
    size_t size;
    int n_running, n_waiting;

    uint64_t block_bytes;
    int block_tokens, n_blocks;                /* the pool */
    int n_kv_blocks, n_state_blocks;           /* that running requests hold */
    int n_cached_kv_blocks, n_snapshot_blocks; /* that the cache gives up when they are needed */

    uint64_t n_steps, n_rows; /* a row is a token or a draft that went through the model */
    double stepping_s;
    uint64_t n_prompt_tokens; /* computed or restored; each counts once */
    uint64_t n_reply_tokens;  /* those that a rewind took back too */

    /* Prompt tokens that were looked up in the cache, that it had seen, and that it restored. */
    uint64_t n_sought_tokens, n_matched_tokens, n_cached_tokens;
    uint64_t n_snapshot_evictions, n_preemptions, n_rewinds;

    uint64_t n_verifies, n_drafts, n_drafts_accepted; /* as in pawl_stats */
    uint64_t n_accepted_at[PAWL_MAX_DRAFTS];          /* by their place among a step's drafts */

    uint64_t n_refused;               /* with PAWL_BUSY */
    uint64_t n_ended[PAWL_MAX_STOPS]; /* the other requests, by enum pawl_stop */
    uint64_t n_corrupted;             /* of those, by logits that were not finite */

    /* Noted as they happen. The tokens of one step share a gap. A request's time starts with its
     * age_ms. */
    struct pawl_histogram queue_s, prefill_s, first_token_s, gap_s;

    /* Noted when a request ends, unless it was cancelled or has failed. */
    struct pawl_histogram decode_s, mean_gap_s, total_s, prompt_tokens, reply_tokens;

    /* NULL, or how the policy's plan was invalid; valid for the engine's life. The default policy
     * has planned since. */
    const char *policy_fault;
};

/* Fills `size` bytes with what the engine published after its last step. Never waits for a step.
 * A request is counted in full by the time of its END event. */
void pawl_engine_metrics(struct pawl_engine *engine, struct pawl_metrics *metrics, size_t size);

/* ---- Text ---- */

/* A zeroed struct is an empty list. `ids` is yours to pawl_free. */
struct pawl_tokens {
    int32_t *ids;
    size_t n_ids;
    double tokenize_ms; /* how long the list took to make */
};

enum pawl_text_flags {
    PAWL_TEXT_ADD_SPECIAL = 1, /* tokenising: add what the model puts around a text, such as BOS */
    PAWL_TEXT_CONTROL = 2,     /* read "<|im_end|>" and the like as control tokens; write them */

    /* The text goes on from other text. Without this, a SentencePiece-style vocabulary puts a space
     * before a text when tokenising, and takes one off when detokenising. */
    PAWL_TEXT_CONTINUES = 4,

    /* For a stranger's text. Tokenising gives up, with PAWL_CONTEXT_EXCEEDED, once it has passed
     * both the context and PAWL_BOUNDED_TOKENS. */
    PAWL_TEXT_BOUNDED = 8,
};

enum { PAWL_BOUNDED_TOKENS = 2000000 };

bool pawl_tokenize(const struct pawl_engine *engine, struct pawl_tokens *out, const char *text,
                   size_t n_bytes, unsigned flags, struct pawl_error *err);

/* Valid UTF-8 with a NUL after its *n_bytes, yours to pawl_free. Dead bytes become U+FFFD. */
char *pawl_detokenize(const struct pawl_engine *engine, size_t *n_bytes, const int32_t *ids,
                      size_t n_ids, unsigned flags, struct pawl_error *err);

/* The bytes of one token, which need not be whole characters. Valid for the engine's life. */
const char *pawl_token_bytes(const struct pawl_engine *engine, int32_t id, size_t *n_bytes);

/* A conversation, in JSON texts that have the form of OpenAI's chat API. */
struct pawl_chat {
    size_t size;
    const char *messages;        /* an array */
    const char *tools;           /* an array, or NULL */
    const char *template_kwargs; /* an object of further variables for the template, or NULL */
    bool add_generation_prompt;  /* end by opening the assistant's turn; true by default */
    bool continue_final_message; /* instead leave the last message open, to be continued */
    bool is_bounded;             /* as under PAWL_TEXT_BOUNDED */
};

void pawl_chat_init(struct pawl_chat *chat, size_t size);

/* Renders the chat template and tokenises it. Text in a message never becomes a control token. */
bool pawl_tokenize_chat(const struct pawl_engine *engine, struct pawl_tokens *out,
                        const struct pawl_chat *chat, struct pawl_error *err);

/* The source of the chat template; the text of the token that templates know as `name`, such as
 * "eos_token". Each is valid for the engine's life, and NULL if the model has none. */
const char *pawl_chat_template(const struct pawl_engine *engine);
const char *pawl_special_token(const struct pawl_engine *engine, const char *name);

/* ---- Sampling ---- */

/* Applied in this order: repetition_penalty; the other penalties and the bias; top_n_sigma;
 * temperature; top_k; top_p; min_p. docs/sampling.md defines each. */
struct pawl_sampling {
    size_t size;
    int64_t seed;       /* -1 picks one at random */
    int64_t max_tokens; /* clamped to the room in the context; -1 takes all of it */
    int min_tokens;     /* no end token and no stop string ends a shorter reply */
    int top_k;          /* 0 or -1 keeps all */
    float temperature, top_p, min_p;
    float presence_penalty, frequency_penalty; /* on the reply's tokens */
    float repetition_penalty;                  /* on the prompt's and the reply's */
    bool ignore_eos;
    float top_n_sigma; /* 0 or less keeps all */

    /* DRY takes multiplier * base^(length - allowed_length) from a token that would continue a
     * repeat of that length, within the last_n tokens. A multiplier of 0 turns it off. */
    float dry_multiplier, dry_base;
    int dry_allowed_length;
    int dry_penalty_last_n; /* -1 takes the prompt and the reply whole */

    float lz_penalty; /* on tokens that would repeat a recent 3- to 5-gram */

    /* Ends a reply that ends in min_count copies of a pattern of tokens. Off while
     * max_pattern_size is 0. */
    struct {
        int min_pattern_size, max_pattern_size, min_count;
    } repetition_detection;

    float max_time; /* seconds from submission; 0 for no limit */
    bool speculate; /* true by default; the reply is the same either way */
    int priority;   /* lower goes sooner, and is preempted later */

    /* So many times, repetition_detection rewinds to before the loop and bans its first token
     * there, rather than end the reply. The callback must heed PAWL_EVENT_REWIND. By name it is
     * "repetition_detection.max_rewinds". */
    int repetition_rewinds;

    /* For policies that go by deadlines: from arrival to the first token, and between tokens. */
    float first_token_target_ms, gap_target_ms;
};

/* Fills in the defaults of the engine's model, or pawl's own if `engine` is NULL. */
void pawl_sampling_init(struct pawl_sampling *sampling, size_t size,
                        const struct pawl_engine *engine);

/* The names of the settings above, from index 0 until NULL. A nested one has a dot, as in
 * "repetition_detection.min_count". */
const char *pawl_sampling_name(int index);

/* Checks and sets one by name, from the text of a JSON number or boolean. */
bool pawl_sampling_set(struct pawl_sampling *sampling, const char *name, const char *value,
                       struct pawl_error *err);

/* ---- Rules ---- */

struct pawl_rules;

enum pawl_tool_choice {
    PAWL_TOOLS_AUTO = 0,     /* the model may call tools */
    PAWL_TOOLS_NONE = 1,     /* it may not */
    PAWL_TOOLS_REQUIRED = 2, /* after its reasoning, it writes only calls, and at least one */
};

/* How a reply is read, and what it may be. */
struct pawl_rules_options {
    size_t size;

    /* The reply is a turn of a chat: events tell its reasoning, answer and tool calls apart, and
     * stop strings apply to the answer alone. True by default. Otherwise it is all answer. */
    bool is_chat;

    /* As in pawl_chat. Their schemas give the arguments their types. If one is "strict", every call
     * must fit its tool's schema, and a keyword in a strict one that cannot be enforced is an
     * error. */
    const char *tools;
    enum pawl_tool_choice tool_choice;
    const char *tool_name;    /* under PAWL_TOOLS_REQUIRED: one call, and of this tool */
    bool parallel_tool_calls; /* true by default; otherwise the reply ends with its first call */

    /* The text of a JSON schema that the answer must fit, or NULL. Under `strict` a keyword that
     * cannot be enforced is an error; otherwise it is ignored. */
    const char *json_schema;
    bool strict;

    int thinking_token_budget; /* the most tokens of reasoning; -1, the default, for no limit */
    int max_tool_call_tokens;  /* ends a reply whose call grows longer; 0 for no limit */
    int max_tool_call_repeats; /* ends one that makes the same call more often; 0 for no limit */

    /* As in pawl_chat. A reply that starts a message loses the space that a SentencePiece-style
     * vocabulary puts before a text; one that continues a message keeps it. */
    bool continue_final_message;
};

void pawl_rules_options_init(struct pawl_rules_options *options, size_t size);

/* Compiles them, on the caller's thread. Any number of requests may share the result. */
struct pawl_rules *pawl_rules_create(const struct pawl_engine *engine,
                                     const struct pawl_rules_options *options,
                                     struct pawl_error *err);

/* Destroy the requests that use them first. Accepts NULL. */
void pawl_rules_destroy(struct pawl_rules *rules);

/* ---- Requests ---- */

enum pawl_stop {
    PAWL_STOP_END_TOKEN = 1,
    PAWL_STOP_STRING = 2,
    PAWL_STOP_LENGTH = 3, /* max_tokens, or the end of the context */
    PAWL_STOP_CANCELLED = 4,
    PAWL_STOP_ERROR = 5,
    PAWL_STOP_REPETITION = 6, /* repetition_detection found a loop */
    PAWL_STOP_MAX_TIME = 7,
    PAWL_STOP_CALL_LENGTH = 8,  /* max_tool_call_tokens */
    PAWL_STOP_CALL_REPEATS = 9, /* max_tool_call_repeats */
};

/* "end_token", "stop_string", "length", "cancelled", "error", "repetition", "max_time",
 * "tool_call_length" or "tool_call_repeats". */
const char *pawl_stop_name(enum pawl_stop stop);

/* Times are by the wall clock, so they include other requests' share of each step. */
struct pawl_stats {
    enum pawl_stop stop;
    const char *device;
    int n_prompt_tokens, n_reply_tokens;        /* the reply's count includes its end token */
    double tokenize_ms;                         /* copied from the prompt */
    double queue_ms;                            /* from submission to the first step */
    double prefill_ms;                          /* from there to the first token */
    double decode_ms;                           /* from the first token to the last */
    double sampling_ms, callback_ms;            /* parts of those two */
    double first_token_ms;                      /* tokenising, queue and prefill together */
    double gap_mean_ms, gap_p50_ms, gap_p95_ms; /* between tokens */
    int n_evictions; /* how often it was preempted: had to leave its memory to others for a time */

    int n_drafts, n_drafts_accepted; /* that the model checked, and that were right */
    int n_verifies;                  /* the steps that checked some */
    double draft_ms, verify_ms;      /* in drafters, and in the model's pass of those steps */

    /* Of the prompt's tokens: those that the cache had seen, and those that it could restore. */
    int n_matched_tokens, n_cached_tokens;
    const char *cache_tier; /* the lowest that they came from: "none", "pool", "host" or "disk" */
    int n_computed_tokens;  /* prompt tokens, and any computed again; not the reply's own steps */
    double restore_ms;      /* between the queue and the prefill, and no part of either */
    double saved_ms;        /* the cached tokens at the measured rate of prefill; 0 if not known */
    double first_gap_ms;    /* from the first token to the second */
    int n_turns_waited;     /* steps that ran while it was in the queue */
    int n_rewinds;
    double retry_after_ms; /* under PAWL_BUSY: when the queue is expected to have room */

    int n_reasoning_tokens; /* of the reply's, less the tags around them */
    int n_tool_calls;       /* that are complete */
    int stop_index;         /* under PAWL_STOP_STRING: which of the request's it was */

    int n_ranks;                                 /* 0 if there is only one */
    struct pawl_rank_time ranks[PAWL_MAX_RANKS]; /* in the steps that it had a part in */
};

enum { PAWL_MAX_TOP_LOGPROBS = 20 };

/* Logprobs are the model's own: before penalties, bias, temperature and cuts. */
struct pawl_logprob {
    int32_t token;
    float logprob;
};

enum pawl_event_kind {
    PAWL_EVENT_PROMPT_TOKEN = 1, /* under prompt_logprobs: each prompt token but the first */
    PAWL_EVENT_TOKEN = 2,        /* each token of the reply, its end token included */
    PAWL_EVENT_END = 3,          /* exactly once, and last */
    PAWL_EVENT_REWIND = 4,       /* the tokens from `position` on are taken back */
};

enum pawl_part_kind {
    PAWL_PART_ANSWER = 1,
    PAWL_PART_REASONING = 2,
    PAWL_PART_CALL = 3,      /* a tool call begins; the text is the tool's whole name */
    PAWL_PART_ARGUMENTS = 4, /* of the last call; joined, they are a JSON object unless cut short */
};

/* A piece of a reply: whole UTF-8 characters, at least one. */
struct pawl_part {
    enum pawl_part_kind kind;
    const char *text;
    size_t n_bytes;
};

/* Valid during the callback. */
struct pawl_event {
    enum pawl_event_kind kind;
    int32_t token;
    int position;                   /* of the token, counted from the start of the prompt */
    float logprob;                  /* if logprobs were asked for */
    const struct pawl_logprob *top; /* the likeliest tokens there, best first */
    int n_top;

    /* The next piece of the answer, on TOKEN and END events: whole UTF-8 characters, often none.
     * Text that may begin a stop string is held back, and a stop string is never sent. Control
     * tokens have no text. */
    const char *text;
    size_t n_text_bytes;

    const struct pawl_stats *stats; /* END */
    const struct pawl_error *error; /* END, under PAWL_STOP_ERROR */
    size_t n_kept_bytes;            /* REWIND: how much of the text sent so far still stands */

    /* On TOKEN and END: all that is new in the reply, in order, `text` included. On REWIND: all
     * that still stands, in place of every part sent so far. */
    const struct pawl_part *parts;
    int n_parts;

    bool was_drafted; /* TOKEN: it was a draft, and accepted */
};

/* Runs on the engine's thread, perhaps before pawl_submit returns, and delays every request while
 * it does. It may submit, cancel and pause, but must not wait for or destroy anything. */
typedef void pawl_callback(void *user, const struct pawl_event *event);

struct pawl_text {
    const char *data;
    size_t n_bytes;
};

struct pawl_bias {
    int32_t token;
    float bias; /* from -100 to 100; -100 bans the token */
};

struct pawl_request_options {
    size_t size;
    const struct pawl_tokens *prompt;
    const struct pawl_sampling *sampling; /* NULL takes the model's defaults */
    const struct pawl_text *stop;         /* none empty */
    size_t n_stop;
    const struct pawl_bias *logit_bias;
    size_t n_logit_bias;
    int choice;          /* requests that share a seed but differ here draw different samples */
    int logprobs;        /* -1 (the default) for none, or how many alternatives to add to each */
    int prompt_logprobs; /* the same for the prompt's tokens */
    pawl_callback *callback; /* may be NULL */
    void *user;              /* passed to the callback until END */

    /* Texts across which DRY sees no repeat. By default a newline, a colon, " and *. */
    const struct pawl_text *dry_sequence_breakers;
    size_t n_dry_sequence_breakers;

    struct pawl_text cache_salt; /* requests share cached tokens only if they have the same */
    double age_ms; /* how long it has already waited elsewhere, which counts against its limits */

    /* Keep the latest so many snapshots of a recurrent state, one every rewind_interval tokens of
     * the reply (by default 32). They make a rewind quick; it is exact without them too. */
    int rewind_snapshots, rewind_interval;

    const struct pawl_rules *rules; /* NULL for plain text; must outlive the request */
    struct pawl_text client;        /* who sent it, for policies that share fairly among clients */
};

void pawl_request_options_init(struct pawl_request_options *options, size_t size);

/* Makes every check that pawl_submit makes. A prompt that leaves no room for a reply's first token
 * is PAWL_CONTEXT_EXCEEDED. */
bool pawl_request_check(const struct pawl_engine *engine,
                        const struct pawl_request_options *options, struct pawl_error *err);

/* Queues a request, and never waits for a step. After a failure no event is sent. */
struct pawl_request *pawl_submit(struct pawl_engine *engine,
                                 const struct pawl_request_options *options,
                                 struct pawl_error *err);

/* Both return at once, act before the next step, and are harmless after END. A paused request
 * computes nothing until it is resumed. If another needs its memory meanwhile, it is parked in the
 * cache until its turn comes again, with the same result. */
void pawl_request_cancel(struct pawl_request *request);
void pawl_request_pause(struct pawl_request *request, bool paused);

/* Takes the reply back to its first n_reply_tokens, as if it had only come that far, and sends
 * PAWL_EVENT_REWIND. It then goes on, the same way as before unless `banned_token` is not -1: that
 * token cannot come next. Acts before the next step; of several calls meanwhile, the last. Does
 * nothing once the reply has ended. Fails if the reply is not that long, or for a bad token. */
bool pawl_request_rewind(struct pawl_request *request, int n_reply_tokens, int32_t banned_token,
                         struct pawl_error *err);

/* Waits for END. The result lives as long as the request; NULL under PAWL_STOP_ERROR. */
const struct pawl_stats *pawl_request_wait(struct pawl_request *request, struct pawl_error *err);

/* Cancels, waits until the END callback has returned, and frees. Accepts NULL. */
void pawl_request_destroy(struct pawl_request *request);

#ifdef __cplusplus
}
#endif

#endif
