#include "runtime/doctor/probe.h"

#include <math.h>
#include <string.h>

/* Errors that rounding can cause, as shares of a row's largest value. */
static const double F16_ROUNDING = 4e-3;   /* of weights and inputs, in sums that partly cancel */
static const double INT8_OUTPUT = 4e-3;    /* half of one of 127 steps */
static const double INT8_INPUT = 3e-2;     /* those steps, summed over a row with outliers */
static const double SOFTMAX_OF_F16 = 2e-2; /* large scores magnify the rounding of q and k */
static const double F32_ROUNDING = 1e-6;   /* of the value itself, when an op adds to it */

/* The device's output of one op. */
struct record {
    struct probe_finding finding; /* first, so that the findings' list is the records' too */
    float *values;
};

/* Stands in for a back end while the forward pass runs. */
struct probe {
    struct backend be;
    struct probe_side side;
    bool is_reference;

    struct probe_finding *first, **at;
    float *wanted, *before; /* the reference's output, and what the op added it to */
    size_t n_wanted, n_before;
    struct batch device_batch;
    struct arena *memory;
    struct pawl_error *err;
    bool failed;
};

static void *take(struct probe *p, size_t n_items, size_t item_bytes) {
    void *items = p->failed ? NULL : arena_array(p->memory, n_items, item_bytes, p->err);
    p->failed = !items;
    return items;
}

static size_t count_values(const struct probe *p, const struct tensor *t) {
    return (size_t)p->side.be->batch->n_rows * (size_t)t->width;
}

/* Reads the reference's tensor into a buffer that grows as needed. */
static const float *read_reference(struct probe *p, float **buffer, size_t *n_values,
                                   const struct tensor *t) {
    if (*n_values < count_values(p, t)) {
        *n_values = count_values(p, t);
        *buffer = take(p, *n_values, sizeof **buffer);
    }
    if (!p->failed) op_read(p->side.be, *buffer, t);
    return *buffer;
}

/* Moves on to the next op's record, which the device's pass makes. NULL without memory. */
static struct record *next_record(struct probe *p) {
    if (!p->is_reference) *p->at = take(p, 1, sizeof(struct record));
    if (p->failed) return NULL;
    struct record *r = (struct record *)*p->at;
    p->at = &r->finding.next;
    return r;
}

static void note(struct probe_finding *f, double error, int row, int column, float got,
                 float wanted) {
    if (isnan(error)) error = INFINITY;
    if (error <= f->error) return;
    f->error = error;
    f->row = row, f->column = column;
    f->got = got, f->wanted = wanted;
}

double probe_compare_row(struct probe_finding *f, int row, const float *got, const float *wanted,
                         const float *before, int n) {
    double largest = 1e-30;
    for (int i = 0; i < n; i++)
        largest = fmax(largest, fabsf(wanted[i] - (before ? before[i] : 0)));
    for (int i = 0; i < n; i++) {
        const double error = fabs((double)got[i] - wanted[i]) - F32_ROUNDING * fabsf(wanted[i]);
        note(f, error / largest, row, i, got[i], wanted[i]);
    }
    return largest;
}

/* What an op has just written: the first n_columns of `y`. */
struct output {
    const char *op;
    struct tensor *y;
    int n_columns;                      /* 0 for all */
    const struct matrix *matrix, *down; /* the latter for experts */
    const struct vector *gain;
    const float *before;
};

/* Where weights of one width are partly integers and partly floats, a device may hold their input
 * in two forms. op_read shows only the finer one. */
static bool hides_rounding(const struct backend *be, const struct matrix *w) {
    bool has_integers = false, width_has_floats = false;
    for (int i = 0; i < w->n_segments; i++)
        has_integers |= layout_is_integer(w->segments[i].layout);
    for (const struct matrix *m = be->matrices; m; m = m->next)
        for (int i = 0; i < m->n_segments && m->n_cols == w->n_cols; i++)
            width_has_floats |= !layout_is_integer(m->segments[i].layout);
    return has_integers && width_has_floats;
}

double probe_tolerance(const struct backend *be, const char *op, const struct tensor *y,
                       const struct matrix *w) {
    double tolerance = F16_ROUNDING;
    if (strcmp(op, "attention") == 0) tolerance += SOFTMAX_OF_F16;
    if (y && y->use == TENSOR_MATMUL_INPUT) tolerance += INT8_OUTPUT;
    if (w && hides_rounding(be, w)) tolerance += INT8_INPUT;
    return tolerance;
}

/* A device rounds once more between the two matmuls. */
double probe_experts_tolerance(const struct backend *be, const struct tensor *y,
                               const struct matrix *up, const struct matrix *down) {
    return probe_tolerance(be, "experts", y, up) +
           (layout_is_integer(down->segments[0].layout) ? INT8_INPUT : F16_ROUNDING);
}

static void describe(struct probe_finding *f, const struct probe *p, const struct output *o) {
    f->op = o->op, f->gain = o->gain;
    f->tolerance = o->down ? probe_experts_tolerance(p->side.be, o->y, o->matrix, o->down)
                           : probe_tolerance(p->side.be, o->op, o->y, o->matrix);
}

static void check(struct probe *p, struct output o) {
    struct record *r = next_record(p);
    if (r && !p->is_reference) {
        r->values = take(p, count_values(p, o.y), sizeof *r->values);
        if (r->values) op_read(p->side.be, r->values, o.y);
    }
    if (!r || !p->is_reference) return;

    const float *wanted = read_reference(p, &p->wanted, &p->n_wanted, o.y);
    if (p->failed) return;
    describe(&r->finding, p, &o);
    for (int row = 0; row < p->side.be->batch->n_rows; row++) {
        const size_t at = (size_t)row * (size_t)o.y->width;
        probe_compare_row(&r->finding, row, r->values + at, wanted + at,
                          o.before ? o.before + at : NULL, o.n_columns ? o.n_columns : o.y->width);
    }
    op_write(p->side.be, o.y, r->values);
}

/* ---- The ops ---- */

static struct backend *inner(struct backend *be) { return ((struct probe *)be)->side.be; }

#define CHECK(be, ...) check((struct probe *)(be), (struct output){__VA_ARGS__})

static void embed(struct backend *be, struct tensor *y, const struct matrix *table) {
    op_embed(inner(be), y, table);
    CHECK(be, "embed", y, .matrix = table);
}

static void rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct vector *gain, float eps) {
    op_rmsnorm(inner(be), y, x, gain, eps);
    CHECK(be, "rmsnorm", y, .gain = gain);
}

static void matmul(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *w, const struct vector *bias) {
    op_matmul(inner(be), y, x, w, bias);
    CHECK(be, "matmul", y, w->n_rows, .matrix = w);
}

/* An op that adds to y is judged by what it adds, which a large residual would otherwise hide. */
static const float *read_before(struct backend *be, const struct tensor *y) {
    struct probe *p = (struct probe *)be;
    return p->is_reference ? read_reference(p, &p->before, &p->n_before, y) : NULL;
}

static void matmul_add(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct matrix *w) {
    const float *before = read_before(be, y);
    op_matmul_add(inner(be), y, x, w);
    CHECK(be, "matmul_add", y, .matrix = w, .before = before);
}

static void swiglu(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *gate_up) {
    op_swiglu(inner(be), y, x, gate_up);
    CHECK(be, "swiglu", y, .matrix = gate_up);
}

static void activate(struct backend *be, struct tensor *y, const struct tensor *x,
                     enum activation activation, float scale) {
    op_activate(inner(be), y, x, activation, scale);
    CHECK(be, .op = "activate", y);
}

static void experts(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct tensor *scores, const struct tensor *shared,
                    const struct experts *e) {
    const float *before = y->use == TENSOR_PLAIN ? read_before(be, y) : NULL;
    op_experts(inner(be), y, x, scores, shared, e);
    CHECK(be, "experts", y, .matrix = e->up, .down = e->down, .before = before);
}

static void rope_angles(struct backend *be, struct tensor *angles, const struct vector *frequency) {
    op_rope_angles(inner(be), angles, frequency);
    CHECK(be, .op = "rope_angles", angles);
}

/* Only the queries count: a device need not put the rotated keys anywhere but in the cache. */
static void rope_and_cache(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                           const struct attention *a) {
    op_rope_and_cache(inner(be), qkv, angles, a);
    CHECK(be, "rope_and_cache", qkv, .n_columns = a->n_heads * a->head_size * (a->gated ? 2 : 1));
}

static void attention(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct attention *a) {
    op_attention(inner(be), y, qkv, a);
    CHECK(be, .op = "attention", y);
}

static void conv(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct conv *c) {
    op_conv(inner(be), y, x, c);
    CHECK(be, .op = "conv", y);
}

static void delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct tensor *gates, const struct delta_net *d) {
    op_delta_net(inner(be), y, qkv, gates, d);
    CHECK(be, .op = "delta_net", y);
}

static void mamba(struct backend *be, struct tensor *y, const struct tensor *vbc,
                  const struct tensor *gates, const struct mamba *m) {
    op_mamba(inner(be), y, vbc, gates, m);
    CHECK(be, .op = "mamba", y);
}

static void compare_sample(struct probe_finding *f, int s, const struct batch *device,
                           const struct batch *reference, int n) {
    const float *logits = reference->logits + (size_t)s * (size_t)n;
    const double size =
        probe_compare_row(f, s, device->logits + (size_t)s * (size_t)n, logits, NULL, n);
    const struct batch_sample *how = &reference->samples[s];
    const struct batch_result *got = &device->results[s], *wanted = &reference->results[s];
    if (f->error > f->tolerance) return; /* the logits explain whatever follows */

    /* The logits' rounding may decide between two that nearly tie for the largest. */
    const bool nearly_tie =
        how->given < 0 && how->temperature == 0 && wanted->token >= 0 && got->token >= 0 &&
        got->token < n && fabsf(logits[got->token] - logits[wanted->token]) <= 2 * f->error * size;
    if (got->token != wanted->token && !nearly_tie)
        note(f, INFINITY, s, PROBE_TOKEN, (float)got->token, (float)wanted->token);
    if (got->token != wanted->token || wanted->token < 0) return;
    for (int i = -1; i < how->n_top; i++) { /* each holds the errors of two logits */
        const float a = i < 0 ? got->logprob : got->top_logprobs[i];
        const float b = i < 0 ? wanted->logprob : wanted->top_logprobs[i];
        note(f, fabsf(a - b) / size / 2, s, PROBE_LOGPROB, a, b);
    }
}

/* The reference has its results as soon as its op returns. */
static void sample(struct backend *be, const struct tensor *x, const struct matrix *head) {
    struct probe *p = (struct probe *)be;
    op_sample(inner(be), x, head);
    struct record *r = next_record(p);
    if (!r || !p->is_reference) return;
    describe(&r->finding, p, &(struct output){"sample", .matrix = head});
    for (int s = 0; s < p->device_batch.n_samples; s++)
        compare_sample(&r->finding, s, &p->device_batch, inner(be)->batch, head->n_rows);
}

static const struct backend_ops probe_ops = {
    .embed = embed,
    .rmsnorm = rmsnorm,
    .matmul = matmul,
    .matmul_add = matmul_add,
    .swiglu = swiglu,
    .activate = activate,
    .experts = experts,
    .rope_angles = rope_angles,
    .rope_and_cache = rope_and_cache,
    .attention = attention,
    .conv = conv,
    .delta_net = delta_net,
    .mamba = mamba,
    .sample = sample,
};

/* ---- The two passes ---- */

static void forward_through_probe(struct backend *be, const void *probe) {
    struct probe *p = (struct probe *)probe;
    (void)be;
    model_forward(&p->be, p->side.model);
}

static bool run_pass(struct probe *p, struct probe_side side, struct batch *batch) {
    const size_t n_samples = (size_t)batch->n_samples;
    batch->results = take(p, n_samples, sizeof *batch->results);
    batch->logits = take(p, n_samples * (size_t)side.model->vocab_size, sizeof *batch->logits);
    if (p->failed) return false;
    p->side = side;
    p->at = &p->first;
    backend_submit(side.be, batch, forward_through_probe, p);
    return backend_wait(side.be, p->err) && !p->failed;
}

struct probe_finding *probe_step(struct probe_side device, struct probe_side reference,
                                 const struct batch *batch, struct arena *memory,
                                 struct pawl_error *err) {
    struct probe p = {.be.ops = &probe_ops, .device_batch = *batch, .memory = memory, .err = err};
    if (!run_pass(&p, device, &p.device_batch)) return NULL;
    p.is_reference = true;
    struct batch reference_batch = *batch;
    return run_pass(&p, reference, &reference_batch) ? p.first : NULL;
}
