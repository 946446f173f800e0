#include "tools/cli/fit_cost.h"

#include "base/file.h"
#include "base/json_build.h"
#include "base/log.h"
#include "base/util.h"
#include "bench/cost/survey.h"
#include "tools/cli/output_json.h"

enum { FORMAT_VERSION = 1 };

/* Steps to price, for a look at the result. The replies and the chunk are at the same depth. */
static const struct example {
    int n_replies, n_chunk_tokens, depth;
} examples[] = {{1, 0, 0}, {1, 0, 2048}, {8, 0, 256}, {8, 32, 256}, {0, 512, 0}, {0, 512, 2048}};

static double example_ms(const struct cost_model *m, const struct example *e) {
    struct step_work work = {0};
    for (int i = 0; i < e->n_replies; i++) step_work_add(&work, e->depth, 1);
    if (e->n_chunk_tokens) step_work_add(&work, e->depth, e->n_chunk_tokens);
    work.n_samples = work.n_seqs;
    return cost_model_step_ms(m, &work);
}

static void print_text(const struct cost_model *m) {
    printf("%s\n\nreplies  chunk  depth    step, ms\n", cost_model_summary(m));
    for (const struct example *e = examples; e < examples + COUNT_OF(examples); e++)
        printf("%7d %6d %6d %11.2f\n", e->n_replies, e->n_chunk_tokens, e->depth, example_ms(m, e));
    if (cost_model_has_drafter(m)) printf("one draft %23.2f\n", cost_model_draft_ms(m, 1));
}

static json_t *result_json(const struct cost_model *m) {
    json_t *steps = json_array();
    for (const struct example *e = examples; e < examples + COUNT_OF(examples); e++)
        steps = json_with_item(steps, json_pack("{si si si sf}", "replies", e->n_replies, "chunk",
                                                e->n_chunk_tokens, "depth", e->depth, "ms",
                                                example_ms(m, e)));
    return json_pack("{so so sf}", "cost", cost_model_json(m), "steps", steps, "draft_ms",
                     cost_model_draft_ms(m, 1));
}

bool cli_fit_cost(struct cli_call *call, const char *path, double seconds, bool json,
                  struct pawl_error *err) {
    if (!*path) return error_field(err, "fit_cost", "fit_cost must name a file");
    const char *model = call->arguments[0], *draft = call->options.draft;
    if (file_exists(path) && (file_is_same(path, model) || (draft && file_is_same(path, draft))))
        return error_field(err, "fit_cost", "fit_cost %s would overwrite the model", path);
    if (!file_check_replace(path, err)) return false; /* before the minute of timing */
    struct survey *survey = survey_create(&call->options, seconds, err);
    struct pawl_engine *engine = survey ? cli_load(model, &call->options, err) : NULL;
    if (engine) log_info("timing steps for about %g s", seconds);
    struct cost_model *m = engine ? survey_run(survey, engine, model, err) : NULL;
    bool ok = m && cost_model_write(m, path, err);
    if (ok && json)
        ok = output_json(
            output_json_head("bench model fit", FORMAT_VERSION, call, pawl_engine_info(engine)),
            result_json(m), err);
    else if (ok)
        print_text(m);
    cost_model_destroy(m);
    pawl_engine_destroy(engine);
    survey_destroy(survey);
    return ok;
}
