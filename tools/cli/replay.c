/* replay.c: `pawl replay` compares scheduling policies on a trace, in simulated time. */
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/util.h"
#include "bench/figures_json.h"
#include "bench/replay/report/html.h"
#include "bench/replay/report/json.h"
#include "bench/replay/report/text.h"
#include "tools/cli/output_json.h"
#include "tools/cli/replay_lists.h"

#define DEFAULT_MODEL "qwen3.5-9b"
#define DEFAULT_SHEET "h100"
#define DEFAULT_ACCEPTANCE 0.7

struct replay_flags {
    const char *policy, *load, *replicas; /* the last of each; see replay_read_lists */
    const char *routing, *cost, *sheet, *html, *timeline;
    struct generate_plan plan;
    struct pawl_options options;
    float acceptance, max_first_token_ms, max_token_gap_ms;
    int threads;
    bool list_policies, json;
};

/* A default of 0 or -1 outside its row's range stands for a flag that was not given. */
/* clang-format off */
#define FLAG(member) FIELD_OF(struct replay_flags, member)
#define ENGINE(member) #member, offsetof(struct replay_flags, options.member)
static const struct field fields[] = {
    {FLAG(policy),             FIELD_STRING, 0, 0, 0,       "a list of NAME or ./mine.so, each perhaps with :key=value,... (default: all)"},
    {FLAG(list_policies),      FIELD_BOOL,   0, 0, 1,       "print those policies and their parameters, and replay nothing"},
    {FLAG(load),               FIELD_STRING, 0, 0, 0,       "a list: arrivals come so many times as fast (default 1)"},
    {FLAG(replicas),           FIELD_STRING, 0, 0, 0,       "a list: how many engines share the trace (default 1)"},
    {FLAG(routing),            FIELD_STRING, 0, 0, 0,       "among replicas: round-robin (the default) or cache-aware"},
    GENERATE_FIELDS(struct replay_flags, plan),
    {FLAG(cost),               FIELD_STRING, 0, 0, 0,       "a cost model that pawl bench model fitted"},
    {ENGINE(model),            FIELD_STRING, 0, 0, 0,       "or the model to derive one for"},
    {ENGINE(synthetic),        FIELD_STRING, 0, 0, 0,       "or a model's shapes, by name (default: " DEFAULT_MODEL ")"},
    {ENGINE(quant),            FIELD_STRING, 0, 0, 0,       "its weights' type: q8_0 or q4_k (default: as stored)"},
    {ENGINE(kv_type),          FIELD_STRING, 0, 0, 0,       "its KV cache's type: f16 (default) or q8_0"},
    {FLAG(sheet),              FIELD_STRING, 0, 0, 0,       "the device: a name, or tflops=N,gb_per_s=N,memory=SIZE (default: " DEFAULT_SHEET ")"},
    {ENGINE(memory),           FIELD_SIZE,   0, 0, 0x1p50,  "a replica's budget for weights, scratch and pool"},
    {ENGINE(context),          FIELD_INT,    0, 0, 1 << 24, "tokens per sequence (default: as fitted, or the model's if it fits)"},
    {ENGINE(max_batch),        FIELD_INT,    0, 0, 1024,    "sequences that run at once (default: as fitted, or as in serve)"},
    {ENGINE(chunk),            FIELD_INT,    0, 0, 16384,   "prompt tokens per step (default: likewise)"},
    {ENGINE(chunk_ms),         FIELD_FLOAT,  0, 0, 1e9,     "time for a step of prompts beside replies (default: 3 plain steps)"},
    {ENGINE(max_queue),        FIELD_INT,    0, 0, 1 << 24, "requests that may wait (default: no limit)"},
    {ENGINE(queue_timeout),    FIELD_FLOAT,  0, 0, 1e9,     "seconds that a request may wait (default: no limit)"},
    {ENGINE(no_prefix_cache),  FIELD_BOOL,   0, 0, 1,       "start no request from what another has computed"},
    {ENGINE(draft),            FIELD_STRING, 0, 0, 0,       "auto (default), or none for no speculation"},
    {ENGINE(draft_depth),      FIELD_INT,    0, 0, PAWL_MAX_DRAFTS, "drafts in every step (default: chosen each step)"},
    {FLAG(acceptance),         FIELD_FLOAT, -1, 0, 1,       "the chance that a draft is right (default 0.7, if there is a drafter)"},
    {FLAG(max_first_token_ms), FIELD_FLOAT, 2000, 1e-3, 1e9, "for goodput: the limit on the first token"},
    {FLAG(max_token_gap_ms),   FIELD_FLOAT,  100, 1e-3, 1e9, "for goodput: the limit on a reply's mean gap"},
    {FLAG(json),               FIELD_BOOL,   0, 0, 1,       "print the result as JSON"},
    {FLAG(html),               FIELD_STRING, 0, 0, 0,       "write a report with plots to this file"},
    {FLAG(timeline),           FIELD_STRING, 0, 0, 0,       "write the steps and requests to this file, for Perfetto"},
    {FLAG(threads),            FIELD_INT,    0, 0, 1024,    "the most runs at once (default: the usable cores)"},
    {0},
};
/* clang-format on */

struct command {
    const struct cli_call *call;
    struct replay_flags flags;
    struct study study;
    struct arena memory;
    struct trace trace;
    struct cost_model *cost;
    char *model_path;
};

/* ---- Flags that would have no effect ---- */

static bool refuse(const struct command *c, const char *name, const char *why,
                   struct pawl_error *err) {
    return !cli_is_given(c->call, name) || error_field(err, name, "%s has no effect %s", name, why);
}

static bool check_listing(const struct command *c, struct pawl_error *err) {
    if (c->call->arguments[0])
        return error_set(err, PAWL_BAD_INPUT, "TRACE has no effect with --list-policies");
    for (const struct field *f = fields; f->name; f++) {
        const bool counts = strcmp(f->name, "policy") == 0 || strcmp(f->name, "json") == 0 ||
                            strcmp(f->name, "list_policies") == 0;
        if (!counts && !refuse(c, f->name, "with --list-policies", err)) return false;
    }
    return true;
}

static bool check_workload(struct command *c, struct pawl_error *err) {
    struct generate_plan *plan = &c->flags.plan;
    const char *path = c->call->arguments[0];
    if (path && !*path) return error_set(err, PAWL_BAD_INPUT, "TRACE is empty");
    if (path) return generate_check_unused(plan, err) && refuse(c, "seed", "with a TRACE", err);
    return generate_complete(plan, err) &&
           (plan->rate > 0 || refuse(c, "load", "without a TRACE or --rate", err));
}

static bool check_cost(const struct command *c, struct pawl_error *err) {
    static const char *const of_sheets[] = {"model", "synthetic", "quant", "kv_type", "sheet"};
    for (size_t i = 0; c->flags.cost && i < COUNT_OF(of_sheets); i++)
        if (!refuse(c, of_sheets[i], "with --cost, whose file settles it", err)) return false;
    if (c->flags.options.model && !refuse(c, "synthetic", "with --model", err)) return false;

    const char *draft = c->flags.options.draft;
    if (!draft || strcmp(draft, "auto") == 0) return true;
    if (strcmp(draft, "none") != 0)
        return error_field(err, "draft", "draft must be auto or none in a replay, not %.40s",
                           draft);
    return refuse(c, "acceptance", "with --draft none", err) &&
           refuse(c, "draft_depth", "with --draft none", err);
}

static bool choose_routing(struct command *c, struct pawl_error *err) {
    const char *name = c->flags.routing;
    if (!name) return true;
    size_t i = 0;
    while (i < COUNT_OF(study_routing_names) && strcmp(name, study_routing_names[i]) != 0) i++;
    if (i == COUNT_OF(study_routing_names))
        return error_field(err, "routing", "routing must be round-robin or cache-aware, not %.40s",
                           name);
    c->study.setting.routing = (enum replay_routing)i;
    return cli_is_given(c->call, "replicas") || refuse(c, "routing", "without --replicas", err);
}

/* ---- Outputs ---- */

static bool check_apart(const char *flag, const char *path, const char *other, const char *what,
                        struct pawl_error *err) {
    return !path || !other || !file_is_same(path, other) ||
           error_field(err, flag, "%s %s would overwrite %s", flag, path, what);
}

static bool check_output(const struct command *c, const char *flag, const char *path,
                         struct pawl_error *err) {
    if (path && !*path) return error_field(err, flag, "%s needs a file's name", flag);
    return check_apart(flag, path, c->call->arguments[0], "the trace", err) &&
           check_apart(flag, path, c->flags.cost, "the cost model", err) &&
           check_apart(flag, path, c->flags.options.model, "the model", err);
}

/* `pawl replay --html trace.csv` is an easy slip, so a file must look like a page to be replaced.
 */
static bool check_page(const char *path, struct pawl_error *err) {
    if (!file_check_replace(path, err)) return false;
    if (!file_exists(path) || text_ends_with(path, ".html")) return true;
    struct file_map map;
    if (!file_map(&map, path, err)) return false;
    const size_t n_bytes = strlen(STUDY_HTML_START);
    const bool is_page = !map.n_bytes || (map.n_bytes >= n_bytes &&
                                          memcmp(map.data, STUDY_HTML_START, n_bytes) == 0);
    file_unmap(&map);
    return is_page || error_field(err, "html", "html would overwrite %s, which is no HTML", path);
}

static bool check_outputs(const struct command *c, struct pawl_error *err) {
    const char *html = c->flags.html, *timeline = c->flags.timeline;
    return check_output(c, "html", html, err) && check_output(c, "timeline", timeline, err) &&
           check_apart("html", html, timeline, "the timeline", err) &&
           (!timeline || refuse(c, "threads", "with --timeline, whose runs go in turn", err)) &&
           (!html || check_page(html, err));
}

/* Frees `text`. */
static bool print(struct buf *text, struct pawl_error *err) {
    const bool ok = buf_check(text, err);
    if (ok) fputs(buf_text(text), stdout);
    buf_free(text);
    return ok;
}

static bool list_policies(const struct command *c, struct pawl_error *err) {
    if (c->flags.json)
        return output_json(output_json_format("replay policies", STUDY_FORMAT_VERSION),
                           study_policies_json(&c->study), err);
    struct buf text = {0};
    study_policies_text(&text, &c->study);
    return print(&text, err);
}

static bool print_results(const struct command *c, const struct tables *tables,
                          struct pawl_error *err) {
    if (c->flags.json)
        return output_json(output_json_format("replay", STUDY_FORMAT_VERSION),
                           study_json(&c->study), err);
    struct buf text = {0};
    study_text(&text, tables);
    return print(&text, err);
}

static bool write_page(const struct command *c, const struct tables *tables,
                       struct pawl_error *err) {
    struct buf html = {0};
    study_html(&html, &c->study, tables);
    const bool ok = buf_check(&html, err) && file_replace(c->flags.html, &html, err);
    buf_free(&html);
    return ok;
}

/* The context is the same in every run. */
static void warn_of_losses(const struct study *study) {
    const struct summary *s = &study->runs->summary;
    const int n_requests = study->setting.trace->n_requests;
    if (s->all.n_too_long)
        log_warning("%lld of %d prompts are too long for the context of %d tokens",
                    (long long)s->all.n_too_long, n_requests, s->engine.context);
    if (s->all.n_stopped_early)
        log_warning("%lld of %d replies are cut short by the context of %d tokens",
                    (long long)s->all.n_stopped_early, n_requests, s->engine.context);
}

/* The results are printed first, so that a page that cannot be written does not lose them. */
static bool report(const struct command *c, struct pawl_error *err) {
    struct tables tables;
    warn_of_losses(&c->study);
    const bool ok = tables_make(&tables, &c->study, err) && print_results(c, &tables, err) &&
                    (!c->flags.html || write_page(c, &tables, err));
    tables_free(&tables);
    return ok;
}

/* ---- Inputs ---- */

static bool open_trace(struct command *c, struct pawl_error *err) {
    const struct generate_plan *plan = &c->flags.plan;
    const char *path = c->study.trace_path = c->call->arguments[0];
    c->study.workload = path ? NULL : plan;
    c->study.setting.trace = &c->trace;
    c->study.setting.concurrency = plan->concurrency;
    if (!path) return generate_trace(&c->trace, plan, err);
    if (!trace_read(&c->trace, path, err)) return false;
    trace_keep_first(&c->trace, plan->requests);
    return true;
}

static struct cost_model *derive_cost(struct command *c, struct pawl_error *err) {
    struct pawl_options options = c->flags.options;
    if (options.model) {
        options.model = c->model_path = cli_resolve_model(options.model, false, err);
        if (!options.model) return NULL;
    } else if (!options.synthetic) {
        options.synthetic = DEFAULT_MODEL;
    }
    return cost_model_derive(&options, c->flags.sheet ? c->flags.sheet : DEFAULT_SHEET, err);
}

static bool choose_acceptance(struct command *c, struct pawl_error *err) {
    const char *draft = c->flags.options.draft;
    const bool drafts = cost_model_has_drafter(c->cost) && !(draft && strcmp(draft, "none") == 0);
    double *acceptance = &c->study.setting.acceptance;
    if (c->flags.acceptance >= 0)
        *acceptance = setting_as_typed(c->flags.acceptance);
    else
        *acceptance = drafts ? DEFAULT_ACCEPTANCE : -1;
    return *acceptance >= 0 ||
           refuse(c, "draft_depth", "without a drafter in the cost model, or --acceptance", err);
}

static bool open_cost(struct command *c, struct pawl_error *err) {
    struct replay_setting *setting = &c->study.setting;
    setting->cost = c->cost =
        c->flags.cost ? cost_model_read(c->flags.cost, err) : derive_cost(c, err);
    setting->options = c->flags.options;
    setting->options.model = setting->options.synthetic = setting->options.draft = NULL;

    /* So that too little memory shows before an older timeline is replaced. */
    struct cost_engine engine;
    return c->cost && choose_acceptance(c, err) &&
           cost_model_engine(&engine, c->cost, &setting->options, 0, err);
}

/* ---- The command ---- */

/* After a failure the timeline shows how it came about. */
static bool run_study(struct command *c, struct pawl_error *err) {
    struct timeline *timeline = NULL;
    if (c->flags.timeline && !(timeline = timeline_create(c->flags.timeline, 0, false, err)))
        return error_context(err, "--timeline");
    c->study.setting.timeline = timeline;
    c->study.limits =
        (struct summary_limits){c->flags.max_first_token_ms, c->flags.max_token_gap_ms};
    const bool ok =
        study_run(&c->study, c->flags.threads ? c->flags.threads : machine_cores(), err);
    struct pawl_error second;
    return timeline_close(timeline, ok ? err : &second) && ok;
}

static bool run_command(struct command *c, struct pawl_error *err) {
    if (!replay_read_lists(&c->study, &c->memory, c->call, err)) return false;
    if (c->flags.list_policies) return check_listing(c, err) && list_policies(c, err);
    return check_workload(c, err) && check_cost(c, err) && choose_routing(c, err) &&
           check_outputs(c, err) && open_trace(c, err) && open_cost(c, err) && run_study(c, err) &&
           report(c, err);
}

static bool run(const struct cli_call *call, struct pawl_error *err) {
    struct command c = {.call = call, .flags = *(const struct replay_flags *)call->flags};
    c.flags.options.size = sizeof c.flags.options;
    const bool ok = run_command(&c, err);
    for (int i = 0; i < c.study.n_policies; i++) policy_close(&c.study.policies[i].opened);
    study_free(&c.study);
    cost_model_destroy(c.cost);
    trace_free(&c.trace);
    mem_free(c.model_path);
    arena_free(&c.memory);
    return ok;
}

const struct cli_command cli_replay = {
    .name = "replay",
    .arguments = {"[TRACE]"},
    .summary = "compare scheduling policies on a trace, in simulated time",
    .description =
        "Plays TRACE, or a workload generated from the flags, through the engine's scheduler and\n"
        "prefix cache, with a cost model in place of the device. TRACE is Mooncake's JSONL,\n"
        "Azure's or BurstGPT's CSV, or a file from pawl serve --record. There is one run for each\n"
        "policy, load and number of replicas.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct replay_flags),
    .run = run,
};
