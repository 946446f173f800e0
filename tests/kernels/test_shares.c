/* The ops that one rank runs by itself on its share of a model. */
#include "loader/excerpt.h"
#include "tests/support/rig.h"

enum { N_TOKENS = 45, N_COLS = 256 };

struct lookup {
    struct tensor *y;
    const struct matrix *table;
    float *values;
};

static void look_up(struct backend *be, const void *arg) {
    const struct lookup *l = arg;
    op_write(be, l->y, l->values);
    op_embed(be, l->y, l->table);
    op_read(be, l->values, l->y);
}

static float *background(struct rig *rig, const struct tensor *y) {
    return rig_floats(rig, N_TOKENS * (size_t)y->width, 9, 1);
}

/* What y holds once every token has been looked up over the background. */
static float *embed_all(struct rig *rig, struct tensor *y, const struct matrix *table) {
    int32_t tokens[N_TOKENS];
    for (int i = 0; i < N_TOKENS; i++) tokens[i] = i;
    const struct lookup l = {y, table, background(rig, y)};
    rig_run(rig, &(struct batch){.n_rows = N_TOKENS, .tokens = tokens}, look_up, &l);
    return l.values;
}

TEST_ON_DEVICES(shares, embedding_leaves_other_shards_tokens_and_further_columns_alone) {
    static const struct stretch shares[] = {{0, 13}, {13, 17}, {44, 1}};
    for (const struct stretch *s = shares; s < shares + COUNT_OF(shares); s++) {
        struct rig rig = rig_open(device, 2, N_TOKENS);
        const struct weight_source *source = rig_source(&rig, rig_layouts[5], N_TOKENS, N_COLS, 1);
        const struct matrix *whole = rig_matrix(&rig, &source, 1),
                            *own = rig_share(&rig, source, *s);
        struct tensor *y = rig_tensor(&rig, N_COLS + 1, TENSOR_PLAIN);
        rig_load(&rig, RIG_NO_POOL);

        const float *got = embed_all(&rig, y, own), *rows = embed_all(&rig, y, whole);

        float *wanted = background(&rig, y);
        for (int t = s->first; t < s->first + s->n; t++)
            memcpy(wanted + t * y->width, rows + t * y->width, N_COLS * sizeof(float));
        expect_same_bits(got, wanted, N_TOKENS * (size_t)y->width, "y");
        rig_close(&rig);
    }
}

static void copy(struct backend *be, const void *arg) {
    struct matrix *const *to_and_from = arg;
    op_copy_weights(be, to_and_from[0]->segments, to_and_from[1]->segments, N_COLS);
}

TEST_ON_DEVICES(shares, only_rows_that_lie_in_both_shares_are_copied) {
    enum { N_HELD = 3 };
    static const struct stretch to_rows = {10, 20}, from_rows = {22, 19};
    static const int32_t from[] = {22, 40, 30, 21, 41, 25, 25, 0};
    static const int32_t to[] = {29, 10, 17, 11, 12, 9, 30, 44};
    struct rig rig = rig_open(device, 2, N_TOKENS);
    struct matrix *const m[] = {
        rig_share(&rig, rig_source(&rig, rig_layouts[10], N_TOKENS, N_COLS, 1), to_rows),
        rig_share(&rig, rig_source(&rig, rig_layouts[10], N_TOKENS, N_COLS, 2), from_rows)};
    struct tensor *y = rig_tensor(&rig, N_COLS, TENSOR_PLAIN);
    rig_load(&rig, RIG_NO_POOL);
    float *wanted = embed_all(&rig, y, m[0]);
    const float *rows = embed_all(&rig, y, m[1]);
    for (int i = 0; i < N_HELD; i++)
        memcpy(wanted + to[i] * N_COLS, rows + from[i] * N_COLS, N_COLS * sizeof(float));

    rig_run(&rig, &(struct batch){COUNT_OF(to), .tokens = from, .positions = to}, copy, m);

    expect_same_bits(embed_all(&rig, y, m[0]), wanted, (size_t)N_TOKENS * N_COLS, "copies");
    expect_same_bits(embed_all(&rig, y, m[1]), rows, (size_t)N_TOKENS * N_COLS, "originals");
    rig_close(&rig);
}

/* The back end sees only the short rows, yet has to read them in room for the long ones. */
TEST_ON_DEVICES(shares, a_few_columns_of_very_long_rows_load_as_they_do_within_shorter_ones) {
    enum { N_LONG = 1 << 16, N_SHORT = 2 * N_COLS };
    static const struct stretch columns = {N_COLS, N_COLS};
    struct rig rig = rig_open(device, 2, N_TOKENS);
    const struct excerpt e =
        excerpt_columns(rig_source(&rig, rig_layouts[10], N_TOKENS, N_LONG, 1), &columns, 1);
    const struct weight_source *few = &e.source;
    const struct weight_source *first = rig_source(&rig, rig_layouts[10], N_TOKENS, N_SHORT, 1);
    const struct matrix *own = rig_matrix(&rig, &few, 1), *whole = rig_matrix(&rig, &first, 1);
    struct tensor *y = rig_tensor(&rig, N_SHORT, TENSOR_PLAIN);
    rig_load(&rig, RIG_NO_POOL);

    const float *got = embed_all(&rig, y, own), *wanted = embed_all(&rig, y, whole);

    for (int at = 0; at < N_TOKENS * N_SHORT; at += N_SHORT)
        expect_same_bits(got + at, wanted + at + columns.first, N_COLS, "row");
    rig_close(&rig);
}

struct keeping {
    struct tensor *kept, *x;
    float *values;
};

static void keep(struct backend *be, const void *arg) {
    const struct keeping *k = arg;
    op_write(be, k->x, k->values + be->batch->first_row * k->x->width);
    op_keep(be, k->kept, k->x);
}

static void show(struct backend *be, const void *arg) {
    const struct keeping *k = arg;
    op_read(be, k->values, k->kept);
}

TEST_ON_DEVICES(shares, the_parts_of_a_step_are_kept_each_at_its_own_rows) {
    enum { N_ROWS = 21, WIDTH = 1056, N_VALUES = N_ROWS * WIDTH };
    static const struct stretch parts[] = {{18, 3}, {1, 17}, {0, 1}}; /* so a spill would show */
    struct rig rig = rig_open(device, 2, N_ROWS);
    const struct keeping k = {rig_tensor(&rig, WIDTH, TENSOR_PLAIN),
                              rig_tensor(&rig, WIDTH, TENSOR_PLAIN),
                              rig_floats(&rig, N_VALUES, 1, 1)};
    const struct keeping shown = {k.kept, .values = rig_array(&rig, N_VALUES, sizeof(float))};
    rig_load(&rig, RIG_NO_POOL);

    for (const struct stretch *p = parts; p < parts + COUNT_OF(parts); p++)
        rig_run(&rig, &(struct batch){.n_rows = p->n, .first_row = p->first}, keep, &k);

    rig_run(&rig, &(struct batch){.n_rows = N_ROWS}, show, &shown);
    expect_same_bits(shown.values, k.values, N_VALUES, "kept");
    rig_close(&rig);
}
