#include "loader/scales.h"

#include "base/half.h"
#include "base/util.h"
#include "loader/catalog.h"
#include "loader/stored_type.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { NAME_BYTES = 512, NVFP4_GROUP = 16, FP8_BLOCK_ROWS = 128 };

/* ---- Names ---- */

struct name {
    char text[NAME_BYTES];
};

/* `ending` takes the place of .weight or .weight_packed. A stack of experts may have neither, and
 * then experts.up_proj has experts.up_proj_weight_scale. A name that is too long comes out empty.
 */
static struct name name_with(const struct checkpoint_tensor *weight, const char *ending) {
    const char *last = strrchr(weight->name, '.');
    const bool is_plain = last && (!strcmp(last, ".weight") || !strcmp(last, ".weight_packed"));
    const size_t n_stem_bytes = is_plain ? (size_t)(last - weight->name) : strlen(weight->name);
    struct name name;
    if (snprintf(name.text, NAME_BYTES, "%.*s%c%s", (int)min_size(n_stem_bytes, NAME_BYTES),
                 weight->name, is_plain ? '.' : '_', ending) >= NAME_BYTES)
        name.text[0] = '\0';
    return name;
}

static const struct checkpoint_tensor *
find(const struct checkpoint *c, const struct checkpoint_tensor *weight, const char *ending) {
    return checkpoint_find(c, name_with(weight, ending).text);
}

/* ---- Checking ---- */

static bool has_layout(const struct checkpoint_tensor *t, enum layout_values values) {
    return t && t->type && t->type->layout.values == values;
}

/* Whether `groups` has an E4M3 for each 16 columns of the weight, of which a byte holds two. */
static bool are_groups_of(const struct checkpoint_tensor *groups,
                          const struct checkpoint_tensor *bytes) {
    const int last = bytes->n_dims - 1;
    if (!has_layout(groups, VALUES_FP8) || last < 1 || groups->n_dims != bytes->n_dims)
        return false;
    return memcmp(groups->dims, bytes->dims, (size_t)last * sizeof *bytes->dims) == 0 &&
           bytes->n_bytes > 0 && bytes->n_bytes == groups->n_bytes * (NVFP4_GROUP / 2) &&
           bytes->dims[last] == groups->dims[last] * (NVFP4_GROUP / 2);
}

void scales_reveal_nvfp4(struct catalog *catalog) {
    for (size_t i = 0; i < catalog->n_tensors; i++) {
        struct checkpoint_tensor *t = &catalog->tensors[i];
        if (strcmp(t->type_name, "U8") != 0 ||
            !are_groups_of(catalog_find(catalog, name_with(t, "weight_scale").text), t))
            continue;
        t->type = &stored_type_packed_nvfp4;
        t->type_name = t->type->name;
        t->dims[t->n_dims - 1] *= 2;
    }
}

static int64_t n_blocks(int64_t n, int block) { return (n + block - 1) / block; }

/* Works out which weights each of s->floats serves. Only FP8 may have several for a matrix. */
static bool fit_floats(struct scales *s, const struct checkpoint_tensor *weight) {
    const struct checkpoint_tensor *t = s->floats;
    if (t->n_bytes == (size_t)t->type->block_bytes) return true;
    const int n_outer = weight->n_dims - 2;
    if (n_outer < 0 || t->n_dims < n_outer ||
        memcmp(t->dims, weight->dims, (size_t)n_outer * sizeof *t->dims) != 0)
        return false;

    /* ModelOpt writes a grid of blocks as [rows, 1, columns, 1]. */
    const int64_t *dims = t->dims + n_outer;
    const int n_dims = t->n_dims - n_outer;
    if (n_dims > 2 && !(n_dims == 4 && dims[1] == 1 && dims[3] == 1)) return false;
    const int64_t n_rows = n_dims > 0 ? dims[0] : 1, n_cols = n_dims > 1 ? dims[n_dims / 2] : 1;

    const int height = (int)weight->dims[n_outer], width = (int)weight->dims[n_outer + 1];
    const bool by_blocks = n_cols == n_blocks(width, LAYOUT_FP8_GROUP);
    if (!has_layout(weight, VALUES_FP8) && (n_rows != 1 || n_cols != 1)) return false;
    if (n_rows == 1 && n_cols == 1)
        s->rows_per_scale = height;
    else if (n_rows == height && (n_cols == 1 || by_blocks))
        s->rows_per_scale = 1;
    else if (n_rows == n_blocks(height, FP8_BLOCK_ROWS) && by_blocks)
        s->rows_per_scale = FP8_BLOCK_ROWS;
    else
        return false;
    s->rows_per_matrix = height;
    s->n_rows = (int)n_rows;
    s->n_cols = (int)n_cols;
    return true;
}

static bool check_floats(struct scales *s, const struct checkpoint_tensor *weight,
                         struct pawl_error *err) {
    const struct checkpoint_tensor *t = s->floats;
    if (!t->type || t->type->layout.scaling != SCALING_NONE)
        return error_set(err, PAWL_BAD_MODEL,
                         "%s: the scales %s are stored as %s, but pawl reads F32, F16 and BF16",
                         t->file, t->name, t->type_name);
    if (fit_floats(s, weight)) return true;
    struct buf shapes = {0};
    checkpoint_print_shape(&shapes, t);
    buf_printf(&shapes, ", which does not suit %s weights of shape ", weight->type_name);
    checkpoint_print_shape(&shapes, weight);
    error_set(err, PAWL_BAD_MODEL,
              "%s: tensor %s has shape %s; pawl reads a scale for each matrix%s", t->file, t->name,
              buf_text(&shapes),
              has_layout(weight, VALUES_FP8) ? ", row, or block of 128 by 128" : "");
    buf_free(&shapes);
    return false;
}

static void find_tensors(struct scales *s, const struct checkpoint *c,
                         const struct checkpoint_tensor *weight) {
    if (c->gguf) {
        s->floats = find(c, weight, "scale");
    } else if (weight->type == &stored_type_packed_nvfp4) {
        s->groups = find(c, weight, "weight_scale");
        s->floats = find(c, weight, "weight_global_scale");
        s->divides = s->floats != NULL;
        if (!s->floats) s->floats = find(c, weight, "weight_scale_2");
    } else {
        s->floats = find(c, weight, "weight_scale_inv");
        if (!s->floats) s->floats = find(c, weight, "weight_scale");
        if (!s->floats) s->floats = find(c, weight, "scale_inv");
    }
}

bool scales_find(struct scales *out, const struct checkpoint *c,
                 const struct checkpoint_tensor *weight, int n_cols, struct pawl_error *err) {
    *out = (struct scales){0};
    find_tensors(out, c, weight);
    const struct layout layout = weight->type->layout;
    if (layout.scaling != SCALING_F32 && layout.scaling != SCALING_FP8)
        return !out->floats ||
               error_set(err, PAWL_BAD_MODEL,
                         "%s: tensor %s is stored as %s and has the scales %s, but pawl applies "
                         "such scales only to F8_E4M3 and NVFP4; if the file was requantised, use "
                         "the one that it was made from",
                         weight->file, weight->name, weight->type_name, out->floats->name);
    if (n_cols % LAYOUT_BLOCK != 0 || weight->dims[weight->n_dims - 1] != n_cols)
        return error_set(err, PAWL_BAD_MODEL,
                         "%s: tensor %s has rows of %" PRId64 ", but for %s pawl needs a multiple "
                         "of %d",
                         weight->file, weight->name,
                         weight->n_dims ? weight->dims[weight->n_dims - 1] : 1, weight->type_name,
                         LAYOUT_BLOCK);
    if (out->floats) return check_floats(out, weight, err);
    return c->gguf ||
           error_set(err, PAWL_BAD_MODEL, "%s: the %s tensor %s has no %s; is this a whole model?",
                     weight->file, weight->type_name, weight->name,
                     out->groups ? "weight_scale_2 or weight_global_scale"
                                 : "weight_scale or weight_scale_inv");
}

/* ---- Reading ---- */

static float load_float(const struct checkpoint_tensor *t, size_t index) {
    uint32_t bits = 0;
    memcpy(&bits, t->data + index * (size_t)t->type->block_bytes, (size_t)t->type->block_bytes);
    if (has_layout(t, VALUES_F32)) return float_from_bits(bits);
    return has_layout(t, VALUES_F16) ? float_from_f16((uint16_t)bits)
                                     : float_from_bf16((uint16_t)bits);
}

static float scale_at(const struct scales *s, int row, int group) {
    if (!s->floats) return 1;
    if (!s->rows_per_scale) return load_float(s->floats, 0);
    const int matrix = row / s->rows_per_matrix, within = row % s->rows_per_matrix;
    const size_t scale_row =
        (size_t)matrix * (size_t)s->n_rows + (size_t)(within / s->rows_per_scale);
    return load_float(s->floats,
                      scale_row * (size_t)s->n_cols + (s->n_cols > 1 ? (size_t)group : 0));
}

/* With no early exit, so that the compiler vectorises it. */
static bool has_nan(const uint8_t *e4m3, int n) {
    uint8_t found = 0;
    for (int i = 0; i < n; i++) found |= (e4m3[i] & 0x7f) == 0x7f;
    return found;
}

void scales_read(const struct weight_row *out, const struct scales *s, struct layout layout,
                 int row, int n_cols) {
    const int n_groups = layout_n_groups(layout, n_cols);
    if (layout.scaling == SCALING_F32) {
        for (int g = 0, first = 0; g < n_groups; g++, first += LAYOUT_FP8_GROUP) {
            const uint8_t *values = (const uint8_t *)out->values + first;
            const bool is_nan = has_nan(values, min_int(n_cols - first, LAYOUT_FP8_GROUP));
            out->f32_scale[g] = is_nan ? NAN : scale_at(s, row, g);
        }
    } else if (layout.scaling == SCALING_FP8) {
        if (s->groups)
            memcpy(out->scale_factor, s->groups->data + (size_t)row * (size_t)n_groups,
                   (size_t)n_groups);
        const float scale = s->divides ? 1 / scale_at(s, row, 0) : scale_at(s, row, 0);
        const bool is_nan = s->groups && has_nan((const uint8_t *)out->scale_factor, n_groups);
        out->f32_scale[0] = is_nan ? NAN : scale / 2; /* the layout's table is twice E2M1 */
    }
}
