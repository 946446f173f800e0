#include "kernels/layout.h"

#include "base/half.h"
#include "base/util.h"

const char *layout_name(struct layout l) {
    static const char *const names[][SCALING_NESTED + 1] = {
        [VALUES_F32] = {"f32"},
        [VALUES_F16] = {"f16"},
        [VALUES_BF16] = {"bf16"},
        [VALUES_INT4] = {[SCALING_CENTRED] = "q4_0", "q4_1", "q4_k"},
        [VALUES_INT5] = {[SCALING_CENTRED] = "q5_0", "q5_1", "q5_k"},
        [VALUES_INT6] = {[SCALING_NESTED] = "q6_k"},
        [VALUES_INT8] = {[SCALING_CENTRED] = "q8_0"},
    };
    return names[l.values][l.scaling];
}

size_t layout_value_bytes(struct layout l, int n_cols) {
    return (size_t)n_cols * (size_t)layout_bits(l) / 8;
}

size_t layout_scaling_bytes(struct layout l, int n_cols) {
    if (l.scaling == SCALING_NONE) return 0;
    const size_t n_groups = (size_t)(n_cols / layout_group(l));
    const size_t for_scales =
        l.scaling == SCALING_NESTED ? n_groups + 2 * (size_t)(n_cols / LAYOUT_NEST) : 2 * n_groups;
    return layout_is_centred(l) ? for_scales : 2 * for_scales;
}

/* Enough groups for any layout, and a count that keeps every array aligned. */
static size_t most_groups(int n_cols) { return round_up_size((size_t)n_cols, 1024) / 16; }

size_t weight_row_bytes(int n_cols) { return most_groups(n_cols) * (2 * 16 * sizeof(float) + 6); }

struct weight_row weight_row_at(void *memory, int n_cols) {
    const size_t n_groups = most_groups(n_cols);
    struct weight_row row = {.values = memory, .work = (float *)memory + 16 * n_groups};
    row.scale = (uint16_t *)(row.work + 16 * n_groups);
    row.offset = row.scale + n_groups;
    row.scale_factor = (int8_t *)(row.offset + n_groups);
    row.offset_factor = row.scale_factor + n_groups;
    return row;
}

static void integers_to_floats(float *out, const struct weight_row *row, struct layout l,
                               int n_cols) {
    const uint8_t *q = row->values;
    const int group = layout_group(l);
    const bool nested = l.scaling == SCALING_NESTED, centred = layout_is_centred(l);
    const int centre = centred ? 1 << (layout_bits(l) - 1) : 0;
    for (int first = 0; first < n_cols; first += group) {
        const int g = first / group, at = nested ? first / LAYOUT_NEST : g;
        float scale = float_from_f16(row->scale[at]);
        float offset = centred ? 0 : float_from_f16(row->offset[at]);
        if (nested) scale *= (float)row->scale_factor[g];
        if (nested && !centred) offset *= (float)row->offset_factor[g];
        for (int i = first; i < first + group; i++)
            out[i] = scale * (float)(q[i] - centre) + offset;
    }
}

void weight_row_to_floats(float *out, const struct weight_row *row, struct layout l, int n_cols) {
    const uint16_t *halves = row->values;
    switch (l.values) {
    case VALUES_F32: memcpy(out, row->values, (size_t)n_cols * sizeof *out); break;
    case VALUES_F16:
        for (int i = 0; i < n_cols; i++) out[i] = float_from_f16(halves[i]);
        break;
    case VALUES_BF16:
        for (int i = 0; i < n_cols; i++) out[i] = float_from_bf16(halves[i]);
        break;
    default: integers_to_floats(out, row, l, n_cols);
    }
}
