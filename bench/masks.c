#include "bench/masks.h"

#include "base/clock.h"
#include "base/util.h"
#include "runtime/grammar/grammar.h"

#include <math.h>
#include <string.h>

struct trial {
    const struct tokenizer *tokenizer;
    struct grammar_source source;
    struct token_list reply;
    uint32_t *mask;
    struct masker *masker;
};

struct pass_times {
    double compile_ms, mean_ms, slowest_ms;
};

static bool follow_reply(struct pass_times *out, const struct trial *t, struct matcher *m,
                         struct pawl_error *err) {
    for (size_t i = 0; i < t->reply.n_ids; i++) {
        const int32_t id = t->reply.ids[i];
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(t->tokenizer, id, &n_bytes);
        const double start_ms = clock_ms();
        if (!masker_fill(t->masker, t->mask, m, err)) return false;
        if (!(t->mask[id / 32] >> id % 32 & 1) || !matcher_take(m, bytes, n_bytes))
            return matcher_check(m, err) &&
                   error_set(err, PAWL_FAILED, "token %zu of the reply is refused", i);
        const double ms = clock_ms() - start_ms;
        out->mean_ms += ms / (double)t->reply.n_ids;
        out->slowest_ms = fmax(out->slowest_ms, ms);
    }
    return matcher_may_end(m) || error_set(err, PAWL_FAILED, "the reply is not complete");
}

static bool run_pass(struct pass_times *out, const struct trial *t, struct pawl_error *err) {
    const double start_ms = clock_ms();
    struct grammar *g = grammar_create(&t->source, err);
    struct matcher *m = g ? matcher_create(g, err) : NULL;
    *out = (struct pass_times){.compile_ms = clock_ms() - start_ms};
    const bool ok = m && follow_reply(out, t, m, err);
    matcher_destroy(m);
    grammar_destroy(g);
    return ok;
}

static bool add_repeat(struct mask_result *out, struct trial *t, int n_repeats,
                       struct pawl_error *err) {
    const double start_ms = clock_ms();
    t->masker = masker_create(t->tokenizer, tokenizer_size(t->tokenizer), err);
    out->index_ms += (clock_ms() - start_ms) / n_repeats;
    struct pass_times cold, warm;
    const bool ok = t->masker && run_pass(&cold, t, err) && run_pass(&warm, t, err);
    masker_destroy(t->masker);
    if (!ok) return false;
    out->compile_ms += cold.compile_ms / n_repeats;
    out->cold_ms += cold.mean_ms / n_repeats;
    out->slowest_ms += cold.slowest_ms / n_repeats;
    out->warm_ms += warm.mean_ms / n_repeats;
    return true;
}

bool bench_masks(struct mask_result *out, const struct tokenizer *tokenizer,
                 const struct mask_sample *sample, int n_repeats, struct pawl_error *err) {
    const char *source = sample->schema ? sample->schema : sample->tools;
    const struct tokenizer_input reply = {sample->reply, strlen(sample->reply), .n_plain = 1,
                                          .plain = &(struct text_span){0, strlen(sample->reply)}};
    json_t *value = json_parse(source, strlen(source), err);
    struct trial t = {
        .tokenizer = tokenizer,
        .source = {.schema = sample->schema ? value : NULL,
                   .strict = true,
                   .tools = sample->tools ? value : NULL,
                   .tool_format = TOOL_FORMAT_XML,
                   .parallel_calls = true},
        .mask = mem_array((size_t)ceil_div(tokenizer_size(tokenizer), 32), sizeof *t.mask, err),
    };
    bool ok = value && t.mask && tokenizer_encode(tokenizer, &t.reply, &reply, err);
    *out = (struct mask_result){.n_tokens = (int)t.reply.n_ids};
    for (int i = 0; ok && i < n_repeats; i++) ok = add_repeat(out, &t, n_repeats, err);
    json_decref(value);
    mem_free(t.reply.ids);
    mem_free(t.mask);
    return ok || error_context(err, "sample %s", sample->name);
}
