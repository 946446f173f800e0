/* The ops that only drafters use. */
#include "base/util.h"
#include "tests/support/rig.h"

#include <math.h>

enum { N_ROWS = 11 };
static const int32_t sources[N_ROWS] = {10, 0, 3, 3, 9, 1, 7, 2, 8, 5, 4};

struct join_run {
    struct tensor *embedded, *hidden, *y;
    struct join join;
    float *embedded_values, *hidden_values, *output;
};

static void leave_hidden(struct backend *be, const void *arg) {
    const struct join_run *r = arg;
    op_write(be, r->hidden, r->hidden_values);
}

static void join(struct backend *be, const void *arg) {
    const struct join_run *r = arg;
    op_write(be, r->embedded, r->embedded_values);
    op_join(be, r->y, r->embedded, r->hidden, &r->join);
    op_read(be, r->output, r->y);
}

static void norm(float *y, const float *x, const struct vector *gain, double eps) {
    double squares = 0;
    for (int i = 0; i < gain->n_values; i++) squares += (double)x[i] * x[i];
    for (int i = 0; i < gain->n_values; i++)
        y[i] = (float)(x[i] * gain->values[i] / sqrt(squares / gain->n_values + eps));
}

TEST_ON_DEVICES(draft_ops, join_norms_the_embedding_once_and_an_earlier_steps_row_twice) {
    static const int widths[] = {32, 96, 1024, 1056};
    for (const int *n = widths; n < widths + COUNT_OF(widths); n++) {
        struct rig rig = rig_open(device, 2, N_ROWS);
        const size_t n_values = (size_t)N_ROWS * (size_t)*n;
        const struct join_run r = {.embedded = rig_tensor(&rig, *n, TENSOR_PLAIN),
                                   .hidden = rig_tensor(&rig, *n, TENSOR_PLAIN),
                                   .y = rig_tensor(&rig, 2 * *n, TENSOR_MATMUL_INPUT),
                                   .join = {rig_vector(&rig, *n, 1, 1, 0.5f),
                                            rig_vector(&rig, *n, 2, 2, 1),
                                            rig_vector(&rig, *n, 3, 1, 0.5f), .eps = 1e-2f},
                                   .embedded_values = rig_floats(&rig, n_values, 4, 0.1f),
                                   .hidden_values = rig_floats(&rig, n_values, 5, 30),
                                   .output = rig_array(&rig, 2 * n_values, sizeof(float))};
        rig_load(&rig, RIG_NO_POOL);

        rig_run(&rig, &(struct batch){.n_rows = N_ROWS}, leave_hidden, &r);
        rig_run(&rig, &(struct batch){.n_rows = N_ROWS - 2, .sources = sources}, join, &r);

        float *wanted = rig_array(&rig, 2 * n_values, sizeof(float));
        for (int row = 0; row < N_ROWS - 2; row++) {
            float *left = wanted + 2 * row * *n, *right = left + *n;
            norm(left, r.embedded_values + row * *n, r.join.embedding_gain, r.join.eps);
            norm(right, r.hidden_values + sources[row] * *n, r.join.final_gain, r.join.eps);
            norm(right, right, r.join.hidden_gain, r.join.eps);
        }
        expect_near(r.output, wanted, 2 * n_values, 1e-5, input_rounding(device), "join");
        rig_close(&rig);
    }
}

struct copy_run {
    struct matrix *from, *to, *shown;
    struct tensor *y;
    float *output;
};

static void copy(struct backend *be, const void *arg) {
    const struct copy_run *r = arg;
    op_copy_weights(be, r->to->segments, r->from->segments, r->from->n_cols);
}

static void show(struct backend *be, const void *arg) {
    const struct copy_run *r = arg;
    op_embed(be, r->y, r->shown);
    op_read(be, r->output, r->y);
}

static float *rows_of(struct rig *rig, struct copy_run r, struct matrix *m) {
    int32_t *tokens = rig_array(rig, (size_t)m->n_rows, sizeof *tokens);
    for (int i = 0; i < m->n_rows; i++) tokens[i] = i;
    r.shown = m;
    r.output = rig_array(rig, (size_t)m->n_rows * (size_t)m->n_cols, sizeof(float));
    rig_run(rig, &(struct batch){.n_rows = m->n_rows, .tokens = tokens}, show, &r);
    return r.output;
}

TEST_ON_DEVICES(draft_ops, copied_rows_are_exact_and_their_neighbours_untouched) {
    enum { N_FROM = 45, N_TO = 35, N_COLS = 512, N_COPIES = 9 };
    static const int32_t from[N_COPIES] = {44, 0, 8, 17, 17, 31, 32, 5, 13};
    static const int32_t to[N_COPIES] = {0, 8, 1, 34, 9, 16, 15, 24, 8}; /* 8 twice */
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++) {
        struct rig rig = rig_open(device, 2, N_FROM);
        const struct weight_source *a = rig_source(&rig, *l, N_FROM, N_COLS, 1);
        const struct weight_source *b = rig_source(&rig, *l, N_TO, N_COLS, 2);
        const struct copy_run r = {rig_matrix(&rig, &a, 1), rig_matrix(&rig, &b, 1),
                                   .y = rig_tensor(&rig, N_COLS, TENSOR_PLAIN)};
        rig_load(&rig, RIG_NO_POOL);
        const float *whole = rows_of(&rig, r, r.from);
        float *wanted = rows_of(&rig, r, r.to);
        for (int i = 0; i < N_COPIES; i++)
            memcpy(wanted + to[i] * N_COLS, whole + from[i] * N_COLS, N_COLS * sizeof(float));

        rig_run(&rig, &(struct batch){.n_rows = N_COPIES, .tokens = from, .positions = to}, copy,
                &r);

        expect_same_bits(rows_of(&rig, r, r.to), wanted, (size_t)N_TO * N_COLS, "rows");
        rig_close(&rig);
    }
}
