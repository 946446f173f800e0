/* tune.c: `pawl tune` finds the fastest matmul variants for a model, and saves them. */
#include "bench/tune.h"
#include "base/json_build.h"
#include "base/util.h"
#include "runtime/tuning.h"
#include "tools/cli/cli.h"
#include "tools/cli/model_cases.h"
#include "tools/cli/output.h"
#include "tools/cli/output_json.h"
#include "tools/cli/stop.h"

enum { FORMAT_VERSION = 1 };

struct tune_flags {
    const char *synthetic;
    int samples;
    float sample_ms;
    uint64_t rotate_bytes;
    bool json;
};

#define FLAG(member) FIELD_OF(struct tune_flags, member)
static const struct field fields[] = {
    {FLAG(synthetic), FIELD_STRING, 0, 0, 0, CLI_SYNTHETIC_HELP},
    {FLAG(samples), FIELD_INT, 11, TUNE_LEAST_SAMPLES, TIMING_MAX_SAMPLES,
     "of a winner's time; the first round takes half"},
    {FLAG(sample_ms), FIELD_FLOAT, 2, 0, 1e4, "the least time that a sample covers"},
    {FLAG(rotate_bytes), FIELD_SIZE, 0, 0, 0x1p40,
     "go round this much of weights (default: four times the cache)"},
    {FLAG(json), FIELD_BOOL, 0, 0, 1, "print the result as JSON"},
    {0},
};

struct report {
    const struct cli_call *call;
    const struct stand *stand;
    const char *path; /* NULL if nothing is to be saved */
    struct tune_result result;
};

static void print_heading(const struct kernel_case *c) {
    printf("\n%s, in %s\n", tuning_matrix_key(&c->matrix).text, case_op_name(c->op));
    printf("  %-7s %10s %12s %7s %12s  %s\n", "rows", "candidates", "default us", "spread",
           "chosen us", "choice");
}

static void print_text(const struct report *r) {
    const struct tune_finding *first = r->result.findings, *end = first + r->result.n_findings;
    int n_choices = 0;
    printf("device %s\n", tuning_device_key(stand_backend(r->stand)).text);
    for (const struct tune_finding *f = first; f < end; f++) {
        if (f->row_class == 0) print_heading(&f->timed);
        printf("  %-7s %10d", tuning_rows_key(f->row_class).text, f->n_candidates);
        if (f->n_candidates) printf(" %12.1f %6.1f%%", f->default_us, 100 * f->spread);
        if (f->variant != STAND_DEFAULT)
            printf(" %12.1f  %s, %.2fx", f->chosen_us, stand_variant_name(r->stand, f->variant),
                   f->default_us / f->chosen_us);
        putchar('\n');
        n_choices += f->variant != STAND_DEFAULT;
    }
    if (r->result.was_interrupted) fputs("\nInterrupted: the rest was not measured.", stdout);
    printf("\nA variant beats the default in %d of %zu cases. %s", n_choices, r->result.n_findings,
           r->path ? "Saved in " : "Nothing was saved, as --tuning is none.");
    if (r->path) output_text(stdout, r->path, strlen(r->path));
    putchar('\n');
}

static json_t *finding_json(const struct tune_finding *f, const struct stand *stand) {
    /* clang-format off */
    return json_pack("{ss ss ss si si ss? so so so}",
        "matrix", tuning_matrix_key(&f->timed.matrix).text,
        "rows", tuning_rows_key(f->row_class).text,
        "op", case_op_name(f->timed.op),
        "timed_rows", case_rows(&f->timed),
        "candidates", f->n_candidates,
        "variant", f->variant == STAND_DEFAULT ? NULL : stand_variant_name(stand, f->variant),
        "default_us", f->n_candidates ? json_real(f->default_us) : json_null(),
        "spread", f->n_candidates ? json_real(f->spread) : json_null(),
        "chosen_us", f->n_candidates ? json_real(f->chosen_us) : json_null());
    /* clang-format on */
}

static bool print_json(const struct report *r, struct pawl_error *err) {
    json_t *cases = json_array(), *refused = json_array();
    for (size_t i = 0; i < r->result.n_findings; i++)
        cases = json_with_item(cases, finding_json(&r->result.findings[i], r->stand));
    for (int v = 0; v < STAND_MAX_VARIANTS; v++)
        if (r->result.is_refused[v])
            refused = json_with_item(refused, json_string(stand_variant_name(r->stand, v)));
    /* clang-format off */
    json_t *body = json_pack("{s{so} so so sb so so}",
        "model", "name", output_json_string(r->call->arguments[0]),
        "device", output_json_string(tuning_device_key(stand_backend(r->stand)).text),
        "table", output_json_string(r->path),
        "interrupted", r->result.was_interrupted,
        "refused", refused,
        "cases", cases);
    /* clang-format on */
    return output_json(output_json_format("tune", FORMAT_VERSION), body, err);
}

static bool tune_model(const struct cli_call *call, const char *path, struct pawl_error *err) {
    const struct tune_flags *flags = call->flags;
    struct case_list cases = {0};
    struct stand_options options = {.rotate_bytes = flags->rotate_bytes};
    struct stand *stand = NULL;
    if (cli_model_cases(&cases, &options.backend, call, err)) {
        options.backend.max_seqs = min_int(options.backend.max_rows, TUNE_MOST_HEAD_ROWS);
        options.backend.fast_prefill = false; /* cuBLAS would take the variants' place */
        stand = stand_create(&options, err);
    }

    const struct stand_plan plan = {flags->samples, flags->sample_ms};
    struct report r = {call, stand, path, {0}};
    bool ok = stand && tune_search(&r.result, stand, &cases, &plan, stop_on_signal(), err) &&
              (!path || tune_save(&r.result, stand, path, err));
    if (ok && flags->json)
        ok = print_json(&r, err);
    else if (ok)
        print_text(&r);
    tune_free(&r.result);
    stand_destroy(stand);
    cases_free(&cases);
    return ok;
}

static bool tune(const struct cli_call *given, struct pawl_error *err) {
    const struct tune_flags *flags = given->flags;
    struct cli_call call = *given;
    if (!cli_take_synthetic(&call, flags->synthetic, err)) return false;
    if (!call.arguments[0])
        return error_set(err, PAWL_BAD_INPUT, "pawl tune needs MODEL or --synthetic NAME");
    cli_take_one_ranks_threads(&call.options);

    const char *path = call.options.tuning ? call.options.tuning : cli_default_tuning();
    if (!path)
        return error_set(err, PAWL_BAD_INPUT,
                         "neither XDG_CONFIG_HOME nor HOME names a folder, so give --tuning FILE");
    if (!tuning_names_file(path)) return tune_model(&call, NULL, err);
    return tuning_check_path(path, err) && tune_model(&call, path, err);
}

const struct cli_command cli_tune = {
    .name = "tune",
    .arguments = {"[MODEL]"},
    .summary = "find the fastest kernels for a model on this device",
    .description =
        "Times the matmul variants at each of the model's shapes, and saves those that beat the\n"
        "default in a table that the other commands then use. Replies keep every bit. Give it the\n"
        "engine flags that you serve with, and keep the machine quiet. It loads no weights.\n"
        "Ctrl-C finishes the case in hand, and saves what was found so far.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct tune_flags),
    .takes_engine_flags = true,
    .run = tune,
};
