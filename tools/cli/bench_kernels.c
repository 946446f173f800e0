/* bench_kernels.c: `pawl bench kernels` checks and times each op at a model's shapes. */
#include "base/json_build.h"
#include "base/log.h"
#include "base/mem.h"
#include "bench/kernels/plot.h"
#include "runtime/tuning.h"
#include "tools/cli/kernel_table.h"
#include "tools/cli/model_cases.h"
#include "tools/cli/output_json.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

struct kernel_flags {
    const char *synthetic;
    struct selection selection;
    int samples;
    float sample_ms;
    uint64_t rotate_bytes;
    const char *compare, *plot;
    bool json;
};

/* clang-format off */
#define FLAG(member) FIELD_OF(struct kernel_flags, member)
#define LIST(member) #member, offsetof(struct kernel_flags, selection.member), FIELD_STRING, 0, 0, 0
static const struct field fields[] = {
    {FLAG(synthetic),    FIELD_STRING, 0,  0, 0,      CLI_SYNTHETIC_HELP},
    {LIST(op),           "only these ops: matmul,attention, say"},
    {LIST(variant),      "only these variants; `default` is the back end's own choice"},
    {LIST(layout),       "only matrices with one of these layouts: q4_k,q6_k, say"},
    {LIST(shape),        "only shapes that contain one of these: 1024x3584, say"},
    {LIST(rows),         "rows of a sequence: 1 decodes, up to 16 verify (default 1,4,512)"},
    {LIST(seqs),         "sequences in a step (default 1)"},
    {LIST(depth),        "tokens of context, for attention (default 1024)"},
    {FLAG(samples),      FIELD_INT,    15, 1, TIMING_MAX_SAMPLES, "samples of each variant of each case"},
    {FLAG(sample_ms),    FIELD_FLOAT,  5,  0, 1000,   "a sample is the mean of the calls that fill this time"},
    {FLAG(rotate_bytes), FIELD_SIZE,   0,  0, 0x1p40, "copies to go round (default: 4 times the last-level cache)"},
    {FLAG(compare),      FIELD_STRING, 0,  0, 0,      "an earlier run's JSON, to tell change from noise"},
    {FLAG(plot),         FIELD_STRING, 0,  0, 0,      "write the roofline to this file, as SVG"},
    {FLAG(json),         FIELD_BOOL,   0,  0, 1,      "print the result as JSON, with every sample"},
    {0},
};
/* clang-format on */

struct run {
    struct cli_call call;
    const struct kernel_flags *flags;
    struct results_plan plan;
    struct saved old;
    struct case_list cases;
    struct stand *stand;
    struct kernel_table table;
    struct results results;
    struct change *changes; /* with --compare */
};

/* ---- Getting ready ---- */

/* The simulator gives its counters only in a log, and reads where to put it when CUDA starts. */
static bool ask_for_log(struct pawl_error *err) {
    const char *theirs = getenv("GPUSIM_LOG");
    if (theirs && *theirs) return true;
    char path[32];
    const int file = memfd_create("gpusim-log", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return (file >= 0 && setenv("GPUSIM_LOG", path, 1) == 0) ||
           error_set(err, PAWL_IO, "cannot make a file in memory: %s", strerror(errno));
}

static bool find_cases(struct run *r, struct backend_options *options, struct pawl_error *err) {
    struct case_list shapes = {0};
    const bool ok = cli_model_cases(&shapes, options, &r->call, err) &&
                    selection_cases(&r->cases, &shapes, &r->plan.selection, err);
    cases_free(&shapes);
    return ok;
}

static bool open_stand(struct run *r, struct pawl_error *err) {
    struct stand_options options = {.rotate_bytes = r->flags->rotate_bytes};
    if (!find_cases(r, &options.backend, err)) return false;
    struct backend_options *b = &options.backend;
    for (const struct kernel_case *c = r->cases.items; c < r->cases.items + r->cases.n_items; c++) {
        b->max_rows = max_int(b->max_rows, case_rows(c));
        b->max_seqs = max_int(b->max_seqs, c->batch.n_seqs);
    }
    r->stand = stand_create(&options, err);
    return r->stand && selection_check_variants(&r->plan.selection, r->stand, err);
}

/* Before the run, which may take minutes. */
static bool check_outputs(const struct run *r, struct pawl_error *err) {
    const struct backend *be = stand_backend(r->stand);
    const struct kernel_flags *f = r->flags;
    if (f->compare && r->old.is_simulated != be->is_simulated)
        return error_field(err, "compare", "compare: %s has %s, and this run would have %s",
                           f->compare, be->is_simulated ? "times" : "the simulator's counters",
                           be->is_simulated ? "the simulator's counters" : "times");
    if (f->compare && !compare_same_device(&r->old, be))
        log_warning("%s is from another device, or another number of threads", f->compare);
    if (f->plot && r->results.ceilings.memory_bytes == 0)
        return error_field(err, "plot", "plot needs times and ceilings, which %s does not have",
                           be->is_simulated ? "the simulator" : be->name);
    return !f->plot || plot_check_path(f->plot, err);
}

/* ---- The run, and what comes of it ---- */

static bool run_cases(struct run *r, struct pawl_error *err) {
    struct results *results = &r->results;
    if (!r->flags->json) r->table = kernel_table_start(r->stand, &results->ceilings, &r->cases);
    for (size_t i = 0, n_printed = 0; i < r->cases.n_items; i++) {
        if (!results_add_case(results, r->stand, &r->cases.items[i], &r->plan, err)) return false;
        for (; !r->flags->json && n_printed < results->n_items; n_printed++)
            kernel_table_row(&r->table, &results->items[n_printed], &results->ceilings);
    }
    return results->n_items > 0 ||
           error_field(err, "variant", "variant %.80s suits none of these cases",
                       r->plan.selection.variant);
}

static bool compare(struct run *r, struct pawl_error *err) {
    r->changes = mem_array(r->results.n_items, sizeof *r->changes, err);
    if (!r->changes) return false;
    const bool same_device = compare_same_device(&r->old, stand_backend(r->stand));
    if (compare_results(r->changes, &r->results, &r->old, same_device) == 0)
        log_warning("%s has none of these cases; is it of the same model and --quant?",
                    r->flags->compare);
    if (!r->flags->json) kernel_table_changes(&r->table, &r->results, r->changes);
    return true;
}

static json_t *result_json(const struct run *r, size_t i) {
    json_t *result = saved_result(&r->results.items[i], &r->results.ceilings);
    if (!r->changes) return result;
    const struct change *c = &r->changes[i];
    json_t *change = json_pack("{ss so so}", "verdict", c->verdict, "old_median_us",
                               c->old_us > 0 ? json_real(c->old_us) : json_null(), "margin",
                               c->old_us > 0 ? json_real(c->margin) : json_null());
    return json_with_member(result, "change", change);
}

static bool print_json(const struct run *r, struct pawl_error *err) {
    const struct backend *be = stand_backend(r->stand);
    json_t *results = json_array();
    for (size_t i = 0; i < r->results.n_items; i++)
        results = json_with_item(results, result_json(r, i));
    /* clang-format off */
    json_t *body = json_pack("{s{so sb} s{ss ss sb si ss ss? sb} sI sf so so}",
        "model",
            "name", output_json_string(r->call.arguments[0]),
            "synthetic", r->flags->synthetic != NULL,
        "engine",
            "device", be->name,
            "device_detail", be->detail,
            "simulated", be->is_simulated,
            "threads", be->options.n_threads,
            "kv_type", kv_type_name(be->options.kv_type),
            "quant", r->call.options.quant,
            "fast_prefill", be->options.fast_prefill,
        "rotate_bytes", (json_int_t)stand_rotate_bytes(r->stand),
        "sample_ms", r->plan.timing.sample_ms,
        "ceilings", saved_ceilings(&r->results.ceilings),
        "results", results);
    /* clang-format on */
    return output_json(output_json_format(SAVED_FORMAT, SAVED_VERSION), body, err);
}

static bool run_all(struct run *r, struct pawl_error *err) {
    const struct kernel_flags *f = r->flags;
    if (!cli_take_synthetic(&r->call, f->synthetic, err)) return false;
    if (!r->call.arguments[0])
        return error_set(err, PAWL_BAD_INPUT, "pawl bench kernels needs MODEL or --synthetic NAME");
    if (tuning_names_file(r->call.options.tuning))
        return error_field(err, "tuning",
                           "tuning has no effect on bench kernels; --variant picks the variants");
    cli_take_one_ranks_threads(&r->call.options);
    if (f->compare && !saved_read(&r->old, f->compare, err)) return error_context(err, "--compare");
    return open_stand(r, err) && ceilings_measure(&r->results.ceilings, r->stand, err) &&
           check_outputs(r, err) && run_cases(r, err) && (!f->compare || compare(r, err)) &&
           (!f->json || print_json(r, err)) &&
           (!f->plot ||
            plot_write(f->plot, &r->results, r->call.arguments[0], stand_backend(r->stand), err));
}

static bool bench(const struct cli_call *call, struct pawl_error *err) {
    const struct kernel_flags *f = call->flags;
    struct run r = {
        .call = *call, .flags = f, .plan = {f->selection, .timing = {f->samples, f->sample_ms}}};
    r.plan.simulator_log = getenv("GPUSIM_LOG");
    const bool ok = run_all(&r, err);
    mem_free(r.changes);
    results_free(&r.results);
    stand_destroy(r.stand);
    cases_free(&r.cases);
    saved_free(&r.old);
    return ok;
}

const struct cli_command cli_bench_kernels = {
    .name = "bench kernels",
    .arguments = {"[MODEL]"},
    .summary = "check and time each kernel at a model's shapes",
    .description =
        "Takes each op and variant at each of the model's distinct shapes, with random weights.\n"
        "Checks it against the reference, then times it from cold caches, and gives its share of\n"
        "the roofline that this machine's measured ceilings make. On the GPU simulator it gives\n"
        "counters instead. Lists have commas, and every combination of the counts is run.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct kernel_flags),
    .takes_engine_flags = true,
    .prepare = ask_for_log,
    .run = bench,
};
