/* bench_masks.c: `pawl bench masks` prints what structured output costs for each token. */
#include "base/json_build.h"
#include "bench/masks.h"
#include "tools/cli/cli.h"
#include "tools/cli/output_json.h"

enum { FORMAT_VERSION = 1 };

struct masks_flags {
    int repeats;
    bool json;
};

static const struct field fields[] = {
    {FIELD_OF(struct masks_flags, repeats), FIELD_INT, 3, 1, 100,
     "repeats, each from a cold start"},
    {FIELD_OF(struct masks_flags, json), FIELD_BOOL, 0, 0, 1, "print the result as JSON"},
    {0},
};

struct report {
    int vocab_size, repeats;
    struct mask_result samples[BENCH_N_MASK_SAMPLES];
    struct mask_result all; /* means over all tokens, or all samples; and the slowest token */
};

static bool measure(struct report *r, const struct tokenizer *t, struct pawl_error *err) {
    struct mask_result *all = &r->all;
    for (int i = 0; i < BENCH_N_MASK_SAMPLES; i++) {
        struct mask_result *s = &r->samples[i];
        if (!bench_masks(s, t, &bench_mask_samples[i], r->repeats, err)) return false;
        all->n_tokens += s->n_tokens;
        all->index_ms += s->index_ms / BENCH_N_MASK_SAMPLES;
        all->compile_ms += s->compile_ms / BENCH_N_MASK_SAMPLES;
        all->cold_ms += s->cold_ms * s->n_tokens;
        all->warm_ms += s->warm_ms * s->n_tokens;
        if (s->slowest_ms > all->slowest_ms) all->slowest_ms = s->slowest_ms;
    }
    all->cold_ms /= all->n_tokens;
    all->warm_ms /= all->n_tokens;
    r->vocab_size = tokenizer_size(t);
    return true;
}

static void print_row(const char *name, const struct mask_result *s) {
    printf("%-12s %6d %10.2f %9.3f %9.3f %10.3f\n", name, s->n_tokens, s->compile_ms, s->cold_ms,
           s->warm_ms, s->slowest_ms);
}

static void print_text(const struct report *r) {
    printf("vocabulary %d tokens, indexed in %.0f ms; repeats %d\n", r->vocab_size, r->all.index_ms,
           r->repeats);
    puts("sample       tokens compile ms   cold ms   warm ms slowest ms");
    for (int i = 0; i < BENCH_N_MASK_SAMPLES; i++)
        print_row(bench_mask_samples[i].name, &r->samples[i]);
    print_row("all", &r->all);
}

static json_t *row_json(const char *name, const struct mask_result *s) {
    /* clang-format off */
    return json_pack("{ss si sf sf sf sf}",
        "name", name,
        "tokens", s->n_tokens,
        "compile_ms", s->compile_ms,
        "cold_ms", s->cold_ms,
        "warm_ms", s->warm_ms,
        "slowest_ms", s->slowest_ms);
    /* clang-format on */
}

static json_t *report_json(const struct report *r, const char *model) {
    json_t *samples = json_array();
    for (int i = 0; i < BENCH_N_MASK_SAMPLES; i++)
        samples = json_with_item(samples, row_json(bench_mask_samples[i].name, &r->samples[i]));
    /* clang-format off */
    return json_pack("{s{so si} si sf so so}",
        "model", "name", output_json_string(model), "vocab_size", r->vocab_size,
        "repeats", r->repeats,
        "index_ms", r->all.index_ms,
        "samples", samples,
        "all", row_json("all", &r->all));
    /* clang-format on */
}

static bool bench(const struct cli_call *call, struct pawl_error *err) {
    const struct masks_flags *flags = call->flags;
    char *path = cli_resolve_model(call->arguments[0], false, err);
    struct checkpoint *c = path ? checkpoint_open(path, err) : NULL;
    struct tokenizer *t = c ? tokenizer_create(c, err) : NULL;
    struct report report = {.repeats = flags->repeats};
    bool ok = t && measure(&report, t, err);
    if (ok && flags->json)
        ok = output_json(output_json_format("bench masks", FORMAT_VERSION),
                         report_json(&report, call->arguments[0]), err);
    else if (ok)
        print_text(&report);
    tokenizer_destroy(t);
    checkpoint_close(c);
    mem_free(path);
    return ok;
}

const struct cli_command cli_bench_masks = {
    .name = "bench masks",
    .arguments = {"MODEL"},
    .summary = "measure what structured output costs for each token",
    .description =
        "Times the token masks along fixed replies to several schemas and tools. Only MODEL's\n"
        "tokenizer is read, so a GGUF file that holds just a vocabulary will do.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct masks_flags),
    .run = bench,
};
