#include "kernels/layout.h"

#include "base/half.h"
#include "base/util.h"
#include "kernels/fp8.h"

#include <assert.h>

static const struct {
    const char *name;
    struct layout layout;
} layouts[] = {
    {"f32", {VALUES_F32, SCALING_NONE}},      {"f16", {VALUES_F16, SCALING_NONE}},
    {"bf16", {VALUES_BF16, SCALING_NONE}},    {"fp8", {VALUES_FP8, SCALING_F32}},
    {"q4_0", {VALUES_INT4, SCALING_CENTRED}}, {"q4_1", {VALUES_INT4, SCALING_OFFSET}},
    {"q4_k", {VALUES_INT4, SCALING_NESTED}},  {"q5_0", {VALUES_INT5, SCALING_CENTRED}},
    {"q5_1", {VALUES_INT5, SCALING_OFFSET}},  {"q5_k", {VALUES_INT5, SCALING_NESTED}},
    {"q6_k", {VALUES_INT6, SCALING_NESTED}},  {"q8_0", {VALUES_INT8, SCALING_CENTRED}},
    {"q2_k", {VALUES_INT2, SCALING_NESTED}},  {"q3_k", {VALUES_FP4, SCALING_NESTED}},
    {"nvfp4", {VALUES_FP4, SCALING_FP8}},     {"iq4_nl", {VALUES_IQ4, SCALING_CENTRED}},
    {"iq4_xs", {VALUES_IQ4, SCALING_NESTED}}, {"iq3_s", {VALUES_ODD4, SCALING_NESTED}},
};
_Static_assert(COUNT_OF(layouts) == LAYOUT_COUNT, "a row for each");

struct layout layout_numbered(int number) {
    return layouts[number].layout;
}

int layout_number(struct layout l) {
    int number = 0;
    while (number < LAYOUT_COUNT - 1 && !layout_is_same(layouts[number].layout, l)) number++;
    assert(layout_is_same(layouts[number].layout, l));
    return number;
}

const char *layout_name(struct layout l) { return layouts[layout_number(l)].name; }

const int8_t *layout_table(struct layout l) {
    static const int8_t tables[][16] = {
        {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
        {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
        {-15, -13, -11, -9, -7, -5, -3, -1, 1, 3, 5, 7, 9, 11, 13, 15},
    };
    return tables[l.values - VALUES_FP4];
}

float float_from_fp8(uint8_t bits) {
    return FP8_UNIT * float_from_f16((uint16_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7));
}

size_t layout_value_bytes(struct layout l, int n_cols) {
    return (size_t)n_cols * (size_t)layout_bits(l) / 8;
}

size_t layout_scaling_bytes(struct layout l, int n_cols) {
    if (l.scaling == SCALING_NONE) return 0;
    const size_t n_groups = (size_t)layout_n_groups(l, n_cols);
    if (l.scaling == SCALING_F32) return n_groups * sizeof(float);
    if (l.scaling == SCALING_FP8) return n_groups + sizeof(float);
    if (l.values == VALUES_INT2) return n_groups + 4 * (size_t)(n_cols / LAYOUT_NEST);
    const size_t for_scales =
        l.scaling == SCALING_NESTED ? n_groups + 2 * (size_t)(n_cols / LAYOUT_NEST) : 2 * n_groups;
    return layout_is_centred(l) ? for_scales : 2 * for_scales;
}

/* Enough groups for any layout, and a count that keeps every array aligned. */
static size_t most_groups(int n_cols) { return round_up_size((size_t)n_cols, 1024) / 16; }

size_t weight_row_bytes(int n_cols) { return most_groups(n_cols) * (2 * 16 * sizeof(float) + 7); }

struct weight_row weight_row_at(void *memory, int n_cols) {
    const size_t n_groups = most_groups(n_cols);
    struct weight_row row = {.values = memory, .work = (float *)memory + 16 * n_groups};
    row.scale = (uint16_t *)(row.work + 16 * n_groups);
    row.offset = row.scale + n_groups;
    row.scale_factor = (int8_t *)(row.offset + n_groups);
    row.offset_factor = row.scale_factor + n_groups;
    row.f32_scale = (float *)(row.offset_factor + n_groups);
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

static void codes_to_floats(float *out, const struct weight_row *row, struct layout l, int n_cols) {
    const uint8_t *q = row->values;
    const int8_t *table = layout_table(l);
    const int group = layout_group(l);
    const float row_scale = l.scaling == SCALING_FP8 ? row->f32_scale[0] : 1;
    for (int first = 0, g = 0; first < n_cols; first += group, g++) {
        const float scale =
            l.scaling == SCALING_FP8 ? float_from_fp8((uint8_t)row->scale_factor[g])
            : l.scaling == SCALING_NESTED
                ? float_from_f16(row->scale[first / LAYOUT_NEST]) * (float)row->scale_factor[g]
                : float_from_f16(row->scale[g]);
        for (int i = first; i < first + group; i++) out[i] = scale * (float)table[q[i]] * row_scale;
    }
}

void weight_row_to_floats(float *out, const struct weight_row *row, struct layout l, int n_cols) {
    const uint16_t *halves = row->values;
    const uint8_t *bytes = row->values;
    switch (l.values) {
    case VALUES_F32: memcpy(out, row->values, (size_t)n_cols * sizeof *out); break;
    case VALUES_F16:
        for (int i = 0; i < n_cols; i++) out[i] = float_from_f16(halves[i]);
        break;
    case VALUES_BF16:
        for (int i = 0; i < n_cols; i++) out[i] = float_from_bf16(halves[i]);
        break;
    case VALUES_FP8:
        for (int i = 0; i < n_cols; i++)
            out[i] = float_from_fp8(bytes[i]) * row->f32_scale[i / LAYOUT_FP8_GROUP];
        break;
    default: (layout_is_coded(l) ? codes_to_floats : integers_to_floats)(out, row, l, n_cols);
    }
}
