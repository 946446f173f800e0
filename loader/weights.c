#include "loader/weights.h"

#include "base/file.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/util.h"
#include "loader/quantize.h"
#include "loader/stored_type.h"
#include "loader/synthetic.h"

#include <stdio.h>

enum { NAME_BYTES = 512 };

static size_t row_bytes(const struct weights_matrix *m) {
    const struct stored_type *type = m->tensor->type;
    return (size_t)(m->source.n_cols / type->block_cols) * (size_t)type->block_bytes;
}

static void read_as_stored(const struct weight_source *source, int row,
                           const struct weight_row *out) {
    const struct weights_matrix *m = (const struct weights_matrix *)source;
    const int head = m->interleaved_head_rows;
    if (head) {
        const int within = row % head, half = head / 2;
        row += 2 * (within % half) + within / half - within;
    }
    const struct stored_type *type = m->tensor->type;
    type->decode(out, m->tensor->data + (size_t)row * row_bytes(m), source->n_cols);
    scales_read(out, &m->scales, type->layout, row, source->n_cols);
}

/* Brings a row from the layout that it has to that of `source`. */
static void convert(const struct weight_row *row, struct layout layout,
                    const struct weight_source *source) {
    if (layout.values == source->layout.values) return;
    weight_row_to_floats(row->work, row, layout, source->n_cols);
    (source->layout.values == VALUES_INT4 ? quantize_int4 : quantize_int8)(row, row->work,
                                                                           source->n_cols);
}

static void read_converted(const struct weight_source *source, int row,
                           const struct weight_row *out) {
    read_as_stored(source, row, out);
    convert(out, ((const struct weights_matrix *)source)->tensor->type->layout, source);
}

/* A page fault may map all that the page cache holds of the 2 MiB around it, rows and tensors that
 * were dropped already among them. So this reaches that far back, which covers interleaved heads
 * too, and as far past a tensor's end. Dropping what is still wanted costs only another fault. */
static void drop_bytes(const struct checkpoint_tensor *t, size_t first, size_t n_bytes) {
    enum { FAULT_REACH_BYTES = 2 << 20 };
    const size_t n_before = min_size(t->n_bytes_before + first, FAULT_REACH_BYTES);
    const size_t n_after =
        first + n_bytes == t->n_bytes ? min_size(t->n_bytes_after, FAULT_REACH_BYTES) : 0;
    file_drop_pages(t->data + first - n_before, n_before + n_bytes + n_after);
}

static void drop_rows(const struct weight_source *source, int first_row, int n_rows) {
    const struct weights_matrix *m = (const struct weights_matrix *)source;
    const struct checkpoint_tensor *by_rows[] = {m->tensor, m->scales.groups};
    for (size_t i = 0; i < COUNT_OF(by_rows) && by_rows[i]; i++) {
        const size_t n_bytes = by_rows[i]->n_bytes / (size_t)source->n_rows;
        drop_bytes(by_rows[i], (size_t)first_row * n_bytes, (size_t)n_rows * n_bytes);
    }
    if (m->scales.floats && first_row + n_rows == source->n_rows)
        drop_bytes(m->scales.floats, 0, m->scales.floats->n_bytes);
}

const struct checkpoint_tensor *weights_find(const struct checkpoint *c, const char *name) {
    const struct checkpoint_tensor *t = checkpoint_find(c, name);
    if (t || !text_ends_with(name, ".weight")) return t;
    char packed[NAME_BYTES];
    const int n_bytes = snprintf(packed, sizeof packed, "%s_packed", name);
    return n_bytes < NAME_BYTES ? checkpoint_find(c, packed) : NULL;
}

bool weights_is_companion(const char *name) {
    static const char *const endings[] = {
        "_scale_inv",       "weight_scale", "weight_scale_2",     "weight_global_scale",
        "input_scale",      ".k_scale",     "input_global_scale", ".v_scale",
        ".q_scale",         ".kv_scale",    ".output_scale",      ".scale",
        "activation_scale",
    };
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (text_ends_with(name, endings[i])) return true;
    return false;
}

struct shape {
    int n_matrices, n_rows, n_cols;
};

static bool has_shape(const struct checkpoint_tensor *t, struct shape s) {
    int64_t wanted[3];
    int n_wanted = 0, n_matched = 0;
    if (s.n_matrices != 1) wanted[n_wanted++] = s.n_matrices;
    if (s.n_rows != 1) wanted[n_wanted++] = s.n_rows;
    if (s.n_cols != 1) wanted[n_wanted++] = s.n_cols;
    for (int i = 0; i < t->n_dims; i++)
        if (t->dims[i] != 1 && (n_matched == n_wanted || t->dims[i] != wanted[n_matched++]))
            return false;
    return n_matched == n_wanted && s.n_cols % t->type->block_cols == 0;
}

static bool check_tensor(const struct checkpoint_tensor *t, struct shape s,
                         struct pawl_error *err) {
    if (t->type && has_shape(t, s)) return true;
    struct buf list = {0};
    if (t->type) {
        checkpoint_print_shape(&list, t);
        buf_add_string(&list, ", but the model's configuration needs [");
        if (s.n_matrices != 1) buf_printf(&list, "%d, ", s.n_matrices);
        error_set(err, PAWL_BAD_MODEL, "%s: tensor %s has shape %s%d, %d]", t->file, t->name,
                  buf_text(&list), s.n_rows, s.n_cols);
    } else if (strcmp(t->type_name, "U8") == 0) {
        error_set(err, PAWL_BAD_MODEL,
                  "%s: tensor %s is stored as U8, which pawl reads only as NVFP4; that needs a "
                  "weight_scale of F8_E4M3 beside it, with one value for each 8 of its bytes",
                  t->file, t->name);
    } else {
        stored_type_list(&list);
        error_set(err, PAWL_BAD_MODEL,
                  "%s: tensor %s is stored as %s, which pawl does not read; use a file of %s",
                  t->file, t->name, t->type_name, buf_text(&list));
    }
    buf_free(&list);
    return false;
}

struct layout weights_quantised(struct layout stored, int n_cols, enum weights_quant quant) {
    if (quant == QUANT_AS_STORED || n_cols % LAYOUT_BLOCK != 0) return stored;
    const struct layout wanted = quant == QUANT_Q4_K && n_cols % LAYOUT_NEST == 0
                                     ? (struct layout){VALUES_INT4, SCALING_NESTED}
                                     : (struct layout){VALUES_INT8, SCALING_CENTRED};
    return layout_bits(wanted) < layout_bits(stored) ? wanted : stored;
}

bool weights_stack(struct weights_matrix *out, const struct checkpoint *c, const char *name,
                   int n_matrices, int n_rows, int n_cols, enum weights_quant quant,
                   struct pawl_error *err) {
    int n_all_rows;
    if (__builtin_mul_overflow(n_matrices, n_rows, &n_all_rows))
        return error_set(err, PAWL_BAD_MODEL,
                         "%s: %d matrices of %d rows are too many for tensor %s", c->path,
                         n_matrices, n_rows, name);
    if (c->synthetic) { /* made in its final layout, with no quantiser */
        const struct layout layout = weights_quantised(c->synthetic->layout, n_cols, quant);
        *out =
            (struct weights_matrix){.random = synthetic_matrix(name, layout, n_all_rows, n_cols)};
        return true;
    }
    const struct checkpoint_tensor *t = weights_find(c, name);
    if (!t)
        return error_set(err, PAWL_BAD_MODEL, "%s: tensor %s is missing; is this a whole model?",
                         c->path, name);
    if (!check_tensor(t, (struct shape){n_matrices, n_rows, n_cols}, err)) return false;
    const struct layout layout = weights_quantised(t->type->layout, n_cols, quant);
    *out = (struct weights_matrix){
        .source = {layout, n_all_rows, n_cols, read_converted, .done = drop_rows},
        .tensor = t,
    };
    return scales_find(&out->scales, c, t, n_cols, err);
}

static void read_slice(const struct weight_source *source, int row, const struct weight_row *out) {
    const struct weights_slice *s = (const struct weights_slice *)source;
    s->whole->read(s->whole, s->first_row + row, out);
    convert(out, s->whole->layout, source);
}

static void drop_slice(const struct weight_source *source, int first_row, int n_rows) {
    const struct weights_slice *s = (const struct weights_slice *)source;
    if (s->whole->done) s->whole->done(s->whole, s->first_row + first_row, n_rows);
}

struct weights_slice weights_slice(const struct weight_source *whole, int first_row, int n_rows,
                                   enum weights_quant quant) {
    const struct layout layout = weights_quantised(whole->layout, whole->n_cols, quant);
    return (struct weights_slice){
        {layout, n_rows, whole->n_cols, read_slice, .done = drop_slice}, whole, first_row};
}

bool weights_floats(float *out, const struct checkpoint *c, const char *name, int n_rows,
                    int n_cols, struct pawl_error *err) {
    if (c->synthetic) {
        synthetic_floats(out, name, (size_t)n_rows * (size_t)n_cols);
        return true;
    }
    struct weights_matrix m;
    if (!weights_stack(&m, c, name, 1, n_rows, n_cols, QUANT_AS_STORED, err)) return false;
    void *memory = mem_alloc(weight_row_bytes(n_cols), err);
    if (!memory) return false;
    const struct weight_row row = weight_row_at(memory, n_cols);
    for (int r = 0; r < n_rows; r++) {
        read_as_stored(&m.source, r, &row);
        weight_row_to_floats(out + (size_t)r * (size_t)n_cols, &row, m.source.layout, n_cols);
    }
    drop_rows(&m.source, 0, n_rows);
    mem_free(memory);
    return true;
}
