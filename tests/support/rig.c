#include "tests/support/rig.h"

#include "base/half.h"
#include "base/util.h"
#include "loader/excerpt.h"

#include <math.h>

const struct layout rig_layouts[] = {
    {VALUES_F32, SCALING_NONE},     {VALUES_F16, SCALING_NONE},     {VALUES_BF16, SCALING_NONE},
    {VALUES_INT4, SCALING_CENTRED}, {VALUES_INT4, SCALING_OFFSET},  {VALUES_INT4, SCALING_NESTED},
    {VALUES_INT5, SCALING_CENTRED}, {VALUES_INT5, SCALING_OFFSET},  {VALUES_INT5, SCALING_NESTED},
    {VALUES_INT6, SCALING_NESTED},  {VALUES_INT8, SCALING_CENTRED}, {VALUES_FP8, SCALING_F32},
    {VALUES_INT2, SCALING_NESTED},  {VALUES_FP4, SCALING_NESTED},   {VALUES_FP4, SCALING_FP8},
    {VALUES_IQ4, SCALING_CENTRED},  {VALUES_IQ4, SCALING_NESTED},   {VALUES_ODD4, SCALING_NESTED},
};

const char *rig_require(const char *device) {
    struct pawl_error err;
    struct backend *be = backend_create(&(struct backend_options){.device = device}, &err);
    if (!be) cr_skip_test("%s", err.message);
    /* While one back end lives, the driver does not make a new context for each later one. */
    static struct backend *kept;
    if (is_cuda(device) && !kept)
        kept = be;
    else
        backend_destroy(be);
    return device;
}

struct rig rig_open_with(struct backend_options options) {
    struct pawl_error err;
    struct rig rig = {.be = backend_create(&options, &err)};
    cr_assert(rig.be, "%s", err.message);
    return rig;
}

struct rig rig_open(const char *device, int n_threads, int max_rows) {
    return rig_open_with(
        (struct backend_options){.device = device, .n_threads = n_threads, .max_rows = max_rows});
}

void rig_close(struct rig *rig) {
    backend_destroy(rig->be);
    arena_free(&rig->memory);
}

float rig_uniform(uint64_t seed, size_t index) {
    return (float)(random_at(mix64(seed), index) >> 40) * 0x1p-23f - 1;
}

void *rig_array(struct rig *rig, size_t n_items, size_t item_bytes) {
    struct pawl_error err;
    void *items = arena_array(&rig->memory, n_items, item_bytes, &err);
    if (!items) abort();
    return items;
}

float *rig_floats(struct rig *rig, size_t n, uint64_t seed, float scale) {
    float *x = rig_array(rig, n, sizeof *x);
    for (size_t i = 0; i < n; i++) x[i] = scale * rig_uniform(seed, i);
    return x;
}

struct tensor *rig_tensor(struct rig *rig, int width, enum tensor_use use) {
    struct pawl_error err;
    struct tensor *t = backend_tensor(rig->be, width, use, &err);
    if (!t) abort();
    return t;
}

struct vector *rig_vector(struct rig *rig, int n, uint64_t seed, float centre, float scale) {
    struct pawl_error err;
    struct vector *v = backend_vector(rig->be, n, &err);
    if (!v) abort();
    for (int i = 0; i < n; i++) v->values[i] = centre + scale * rig_uniform(seed, (size_t)i);
    return v;
}

struct random_source {
    struct weight_source source;
    uint64_t seed;
};

/* Any E4M3 but NaN. */
static uint8_t random_fp8(uint64_t key, size_t index) {
    const uint64_t bits = random_at(key, index);
    return (uint8_t)((bits & 0x80) | (bits >> 8) % 0x7f);
}

/* The q of the largest size. */
static unsigned extreme_q(struct layout l) {
    return l.values == VALUES_FP4 ? 7 : l.values == VALUES_IQ4 ? 0 : (1U << layout_bits(l)) - 1;
}

static void put_random_scales(const struct weight_row *out, struct layout l, size_t n_cols,
                              uint64_t key) {
    const float largest = layout_is_coded(l)     ? fabsf((float)layout_table(l)[extreme_q(l)])
                          : layout_is_integer(l) ? (float)extreme_q(l)
                                                 : 1;
    const bool small_factors = l.values == VALUES_INT2;
    const float unit = l.scaling != SCALING_NESTED ? 1 : small_factors ? 1.0f / 16 : 1.0f / 128;
    for (size_t g = 0; g < n_cols / 16; g++) {
        out->scale[g] = f16_from_float(rig_uniform(key + 1, g) * unit / largest);
        out->offset[g] = f16_from_float(rig_uniform(key + 2, g) * unit / 2);
        out->scale_factor[g] = (int8_t)floorf(128 * rig_uniform(key + 3, g));
        out->offset_factor[g] = (int8_t)floorf(128 * rig_uniform(key + 4, g));
        if (small_factors) out->scale_factor[g] &= 15, out->offset_factor[g] &= 15;
        if (l.scaling == SCALING_FP8) out->scale_factor[g] = (int8_t)random_fp8(key + 3, g);
        out->f32_scale[g / 8] = rig_uniform(key + 5, g / 8) / largest / float_from_fp8(0x7e);
    }
}

static void read_random_row(const struct weight_source *source, int row,
                            const struct weight_row *out) {
    const uint64_t seed = ((const struct random_source *)source)->seed;
    const uint64_t key = random_at(seed, (uint64_t)row);
    const struct layout l = source->layout;
    uint8_t *bytes = out->values;
    for (size_t i = 0; i < (size_t)source->n_cols; i++) {
        const float x = rig_uniform(key, i);
        if (l.values == VALUES_F32) ((float *)out->values)[i] = x;
        if (l.values == VALUES_F16) ((uint16_t *)out->values)[i] = f16_from_float(x);
        if (l.values == VALUES_BF16) ((uint16_t *)out->values)[i] = bf16_from_float(x);
        if (l.values == VALUES_FP8) bytes[i] = seed ? random_fp8(key, i) : 0x7e;
        if (layout_is_integer(l))
            bytes[i] =
                (uint8_t)(seed ? random_at(key, i) & ((1U << layout_bits(l)) - 1) : extreme_q(l));
    }
    put_random_scales(out, l, (size_t)source->n_cols, key);
}

const struct weight_source *rig_source(struct rig *rig, struct layout layout, int n_rows,
                                       int n_cols, uint64_t seed) {
    struct random_source *s = rig_array(rig, 1, sizeof *s);
    *s = (struct random_source){{layout, n_rows, n_cols, read_random_row, .done = NULL}, seed};
    return &s->source;
}

const struct weight_source *rig_rows(struct rig *rig, const struct weight_source *whole,
                                     struct stretch rows) {
    struct stretch *kept = rig_array(rig, 1, sizeof *kept);
    struct excerpt *e = rig_array(rig, 1, sizeof *e);
    *kept = rows;
    *e = excerpt_rows(whole, kept, 1);
    return &e->source;
}

struct rounded_source {
    struct weight_source source;
    const struct weight_source *exact;
};

static float to_f16(double x) { return float_from_f16(f16_from_float((float)x)); }

/* A weight whose group's scale is not an F16 as it is stored, with that scale rounded to one. */
static double with_rounded_scale(const struct weight_row *row, struct layout l, int column) {
    const int g = column / layout_group(l), nest = column / LAYOUT_NEST;
    const uint8_t q = ((const uint8_t *)row->values)[column];
    if (l.values == VALUES_FP8)
        return to_f16(256 * row->f32_scale[g]) * (double)float_from_fp8(q) / 256;
    const bool centred = layout_is_centred(l);
    const double integer = layout_is_coded(l) ? layout_table(l)[q] : q - (centred ? 32 : 0);
    if (l.scaling == SCALING_FP8)
        return to_f16(row->f32_scale[0] * float_from_fp8((uint8_t)row->scale_factor[g])) * integer;
    const double scale = float_from_f16(row->scale[nest]) * (double)row->scale_factor[g];
    const double offset = float_from_f16(row->offset[nest]) * (double)row->offset_factor[g];
    return to_f16(scale) * integer + (centred ? 0 : to_f16(offset));
}

static void read_rounded_row(const struct weight_source *source, int row,
                             const struct weight_row *out) {
    const struct weight_source *exact = ((const struct rounded_source *)source)->exact;
    const struct layout l = exact->layout;
    exact->read(exact, row, out);
    if (l.scaling == SCALING_NESTED || l.scaling == SCALING_FP8 || l.scaling == SCALING_F32)
        for (int i = 0; i < source->n_cols; i++)
            out->work[i] = to_f16(with_rounded_scale(out, l, i));
    else
        weight_row_to_floats(out->work, out, l, source->n_cols);
    for (int i = 0; i < source->n_cols; i++) ((float *)out->values)[i] = to_f16(out->work[i]);
}

const struct weight_source *rig_rounded(struct rig *rig, const struct weight_source *exact) {
    struct rounded_source *s = rig_array(rig, 1, sizeof *s);
    *s = (struct rounded_source){
        {{VALUES_F32, SCALING_NONE}, exact->n_rows, exact->n_cols, read_rounded_row, .done = NULL},
        exact};
    return &s->source;
}

struct matrix *rig_matrix(struct rig *rig, const struct weight_source *const sources[], int n) {
    struct pawl_error err;
    struct matrix *m = backend_matrix(rig->be, sources, n, &err);
    if (!m) abort();
    return m;
}

struct matrix *rig_share(struct rig *rig, const struct weight_source *whole, struct stretch rows) {
    const struct weight_source *own = rig_rows(rig, whole, rows);
    struct matrix *m = rig_matrix(rig, &own, 1);
    m->segments->first_row = m->segments->n_before = rows.first;
    m->n_rows = m->segments->n_whole_rows = whole->n_rows;
    return m;
}

static void write_nans(struct backend *be, const void *nans) {
    for (struct tensor *t = be->tensors; t; t = t->next)
        if (t->use == TENSOR_PLAIN) op_write(be, t, nans);
}

void rig_load(struct rig *rig, struct pool_shape pool) {
    struct pawl_error err;
    struct backend *be = rig->be;
    cr_assert(backend_load(be, pool, &err), "%s", err.message);
    const size_t pool_bytes = (size_t)pool.n_blocks * pool.block_bytes;
    size_t n_bytes = max_size(pool_bytes, 1);
    for (const struct tensor *t = be->tensors; t; t = t->next)
        n_bytes =
            max_size(n_bytes, (size_t)be->options.max_rows * (size_t)t->width * sizeof(float));
    void *nans = malloc(n_bytes);
    if (!nans) abort();
    memset(nans, 0xff, n_bytes);
    if (pool_bytes) be->ops->write_pool(be, 0, nans, pool_bytes);
    if (!be->options.replay)
        rig_run(rig, &(struct batch){.n_rows = be->options.max_rows}, write_nans, nans);
    free(nans);
}

void rig_run(struct rig *rig, const struct batch *batch, forward_fn *forward, const void *arg) {
    struct pawl_error err;
    backend_submit(rig->be, batch, forward, arg);
    if (!backend_wait(rig->be, &err)) cr_assert_fail("%s", err.message);
}

void expect_near(const float *got, const float *wanted, size_t n, double tolerance, double share,
                 const char *what) {
    size_t i = 0;
    while (i < n && fabs((double)got[i] - wanted[i]) <= tolerance + share * fabsf(wanted[i])) i++;
    cr_expect(i == n, "%s: value %zu of %zu is %.9g, not %.9g within %g", what, i, n, got[i],
              wanted[i], tolerance);
}

void expect_close(const float *got, const float *wanted, size_t n, double tolerance,
                  const char *what) {
    expect_near(got, wanted, n, tolerance, 0, what);
}

void expect_same_bits(const float *got, const float *wanted, size_t n, const char *what) {
    size_t i = 0;
    while (i < n && float_bits(got[i]) == float_bits(wanted[i]) && !isnan(got[i])) i++;
    cr_expect(i == n, "%s: value %zu of %zu is %a, not %a", what, i, n, got[i], wanted[i]);
}
