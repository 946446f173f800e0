#include "loader/excerpt.h"

#include <assert.h>
#include <string.h>

static const struct excerpt *own(const struct weight_source *source) {
    return (const struct excerpt *)source;
}

static int count(const struct stretch stretches[], int n_stretches) {
    int n = 0;
    for (int i = 0; i < n_stretches; i++) n += stretches[i].n;
    return n;
}

/* ---- Rows ---- */

static void read_row(const struct weight_source *source, int row, const struct weight_row *out) {
    const struct stretch *s = own(source)->stretches;
    for (; row >= s->n; s++) row -= s->n;
    own(source)->whole->read(own(source)->whole, s->first + row, out);
}

static void drop_rows(const struct weight_source *source, int first_row, int n_rows) {
    const struct excerpt *e = own(source);
    for (const struct stretch *s = e->stretches; s < e->stretches + e->n_stretches; s++) {
        const int first = max_int(first_row, 0), end = min_int(first_row + n_rows, s->n);
        if (first < end && e->whole->done) e->whole->done(e->whole, s->first + first, end - first);
        first_row -= s->n;
    }
}

struct excerpt excerpt_rows(const struct weight_source *whole, const struct stretch stretches[],
                            int n_stretches) {
    struct excerpt e = {*whole, whole, stretches, n_stretches};
    e.source.n_rows = count(stretches, n_stretches);
    e.source.read = read_row;
    e.source.done = drop_rows;
    return e;
}

/* ---- Columns ---- */

int excerpt_column_step(struct layout l) {
    return l.values == VALUES_FP8 ? LAYOUT_FP8_GROUP : max_int(layout_column_step(l), LAYOUT_BLOCK);
}

/* Moves what is kept of an array, which has an item for every cols_each columns, to its start. */
static void close_up(void *items, size_t item_bytes, int cols_each, const struct excerpt *e) {
    char *to = items;
    for (const struct stretch *s = e->stretches; s < e->stretches + e->n_stretches; s++) {
        const size_t n_bytes = (size_t)ceil_div(s->n, cols_each) * item_bytes;
        memmove(to, (char *)items + (size_t)(s->first / cols_each) * item_bytes, n_bytes);
        to += n_bytes;
    }
}

static void read_columns(const struct weight_source *source, int row,
                         const struct weight_row *out) {
    const struct excerpt *e = own(source);
    const struct layout l = source->layout;
    const int group = layout_group(l);
    e->whole->read(e->whole, row, out);
    close_up(out->values, (size_t)ceil_div(layout_bits(l), 8), 1, e);
    if (l.scaling == SCALING_NONE) return;
    if (l.scaling == SCALING_F32) {
        close_up(out->f32_scale, sizeof *out->f32_scale, group, e);
        return;
    }
    const bool is_nested = l.scaling == SCALING_NESTED, has_offset = !layout_is_centred(l);
    if (is_nested || l.scaling == SCALING_FP8) close_up(out->scale_factor, 1, group, e);
    if (is_nested && has_offset) close_up(out->offset_factor, 1, group, e);
    if (l.scaling == SCALING_FP8) return;
    close_up(out->scale, sizeof *out->scale, is_nested ? LAYOUT_NEST : group, e);
    if (has_offset) close_up(out->offset, sizeof *out->offset, is_nested ? LAYOUT_NEST : group, e);
}

static void drop_whole_rows(const struct weight_source *source, int first_row, int n_rows) {
    const struct weight_source *whole = own(source)->whole;
    if (whole->done) whole->done(whole, first_row, n_rows);
}

struct excerpt excerpt_columns(const struct weight_source *whole, const struct stretch stretches[],
                               int n_stretches) {
    for (int i = 0; i < n_stretches; i++)
        assert(stretches[i].first % excerpt_column_step(whole->layout) == 0);
    const struct weight_source source = {
        whole->layout, whole->n_rows,   count(stretches, n_stretches),
        read_columns,  drop_whole_rows, weight_source_room(whole)};
    return (struct excerpt){source, whole, stretches, n_stretches};
}
