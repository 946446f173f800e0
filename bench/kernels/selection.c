#include "bench/kernels/selection.h"

#include "base/buf.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_COUNTS = 32, MOST_ROWS = 8192, MOST_SEQS = 256, MOST_DEPTH = 1 << 20 };

/* ---- Lists ---- */

struct item {
    const char *text; /* NULL after the last */
    size_t n_bytes;
};

static struct item first_item(const char *list) {
    return (struct item){list, list ? strcspn(list, ",") : 0};
}

static struct item next_item(struct item i) {
    return first_item(i.text[i.n_bytes] ? i.text + i.n_bytes + 1 : NULL);
}

#define FOR_ITEMS(i, list) for (struct item i = first_item(list); (i).text; (i) = next_item(i))

static bool lists(const char *list, const char *name, size_t n_bytes) {
    FOR_ITEMS(i, list) {
        if (i.n_bytes == n_bytes && memcmp(i.text, name, n_bytes) == 0) return true;
    }
    return false;
}

static bool takes(const char *list, const char *name) {
    return !list || lists(list, name, strlen(name));
}

static void offer(struct buf *known, const char *name) {
    if (!takes(buf_text(known), name)) buf_printf(known, "%s%s", known->n_bytes ? "," : "", name);
}

/* Frees `known`. */
static bool check_names(const char *field, const char *list, struct buf *known, const char *whose,
                        struct pawl_error *err) {
    bool ok = buf_check(known, err);
    FOR_ITEMS(i, list) {
        if (ok && !lists(buf_text(known), i.text, i.n_bytes))
            ok = error_field(err, field, "%s has \"%.*s\", but %s are %s", field,
                             (int)min_size(i.n_bytes, 80), i.text, whose, buf_text(known));
    }
    buf_free(known);
    return ok;
}

struct counts {
    int n, values[MOST_COUNTS];
};

static bool read_counts(struct counts *out, const char *field, const char *list, int least,
                        int most, struct pawl_error *err) {
    out->n = 0;
    FOR_ITEMS(i, list) {
        char *end;
        const long value = strtol(i.text, &end, 10);
        if (!isdigit((unsigned char)*i.text) || end != i.text + i.n_bytes || value < least ||
            value > most)
            return error_field(err, field, "%s must list whole numbers from %d to %d, not \"%.*s\"",
                               field, least, most, (int)min_size(i.n_bytes, 80), i.text);
        if (out->n == MOST_COUNTS)
            return error_field(err, field, "%s may list at most %d numbers", field, MOST_COUNTS);
        out->values[out->n++] = (int)value;
    }
    return true;
}

/* ---- Cases ---- */

static bool check_filters(const struct selection *s, const struct case_list *shapes,
                          struct pawl_error *err) {
    struct buf known = {0};
    for (size_t i = 0; i < shapes->n_items; i++) offer(&known, case_op_name(shapes->items[i].op));
    if (!check_names("op", s->op, &known, "this model's ops", err)) return false;
    for (const struct kernel_case *c = shapes->items; c < shapes->items + shapes->n_items; c++)
        for (int i = 0; i < c->matrix.n_segments; i++)
            offer(&known, layout_name(c->matrix.segments[i].layout));
    return check_names("layout", s->layout, &known, "this model's layouts", err);
}

static bool takes_shape(const struct selection *s, const struct kernel_case *c) {
    const struct case_text shape = case_shape(c);
    bool has_layout = !s->layout, has_shape = !s->shape;
    for (int i = 0; i < c->matrix.n_segments; i++)
        has_layout |= takes(s->layout, layout_name(c->matrix.segments[i].layout));
    FOR_ITEMS(i, s->shape) {
        has_shape |= memmem(shape.text, strlen(shape.text), i.text, i.n_bytes) != NULL;
    }
    return has_layout && has_shape && takes(s->op, case_op_name(c->op)) &&
           (case_multiplies(c) || takes(s->variant, "default"));
}

static bool add_batches(struct case_list *out, const struct kernel_case *shape,
                        const struct counts *seqs, const struct counts *rows,
                        const struct counts *depths, struct pawl_error *err) {
    for (int i = 0; i < seqs->n * rows->n * depths->n; i++) {
        const struct case_batch b = {seqs->values[i / rows->n % seqs->n], rows->values[i % rows->n],
                                     depths->values[i / rows->n / seqs->n]};
        if (b.n_seqs * b.n_rows > MOST_ROWS)
            return error_field(err, "rows",
                               "rows: %d for each of %d sequences is more than the %d "
                               "that a step may have",
                               b.n_rows, b.n_seqs, MOST_ROWS);
        const struct kernel_case c = case_on(shape, b);
        if (!cases_add(out, &c, err)) return false;
    }
    return true;
}

static bool nothing_left(const struct selection *s, const struct case_list *shapes,
                         struct pawl_error *err) {
    struct buf known = {0};
    for (const struct kernel_case *c = shapes->items; c < shapes->items + shapes->n_items; c++)
        if (takes(s->op, case_op_name(c->op))) offer(&known, case_shape(c).text);
    error_set(err, PAWL_BAD_INPUT, "no case passes all the filters; the shapes of these ops are %s",
              buf_text(&known));
    buf_free(&known);
    return false;
}

bool selection_cases(struct case_list *out, const struct case_list *shapes,
                     const struct selection *s, struct pawl_error *err) {
    struct counts rows, seqs, depths;
    if (!read_counts(&rows, "rows", s->rows ? s->rows : "1,4,512", 1, MOST_ROWS, err) ||
        !read_counts(&seqs, "seqs", s->seqs ? s->seqs : "1", 1, MOST_SEQS, err) ||
        !read_counts(&depths, "depth", s->depth ? s->depth : "1024", 0, MOST_DEPTH, err) ||
        !check_filters(s, shapes, err))
        return false;
    for (const struct kernel_case *c = shapes->items; c < shapes->items + shapes->n_items; c++)
        if (takes_shape(s, c) && !add_batches(out, c, &seqs, &rows, &depths, err)) return false;
    return out->n_items > 0 || nothing_left(s, shapes, err);
}

/* ---- Variants ---- */

bool selection_check_variants(const struct selection *s, const struct stand *stand,
                              struct pawl_error *err) {
    struct buf known = {0};
    for (int i = STAND_DEFAULT; stand_variant_name(stand, i); i++)
        offer(&known, stand_variant_name(stand, i));
    return check_names("variant", s->variant, &known, "this device's variants", err);
}

bool selection_takes_variant(const struct selection *s, const char *name) {
    return takes(s->variant, name);
}
