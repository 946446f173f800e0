#include "bench/kernels/check.h"

#include "base/half.h"
#include "kernels/host.h"
#include "runtime/doctor/probe.h"

#include <math.h>

/* Outputs are sampled in whole blocks, since a back end may round a block's values together. */
enum { MOST_ROWS = 16, MOST_ROUTED_ROWS = 3, MOST_BLOCKS = 6, BLOCK = BACKEND_WIDTH_STEP };

static const double ATTENTION_BUDGET = 5e7; /* multiply-adds that the reference may take */

/* [n_rows, width] */
struct table {
    float *values;
    int n_rows, width;
};

struct check {
    struct mount *device, reference;
    struct mount_outputs outputs;
    struct table scores; /* of the reference's rows and experts */
    struct arena memory;
    bool *wrong;
    struct pawl_error *err;
};

#define WRONG(k, ...) (*(k)->wrong = true, error_set((k)->err, PAWL_FAILED, __VA_ARGS__))

/* ---- Sampling ---- */

/* Up to `most` numbers below n, in order: the ends, and one from each of the equal runs between. */
static int pick(int *out, int n, int most) {
    const int n_picked = min_int(n, most);
    for (int i = 0; i < n_picked; i++) {
        const int from = (int)((int64_t)n * i / n_picked),
                  to = (int)((int64_t)n * (i + 1) / n_picked);
        out[i] = from + (int)(random_at(0, (uint64_t)i) % (uint64_t)(to - from));
    }
    out[0] = 0, out[n_picked - 1] = n - 1;
    return n_picked;
}

static bool pick_outputs(struct check *k) {
    const struct matrix *w = &k->device->c.matrix;
    if (!ARENA_TAKE(&k->memory, k->outputs.rows, w->n_segments * MOST_BLOCKS * BLOCK, k->err))
        return false;
    int *rows = k->outputs.rows;
    for (int i = 0; i < w->n_segments; i++) {
        const struct segment *s = &w->segments[i];
        int blocks[MOST_BLOCKS], n = 0;
        const int n_blocks = pick(blocks, ceil_div(s->n_rows, BLOCK), MOST_BLOCKS);
        for (int b = 0; b < n_blocks; b++)
            for (int row = blocks[b] * BLOCK; row < min_int(s->n_rows, (blocks[b] + 1) * BLOCK);
                 row++)
                rows[n++] = s->first_row + row;
        k->outputs.n_in_segment[i] = n;
        rows += n;
    }
    return true;
}

/* 0 if the reference takes all the rows. */
static int most_rows(const struct mount *m, enum case_op op) {
    if (op == CASE_EXPERTS) return MOST_ROUTED_ROWS;
    if (op != CASE_ATTENTION) return case_multiplies(&m->c) ? MOST_ROWS : 0;
    const struct attention *a = &m->c.attention;
    const double each = 3.0 * a->n_heads * a->head_size * (m->position + m->c.batch.n_rows);
    return (int)fmax(2, fmin(MOST_ROWS, ATTENTION_BUDGET / each));
}

/* ---- One call ---- */

static size_t table_size(struct table t) { return (size_t)t.n_rows * (size_t)t.width; }
static float *table_row(struct table t, int row) {
    return t.values + (size_t)row * (size_t)t.width;
}

static bool make_table(struct table *t, struct check *k, int n_rows, int width) {
    *t = (struct table){.n_rows = n_rows, .width = width};
    return ARENA_TAKE(&k->memory, t->values, table_size(*t), k->err) != NULL;
}

static bool read_table(struct table *t, struct check *k, const struct tensor *from) {
    return make_table(t, k, k->device->batch.n_rows, from->width) &&
           mount_read(k->device, t->values, from, k->err);
}

/* `rows` or `columns` of NULL keeps the first ones. */
static bool gather(struct table *out, struct check *k, struct table all, const int *rows,
                   int n_rows, const int *columns, int width) {
    if (!make_table(out, k, n_rows, width)) return false;
    for (int r = 0; r < n_rows; r++)
        for (int i = 0; i < width; i++)
            table_row(*out, r)[i] = table_row(all, rows ? rows[r] : r)[columns ? columns[i] : i];
    return true;
}

/* NULL for `sample`, whose output is the logits. */
static struct tensor *output_of(const struct mount *m, enum case_op op) {
    return op == CASE_ROPE_AND_CACHE ? m->x : m->y;
}

static bool make_output(struct table *out, struct check *k, const struct mount *m,
                        enum case_op op) {
    const struct tensor *y = output_of(m, op);
    return make_table(out, k, m->batch.n_rows, y ? y->width : m->c.matrix.n_rows);
}

/* The output starts as `before`, or else as NaNs, so that a value that was left out shows. */
static bool call(struct table out, struct mount *m, enum case_op op, struct choices choices,
                 const float *before, struct pawl_error *err) {
    struct tensor *y = output_of(m, op);
    for (size_t i = 0; i < table_size(out); i++) out.values[i] = before ? before[i] : NAN;
    if (y && y != m->x && !mount_write(m, y, out.values, err)) return false;
    m->batch.logits = y ? NULL : out.values;
    const bool ok = mount_run(&(struct mount_calls){m, op, choices, .n_calls = 1}, err);
    m->batch.logits = NULL;
    return ok && (!y || mount_read(m, out.values, y, err));
}

/* ---- Against the reference ---- */

static bool check_finite(struct check *k, enum case_op op, struct table got, int n_columns) {
    for (int r = 0; r < got.n_rows; r++)
        for (int i = 0; i < n_columns; i++)
            if (!isfinite(table_row(got, r)[i]))
                return WRONG(k, "%s gives %g at row %d, column %d", case_op_name(op),
                             table_row(got, r)[i], r, i);
    return true;
}

static bool check_tokens(struct check *k, struct table logits) {
    for (int r = 0; r < logits.n_rows; r++) {
        const float *row = table_row(logits, r);
        int best = 0;
        for (int i = 1; i < logits.width; i++)
            if (row[i] > row[best]) best = i;
        const int token = k->device->batch.results[r].token;
        if (token != best)
            return WRONG(k, "sample picks token %d in row %d, whose largest logit is token %d's",
                         token, r, best);
    }
    return true;
}

/* What the device was given, and what it made of it. */
struct device_call {
    struct table x, before, got;
    int n_columns; /* that count: a device need not leave rotated keys anywhere but in the cache */
};

static bool call_device(struct device_call *d, struct check *k, enum case_op op) {
    struct mount *m = k->device;
    if (m->x && !read_table(&d->x, k, m->x)) return false;
    if (case_adds(&m->c) && !read_table(&d->before, k, m->y)) return false;
    if (!make_output(&d->got, k, m, op) ||
        !call(d->got, m, op, (struct choices){0}, d->before.values, k->err))
        return false;
    const struct attention *a = &m->c.attention;
    d->n_columns =
        d->got.width - (op == CASE_ROPE_AND_CACHE ? 2 * a->n_kv_heads * a->head_size : 0);
    return check_finite(k, op, d->got, d->n_columns) &&
           (op != CASE_SAMPLE || check_tokens(k, d->got));
}

/* The reference takes the inputs as the device rounded them. */
static bool check_call(struct check *k, enum case_op op) {
    struct mount *m = k->device, *ref = &k->reference;
    struct device_call d = {0};
    if (!call_device(&d, k, op)) return false;

    int picked[MOST_ROWS] = {0};
    const int *rows = most_rows(m, op) ? picked : NULL, *columns = k->outputs.rows;
    if (rows) mount_keep_rows(ref, picked, pick(picked, m->batch.n_rows, most_rows(m, op)));
    const int n_rows = ref->batch.n_rows;
    struct table x, before = {0}, got, wanted;
    if (m->x && !(gather(&x, k, d.x, rows, n_rows, NULL, d.x.width) &&
                  mount_write(ref, ref->x, x.values, k->err)))
        return false;
    if (op == CASE_EXPERTS && !mount_write(ref, ref->other, k->scores.values, k->err)) return false;
    if (!make_output(&wanted, k, ref, op) ||
        !gather(&got, k, d.got, rows, n_rows, columns, wanted.width) ||
        (d.before.values && !gather(&before, k, d.before, rows, n_rows, columns, wanted.width)) ||
        !call(wanted, ref, op, (struct choices){0}, before.values, k->err))
        return false;

    const struct mount_copy *w = m->copies;
    struct probe_finding f = {
        .tolerance = w->down
                         ? probe_experts_tolerance(m->be, m->y, w->matrix, w->down)
                         : probe_tolerance(m->be, case_op_name(op), output_of(m, op), w->matrix)};
    for (int r = 0; r < n_rows; r++)
        probe_compare_row(&f, rows ? rows[r] : r, table_row(got, r), table_row(wanted, r),
                          before.values ? table_row(before, r) : NULL,
                          min_int(wanted.width, d.n_columns));
    return probe_passed(&f) ||
           WRONG(k,
                 "%s gives %g at row %d, column %d, and the reference %g: off by %.2g of the row's "
                 "largest value, where rounding explains %.2g",
                 case_op_name(op), f.got, f.row, columns ? columns[f.column] : f.column, f.wanted,
                 f.error, f.tolerance);
}

/* The reference holds only the experts that its few rows choose. */
static bool pick_experts(struct check *k) {
    const struct mount *m = k->device;
    const struct experts e = {.routing = m->routing};
    struct table all;
    if (!read_table(&all, k, m->other) ||
        !ARENA_TAKE(&k->memory, k->outputs.experts, all.width, k->err))
        return false;
    int rows[MOST_ROUTED_ROWS];
    const int n_rows = pick(rows, all.n_rows, MOST_ROUTED_ROWS);
    bool is_chosen[BACKEND_MAX_EXPERTS] = {0};
    for (int r = 0; r < n_rows; r++) {
        struct pick picks[BACKEND_MAX_USED];
        host_route(picks, table_row(all, rows[r]), &e);
        for (int i = 0; i < e.routing->n_used; i++) is_chosen[picks[i].expert] = true;
    }
    for (int i = 0; i < all.width; i++)
        if (is_chosen[i]) k->outputs.experts[k->outputs.n_experts++] = i;
    return gather(&k->scores, k, all, rows, n_rows, k->outputs.experts, k->outputs.n_experts);
}

static bool open_reference(struct check *k, const struct kernel_case *c) {
    const struct backend_options options = {.device = "reference",
                                            .max_rows = max_int(case_rows(c), MOUNT_FILL_ROWS),
                                            .kv_type = k->device->be->options.kv_type};
    if (case_multiplies(c) && !pick_outputs(k)) return false;
    if (c->op == CASE_EXPERTS && !pick_experts(k)) return false;
    const bool is_cut = k->outputs.rows || k->outputs.experts;
    struct backend *be = backend_create(&options, k->err);
    return be && mount_open(&k->reference, be, c, 0, is_cut ? &k->outputs : NULL, k->err);
}

static bool check_what_is_left(struct check *k) {
    struct mount *m = k->device;
    if (m->c.op == CASE_ROPE_AND_CACHE) return check_call(k, CASE_ATTENTION);
    if (!case_has_state(&m->c)) return true;
    const int position = m->position + m->c.batch.n_rows;
    return mount_set_batch(m, mount_short_batch(m), position, k->err) &&
           mount_set_batch(&k->reference, mount_short_batch(m), position, k->err) &&
           check_call(k, m->c.op);
}

bool check_against_reference(struct mount *m, bool *wrong, struct pawl_error *err) {
    struct check k = {.device = m, .wrong = wrong, .err = err};
    bool ok = open_reference(&k, &m->c) && check_call(&k, m->c.op);
    if (ok && !check_what_is_left(&k))
        ok = error_context(err, "in a further call that reads the pool");
    mount_close(&k.reference);
    arena_free(&k.memory);
    return ok;
}

/* ---- Against each other ---- */

static bool check_bits(struct check *k, const char *name, struct table got, struct table wanted) {
    for (size_t i = 0; i < table_size(got); i++)
        if (float_bits(got.values[i]) != float_bits(wanted.values[i]))
            return WRONG(k, "variant %s gives %.9g at row %zu, column %zu, and the default %.9g",
                         name, got.values[i], i / (size_t)got.width, i % (size_t)got.width,
                         wanted.values[i]);
    return true;
}

bool check_variants(struct mount *m, const struct check_variant *variants, int n_variants,
                    bool *wrong, struct pawl_error *err) {
    if (n_variants == 0) return true;
    struct check k = {.device = m, .wrong = wrong, .err = err};
    struct device_call d = {0};
    struct table got;
    bool ok = call_device(&d, &k, m->c.op) && make_output(&got, &k, m, m->c.op);
    for (int i = 0; i < n_variants && ok; i++)
        ok = call(got, m, m->c.op, variants[i].choices, d.before.values, err) &&
             check_bits(&k, variants[i].name, got, d.got);
    arena_free(&k.memory);
    return ok;
}
