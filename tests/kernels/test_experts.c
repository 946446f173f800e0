/* The mixture of experts: its choice, its grouped matmuls and its sums. */
#include "base/util.h"
#include "tests/support/rig.h"

#include <math.h>

enum { MAX_ROWS = 150 };

struct shape {
    int n_experts, n_used, width, expert_width;
    bool ungated, sigmoid, unnormalised, has_shared, into_input;
    struct stretch held;
};

static const struct shape shapes[] = {
    {1, 1, 32, .expert_width = 32},
    {5, 2, 96, 160, .has_shared = true},
    {37, 6, 160, 32, .ungated = true, .sigmoid = true},
    {4, 4, 64, 96, .ungated = true, .sigmoid = true, .unnormalised = true, .into_input = true},
    {70, BACKEND_MAX_USED, 32, 32, .unnormalised = true},
};

static const struct layout F16 = {VALUES_F16, SCALING_NONE}, INT8 = {VALUES_INT8, SCALING_CENTRED};

struct bench {
    struct rig rig;
    struct experts e;
    struct tensor *x, *y, *scores, *shared;
    float *xs, *ys, *score_values, *shareds, *output; /* [MAX_ROWS, width] */
    int first_row;
};

static void forward(struct backend *be, const void *arg) {
    const struct bench *b = arg;
    const int at = b->first_row * b->x->width;
    op_write(be, b->x, b->xs + at);
    op_write(be, b->scores, b->score_values + b->first_row * b->scores->width);
    if (b->y != b->x) op_write(be, b->y, b->ys + at);
    if (b->shared) op_write(be, b->shared, b->shareds + at);
    op_experts(be, b->y, b->x, b->scores, b->shared, &b->e);
    op_read(be, b->output + at, b->y);
}

static struct matrix *stack(struct bench *b, const struct layout *layouts, int n_segments,
                            int n_rows, int n_cols, uint64_t seed) {
    const struct routing *r = b->e.routing;
    const struct weight_source *sources[2];
    for (int i = 0; i < n_segments; i++)
        sources[i] = rig_rows(
            &b->rig,
            rig_source(&b->rig, layouts[i], r->n_experts * n_rows, n_cols, seed + (uint64_t)i),
            (struct stretch){r->held.first * n_rows, r->held.n * n_rows});
    struct matrix *w = rig_matrix(&b->rig, sources, n_segments);
    w->n_experts = r->held.n, w->n_used = r->n_used;
    return w;
}

/* The layouts are those of gate, up and down. */
static void bench_open(struct bench *b, const char *device, const struct shape *s,
                       const struct layout layouts[3], int n_threads) {
    *b = (struct bench){.rig = rig_open(device, n_threads, MAX_ROWS)};
    struct rig *rig = &b->rig;
    struct pawl_error err;
    const struct routing routing = {s->n_experts, s->n_used, s->width,
                                    .expert_width = s->expert_width, .held = s->held};
    b->e = (struct experts){.routing = backend_routing(rig->be, routing, &err),
                            .sigmoid = s->sigmoid,
                            .bias = s->sigmoid ? rig_vector(rig, s->n_experts, 1, 0, 0.3f) : NULL,
                            .normalised = !s->unnormalised,
                            .scale = s->sigmoid ? 2.5f : 1};
    cr_assert(b->e.routing, "%s", err.message);
    b->e.up = stack(b, layouts, s->ungated ? 1 : 2, s->expert_width, s->width, 2);
    b->e.down = stack(b, layouts + 2, 1, s->width, s->expert_width, 4);
    b->x = rig_tensor(rig, s->width, TENSOR_MATMUL_INPUT);
    b->y = s->into_input ? b->x : rig_tensor(rig, s->width, TENSOR_PLAIN);
    b->scores = rig_tensor(rig, s->n_experts + s->has_shared, TENSOR_PLAIN);
    if (s->has_shared) b->shared = rig_tensor(rig, s->width, TENSOR_PLAIN);

    const size_t n = (size_t)MAX_ROWS * (size_t)s->width;
    b->xs = rig_floats(rig, n, 5, 2 / sqrtf((float)s->width));
    b->ys = rig_floats(rig, n, 6, 0.5f);
    b->shareds = rig_floats(rig, n, 7, 1);
    b->score_values = rig_floats(rig, (size_t)MAX_ROWS * (size_t)b->scores->width, 8, 2);
    b->output = rig_array(rig, n, sizeof(float));
    rig_load(rig, (struct pool_shape){64, 1, .page_tokens = 32});
}

static void run(struct bench *b, int n_rows, int chunk) {
    for (b->first_row = 0; b->first_row < n_rows; b->first_row += chunk) {
        const struct batch batch = {.n_rows = min_int(chunk, n_rows - b->first_row)};
        rig_run(&b->rig, &batch, forward, b);
    }
}

/* Within `share` of each row's largest value, since inputs are rounded on the way, twice. */
static void expect_like_reference(struct bench *got, struct bench *wanted, int n_rows,
                                  double share) {
    const int n = got->x->width;
    run(got, n_rows, n_rows);
    run(wanted, n_rows, n_rows);
    for (int row = 0; row < n_rows; row++) {
        float largest = 0;
        for (int i = 0; i < n; i++) largest = fmaxf(largest, fabsf(wanted->output[row * n + i]));
        expect_close(got->output + row * n, wanted->output + row * n, (size_t)n, share * largest,
                     layout_name(got->e.down->segments[0].layout));
    }
}

static void close_both(struct bench *a, struct bench *b) {
    rig_close(&a->rig);
    rig_close(&b->rig);
}

static double float_share(const char *device) { return is_cuda(device) ? 4e-3 : 1e-5; }

TEST_ON_KERNELS(experts, match_the_reference_in_each_way_of_routing) {
    for (const struct shape *s = shapes; s < shapes + COUNT_OF(shapes); s++) {
        const struct layout layouts[] = {F16, F16, F16};
        struct bench got, wanted;
        bench_open(&got, device, s, layouts, 2);
        bench_open(&wanted, "reference", s, layouts, 1);
        expect_like_reference(&got, &wanted, 1, float_share(device));
        expect_like_reference(&got, &wanted, s->n_used > 8 ? 9 : 70, float_share(device));
        close_both(&got, &wanted);
    }
}

TEST_ON_KERNELS(experts, match_the_reference_in_every_layout_and_with_mixed_ones) {
    const struct shape s = {3, 2, 256, .expert_width = 256};
    for (int i = 0; i < RIG_N_LAYOUTS; i++) {
        const struct layout l = rig_layouts[i], layouts[] = {l, i % 4 == 1 ? INT8 : l, l};
        struct bench got, wanted;
        bench_open(&got, device, &s, layouts, 2);
        bench_open(&wanted, "reference", &s, layouts, 1);
        expect_like_reference(&got, &wanted, 7, 3e-2);
        close_both(&got, &wanted);
    }
}

/* The middle share has one expert, so most rows find none of theirs there. */
TEST_ON_DEVICES(experts, the_shards_shares_add_up_to_the_references_whole) {
    static const struct shape some[] = {
        {7, 2, 64, .expert_width = 32},
        {9, 4, 32, 64, .ungated = true, .sigmoid = true, .into_input = true}};
    const struct layout layouts[] = {F16, F16, F16};
    for (const struct shape *s = some; s < some + COUNT_OF(some); s++) {
        for (int n_rows = 1; n_rows <= 70; n_rows += 69) {
            const struct stretch shares[] = {{0, 3}, {3, 1}, {4, s->n_experts - 4}};
            const size_t n = (size_t)n_rows * (size_t)s->width;
            struct bench whole, own;
            bench_open(&whole, "reference", s, layouts, 1);
            run(&whole, n_rows, n_rows);
            float *sum = whole.ys, largest = 0;
            if (s->into_input) memset(sum, 0, n * sizeof *sum);
            for (size_t i = 0; i < COUNT_OF(shares); i++) {
                struct shape share = *s;
                share.held = shares[i];
                bench_open(&own, device, &share, layouts, 2);
                memset(own.ys, 0, n * sizeof *own.ys);
                run(&own, n_rows, n_rows);
                for (size_t at = 0; at < n; at++) sum[at] += own.output[at];
                rig_close(&own.rig);
            }
            for (size_t at = 0; at < n; at++) largest = fmaxf(largest, fabsf(whole.output[at]));
            expect_close(sum, whole.output, n, float_share(device) * largest, "sum");
            rig_close(&whole.rig);
        }
    }
}

TEST_ON_KERNELS(experts, a_row_has_the_same_bits_in_any_batch_on_any_threads) {
    const struct shape split = {3, 2, 512, 64, .has_shared = true}; /* its sums are cut on a GPU */
    const struct shape *some[] = {&split, &shapes[2], &shapes[3]};
    for (size_t i = 0; i < COUNT_OF(some); i++) {
        const struct layout layouts[] = {INT8, INT8, i == 1 ? F16 : INT8};
        struct bench whole, parts;
        bench_open(&whole, device, some[i], layouts, 3);
        bench_open(&parts, device, some[i], layouts, 1);
        run(&whole, MAX_ROWS, MAX_ROWS);
        static const int runs[][2] = {{5, 1}, {9, 3}, {40, 20}, {MAX_ROWS, 90}};
        for (size_t r = 0; r < COUNT_OF(runs); r++) {
            run(&parts, runs[r][0], runs[r][1]);
            expect_same_bits(parts.output, whole.output, (size_t)(runs[r][0] * some[i]->width),
                             "y");
        }
        close_both(&whole, &parts);
    }
}

/* The reference is given scores that leave no doubt, and differ too little to change a weight. */
TEST_ON_DEVICES(experts, equal_scores_choose_the_lowest_numbers_even_when_all_rows_do) {
    const struct shape s = {40, 3, 32, .expert_width = 32};
    const struct layout layouts[] = {F16, F16, F16};
    struct bench got, wanted;
    bench_open(&got, device, &s, layouts, 2);
    bench_open(&wanted, "reference", &s, layouts, 1);
    for (int i = 0; i < MAX_ROWS * s.n_experts; i++) {
        const int expert = i % s.n_experts;
        got.score_values[i] = expert < 2 ? -1 : expert % 2 ? 0.0f : -0.0f;
        wanted.score_values[i] = expert >= 2 && expert < 5 ? 0 : -1;
    }
    expect_like_reference(&got, &wanted, MAX_ROWS, float_share(device));
    close_both(&got, &wanted);
}

TEST_ON_DEVICES(experts, a_score_that_is_no_number_spoils_its_own_row_and_no_other) {
    for (const struct shape *s = shapes + 1; s < shapes + 3; s++) {
        const struct layout layouts[] = {INT8, INT8, INT8};
        struct bench spoilt, sound;
        bench_open(&spoilt, device, s, layouts, 2);
        bench_open(&sound, device, s, layouts, 2);
        for (int i = 0; i < s->n_experts; i++) spoilt.score_values[i] = NAN;
        spoilt.score_values[spoilt.scores->width + s->n_experts - 1] = -NAN;

        run(&spoilt, 5, 5);
        run(&sound, 5, 5);

        for (int i = 0; i < 2 * s->width; i++) cr_assert(isnan(spoilt.output[i]), "value %d", i);
        expect_same_bits(spoilt.output + 2 * s->width, sound.output + 2 * s->width,
                         (size_t)(3 * s->width), "y");
        close_both(&spoilt, &sound);
    }
}
