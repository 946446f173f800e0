#include "loader/excerpt.h"
#include "tests/support/rig.h"

enum { N_ROWS = 20 };

static float *read_floats(struct rig *rig, const struct weight_source *s, int row) {
    const int room = weight_source_room(s);
    const struct weight_row out = weight_row_at(rig_array(rig, weight_row_bytes(room), 1), room);
    s->read(s, row, &out);
    weight_row_to_floats(out.work, &out, s->layout, s->n_cols);
    return out.work;
}

static void expect_columns(struct rig *rig, const struct weight_source *whole,
                           const struct stretch stretches[], int n_stretches) {
    const struct excerpt e = excerpt_columns(whole, stretches, n_stretches);
    const float *got = read_floats(rig, &e.source, 7), *wanted = read_floats(rig, whole, 7);
    int n_cols = 0;
    for (const struct stretch *s = stretches; s < stretches + n_stretches; n_cols += s++->n)
        expect_same_bits(got + n_cols, wanted + s->first, (size_t)s->n, layout_name(whole->layout));
    cr_expect(e.source.n_cols == n_cols && e.source.n_rows == whole->n_rows);
}

Test(excerpt, columns_keep_their_bits_in_every_layout) {
    struct rig rig = {0};
    for (const struct layout *l = rig_layouts; l < rig_layouts + RIG_N_LAYOUTS; l++) {
        const int step = excerpt_column_step(*l);
        const struct weight_source *whole = rig_source(&rig, *l, N_ROWS, 8 * step, 1);
        expect_columns(&rig, whole, (struct stretch[]){{0, step}}, 1);
        expect_columns(&rig, whole,
                       (struct stretch[]){{step, 3 * step}, {5 * step, step}, {7 * step, step}}, 3);
    }
    rig_close(&rig);
}

Test(excerpt, columns_may_end_in_the_short_last_group_of_fp8) {
    struct rig rig = {0};
    const struct layout fp8 = {VALUES_FP8, SCALING_F32};
    expect_columns(&rig, rig_source(&rig, fp8, N_ROWS, 416, 1),
                   (struct stretch[]){{0, 128}, {256, 160}}, 2);
    rig_close(&rig);
}

static const struct stretch rows[] = {{2, 3}, {9, 1}, {14, 6}};
static const int kept_rows[] = {2, 3, 4, 9, 14, 15, 16, 17, 18, 19};

Test(excerpt, rows_are_the_wholes_in_order_and_may_be_those_of_an_excerpt_of_columns) {
    struct rig rig = {0};
    const struct weight_source *whole = rig_source(&rig, rig_layouts[5], N_ROWS, 768, 1);
    const struct stretch columns = {512, 256};

    const struct excerpt narrow = excerpt_columns(whole, &columns, 1);
    const struct excerpt e = excerpt_rows(&narrow.source, rows, COUNT_OF(rows));

    cr_assert_eq(e.source.n_rows, COUNT_OF(kept_rows));
    cr_assert(e.source.n_cols == 256 && weight_source_room(&e.source) == 768);
    for (int i = 0; i < e.source.n_rows; i++)
        expect_same_bits(read_floats(&rig, &e.source, i),
                         read_floats(&rig, whole, kept_rows[i]) + 512, 256, "row");
    rig_close(&rig);
}

static uint32_t dropped; /* a bit for each row */

static void note_dropped(const struct weight_source *source, int first_row, int n_rows) {
    (void)source;
    dropped |= ((1U << n_rows) - 1) << first_row;
}

static uint32_t drop(const struct excerpt *e, int first_row, int n_rows) {
    dropped = 0;
    e->source.done(&e->source, first_row, n_rows);
    return dropped;
}

Test(excerpt, lets_go_of_just_the_rows_that_are_done_if_the_whole_can) {
    struct weight_source whole = {rig_layouts[0], N_ROWS, 64, .done = note_dropped};
    const struct stretch columns = {32, 32};
    const struct excerpt some = excerpt_rows(&whole, rows, COUNT_OF(rows));
    const struct excerpt narrow = excerpt_columns(&whole, &columns, 1);

    for (int first = 0; first < some.source.n_rows; first++) {
        uint32_t wanted = 0;
        for (int last = first; last < some.source.n_rows; last++) {
            wanted |= 1U << kept_rows[last];
            cr_assert_eq(drop(&some, first, last - first + 1), wanted, "%d to %d", first, last);
        }
    }
    cr_expect_eq(drop(&narrow, 4, 3), 0x70);
    whole.done = NULL;
    cr_expect_eq(drop(&some, 0, 10) | drop(&narrow, 0, 10), 0);
}
