#include "runtime/request.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/utf8.h"
#include "base/util.h"
#include "runtime/rules.h"
#include "runtime/sample/breakers.h"
#include "runtime/settings.h"

#include <string.h>
#include <sys/random.h>

enum { MAX_STOPS = 256, MAX_STOP_BYTES = 1 << 16, RING_INTERVAL = 32, LOOP_RING_SNAPSHOTS = 4 };

/* Dividing logits by less than this would overflow, and the pick is as good as greedy anyway. */
#define LEAST_TEMPERATURE 1e-5f

static bool check_prompt(const struct setup *s, const struct pawl_tokens *prompt, bool has_reply,
                         struct pawl_error *err) {
    if (!prompt || !prompt->n_ids) return error_field(err, "prompt", "the prompt is empty");
    if (prompt->n_ids + has_reply > (size_t)s->info.context) {
        error_format(err, PAWL_CONTEXT_EXCEEDED, "prompt",
                     "This model's maximum context length is %d tokens, but the prompt has %zu%s",
                     s->info.context, prompt->n_ids,
                     prompt->n_ids > (size_t)s->info.context ? ""
                                                             : ", which leaves no room to reply");
        return false;
    }
    return setup_check_tokens(s, prompt->ids, prompt->n_ids, "prompt", err);
}

static bool check_stops(const struct pawl_request_options *opt, struct pawl_error *err) {
    if (opt->n_stop > MAX_STOPS)
        return error_field(err, "stop", "stop has %zu strings, but at most %d are allowed",
                           opt->n_stop, MAX_STOPS);
    size_t n_bytes = 0;
    for (const struct pawl_text *stop = opt->stop; stop < opt->stop + opt->n_stop; stop++) {
        if (!stop->n_bytes || !utf8_valid(stop->data, stop->n_bytes))
            return error_field(err, "stop", "a stop string must be valid UTF-8, and not empty");
        n_bytes += stop->n_bytes;
    }
    if (n_bytes <= MAX_STOP_BYTES) return true;
    return error_field(err, "stop", "the stop strings have %zu bytes, but at most %d are allowed",
                       n_bytes, MAX_STOP_BYTES);
}

static bool check_bias(const struct setup *s, const struct pawl_request_options *opt,
                       const struct pawl_sampling *sampling, struct pawl_error *err) {
    size_t n_banned = sampling->min_tokens ? (size_t)s->generation.n_end_tokens : 0;
    for (size_t i = 0; i < opt->n_logit_bias; i++) {
        const struct pawl_bias *b = &opt->logit_bias[i];
        if (!setup_check_tokens(s, &b->token, 1, "logit_bias", err)) return false;
        if (!(b->bias >= -100 && b->bias <= 100))
            return error_field(err, "logit_bias",
                               "logit_bias for token %d must be from -100 to 100, not %g", b->token,
                               b->bias);
        n_banned += b->bias == -100 && !(sampling->min_tokens && setup_is_end_token(s, b->token));
    }
    if (n_banned < (size_t)s->info.vocab_size) return true;
    return error_field(err, "logit_bias", "logit_bias bans every token that the reply could have");
}

static bool check_rules(const struct setup *s, const struct pawl_rules *rules,
                        const struct pawl_sampling *sampling, struct pawl_error *err) {
    if (!rules) return true;
    if (rules->setup != s)
        return error_field(err, "rules", "the rules were created for another engine");
    if (!rules_shape_answer(rules) || !sampling->ignore_eos) return true;
    return error_field(err, "ignore_eos",
                       "ignore_eos cannot go with a JSON schema or a required tool call, which "
                       "decide where the reply ends");
}

static bool check_logprobs(int n, const char *field, struct pawl_error *err) {
    _Static_assert((int)PAWL_MAX_TOP_LOGPROBS <= (int)BATCH_MAX_TOP, "back ends report them all");
    if (n >= -1 && n <= PAWL_MAX_TOP_LOGPROBS) return true;
    return error_field(err, field, "%s must be from 0 to %d, not %d", field, PAWL_MAX_TOP_LOGPROBS,
                       n);
}

static bool check_not_negative(double value, const char *field, struct pawl_error *err) {
    return value >= 0 || error_field(err, field, "%s must be 0 or more, not %g", field, value);
}

/* Checks the caller's structs, and copies them in this library's sizes. */
static bool adopt(struct pawl_request_options *opt, struct pawl_sampling *sampling,
                  const struct setup *s, const struct pawl_request_options *theirs,
                  struct pawl_error *err) {
    pawl_request_options_init(opt, sizeof *opt);
    *sampling = s->sampling;
    if (!settings_adopt(opt, theirs, "pawl_request_options", err) ||
        (opt->sampling && !settings_adopt(sampling, opt->sampling, "pawl_sampling", err)))
        return false;
    return settings_check_sampling(sampling, err) && check_rules(s, opt->rules, sampling, err) &&
           breakers_check(opt, err) &&
           check_prompt(s, opt->prompt, sampling->max_tokens != 0, err) &&
           (!opt->n_stop || check_stops(opt, err)) && check_bias(s, opt, sampling, err) &&
           check_not_negative(opt->age_ms, "age_ms", err) &&
           check_not_negative(opt->rewind_snapshots, "rewind_snapshots", err) &&
           check_not_negative(opt->rewind_interval, "rewind_interval", err) &&
           check_logprobs(opt->logprobs, "logprobs", err) &&
           check_logprobs(opt->prompt_logprobs, "prompt_logprobs", err);
}

bool request_check(const struct setup *s, const struct pawl_request_options *options,
                   struct pawl_error *err) {
    struct pawl_request_options opt;
    struct pawl_sampling sampling;
    return adopt(&opt, &sampling, s, options, err);
}

static void settle_sampling(struct pawl_sampling *sampling, int room) {
    if (sampling->max_tokens < 0 || sampling->max_tokens > room) sampling->max_tokens = room;
    if (sampling->temperature < LEAST_TEMPERATURE) sampling->temperature = 0;
    if (sampling->top_k < 0) sampling->top_k = 0;
    if (sampling->seed == -1 && getrandom(&sampling->seed, sizeof sampling->seed, 0) < 0)
        sampling->seed = (int64_t)(clock_ms() * 1e6);
}

/* A template that ends in white space has already parted the message from what is before it. */
static bool expects_prefix_space(const struct pawl_request *r) {
    size_t n_bytes;
    const char *last = tokenizer_bytes(r->setup->tokenizer, r->tokens[r->n_tokens - 1], &n_bytes);
    return tokenizer_prefixes_space(r->setup->tokenizer) &&
           !(n_bytes && text_is_space(last[n_bytes - 1]));
}

static bool start_reader(struct pawl_request *r, const struct pawl_request_options *opt,
                         struct pawl_error *err) {
    const struct pawl_rules *rules = opt->rules;
    struct reader_options reading = {0};
    r->is_chat = rules && rules->options.is_chat;
    r->drops_prefix_space =
        r->is_chat && !rules->options.continue_final_message && expects_prefix_space(r);
    if (r->is_chat)
        reading = (struct reader_options){
            .thinking = thinking_start(r->setup->tokenizer, r->tokens, r->n_tokens),
            .tools = rules->options.tool_choice == PAWL_TOOLS_NONE ? NULL : rules->tools,
            .format = chat_tool_format(r->setup->chat),
            .answer_is_json = rules->schema != NULL,
            .call_must_follow = rules->options.tool_choice == PAWL_TOOLS_REQUIRED,
            .single_call = !rules->options.parallel_tool_calls || rules->named_tool,
            .max_call_tokens = rules->options.max_tool_call_tokens,
            .max_call_repeats = rules->options.max_tool_call_repeats};
    return reader_init(&r->reader, &r->memory, &reading, opt->stop, opt->n_stop, err);
}

static bool allocate(struct pawl_request *r, const struct pawl_request_options *opt,
                     struct pawl_error *err) {
    const struct setup *s = r->setup;
    const int max_reply = (int)r->sampling.max_tokens, max_length = r->n_tokens + max_reply;
    const int max_blocks = s->table.pages_at + ceil_div(max_length, s->pool.page_tokens);
    r->tokens =
        arena_array(&r->memory, (size_t)max_length + PAWL_MAX_DRAFTS, sizeof *r->tokens, err);
    r->gaps_ms = arena_array(&r->memory, (size_t)max_reply, sizeof *r->gaps_ms, err);
    r->table.blocks = arena_array(&r->memory, (size_t)max_blocks, sizeof *r->table.blocks, err);
    if (!r->tokens || !r->gaps_ms || !r->table.blocks) return false;
    memcpy(r->tokens, opt->prompt->ids, (size_t)r->n_tokens * sizeof *r->tokens);

    _Static_assert((int)PAWL_MAX_DRAFTS <= (int)EDITS_MAX_DRAFTS, "each draft has its edits");
    r->draft.is_on = s->draft.max_depth && r->sampling.speculate && max_reply > 1;
    r->draft.is_followed =
        draft_source_network(&s->draft) && (r->draft.is_on || s->info.has_prefix_cache);
    r->draft.samples = r->sampling.temperature > 0;
    if (r->draft.is_on && s->draft.matches_suffixes &&
        !suffix_init(&r->draft.suffixes, &r->memory, max_length, err))
        return false;

    if (rules_need_guide(r->rules) &&
        !(r->guide = guide_create(r->rules, opt->prompt, r->sampling.ignore_eos, err)))
        return false;

    const struct edits_setup edits = {&r->sampling,
                                      opt,
                                      s->generation.end_tokens,
                                      s->generation.n_end_tokens,
                                      max_reply,
                                      s->info.vocab_size,
                                      s->tokenizer};
    return edits_init(&r->edits, &r->memory, &edits, err) &&
           loops_init(&r->loops, &r->memory, &r->sampling, max_reply, err) &&
           start_reader(r, opt, err);
}

/* Zeros for no text. */
static struct cache_salt digest_of(struct pawl_text text) {
    struct cache_salt salt = {0};
    if (!text.n_bytes) return salt;
    struct digest d = digest_start(DIGEST_SHA256);
    digest_add(&d, text.data, text.n_bytes);
    digest_words(salt.words, d);
    return salt;
}

static struct cache_sequence cache_sequence_of(const struct setup *s,
                                               const struct pawl_request_options *opt) {
    return (struct cache_sequence){
        .salt = digest_of(opt->cache_salt),
        .marks = marks_of_prompt(&s->landmarks, opt->prompt->ids, (int)opt->prompt->n_ids),
        .n_ring_snapshots = opt->rewind_snapshots,
        .ring_interval = opt->rewind_interval ? opt->rewind_interval : RING_INTERVAL};
}

/* What never changes of it. */
static struct pawl_job job_of(const struct pawl_request *r,
                              const struct pawl_request_options *opt) {
    return (struct pawl_job){.priority = r->sampling.priority,
                             .arrived_ms = r->submitted_ms - opt->age_ms,
                             .client = digest_of(opt->client).words[0],
                             .n_prompt_tokens = r->n_tokens,
                             .max_reply_tokens = (int)r->sampling.max_tokens,
                             .first_token_target_ms = r->sampling.first_token_target_ms,
                             .gap_target_ms = r->sampling.gap_target_ms};
}

void request_free(struct pawl_request *r) {
    if (!r) return;
    reader_free(&r->reader);
    guide_destroy(r->guide);
    arena_free(&r->memory);
    mem_free(r);
}

struct pawl_request *request_create(const struct setup *s,
                                    const struct pawl_request_options *options,
                                    struct pawl_error *err) {
    struct pawl_request_options opt;
    struct pawl_sampling sampling;
    if (!adopt(&opt, &sampling, s, options, err)) return NULL;
    const int n_prompt = (int)opt.prompt->n_ids;
    settle_sampling(&sampling, s->info.context - n_prompt);
    if (!opt.rewind_snapshots && sampling.repetition_rewinds)
        opt.rewind_snapshots = LOOP_RING_SNAPSHOTS;

    struct pawl_request *r = mem_alloc(sizeof *r, err);
    if (!r) return NULL;
    *r = (struct pawl_request){
        .setup = s,
        .sampling = sampling,
        .rules = opt.rules,
        .choice = opt.choice,
        .logprobs = opt.logprobs,
        .prompt_logprobs = opt.prompt_logprobs,
        .callback = opt.callback,
        .user = opt.user,
        .n_tokens = n_prompt,
        .n_scored = opt.prompt_logprobs < 0 ? n_prompt : 1,
        .cache = cache_sequence_of(s, &opt),
        .stats = {.device = s->info.device,
                  .n_ranks = s->info.n_ranks > 1 ? s->info.n_ranks : 0,
                  .cache_tier = "none",
                  .n_prompt_tokens = n_prompt,
                  .tokenize_ms = opt.prompt->tokenize_ms},
        .submitted_ms = setup_now_ms(s),
    };
    r->sched =
        (struct sched_sequence){.job.shown = job_of(r, &opt), .salt = r->cache.salt.words[0]};
    if (allocate(r, &opt, err)) return r;
    request_free(r);
    return NULL;
}
