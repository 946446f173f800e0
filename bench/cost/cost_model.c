/* What every cost model can answer, whatever its source. */
#include "base/c_locale.h"
#include "base/mem.h"
#include "base/utf8.h"
#include "bench/cost/terms.h"
#include "bench/figures_json.h"
#include "runtime/setup.h"

#include <assert.h>
#include <stdio.h>

/* ---- Times ---- */

double cost_curve_ms(const struct cost_curve *c, double amount) {
    struct cost_point from = {0};
    for (const struct cost_point *to = c->points; to < c->points + c->n_points; from = *to++) {
        if (amount > to->amount) continue;
        return from.ms + (to->ms - from.ms) * (amount - from.amount) / (to->amount - from.amount);
    }
    return from.ms + c->slope_ms * (amount - from.amount);
}

double cost_model_step_ms(const struct cost_model *m, const struct step_work *work) {
    return m->between_ms + cost_curve_ms(&m->curves[COST_ROWS], work->n_rows) +
           cost_curve_ms(&m->curves[COST_SAMPLES], work->n_samples) +
           cost_curve_ms(&m->curves[COST_SEQS], work->n_seqs) +
           cost_curve_ms(&m->curves[COST_CONTEXT], work->n_context) +
           cost_curve_ms(&m->curves[COST_PAIRS], work->n_pairs);
}

double cost_model_draft_ms(const struct cost_model *m, int n_seqs) {
    return cost_curve_ms(&m->curves[COST_DRAFTING], n_seqs);
}

double cost_model_follow_ms(const struct cost_model *m, int n_rows) {
    return cost_curve_ms(&m->curves[COST_FOLLOWING], n_rows);
}

double cost_model_copy_ms(const struct cost_model *m, int n_blocks) {
    return cost_curve_ms(&m->curves[COST_COPYING], n_blocks);
}

bool cost_model_has_drafter(const struct cost_model *m) { return cost_model_draft_ms(m, 1) > 0; }

/* ---- Memory ---- */

bool cost_model_engine(struct cost_engine *out, const struct cost_model *m,
                       const struct pawl_options *options, int max_drafts, struct pawl_error *err) {
    assert(max_drafts >= 0 && max_drafts <= PAWL_MAX_DRAFTS);
    struct budget_request request = m->budget;
    request.is_simulated = true;
    request.footprint.state_blocks += m->log_blocks[max_drafts];
    if (options->memory) request.memory_bytes = options->memory;
    if (options->context) request.context = options->context;
    if (options->max_batch) request.max_batch = options->max_batch;
    struct budget budget;
    if (!budget_divide(&budget, &request, err))
        return error_context(err, "%s on %s", m->model, m->device);
    *out = (struct cost_engine){.footprint = m->budget.footprint,
                                .log_blocks = m->log_blocks[max_drafts],
                                .n_blocks = budget.n_blocks,
                                .context = budget.context,
                                .max_batch = request.max_batch,
                                .chunk = options->chunk ? options->chunk : m->chunk};
    return true;
}

/* ---- Making and naming ---- */

static struct cost_model *create(enum cost_source source, struct pawl_error *err) {
    struct pawl_options defaults;
    pawl_options_init(&defaults, sizeof defaults);
    struct cost_model *m = mem_zalloc(sizeof *m, err);
    if (!m) return NULL;
    m->source = source;
    m->budget.max_batch = defaults.max_batch;
    m->chunk = SETUP_USUAL_CHUNK;
    return m;
}

struct cost_model *cost_model_start(enum cost_source source, const struct setup *s,
                                    struct pawl_error *err) {
    struct cost_model *m = create(source, err);
    if (!m) return NULL;
    m->budget.footprint = s->model->footprint;
    m->budget.footprint.state_blocks = s->table.log_at; /* a draft model's states too */
    m->budget.trained_context = s->model->trained_context;
    for (int n = 0; n <= PAWL_MAX_DRAFTS; n++) m->log_blocks[n] = footprint_log_blocks(s->model, n);
    return m;
}

void cost_model_name(struct cost_model *m, const char *model, const char *quant,
                     const char *device) {
    snprintf(m->model, sizeof m->model, "%s%s%s", model, quant ? " at " : "", quant ? quant : "");
    snprintf(m->device, sizeof m->device, "%s", device);
    utf8_make_printable(m->model);
    utf8_make_printable(m->device);
    if (m->source == COST_FITTED)
        c_snprintf(m->summary, sizeof m->summary,
                   "%s on %s: fitted to %d timed steps, with a median error of %.1f%%", m->model,
                   m->device, m->error.n_steps, 100 * m->error.median);
    else if (m->source == COST_DATA_SHEET)
        c_snprintf(m->summary, sizeof m->summary,
                   "%s on %s: an estimate from the data sheet, at %.3g%% of %g TFLOP/s and %.3g%% "
                   "of %g GB/s",
                   m->model, m->device, 100 * m->sheet.compute_share, m->sheet.tflops,
                   100 * m->sheet.bandwidth_share, m->sheet.gb_per_s);
    else
        c_snprintf(m->summary, sizeof m->summary, "straight lines, of no model or device");
}

/* Nothing for no work. */
static struct cost_curve line(double fixed_ms, double each_ms) {
    return (struct cost_curve){1, {{1, fixed_ms + each_ms}}, each_ms};
}

struct cost_model *cost_model_of_lines(const struct cost_lines *lines, struct pawl_error *err) {
    struct cost_model *m = create(COST_LINES, err);
    if (!m) return NULL;
    m->curves[COST_ROWS] = line(lines->step_ms, lines->row_ms);
    m->curves[COST_SAMPLES].slope_ms = lines->sample_ms;
    m->curves[COST_SEQS].slope_ms = lines->seq_ms;
    m->curves[COST_CONTEXT].slope_ms = lines->context_ms;
    m->curves[COST_PAIRS].slope_ms = lines->pair_ms;
    m->curves[COST_DRAFTING] = line(lines->draft_ms, lines->draft_seq_ms);
    m->curves[COST_FOLLOWING].slope_ms = lines->follow_row_ms;
    m->curves[COST_COPYING].slope_ms = lines->copy_block_ms;
    m->budget.footprint = lines->footprint;
    m->budget.trained_context = lines->context;
    m->budget.memory_bytes = (size_t)lines->n_blocks * lines->footprint.block_bytes;
    cost_model_name(m, "straight lines", NULL, "no device");
    return m;
}

void cost_model_destroy(struct cost_model *m) { mem_free(m); }

const char *cost_model_summary(const struct cost_model *m) { return m->summary; }

json_t *cost_model_json(const struct cost_model *m) {
    const struct data_sheet *s = &m->sheet;
    /* clang-format off */
    if (m->source == COST_FITTED)
        return json_pack("{ss ss ss s{si sf sf}}",
            "source", "fitted", "model", m->model, "device", m->device,
            "fit",
                "steps", m->error.n_steps,
                "median_error", m->error.median,
                "p90_error", m->error.p90);
    if (m->source == COST_DATA_SHEET)
        return json_pack("{ss ss ss s{sf sf sI sf sf sf}}",
            "source", "data sheet", "model", m->model, "device", m->device,
            "data_sheet",
                "tflops", setting_as_typed(s->tflops),
                "gb_per_s", setting_as_typed(s->gb_per_s),
                "memory", (json_int_t)s->memory,
                "compute_share", setting_as_typed(s->compute_share),
                "bandwidth_share", setting_as_typed(s->bandwidth_share),
                "layer_us", setting_as_typed(s->layer_us));
    /* clang-format on */
    return json_pack("{ss ss ss}", "source", "lines", "model", m->model, "device", m->device);
}
