/* The test stand, with a device whose ops can be made to go wrong. */
#include "bench/kernels/stand.h"
#include "kernels/cpu/cpu.h"
#include "runtime/setup.h"
#include "tests/support/rig.h"

#include <criterion/criterion.h>
#include <math.h>

enum { MOST_ROWS = 40, MOST_WIDTH = 2048, MOST_NOTED = 256 };

enum fault {
    NO_FAULT,
    LAST_VALUE, /* of the last row is off */
    SKIPS,      /* the op does nothing */
    LOSES_POOL, /* the output is right, but what a step of the case's size leaves behind is not */
    NEXT_TOKEN,
    ONE_BIT, /* in the middle of the output, with the second variant only */
};

static struct {
    struct backend_ops real, ops;
    enum case_op op;
    enum fault fault;
    int n_rows; /* of the case */
    struct {
        const struct matrix *matrix;
        int variant;
    } noted[MOST_NOTED];
    int n_noted;
} faulty;

static bool has_fault(enum case_op op, enum fault fault) {
    return faulty.op == op && faulty.fault == fault;
}

static void spoil(struct backend *be, enum case_op op, struct tensor *y, int column) {
    static float values[MOST_ROWS * MOST_WIDTH];
    if (has_fault(op, LAST_VALUE)) {
        op_read(be, values, y);
        values[(be->batch->n_rows - 1) * y->width + (column < 0 ? y->width - 1 : column)] += 1;
        op_write(be, y, values);
    }
    if (!has_fault(op, LOSES_POOL) || be->batch->n_rows != faulty.n_rows) return;
    static const char zeros[64];
    for (size_t at = 0; at < be->pool.block_bytes * (size_t)be->pool.n_blocks; at += sizeof zeros)
        be->ops->write_pool(be, at, zeros, sizeof zeros);
}

#define CALL(op, name, y, column, ...)                                                             \
    if (!has_fault(op, SKIPS)) faulty.real.name(be, y, __VA_ARGS__);                               \
    spoil(be, op, y, column)

static void embed(struct backend *be, struct tensor *y, const struct matrix *table) {
    CALL(CASE_EMBED, embed, y, -1, table);
}

static void rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct vector *gain, float eps) {
    CALL(CASE_RMSNORM, rmsnorm, y, -1, x, gain, eps);
}

static void join(struct backend *be, struct tensor *y, const struct tensor *embedded,
                 const struct tensor *hidden, const struct join *j) {
    CALL(CASE_JOIN, join, y, -1, embedded, hidden, j);
}

/* The two made-up variants are both the back end's default. */
static void matmul(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *chosen, const struct vector *bias) {
    static float values[MOST_ROWS * MOST_WIDTH];
    const int variant = chosen_variant(&chosen->choices, be->batch->n_rows);
    if (faulty.n_noted < MOST_NOTED) {
        faulty.noted[faulty.n_noted].matrix = chosen;
        faulty.noted[faulty.n_noted++].variant = variant;
    }
    struct matrix w = *chosen;
    w.choices = (struct choices){0};
    CALL(CASE_MATMUL, matmul, y, -1, x, &w, bias);
    if (!has_fault(CASE_MATMUL, ONE_BIT) || variant != 1) return;
    op_read(be, values, y);
    values[17 * y->width + 333] = nextafterf(values[17 * y->width + 333], INFINITY);
    op_write(be, y, values);
}

static void matmul_add(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct matrix *w) {
    CALL(CASE_MATMUL_ADD, matmul_add, y, -1, x, w);
}

static void swiglu(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *gate_up) {
    CALL(CASE_SWIGLU, swiglu, y, -1, x, gate_up);
}

static void activate(struct backend *be, struct tensor *y, const struct tensor *x,
                     enum activation activation, float scale) {
    CALL(CASE_ACTIVATE, activate, y, -1, x, activation, scale);
}

static void experts(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct tensor *scores, const struct tensor *shared,
                    const struct experts *e) {
    CALL(CASE_EXPERTS, experts, y, -1, x, scores, shared, e);
}

static void rope_angles(struct backend *be, struct tensor *angles, const struct vector *frequency) {
    CALL(CASE_ROPE_ANGLES, rope_angles, angles, -1, frequency);
}

static void rope_and_cache(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                           const struct attention *a) {
    CALL(CASE_ROPE_AND_CACHE, rope_and_cache, qkv, 0, angles, a);
}

static void attention(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct attention *a) {
    CALL(CASE_ATTENTION, attention, y, -1, qkv, a);
}

static void conv(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct conv *c) {
    CALL(CASE_CONV, conv, y, -1, x, c);
}

static void delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct tensor *gates, const struct delta_net *d) {
    CALL(CASE_DELTA_NET, delta_net, y, -1, qkv, gates, d);
}

static void mamba(struct backend *be, struct tensor *y, const struct tensor *vbc,
                  const struct tensor *gates, const struct mamba *m) {
    CALL(CASE_MAMBA, mamba, y, -1, vbc, gates, m);
}

static void sample(struct backend *be, const struct tensor *x, const struct matrix *head) {
    const struct batch *b = be->batch;
    if (!has_fault(CASE_SAMPLE, SKIPS)) faulty.real.sample(be, x, head);
    if (has_fault(CASE_SAMPLE, LAST_VALUE)) b->logits[b->n_samples * head->n_rows - 1] -= 1;
    if (has_fault(CASE_SAMPLE, NEXT_TOKEN)) b->results[0].token++;
}

static bool suits_all(const struct backend *be, const struct matrix *w, int n_rows) {
    (void)be, (void)w, (void)n_rows;
    return true;
}

static bool suits_many(const struct backend *be, const struct matrix *w, int n_rows) {
    (void)be, (void)w;
    return n_rows > 4;
}

static const struct variant *matmul_variant(const struct backend *be, int index) {
    static const struct variant variants[] = {{"any", suits_all}, {"many", suits_many}};
    (void)be;
    return index < 2 ? &variants[index] : NULL;
}

static struct backend *create(const struct backend_options *options, struct pawl_error *err) {
    struct backend *be = backend_create(options, err);
    cr_assert(be, "%s", err->message);
    struct backend_ops *ops = &faulty.ops;
    *ops = faulty.real = *be->ops;
    ops->embed = embed, ops->rmsnorm = rmsnorm, ops->join = join, ops->matmul = matmul;
    ops->matmul_add = matmul_add, ops->swiglu = swiglu, ops->rope_angles = rope_angles;
    ops->rope_and_cache = rope_and_cache, ops->attention = attention, ops->conv = conv;
    ops->delta_net = delta_net, ops->sample = sample, ops->matmul_variant = matmul_variant;
    ops->activate = activate, ops->experts = experts, ops->mamba = mamba;
    be->ops = ops;
    return be;
}

/* ---- The stand, with the cases of two tiny hybrids ---- */

static const int ONLY_DEFAULT[] = {STAND_DEFAULT};
static const struct case_batch PREFILL = {2, 20, 50}, VERIFY = {2, 3, 50};

static struct case_list shapes;
static struct stand *stand;
static struct pawl_error err;

static void open_stand(const char *name, size_t rotate_bytes, doctor_create_fn *source) {
    struct pawl_options options;
    pawl_options_init(&options, sizeof options);
    options.device = name;
    options.quant = "q8_0";
    for (int i = 0; i < 2; i++) {
        options.model = i ? "tests/data/models/nemotron_h_moe" : "tests/data/models/trained";
        struct setup s = {0};
        cr_assert(setup_declare(&s, &options, &err) && cases_of_model(&shapes, &s, &err), "%s",
                  err.message);
        setup_close(&s);
    }
    const struct stand_options how = {
        {options.device, .n_threads = 1, .max_rows = MOST_ROWS}, rotate_bytes, source};
    stand = stand_create(&how, &err);
    cr_assert(stand, "%s", err.message);
}

static void set_up(void) {
    open_stand(cpu_is_supported() ? "cpu" : "reference", 400 << 10, create);
}

static void tear_down(void) {
    stand_destroy(stand);
    cases_free(&shapes);
}

TestSuite(stand, .init = set_up, .fini = tear_down);

static struct kernel_case mount(enum case_op op, struct case_batch batch) {
    const struct kernel_case *shape = shapes.items;
    while (shape < shapes.items + shapes.n_items && shape->op != op) shape++;
    cr_assert_lt(shape, shapes.items + shapes.n_items, "the model has no %s", case_op_name(op));
    const struct kernel_case c = case_on(shape, batch);
    faulty.op = op, faulty.fault = NO_FAULT, faulty.n_rows = case_rows(&c);
    cr_assert(stand_mount(stand, &c, &err), "%s", err.message);
    return c;
}

static void expect_caught(enum fault fault, const char *words) {
    faulty.fault = fault;
    cr_assert_not(stand_check(stand, ONLY_DEFAULT, 1, &err), "%s, fault %d",
                  case_op_name(faulty.op), fault);
    cr_expect(stand_found_fault(stand) && err.status == PAWL_FAILED, "%s", err.message);
    cr_expect_eq(strstr(err.message, case_op_name(faulty.op)), err.message, "%s", err.message);
    cr_expect(strstr(err.message, words), "%s", err.message);
}

Test(stand, one_wrong_value_is_caught_in_every_op) {
    for (enum case_op op = 0; op < CASE_N_OPS; op++) {
        mount(op, PREFILL);
        cr_assert(stand_check(stand, ONLY_DEFAULT, 1, &err), "%s", err.message);

        expect_caught(LAST_VALUE, op == CASE_SAMPLE ? "row 1, column 1023" : "row 39");
    }
}

Test(stand, an_op_that_does_nothing_is_caught_though_its_last_output_was_right) {
    for (enum case_op op = 0; op < CASE_N_OPS; op++) {
        mount(op, VERIFY);
        cr_assert(stand_check(stand, ONLY_DEFAULT, 1, &err), "%s", err.message);
        cr_assert(stand_call_once(stand, STAND_DEFAULT, &err));

        expect_caught(SKIPS, "at row");
    }
}

Test(stand, a_lost_page_or_state_is_caught_by_a_further_call) {
    const enum case_op ops[] = {CASE_ROPE_AND_CACHE, CASE_CONV, CASE_DELTA_NET, CASE_MAMBA};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        mount(ops[i], PREFILL);

        expect_caught(LOSES_POOL, "in a further call");
    }
}

Test(stand, a_wrong_token_is_caught) {
    mount(CASE_SAMPLE, VERIFY);

    expect_caught(NEXT_TOKEN, "picks token");
}

Test(stand, a_variant_that_differs_in_one_bit_is_caught_and_named) {
    int variants[STAND_MAX_VARIANTS];
    mount(CASE_MATMUL, PREFILL);
    cr_assert_eq(stand_variants(stand, variants), 3);
    cr_assert(stand_check(stand, variants, 3, &err), "%s", err.message);

    faulty.fault = ONE_BIT;

    cr_expect(stand_check(stand, variants, 2, &err), "the other variant is sound");
    cr_assert_not(stand_check(stand, variants, 3, &err));
    cr_expect(strstr(err.message, "variant many") && strstr(err.message, "row 17, column 333"),
              "%s", err.message);
}

Test(stand, only_variants_that_suit_the_rows_are_listed) {
    int variants[STAND_MAX_VARIANTS];
    mount(CASE_MATMUL, (struct case_batch){4, 1, 0});
    cr_expect_eq(stand_variants(stand, variants), 2);
    cr_expect_str_eq(stand_variant_name(stand, variants[1]), "any");

    mount(CASE_RMSNORM, PREFILL);
    cr_expect_eq(stand_variants(stand, variants), 1);
}

Test(stand, variants_take_turns_and_no_call_finds_its_weights_in_the_cache) {
    enum { N_SAMPLES = 4 };
    int variants[STAND_MAX_VARIANTS];
    struct timing timings[3];
    const struct kernel_case c = mount(CASE_MATMUL, VERIFY);
    cr_assert_eq(stand_variants(stand, variants), 3);

    cr_assert(stand_time(timings, stand, variants, 3, &(struct stand_plan){N_SAMPLES, 0}, &err));

    cr_assert_eq(faulty.n_noted, 3 * (1 + N_SAMPLES), "one call to warm up, and one for a sample");
    for (int first = 0; first < faulty.n_noted; first += 3) {
        unsigned seen = 0;
        for (int i = first; i < first + 3; i++) seen |= 1U << (faulty.noted[i].variant + 1);
        cr_expect_eq(seen, 7, "each round has all three");
    }
    for (int i = 0; i < faulty.n_noted; i++)
        for (int j = i + 1; j < faulty.n_noted; j++)
            if (faulty.noted[i].matrix == faulty.noted[j].matrix)
                cr_expect_geq((size_t)(j - i) * matrix_bytes(&c.matrix), stand_rotate_bytes(stand));
    cr_expect(timings[2].n_samples == N_SAMPLES && timings[2].us[N_SAMPLES - 1] > 0);
}

/* On a GPU this is the path through graphs and events. */
TEST_ON_KERNELS(real_stand, every_op_is_timed_and_is_still_right_afterwards) {
    int variants[STAND_MAX_VARIANTS];
    static struct timing timings[STAND_MAX_VARIANTS];
    open_stand(device, 40 << 10, NULL);
    for (enum case_op op = 0; op < CASE_N_OPS; op++) {
        mount(op, (struct case_batch){1, 2, 5});
        const int n = min_int(stand_variants(stand, variants), 2);

        cr_assert(stand_time(timings, stand, variants, n, &(struct stand_plan){2, 0}, &err), "%s",
                  err.message);

        cr_expect(timings[n - 1].us[1] > 0.01, "%s took no time", case_op_name(op));
        cr_expect(stand_check(stand, variants, n, &err), "%s", err.message);
    }
    tear_down();
}
