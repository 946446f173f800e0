/* The ops that treat each row by itself, in every layout. */
#include "base/util.h"
#include "kernels/cuda/cuda.h"
#include "tests/support/rig.h"

#include <math.h>
#include <stdio.h>

enum op { MATMUL, MATMUL_BIAS, MATMUL_ADD, SWIGLU, EMBED, NORM_THEN_MATMUL };

/* An op on rows first_row .. first_row + n_rows - 1 of one endless random input. The weights are
 * two segments of n_outputs each: one in `layout`, and one in `second`. */
struct problem {
    enum op op;
    struct layout layout, second;
    int n_outputs, n_cols, first_row, n_rows, n_threads;
    bool extreme; /* every weight and activation is at the end of its range */
    bool with_nan, fast_prefill;
    bool rounded; /* the weights are those that cuda would multiply by */
    int variant;  /* as in struct choices; solve gives NULL if it does not suit the problem */
};

struct run {
    enum op op;
    struct tensor *plain, *x, *y;
    struct matrix *w;
    struct vector *bias, *gain;
    float *input, *residual, *output;
};

static void forward(struct backend *be, const void *arg) {
    const struct run *r = arg;
    op_write(be, r->op == NORM_THEN_MATMUL ? r->plain : r->x, r->input);
    if (r->op == NORM_THEN_MATMUL) op_rmsnorm(be, r->x, r->plain, r->gain, 1e-2f);
    if (r->op == MATMUL_ADD) op_write(be, r->y, r->residual);
    if (r->op == MATMUL_ADD)
        op_matmul_add(be, r->y, r->x, r->w);
    else if (r->op == SWIGLU)
        op_swiglu(be, r->y, r->x, r->w);
    else if (r->op == EMBED)
        op_embed(be, r->y, r->w);
    else
        op_matmul(be, r->y, r->x, r->w, r->op == MATMUL_BIAS ? r->bias : NULL);
    op_read(be, r->output, r->y);
}

static int output_width(const struct problem *p) {
    return p->op == EMBED ? p->n_cols : p->op == SWIGLU ? p->n_outputs : 2 * p->n_outputs;
}

/* Multiples of a power of two, with 127 of it in each block: rounding to int8 loses nothing. */
static float exact_input(const struct problem *p, int row, int column) {
    const size_t index = (size_t)row * (size_t)p->n_cols + (size_t)column;
    const float sign = row % 2 ? -1 : 1, unit = ldexpf(1, -7 - (row + column / 32) % 3);
    const bool largest = p->extreme || column % 32 == row % 32;
    return unit * (largest ? sign * 127 : roundf(127 * rig_uniform(1, index)));
}

static bool choose(const struct backend *be, struct matrix *w, const struct problem *p) {
    w->choices.by_class[row_class(p->n_rows)] = (uint8_t)p->variant;
    return !p->variant || be->ops->matmul_variant(be, p->variant - 1)->suits(be, w, p->n_rows);
}

/* The result is the caller's to free. */
static float *solve(const char *device, const struct problem *p) {
    struct rig rig =
        rig_open_with((struct backend_options){.device = device,
                                               .n_threads = p->n_threads ? p->n_threads : 2,
                                               .max_rows = p->n_rows,
                                               .max_seqs = 1,
                                               .fast_prefill = p->fast_prefill});
    const int width = output_width(p);
    const size_t n_rows = (size_t)p->n_rows, n_skipped = (size_t)p->first_row * (size_t)width;
    const struct weight_source *sources[] = {
        rig_source(&rig, p->layout, p->n_outputs, p->n_cols, p->extreme ? 0 : 2),
        rig_source(&rig, p->second, p->n_outputs, p->n_cols, 3)};
    for (int i = 0; i < 2 && p->rounded; i++) sources[i] = rig_rounded(&rig, sources[i]);
    struct run r = {
        .op = p->op,
        .plain = rig_tensor(&rig, p->n_cols, TENSOR_PLAIN),
        .x = rig_tensor(&rig, p->n_cols, TENSOR_MATMUL_INPUT),
        .y = rig_tensor(&rig, width, p->op == SWIGLU ? TENSOR_MATMUL_INPUT : TENSOR_PLAIN),
        .w = rig_matrix(&rig, sources, p->op == EMBED ? 1 : 2),
        .bias = rig_vector(&rig, width, 4, 0, 1),
        .gain = rig_vector(&rig, p->n_cols, 5, 1, 0.5f),
        .input = rig_array(&rig, n_rows * (size_t)p->n_cols, sizeof(float)),
        .residual = rig_floats(&rig, n_skipped + n_rows * (size_t)width, 6, 1) + n_skipped,
        .output = calloc(n_rows * (size_t)width, sizeof(float)),
    };
    int32_t *tokens = rig_array(&rig, n_rows, sizeof *tokens);
    for (int row = 0; row < p->n_rows; row++) {
        tokens[row] = (p->n_outputs - 1 + 7 * row) % p->n_outputs;
        for (int column = 0; column < p->n_cols; column++)
            r.input[row * p->n_cols + column] = exact_input(p, p->first_row + row, column);
    }
    if (p->with_nan) r.input[p->n_cols - 3] = NAN;
    rig_load(&rig, RIG_NO_POOL);
    const bool suits = choose(rig.be, r.w, p);
    if (suits) rig_run(&rig, &(struct batch){.n_rows = p->n_rows, .tokens = tokens}, forward, &r);
    rig_close(&rig);
    if (!suits) free(r.output);
    return suits ? r.output : NULL;
}

static void compare_with_reference(const char *device, struct problem p, double tolerance) {
    char what[128];
    snprintf(what, sizeof what, "op %d, %s, [%d, %d], %d rows", p.op, layout_name(p.layout),
             p.n_outputs, p.n_cols, p.n_rows);
    float *got = solve(device, &p);
    p.rounded = is_cuda(device);
    float *wanted = solve("reference", &p);
    expect_near(got, wanted, (size_t)p.n_rows * (size_t)output_width(&p), tolerance,
                p.op == SWIGLU ? input_rounding(device) : 0, what);
    free(got);
    free(wanted);
}

/* Sums of up to 768 terms of size 1, in floats. One wrong weight would be off by about 1e-2. */
#define ROUNDING 1e-4

TEST_ON_KERNELS(dense, matmul_matches_the_reference_around_every_tile) {
    static const int shapes[][3] = {/* outputs, steps of columns, rows */
                                    {1, 1, 1},    {7, 3, 2},    {16, 2, 3},   {31, 1, 4},
                                    {32, 3, 5},   {33, 2, 7},   {70, 1, 63},  {17, 2, 64},
                                    {40, 3, 65},  {9, 1, 131},  {127, 3, 15}, {128, 2, 16},
                                    {129, 1, 17}, {15, 3, 127}, {8, 2, 128},  {130, 1, 129},
                                    {5, 3, 31},   {6, 2, 32},   {3, 1, 33}};
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++)
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            const int step = max_int(32, layout_column_step(*l));
            const struct problem p = {.op = (enum op)(i % 3),
                                      *l,
                                      *l,
                                      shapes[i][0],
                                      shapes[i][1] * step,
                                      .n_rows = shapes[i][2]};
            compare_with_reference(device, p, ROUNDING);
        }
}

/* More columns than any ring of stages holds, and than one round of splits. */
TEST_ON_KERNELS(dense, matmul_matches_the_reference_on_long_rows) {
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++) {
        const int n_cols = 1792 + max_int(32, layout_column_step(*l));
        compare_with_reference(device, (struct problem){MATMUL, *l, *l, 20, n_cols, .n_rows = 9},
                               2 * ROUNDING);
    }
}

TEST_ON_KERNELS(dense, segments_may_mix_any_two_layouts) {
    for (size_t i = 0; i < RIG_N_LAYOUTS; i++) {
        const struct layout other = rig_layouts[(i + 4) % RIG_N_LAYOUTS];
        compare_with_reference(
            device, (struct problem){MATMUL_BIAS, rig_layouts[i], other, 19, 256, .n_rows = 3},
            ROUNDING);
    }
}

TEST_ON_KERNELS(dense, the_largest_integers_do_not_saturate) {
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++)
        compare_with_reference(
            device, (struct problem){MATMUL, *l, *l, 16, 256, .n_rows = 5, .extreme = true},
            ROUNDING);
}

TEST_ON_KERNELS(dense, swiglu_matches_the_reference) {
    /* Each factor is up to 30, and multiplies the other's rounding. */
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++) {
        compare_with_reference(device,
                               (struct problem){SWIGLU, *l, rig_layouts[10], 96, 256, .n_rows = 66},
                               30 * ROUNDING);
        compare_with_reference(device, (struct problem){SWIGLU, *l, *l, 96, 256, .n_rows = 3},
                               30 * ROUNDING);
    }
}

TEST_ON_KERNELS(dense, embeddings_come_back_from_the_packed_weights_exactly) {
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++)
        compare_with_reference(device, (struct problem){EMBED, *l, *l, 45, 512, .n_rows = 45}, 0);
}

TEST_ON_KERNELS(dense, rmsnorm_matches_the_reference) {
    /* On cuda, each input of size 1 is also rounded to F16. */
    static const int widths[] = {96, 992, 1024, 1056};
    for (int i = 0; i < 4; i++) {
        const struct problem p = {NORM_THEN_MATMUL, rig_layouts[0], rig_layouts[0], 40,
                                  widths[i],        .n_rows = 7 + i};
        compare_with_reference(device, p, ROUNDING + sqrt(widths[i]) * input_rounding(device));
    }

    /* Rounding to int8 moves each of 96 inputs by up to 1/254 of its block's largest, about 3. */
    compare_with_reference(
        device,
        (struct problem){NORM_THEN_MATMUL, rig_layouts[10], rig_layouts[10], 40, 96, .n_rows = 9},
        5e-2);
}

TEST_ON_KERNELS(dense, a_row_has_the_same_bits_in_any_batch_on_any_threads) {
    static const int parts[][3] = {{0, 1, 1}, {69, 1, 2}, {3, 2, 3},
                                   {5, 7, 1}, {9, 20, 2}, {2, 66, 3}};
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++) {
        struct problem p = {NORM_THEN_MATMUL, *l, *l, 40, 512, .n_rows = 70};
        float *whole = solve(device, &p);
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            p.first_row = parts[i][0], p.n_rows = parts[i][1], p.n_threads = parts[i][2];
            float *part = solve(device, &p);
            expect_same_bits(part, whole + p.first_row * 80, (size_t)p.n_rows * 80, "matmul");
            free(part);
        }
        free(whole);
    }
}

static int count_variants(const char *device) {
    struct rig rig = rig_open_with(
        (struct backend_options){.device = device, .n_threads = 1, .max_rows = 1, .max_seqs = 1});
    int n = 0;
    while (rig.be->ops->matmul_variant(rig.be, n)) n++;
    rig_close(&rig);
    return n;
}

/* Returns how many variants suit the problem. */
static int compare_variants(const char *device, struct problem p) {
    const size_t n = (size_t)p.n_rows * (size_t)output_width(&p);
    float *usual = solve(device, &p);
    int n_compared = 0;
    for (p.variant = count_variants(device); p.variant > 0; p.variant--) {
        float *y = solve(device, &p);
        if (y) expect_same_bits(y, usual, n, "a variant");
        n_compared += y != NULL;
        free(y);
    }
    free(usual);
    return n_compared;
}

TEST_ON_CPUS(dense, every_cpu_variant_gives_the_same_bits) {
    static const int row_counts[] = {1, 2, 3, 4, 7, 69};
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++) {
        for (size_t i = 0; i < COUNT_OF(row_counts) && layout_is_integer(*l); i++) {
            const struct problem p = {
                NORM_THEN_MATMUL, *l, rig_layouts[10], 40, 512, .n_rows = row_counts[i],
                .n_threads = 1};
            cr_expect_geq(compare_variants(device, p), 2);
        }
        const struct problem extreme = {
            MATMUL, *l, *l, 16, 256, .n_rows = 5, .n_threads = 1, .extreme = true};
        cr_expect_geq(compare_variants(device, extreme), layout_is_integer(*l) ? 4 : 1);
    }
}

/* Each count up to 4 has a loop of its own. The last group of columns is short. */
TEST_ON_CPUS(dense, a_few_rows_of_fp8_have_the_bits_that_they_have_among_many) {
    const struct layout fp8 = {VALUES_FP8, SCALING_F32};
    struct problem p = {NORM_THEN_MATMUL, fp8, fp8, 40, 288, .n_rows = 13};
    float *whole = solve(device, &p);
    for (p.n_rows = 1; p.n_rows <= 5; p.n_rows++) {
        float *part = solve(device, &p);
        expect_same_bits(part, whole, (size_t)p.n_rows * 80, "matmul");
        free(part);
    }
    free(whole);
}

/* A variant may take several blocks at a time. Float weights beside them keep their own loop. */
TEST_ON_CPUS(dense, every_cpu_variant_gives_the_same_bits_for_any_number_of_blocks) {
    const struct layout int8 = rig_layouts[10], floats = rig_layouts[0];
    for (int n_blocks = 1; n_blocks <= 7; n_blocks++) {
        const struct problem p = {MATMUL,      int8,          floats, 32, n_blocks * LAYOUT_BLOCK,
                                  .n_rows = 6, .n_threads = 1};
        cr_expect_geq(compare_variants(device, p), 2, "%d blocks", n_blocks);
    }
}

/* A task may have 4 panels of 32 outputs, or 2, 4 or 8 bands of 64 rows. Under MATMUL_ADD, a part
 * that is done twice shows as well as one that is left out. */
TEST_ON_CPUS(dense, every_cpu_variant_gives_the_same_bits_around_its_blocks) {
    static const int shapes[][3] = {/* outputs of each segment, rows, variants for floats */
                                    {32, 1, 1},   {64, 3, 1},   {65, 2, 1},   {128, 64, 1},
                                    {129, 5, 1},  {33, 65, 1},  {32, 128, 1}, {33, 129, 3},
                                    {32, 256, 3}, {33, 257, 3}, {5, 512, 3},  {32, 513, 3}};
    const struct layout int8 = rig_layouts[10], floats = rig_layouts[0];
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct problem p = {MATMUL_ADD, floats, floats, shapes[i][0], 32, .n_rows = shapes[i][1]};
        cr_expect_eq(compare_variants(device, p), shapes[i][2], "%d rows", p.n_rows);
        p.op = p.n_outputs % 32 ? MATMUL_BIAS : SWIGLU;
        p.layout = p.second = int8;
        cr_expect_gt(compare_variants(device, p), shapes[i][2], "%d rows", p.n_rows);
    }
}

/* 320 columns make three splits, the last of them short. */
Test(dense, every_variant_gives_the_same_bits_on_cuda) {
    const char *device = rig_require("cuda");
    static const int row_counts[] = {1, 13, 27, 50, 67, 130};
    const struct layout int8 = rig_layouts[10], int4 = {VALUES_INT4, SCALING_OFFSET};
    for (int i = 0; i < (int)COUNT_OF(row_counts); i++) {
        struct problem p = {(enum op)(i % 4), int8, int8, 32, 320, .n_rows = row_counts[i]};
        cr_expect_geq(compare_variants(device, p), 2, "%d rows", p.n_rows);
        p.op = (enum op)((i + 1) % 4);
        p.layout = p.second = int4;
        cr_expect_geq(compare_variants(device, p), 2, "%d rows", p.n_rows);
    }
}

/* On a GPU of some 130 SMs, 130 rows of this take the largest tile, whose block walks through the
 * splits that fewer rows spread over blocks. */
Test(dense, a_wide_matrix_gives_a_row_the_same_bits_in_every_tile_on_cuda) {
    const char *device = rig_require("cuda");
    static const int parts[][2] = {{129, 1}, {70, 33}, {60, 17}};
    struct problem p = {MATMUL, rig_layouts[5], rig_layouts[10], 36 * 128, 256, .n_rows = 130};
    float *whole = solve(device, &p);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const size_t width = (size_t)output_width(&p);
        p.first_row = parts[i][0], p.n_rows = parts[i][1];
        float *part = solve(device, &p);
        expect_same_bits(part, whole + (size_t)p.first_row * width, (size_t)p.n_rows * width, "y");
        free(part);
    }
    compare_with_reference(device, p, ROUNDING);
    free(whole);
}

/* The columns outlast its ring of stages. */
Test(dense, the_largest_tile_keeps_the_bits_in_every_layout_on_cuda) {
    const char *device = rig_require("cuda");
    for (size_t i = 0; i < RIG_N_LAYOUTS; i++) {
        struct problem p = {(enum op)(i % 4), rig_layouts[i], rig_layouts[i], 17 * 128 - 32, 512,
                            .n_rows = 470};
        const size_t width = (size_t)output_width(&p);
        float *whole = solve(device, &p);
        p.first_row = 342, p.n_rows = 128;
        float *part = solve(device, &p);
        expect_same_bits(part, whole + (size_t)p.first_row * width, (size_t)p.n_rows * width, "y");
        free(part);
        free(whole);
    }
}

Test(dense, fast_prefill_matches_the_reference_on_cuda) {
    const char *device = rig_require("cuda");
    struct pawl_error err;
    int version;
    if (!cuda_cublas_version(&version, NULL, &err)) cr_skip_test("%s", err.message);
    for (size_t i = 0; i < RIG_N_LAYOUTS; i++) {
        const enum op op = (enum op)(i % 4);
        const int n_cols = rig_layouts[i].scaling == SCALING_NESTED ? 256 : 96;
        const struct problem p = {
            op,     rig_layouts[i],         rig_layouts[10],     op == SWIGLU ? 32 : 19,
            n_cols, .n_rows = 512 + (int)i, .fast_prefill = true};
        compare_with_reference(device, p, op == SWIGLU ? 30 * ROUNDING : ROUNDING);
    }
}

TEST_ON_DEVICES(dense, a_nan_reaches_its_own_row_and_no_other) {
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++) {
        float *y = solve(device,
                         &(struct problem){MATMUL, *l, *l, 16, 256, .n_rows = 2, .with_nan = true});
        int n_right = 0;
        for (int i = 0; i < 32; i++) n_right += isnan(y[i]) && isfinite(y[32 + i]);
        cr_expect_eq(n_right, 32);
        free(y);
    }
}
