#include "runtime/settings.h"

#include "base/util.h"

#include <limits.h>
#include <string.h>

/* A row has the name, the type, the default, the least and the most, and the help. */
#define ENGINE(member) FIELD_OF(struct pawl_options, member)
const struct field settings_engine[] = {
    {ENGINE(device), FIELD_STRING, 0, 0, 0, "auto (default), cuda, cuda:N, cpu or reference"},
    {ENGINE(threads), FIELD_INT, 0, 0, 1024, "threads to compute on (default: the usable cores)"},
    {ENGINE(context), FIELD_INT, 0, 0, 1 << 24,
     "tokens per sequence (default: the model's, if it fits)"},
    {ENGINE(max_batch), FIELD_INT, 32, 0, 1024, "sequences that run at once"},
    {ENGINE(chunk), FIELD_INT, 0, 0, 16384,
     "prompt tokens per step (default: 512, or 2048 in a pipeline)"},
    {ENGINE(memory), FIELD_SIZE, 0, 0, 0x1p50, "budget for weights, scratch and pool, such as 6G"},
    {ENGINE(tensor_parallel), FIELD_INT, 1, 0, PAWL_MAX_RANKS, "ranks that share out each layer"},
    {ENGINE(pipeline_parallel), FIELD_INT, 1, 0, PAWL_MAX_RANKS,
     "stages that share out the layers, each of that many ranks"},
    {ENGINE(pipeline_layers), FIELD_STRING, 0, 0, 0,
     "each stage's layers, rank 0's first, as in 10,14 (default: by memory)"},
    {ENGINE(rank_timeout), FIELD_FLOAT, 60, 0, 1e6, "seconds after which a silent rank is lost"},
    {ENGINE(quant), FIELD_STRING, 0, 0, 0, "quantise at load: q8_0 or q4_k (default: as stored)"},
    {ENGINE(kv_type), FIELD_STRING, 0, 0, 0,
     "the KV cache's type: f16 (default), q8_0, or f32 on reference"},
    {ENGINE(chat_template), FIELD_STRING, 0, 0, 0,
     "a Jinja file that replaces the model's chat template"},
    {ENGINE(fast_prefill), FIELD_BOOL, 0, 0, 1,
     "faster kernels for long steps; results then depend on the batch"},
    {ENGINE(draft), FIELD_STRING, 0, 0, 0,
     "auto (default), none, mtp, suffix, or a draft model or MTP file"},
    {ENGINE(draft_depth), FIELD_INT, 0, 0, PAWL_MAX_DRAFTS,
     "drafts in every step (default: chosen each step)"},
    {ENGINE(draft_vocab), FIELD_INT, 32768, 0, 1 << 24,
     "draft from this many common tokens, and those in use"},
    {ENGINE(no_prefix_cache), FIELD_BOOL, 0, 0, 1,
     "start no request from what another has computed"},
    {ENGINE(cache_dir), FIELD_STRING, 0, 0, 0,
     "a folder that keeps the prefix cache for later runs"},
    {ENGINE(cache_dir_size), FIELD_SIZE, 0, 0, 0x1p50, "the most that it holds (default: 20G)"},
    {ENGINE(cache_host_size), FIELD_SIZE, 0, 0, 0x1p50,
     "host memory for the cache below a GPU (default: a quarter of it)"},
    {ENGINE(chunk_ms), FIELD_FLOAT, 0, 0, 1e9,
     "time for a step of prompts beside replies (default: 3 plain steps)"},
    {ENGINE(max_queue), FIELD_INT, 0, 0, 1 << 24,
     "requests that may wait (default: 1024 in serve)"},
    {ENGINE(queue_timeout), FIELD_FLOAT, 0, 0, 1e9,
     "seconds that a request may wait (default: 300 in serve)"},
    {ENGINE(tuning), FIELD_STRING, 0, 0, 0,
     "a table from pawl tune, or none (default: ~/.config/pawl/tuning.json)"},
    {ENGINE(policy), FIELD_STRING, 0, 0, 0,
     "NAME or ./plug-in.so, then :key=value,... (default: cache-aware)"},
    {0},
};

#define SAMPLING(member) FIELD_OF(struct pawl_sampling, member)
const struct field settings_sampling[] = {
    {SAMPLING(temperature), FIELD_FLOAT, 1, 0, 2, "randomness; 0 picks the likeliest token"},
    {SAMPLING(top_k), FIELD_INT, 0, -1, 1 << 30, "keep this many tokens; 0 keeps all"},
    {SAMPLING(top_p), FIELD_FLOAT, 1, 0, 1, "keep the likeliest tokens up to this probability"},
    {SAMPLING(min_p), FIELD_FLOAT, 0, 0, 1, "drop tokens below this share of the likeliest"},
    {SAMPLING(top_n_sigma), FIELD_FLOAT, 0, -1, 100,
     "keep logits within this many sigmas of the largest; 0 keeps all"},
    {SAMPLING(seed), FIELD_INT64, -1, -0x1p63, 0x1p63,
     "makes sampling repeatable; -1 picks one at random"},
    {SAMPLING(presence_penalty), FIELD_FLOAT, 0, -2, 2,
     "taken once from each token already in the reply"},
    {SAMPLING(frequency_penalty), FIELD_FLOAT, 0, -2, 2,
     "taken once for each time it is in the reply"},
    {SAMPLING(repetition_penalty), FIELD_FLOAT, 1, 0.01, 100,
     "scales down tokens of the prompt and the reply"},
    {SAMPLING(dry_multiplier), FIELD_FLOAT, 0, 0, 100,
     "taken from a token that would continue a repeat; 0 is off"},
    {SAMPLING(dry_base), FIELD_FLOAT, 1.75, 1, 100,
     "how much that grows with each token of the repeat"},
    {SAMPLING(dry_allowed_length), FIELD_INT, 2, 0, INT_MAX, "the longest repeat that DRY allows"},
    {SAMPLING(dry_penalty_last_n), FIELD_INT, -1, -1, INT_MAX,
     "how many tokens DRY looks back; -1 is all"},
    {SAMPLING(lz_penalty), FIELD_FLOAT, 0, 0, 100,
     "taken from a token that would repeat a recent 3- to 5-gram"},
    {SAMPLING(max_tokens), FIELD_INT64, -1, -1, 0x1p63,
     "the longest reply; -1 allows the whole context"},
    {SAMPLING(min_tokens), FIELD_INT, 0, 0, 1 << 30, "do not stop before this many tokens"},
    {SAMPLING(ignore_eos), FIELD_BOOL, 0, 0, 1, "go on past the model's end token"},
    {SAMPLING(speculate), FIELD_BOOL, 1, 0, 1,
     "use the engine's drafts, which change only the speed"},
    {SAMPLING(priority), FIELD_INT, 0, INT_MIN, INT_MAX,
     "lower goes sooner, and is preempted later"},
    {SAMPLING(max_time), FIELD_FLOAT, 0, 0, 1e9,
     "end the reply after this many seconds; 0 is no limit"},
    {SAMPLING(first_token_target_ms), FIELD_FLOAT, 0, 0, 1e9,
     "a deadline for the first token, under a policy that has them"},
    {SAMPLING(gap_target_ms), FIELD_FLOAT, 0, 0, 1e9, "the same for each later token"},
    {SAMPLING(repetition_detection.max_pattern_size), FIELD_INT, 0, 0, 1 << 30,
     "end a reply that loops over at most this many tokens"},
    {SAMPLING(repetition_detection.min_pattern_size), FIELD_INT, 0, 0, 1 << 30,
     "the shortest pattern that counts as a loop"},
    {SAMPLING(repetition_detection.min_count), FIELD_INT, 0, 0, 1 << 30,
     "how many copies make a loop; at least 2"},
    {"repetition_detection.max_rewinds", offsetof(struct pawl_sampling, repetition_rewinds),
     FIELD_INT, 0, 0, 64, "times to go back to before a loop and ban its first token"},
    {0},
};

#define LOOPS "repetition_detection."

bool settings_check_sampling(const struct pawl_sampling *s, struct pawl_error *err) {
    if (!field_check(s, settings_sampling, err)) return false;
    const int least = s->repetition_detection.min_pattern_size;
    const int most = s->repetition_detection.max_pattern_size;
    if (most < least)
        return error_field(err, LOOPS "max_pattern_size",
                           LOOPS "max_pattern_size must be at least the smallest size, %d, not %d",
                           least, most);
    if (most > 0 && s->repetition_detection.min_count < 2)
        return error_field(err, LOOPS "min_count", LOOPS "min_count must be at least 2, not %d",
                           s->repetition_detection.min_count);
    if (!most && s->repetition_rewinds)
        return error_field(err, LOOPS "max_rewinds",
                           LOOPS "max_rewinds needs max_pattern_size and min_count, to find loops");
    return true;
}

bool settings_adopt(void *ours, const void *theirs, const char *type_name, struct pawl_error *err) {
    const size_t our_size = *(const size_t *)ours, size = *(const size_t *)theirs;
    if (size <= sizeof size || size > our_size)
        return error_set(err, PAWL_BAD_INPUT,
                         "struct %s gives its size as %zu, but this library's has %zu bytes; call "
                         "%s_init first, and use a library no older than the header",
                         type_name, size, our_size, type_name);
    memcpy((char *)ours + sizeof size, (const char *)theirs + sizeof size, size - sizeof size);
    return true;
}

void settings_export(void *theirs, size_t size, const void *ours) {
    memset(theirs, 0, size);
    memcpy(theirs, ours, min_size(size, *(const size_t *)ours));
    memcpy(theirs, &size, min_size(size, sizeof size));
}

void pawl_options_init(struct pawl_options *options, size_t size) {
    struct pawl_options ours = {.size = sizeof ours};
    field_init(&ours, settings_engine);
    settings_export(options, size, &ours);
}

void pawl_drafter_init(struct pawl_drafter *drafter, size_t size) {
    settings_export(drafter, size, &(struct pawl_drafter){.size = sizeof *drafter});
}

void pawl_observer_init(struct pawl_observer *observer, size_t size) {
    settings_export(observer, size, &(struct pawl_observer){.size = sizeof *observer});
}

void pawl_chat_init(struct pawl_chat *chat, size_t size) {
    const struct pawl_chat ours = {.size = sizeof ours, .add_generation_prompt = true};
    settings_export(chat, size, &ours);
}

void pawl_request_options_init(struct pawl_request_options *options, size_t size) {
    static const struct pawl_text breakers[] = {{"\n", 1}, {":", 1}, {"\"", 1}, {"*", 1}};
    const struct pawl_request_options ours = {.size = sizeof ours,
                                              .logprobs = -1,
                                              .prompt_logprobs = -1,
                                              .dry_sequence_breakers = breakers,
                                              .n_dry_sequence_breakers = COUNT_OF(breakers)};
    settings_export(options, size, &ours);
}

const char *pawl_sampling_name(int index) {
    const bool exists = index >= 0 && (size_t)index < COUNT_OF(settings_sampling);
    return exists ? settings_sampling[index].name : NULL;
}

bool pawl_sampling_set(struct pawl_sampling *sampling, const char *name, const char *value,
                       struct pawl_error *err) {
    const struct field *f = field_find(settings_sampling, name, strlen(name));
    if (!f || f->offset >= sampling->size)
        return error_field(err, name, "there is no sampling setting called %s", name);
    return field_set(sampling, f, value, err);
}
