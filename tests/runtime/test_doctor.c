/* The doctor, on a reference back end into which one fault has been put. */
#include "base/util.h"
#include "runtime/doctor/doctor.h"
#include "tests/support/reply.h"
#include "tests/support/rig.h"

#include <math.h>

enum { N_PROMPT = 5, COLUMN = 3 };

/* One call of `op` is spoilt, after n_sound others. With `scaling`, only such weights count. */
static struct fault {
    const char *op;
    int n_sound;
    float share; /* of the row's largest value, added to one value of the last row */
    enum layout_scaling scaling;
} fault;

static const struct backend_ops *sound;

static bool is_due(const char *op) { return strcmp(op, fault.op) == 0 && fault.n_sound-- == 0; }

static void spoil(struct backend *be, const char *op, struct tensor *y) {
    if (!is_due(op)) return;
    float *row = (float *)y->data + (be->batch->n_rows - 1) * y->width, largest = 0;
    for (int i = 0; i < y->width; i++) largest = fmaxf(largest, fabsf(row[i]));
    row[COLUMN] += fault.share * largest;
}

static void rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct vector *gain, float eps) {
    sound->rmsnorm(be, y, x, gain, eps);
    spoil(be, "rmsnorm", y);
}

static void matmul_add(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct matrix *w) {
    sound->matmul_add(be, y, x, w);
    if (!fault.scaling || w->segments[0].layout.scaling == fault.scaling)
        spoil(be, "matmul_add", y);
}

static void attention(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct attention *a) {
    sound->attention(be, y, qkv, a);
    spoil(be, "attention", y);
}

static void delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct tensor *gates, const struct delta_net *d) {
    sound->delta_net(be, y, qkv, gates, d);
    spoil(be, "delta_net", y);
}

static void sample(struct backend *be, const struct tensor *x, const struct matrix *head) {
    sound->sample(be, x, head);
    if (is_due("sample")) be->batch->results[0].token ^= 1;
}

static struct backend *make_faulty(struct backend *be) {
    static struct backend_ops ops;
    sound = be->ops;
    ops = *sound;
    ops.rmsnorm = rmsnorm, ops.matmul_add = matmul_add, ops.attention = attention;
    ops.delta_net = delta_net, ops.sample = sample;
    be->ops = &ops;
    return be;
}

/* Three recurrent layers, then one of attention. */
static struct doctor_result check_model(struct fault f) {
    const struct pawl_options options = {
        .size = sizeof options, .model = TINY("qwen3_5"), .device = "reference"};
    struct doctor_pair pair = {0};
    struct doctor_result result;
    struct pawl_error err;
    cr_assert(doctor_open_pair(&pair, &options, N_PROMPT, &err), "%s", err.message);
    make_faulty(pair.device.backend);
    fault = f;
    cr_assert(doctor_check_model(&result, &pair, &err), "%s", err.message);
    doctor_close_pair(&pair);
    return result;
}

Test(doctor, a_departure_is_blamed_on_its_own_op_and_on_no_later_one) {
    static const struct {
        struct fault fault;
        const char *block;
        int layer, n_rows;
    } cases[] = {
        {{"rmsnorm", 8, .share = 0.02f}, "head", -1, N_PROMPT},
        {{"rmsnorm", 9, .share = NAN}, "delta_net", 0, 1},
        {{"matmul_add", 3, .share = 0.01f}, "feed-forward", 1, N_PROMPT},
        {{"delta_net", 5, .share = 0.02f}, "delta_net", 2, 1},
        {{"attention", 0, .share = 0.05f}, "attention", 3, N_PROMPT},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct doctor_result r = check_model(cases[i].fault);

        const struct doctor_call *c = &r.first_failed;
        cr_assert_gt(r.n_failed, 0, "case %zu", i);
        cr_expect(r.n_failed == 1 || isnan(cases[i].fault.share), "case %zu", i);
        cr_expect_str_eq(c->finding.op, cases[i].fault.op);
        cr_expect_str_eq(c->block, cases[i].block);
        cr_expect(c->layer == cases[i].layer && c->n_rows == cases[i].n_rows, "case %zu", i);
        cr_expect(c->finding.row == c->n_rows - 1 && c->finding.column == COLUMN, "case %zu", i);
    }
}

Test(doctor, a_wrong_token_from_the_right_logits_is_a_departure) {
    const struct doctor_result r = check_model((struct fault){.op = "sample"});

    cr_assert_eq(r.n_failed, 1);
    cr_expect_str_eq(r.first_failed.finding.op, "sample");
    cr_expect_eq(r.first_failed.finding.column, PROBE_TOKEN);
}

Test(doctor, an_error_the_size_of_f16_rounding_is_measured_and_passes) {
    const struct doctor_result r = check_model((struct fault){"attention", .share = 0x1p-11f});

    cr_expect_eq(r.n_failed, 0);
    cr_assert_eq(r.n_ops, 11);
    for (const struct doctor_call *c = r.worst; c < r.worst + r.n_ops; c++)
        cr_expect_float_eq(c->finding.error, strcmp(c->finding.op, "attention") ? 0 : 0x1p-11, 1e-5,
                           "%s", c->finding.op);
}

static struct backend *create_faulty(const struct backend_options *options,
                                     struct pawl_error *err) {
    struct backend *be = backend_create(options, err);
    return be ? make_faulty(be) : NULL;
}

Test(doctor, the_kernel_checks_name_the_weights_that_a_fault_needs) {
    struct doctor_result r;
    struct pawl_error err;
    fault = (struct fault){"matmul_add", .share = 0.1f, .scaling = SCALING_NESTED};

    cr_assert(doctor_check_kernels(&r, create_faulty, &(struct pawl_options){.device = "reference"},
                                   &err),
              "%s", err.message);

    cr_assert_eq(r.n_failed, 1);
    cr_expect_str_eq(r.first_failed.finding.op, "matmul_add");
    cr_expect_str_eq(r.first_failed.weights, "Q4_K");
}
