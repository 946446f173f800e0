/* A cost model from a model's shapes and a device's data sheet: a roofline for each part of a step.
 * The shares and the constants come from pawl's runs on an H100, in docs/cuda.md. */
#include "base/buf.h"
#include "base/field.h"
#include "base/mem.h"
#include "bench/cost/terms.h"
#include "runtime/setup.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#define KV_SHARE 0.5         /* of the weights' rate, at which attention reads its cache */
#define RECURRENT_SHARE 0.02 /* of the matmuls' rate: the delta rule has no tensor cores */
#define USABLE_MEMORY 0.95   /* the driver and error correction take the rest */

/* ---- Devices ---- */

/* Dense BF16 with sums in F32. The first four are the SXM boards. */
static const struct device {
    const char *name;
    float tflops, gb_per_s;
    int memory_gib;
} devices[] = {
    {"a100", 312, 2039, 80},   {"h100", 989, 3350, 80}, {"h200", 989, 4800, 141},
    {"b200", 2250, 8000, 180}, {"l40s", 362, 864, 48},  {"rtx4090", 165, 1008, 24},
};

#define SHEET(member) FIELD_OF(struct data_sheet, member)
static const struct field sheet_fields[] = {
    {SHEET(tflops), FIELD_FLOAT, 0, 1e-3, 1e6, "the peak of dense 16-bit matmuls"},
    {SHEET(gb_per_s), FIELD_FLOAT, 0, 1e-3, 1e6, "the memory's peak bandwidth"},
    {SHEET(memory), FIELD_SIZE, 0, 1 << 20, 0x1p50, "its size"},
    {SHEET(compute_share), FIELD_FLOAT, 0.3, 1e-3, 1, "how much of the peak matmuls reach"},
    {SHEET(bandwidth_share), FIELD_FLOAT, 0.9, 1e-3, 1, "and reading weights"},
    {SHEET(layer_us), FIELD_FLOAT, 25, 0, 1e6, "what a layer's kernels lose in starting"},
    {0},
};

static bool read_name(struct data_sheet *sheet, const char *name, struct pawl_error *err) {
    for (const struct device *d = devices; d < devices + COUNT_OF(devices); d++) {
        if (strcasecmp(d->name, name) != 0) continue;
        sheet->tflops = d->tflops;
        sheet->gb_per_s = d->gb_per_s;
        sheet->memory = (uint64_t)d->memory_gib << 30;
        return true;
    }
    struct buf known = {0};
    for (size_t i = 0; i < COUNT_OF(devices); i++) buf_printf(&known, "%s, ", devices[i].name);
    error_format(err, PAWL_BAD_INPUT, "",
                 "\"%.40s\" is not one of %sor tflops=N,gb_per_s=N,memory=SIZE", name,
                 buf_text(&known));
    buf_free(&known);
    return false;
}

static bool read_item(struct data_sheet *sheet, const char *item, struct pawl_error *err) {
    const size_t n_key = strcspn(item, "=");
    const struct field *f = field_find(sheet_fields, item, n_key);
    if (f && item[n_key]) return field_set(sheet, f, item + n_key + 1, err);
    return error_set(err, PAWL_BAD_INPUT,
                     "\"%.40s\" must be KEY=VALUE, with one of tflops, gb_per_s, memory, "
                     "compute_share, bandwidth_share and layer_us",
                     item);
}

/* A name, or figures, or a name and then figures that replace its own. */
static bool read_sheet(struct data_sheet *sheet, const char *text, struct pawl_error *err) {
    char *copy = mem_string(text, err), *rest = copy;
    field_init(sheet, sheet_fields);
    bool ok = copy != NULL;
    for (const char *item; ok && (item = strsep(&rest, ","));)
        ok = item == copy && !strchr(item, '=') ? read_name(sheet, item, err)
                                                : read_item(sheet, item + strspn(item, " "), err);
    mem_free(copy);
    const char *missing = !sheet->tflops     ? "tflops"
                          : !sheet->gb_per_s ? "gb_per_s"
                          : !sheet->memory   ? "memory"
                                             : NULL;
    if (ok && missing) ok = error_set(err, PAWL_BAD_INPUT, "it does not give %s", missing);
    if (!ok) err->field[0] = '\0'; /* its `memory` is not the option */
    return ok || error_context(err, "the device's data sheet");
}

/* ---- Shapes ---- */

/* What a pass does with some of a model's parts. */
struct load {
    double weight_bytes, row_flop; /* of matmuls */
    double expert_bytes; /* apart, since a step reads the more of them the more rows it has */
    const struct matrix *experts; /* one such matrix, or NULL */
    double recurrent_flop, state_bytes;
    double pair_flop, token_bytes; /* of attention */
    int n_layers;
};

static void add_matrix(struct load *load, const struct matrix *m) {
    *(m->n_experts ? &load->expert_bytes : &load->weight_bytes) += (double)matrix_bytes(m);
    if (m->n_experts) load->experts = m;
    load->row_flop += 2.0 * m->n_rows * m->n_cols * matrix_share_used(m);
}

static void add_attention(struct load *load, const struct attention_block *w, enum kv_type type) {
    const struct attention *a = &w->attention;
    add_matrix(load, w->qkv);
    add_matrix(load, w->out);
    load->pair_flop += 4.0 * a->n_heads * a->head_size;
    load->token_bytes += 2.0 * a->n_kv_heads * (double)KV_BYTES(type, a->head_size);
}

/* For each number of the state, a row multiplies and adds to write and to read, and under the delta
 * rule also to recall. */
static void add_recurrent(struct load *load, const struct layer *l) {
    const struct recurrence r = layer_recurrence(l);
    const double n_values = (double)r.n_heads * r.head_floats;
    add_matrix(load, l->recurrent.in);
    add_matrix(load, l->recurrent.out);
    load->recurrent_flop += (l->mixer == MIXER_DELTA_NET ? 6 : 4) * n_values;
    load->state_bytes += n_values * sizeof(float);
}

static struct load load_of_layers(const struct model *m, enum kv_type type) {
    struct load load = {.n_layers = m->n_layers};
    for (const struct layer *l = m->layers; l < m->layers + m->n_layers; l++) {
        if (l->mixer == MIXER_ATTENTION) add_attention(&load, &l->attention, type);
        if (mixer_is_recurrent(l->mixer)) add_recurrent(&load, l);
        const struct experts_block *e = &l->experts;
        const struct matrix *others[] = {l->ffn.up, l->ffn.down,   e->router,      e->narrow,
                                         e->widen,  e->experts.up, e->experts.down};
        for (size_t i = 0; i < COUNT_OF(others); i++)
            if (others[i]) add_matrix(&load, others[i]);
    }
    return load;
}

/* Scratch is the activations, and logits for each sequence. */
static struct backend_memory memory_of(const struct backend *be) {
    struct backend_memory memory = {0};
    size_t n_floats = (size_t)be->options.max_seqs * (size_t)backend_most_outputs(be);
    for (const struct matrix *m = be->matrices; m; m = m->next)
        memory.weight_bytes += matrix_bytes(m);
    for (const struct tensor *t = be->tensors; t; t = t->next)
        n_floats += (size_t)be->options.max_rows * (size_t)t->width;
    memory.scratch_bytes = n_floats * sizeof(float);
    return memory;
}

/* ---- Times ---- */

static double byte_ms(const struct data_sheet *s) {
    return 1e-6 / ((double)s->gb_per_s * s->bandwidth_share);
}

static double flop_ms(const struct data_sheet *s) {
    return 1e-9 / ((double)s->tflops * s->compute_share);
}

/* With experts the curve has no single bend, so it gets a point for each doubling of the rows. */
static struct cost_curve experts_curve(const struct load *load, const struct data_sheet *s,
                                       double fixed_ms, double row_ms, double recurrent_ms) {
    struct cost_curve curve = {.slope_ms = row_ms + recurrent_ms};
    for (bool waits = true; waits && curve.n_points < COST_MAX_POINTS; curve.n_points++) {
        const double n_rows = 1 << curve.n_points;
        const double reading_ms =
            (load->weight_bytes + load->expert_bytes * matrix_share_read(load->experts, n_rows)) *
            byte_ms(s);
        const double ms = fixed_ms + fmax(reading_ms, n_rows * row_ms) + n_rows * recurrent_ms;
        curve.points[curve.n_points] = (struct cost_point){n_rows, ms};
        waits = reading_ms > n_rows * row_ms;
    }
    return curve;
}

/* Matmuls wait for their weights until there are so many rows that multiplying takes longer. */
static struct cost_curve roofline(const struct load *load, const struct data_sheet *s) {
    const double fixed_ms = load->n_layers * 1e-3 * s->layer_us;
    const double reading_ms = load->weight_bytes * byte_ms(s);
    const double row_ms = load->row_flop * flop_ms(s), n_ridge_rows = reading_ms / row_ms;
    const double recurrent_ms = load->recurrent_flop * flop_ms(s) / RECURRENT_SHARE;
    if (load->experts) return experts_curve(load, s, fixed_ms, row_ms, recurrent_ms);
    return (struct cost_curve){
        .n_points = n_ridge_rows > 1 ? 2 : 1,
        .points = {{1, fixed_ms + fmax(reading_ms, row_ms) + recurrent_ms},
                   {n_ridge_rows, fixed_ms + reading_ms + n_ridge_rows * recurrent_ms}},
        .slope_ms = row_ms + recurrent_ms};
}

static void price_step(struct cost_model *m, const struct setup *s) {
    const struct load layers = load_of_layers(s->model, s->backend->options.kv_type);
    struct load head = {0};
    add_matrix(&head, s->model->head);
    m->curves[COST_ROWS] = roofline(&layers, &m->sheet);
    m->curves[COST_SAMPLES] = roofline(&head, &m->sheet);
    m->curves[COST_SEQS].slope_ms = 2 * layers.state_bytes * byte_ms(&m->sheet);
    m->curves[COST_CONTEXT].slope_ms = layers.token_bytes * byte_ms(&m->sheet) / KV_SHARE;
    m->curves[COST_PAIRS].slope_ms = layers.pair_flop * flop_ms(&m->sheet);
    m->curves[COST_COPYING].slope_ms =
        2 * (double)s->model->footprint.block_bytes * byte_ms(&m->sheet);
}

/* To follow, a draft model runs its layers, and an MTP head only makes its keys and values. */
static void price_drafter(struct cost_model *m, const struct setup *s) {
    const struct model *network = draft_source_network(&s->draft);
    struct load round = load_of_layers(network, s->backend->options.kv_type), following = round;
    if (s->draft.mtp) {
        following = (struct load){.n_layers = 1};
        add_matrix(&following, s->draft.mtp->mix);
        add_matrix(&following, network->layers->attention.qkv);
        add_matrix(&round, s->draft.mtp->mix);
    }
    add_matrix(&round, s->draft.head->matrix);
    m->curves[COST_DRAFTING] = roofline(&round, &m->sheet);
    m->curves[COST_FOLLOWING] = roofline(&following, &m->sheet);
}

static struct cost_model *derive(const struct setup *s, const struct data_sheet *sheet,
                                 struct pawl_error *err) {
    struct cost_model *m = cost_model_start(COST_DATA_SHEET, s, err);
    if (!m) return NULL;
    m->sheet = *sheet;
    m->budget.fixed = memory_of(s->backend);
    m->budget.free_bytes = (size_t)(USABLE_MEMORY * (double)sheet->memory);
    m->budget.is_dedicated = true;
    price_step(m, s);
    if (draft_source_network(&s->draft)) price_drafter(m, s);
    return m;
}

struct cost_model *cost_model_derive(const struct pawl_options *options, const char *device,
                                     struct pawl_error *err) {
    struct data_sheet sheet;
    if (!read_sheet(&sheet, device, err)) return NULL;

    /* The reference back end starts no thread and opens no device. */
    const struct pawl_options shapes = {.size = sizeof shapes,
                                        .device = "reference",
                                        .model = options->model,
                                        .synthetic = options->synthetic,
                                        .quant = options->quant,
                                        .kv_type = options->kv_type,
                                        .max_batch = options->max_batch,
                                        .chunk = options->chunk,
                                        .draft = options->draft,
                                        .draft_vocab = options->draft_vocab};
    struct setup s = {0};
    struct cost_model *m = setup_declare(&s, &shapes, err) ? derive(&s, &sheet, err) : NULL;
    setup_close(&s);
    if (m)
        cost_model_name(m, options->model ? options->model : options->synthetic, options->quant,
                        device);
    return m;
}
