#include "kernels/cuda/packed.h"

#include "base/half.h"

#include <math.h>

static int form_of(struct layout l) {
    if (l.values == VALUES_FP8) return FORM_FP8;
    return layout_is_coded(l) ? FORM_CODES : layout_is_integer(l) ? layout_bits(l) : 16;
}

struct strips strips_describe(struct layout l, int n_rows, int n_cols) {
    struct strips w = {.form = form_of(l),
                       .scaling = l.scaling,
                       .n_rows = n_rows,
                       .n_steps = ceil_div(n_cols, STEP_COLS)};
    for (int q = 0; q < 16 && layout_is_coded(l); q++)
        w.codes[q / 4] |= (uint32_t)(layout_table(l)[q] + 128) << 8 * (q % 4);
    return w;
}

/* Each of these places the pair of weights at `from` as pair i of a lane. */

static void put_halves(uint8_t *record, int lane, int i, const uint16_t *from) {
    memcpy(record + i / 4 * PLANE_BYTES + 16 * lane + i % 4 * 4, from, 4);
}

static void put_bytes(uint8_t *record, int lane, int i, const uint8_t *from) {
    memcpy(record + i / 8 * PLANE_BYTES + 16 * lane + i % 8 * 2, from, 2);
}

static void put_bits(uint8_t *record, int lane, int i, const uint8_t *from, int bits) {
    uint32_t *nibbles = (uint32_t *)record, *tops = (uint32_t *)(record + PLANE_BYTES);
    const uint32_t pair = from[0] | (uint32_t)from[1] << 16, top = pair >> 4 & 0x30003;
    nibbles[4 * lane + i / 4] |= (pair & 0xf000f) << 4 * (i % 4);
    if (bits == 5) tops[lane] |= top << i;
    if (bits == 6) tops[2 * lane + i / 8] |= top << 2 * (i % 8);
}

static void put_two_bits(uint8_t *record, int lane, int i, const uint8_t *from) {
    ((uint32_t *)record)[2 * lane + i / 8] |= (from[0] | (uint32_t)from[1] << 16) << 2 * (i % 8);
}

static void put_codes(uint8_t *record, int lane, int i, const uint8_t *from) {
    record[16 * lane + i] = (uint8_t)(from[0] | from[1] << 4);
}

/* Inlined for each form, so that the loops unroll. */
__attribute__((always_inline)) static inline void
write_values(uint8_t *records, int row, const void *values, int n_cols, int form) {
    for (int first = 0; first < n_cols; first += 8) {
        uint8_t *record = records + (size_t)(first / STEP_COLS) * (size_t)RECORD_BYTES(form);
        const int i = first % STEP_COLS / 8 * 2 + row / 8;
        for (int t = 0; t < 4; t++) {
            const int lane = row % 8 * 4 + t, column = first + 2 * t;
            const uint8_t *bytes = (const uint8_t *)values + column;
            if (form == 16) put_halves(record, lane, i, (const uint16_t *)values + column);
            if (FORM_BITS(form) == 8) put_bytes(record, lane, i, bytes);
            if (form >= 4 && form <= 6) put_bits(record, lane, i, bytes, form);
            if (form == 2) put_two_bits(record, lane, i, bytes);
            if (form == FORM_CODES) put_codes(record, lane, i, bytes);
        }
    }
}

static void put_table_half(uint8_t *table, int row, int item, uint16_t half) {
    memcpy(table + row % 8 * 8 + 4 * item + row / 8 * 2, &half, sizeof half);
}

static void put_table_byte(uint8_t *table, int row, int item, int byte) {
    table[row % 8 * 8 + 2 * item + row / 8] = (uint8_t)byte;
}

/* Puts what a step's table holds of one group, which is number `item` in the step. */
static void put_factors(uint8_t *table, int row, int item, const struct weight_row *in, int group,
                        struct layout l) {
    const int factor = (uint8_t)in->scale_factor[group];
    if (l.scaling == SCALING_FP8) {
        put_table_byte(table, row, item, factor);
    } else if (l.values == VALUES_INT2) {
        put_table_byte(table, row, item, factor + 16 * in->offset_factor[group]);
    } else if (layout_is_centred(l)) {
        const int n = layout_group(l) / 16;
        for (int i = 0; i < n; i++) put_table_byte(table, row, item * n + i, factor + 128);
    } else {
        put_table_byte(table, row, item, factor + 128);
        put_table_byte(table, row, 2 + item, in->offset_factor[group] + 128);
    }
}

static void write_tables(const struct strips *w, uint8_t *records, uint8_t *seconds, int row,
                         const struct weight_row *in, struct layout l, int n_cols) {
    const int per_step = STEP_COLS / layout_group(l);
    for (int group = 0; group < n_cols / layout_group(l); group++) {
        const size_t step = (size_t)(group / per_step);
        const int item = group % per_step;
        uint8_t *table = records + step * (size_t)RECORD_BYTES(w->form) + VALUE_BYTES(w->form);
        if (l.scaling == SCALING_NESTED || l.scaling == SCALING_FP8) {
            put_factors(table, row, item, in, group, l);
            continue;
        }
        put_table_half(table, row, item, in->scale[group]);
        if (l.scaling == SCALING_OFFSET)
            put_table_half(seconds + step * TABLE_BYTES, row, item, in->offset[group]);
    }
    for (int nest = 0; l.scaling == SCALING_NESTED && nest < n_cols / LAYOUT_NEST; nest++) {
        put_table_half(seconds + nest * TABLE_BYTES, row, 0, in->scale[nest]);
        if (!layout_is_centred(l))
            put_table_half(seconds + nest * TABLE_BYTES, row, 1, in->offset[nest]);
    }
}

/* Returns false if a scale could take a weight beyond F16. */
static bool write_f32_scales(const struct strips *w, uint8_t *seconds, int row,
                             const struct weight_row *in) {
    const float largest = float_from_fp8(0x7e) * (w->form == FORM_CODES ? 12 : 1);
    bool fits = true;
    for (int i = 0; i < strips_n_seconds(w); i++) {
        const float scale = in->f32_scale[i];
        memcpy(seconds + i * TABLE_BYTES + row % 8 * 8 + row / 8 * 4, &scale, sizeof scale);
        fits &= !(fabsf(scale) * largest > F16_MAX && isfinite(scale));
    }
    return fits;
}

/* A BF16 weight keeps every bit unless it is below 2^-17, and then moves by at most 2^-25. */
static bool round_to_halves(uint16_t *halves, const struct weight_row *in, struct layout l,
                            int n_cols) {
    bool fits = true;
    for (int i = 0; i < n_cols; i++) {
        const float x = l.values == VALUES_F32 ? ((const float *)in->values)[i]
                                               : float_from_bf16(((const uint16_t *)in->values)[i]);
        fits &= !(fabsf(x) > F16_MAX && isfinite(x));
        halves[i] = f16_from_float(x);
    }
    return fits;
}

bool strips_write_row(const struct strips *w, int row, const struct weight_row *in, struct layout l,
                      int n_cols) {
    uint8_t *records = w->records + strips_record_bytes(w, row / STRIP_ROWS);
    uint8_t *seconds = w->seconds + strips_second_bytes(w, row / STRIP_ROWS);
    row %= STRIP_ROWS;
    switch (l.values) {
    case VALUES_F32:
    case VALUES_BF16:
        if (!round_to_halves((uint16_t *)in->work, in, l, n_cols)) return false;
        write_values(records, row, in->work, n_cols, 16);
        break;
    case VALUES_F16: write_values(records, row, in->values, n_cols, 16); break;
    case VALUES_INT4: write_values(records, row, in->values, n_cols, 4); break;
    case VALUES_INT5: write_values(records, row, in->values, n_cols, 5); break;
    case VALUES_INT6: write_values(records, row, in->values, n_cols, 6); break;
    case VALUES_INT8: write_values(records, row, in->values, n_cols, 8); break;
    case VALUES_INT2: write_values(records, row, in->values, n_cols, 2); break;
    case VALUES_FP8: write_values(records, row, in->values, n_cols, FORM_FP8); break;
    case VALUES_FP4:
    case VALUES_IQ4:
    case VALUES_ODD4: write_values(records, row, in->values, n_cols, FORM_CODES); break;
    }
    if (layout_is_integer(l)) write_tables(w, records, seconds, row, in, l, n_cols);
    if (l.scaling != SCALING_F32 && l.scaling != SCALING_FP8) return true;
    return write_f32_scales(w, seconds, row, in);
}
