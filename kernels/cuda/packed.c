#include "kernels/cuda/packed.h"

#include "base/half.h"

#include <math.h>

struct strips strips_describe(struct layout l, int n_rows, int n_cols) {
    return (struct strips){.bits = layout_is_integer(l) ? layout_bits(l) : 16,
                           .scaling = l.scaling,
                           .n_rows = n_rows,
                           .n_steps = ceil_div(n_cols, STEP_COLS)};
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

/* Inlined for each width, so that the loops unroll. */
__attribute__((always_inline)) static inline void
write_values(uint8_t *records, int row, const void *values, int n_cols, int bits) {
    for (int first = 0; first < n_cols; first += 8) {
        uint8_t *record = records + (size_t)(first / STEP_COLS) * (size_t)RECORD_BYTES(bits);
        const int i = first % STEP_COLS / 8 * 2 + row / 8;
        for (int t = 0; t < 4; t++) {
            const int lane = row % 8 * 4 + t, column = first + 2 * t;
            if (bits == 16) put_halves(record, lane, i, (const uint16_t *)values + column);
            if (bits == 8) put_bytes(record, lane, i, (const uint8_t *)values + column);
            if (bits < 8) put_bits(record, lane, i, (const uint8_t *)values + column, bits);
        }
    }
}

static void put_table_half(uint8_t *table, int row, int item, uint16_t half) {
    memcpy(table + row % 8 * 8 + 4 * item + row / 8 * 2, &half, sizeof half);
}

static void put_table_factor(uint8_t *table, int row, int item, int8_t factor) {
    table[row % 8 * 8 + 2 * item + row / 8] = (uint8_t)(factor + 128);
}

static void write_tables(const struct strips *w, uint8_t *records, uint8_t *seconds, int row,
                         const struct weight_row *in, struct layout l, int n_cols) {
    const int per_step = STEP_COLS / layout_group(l);
    for (int group = 0; group < n_cols / layout_group(l); group++) {
        const size_t step = (size_t)(group / per_step);
        const int item = group % per_step;
        uint8_t *table = records + step * (size_t)RECORD_BYTES(w->bits) + VALUE_BYTES(w->bits);
        if (l.scaling == SCALING_NESTED) {
            put_table_factor(table, row, item, in->scale_factor[group]);
            if (w->bits < 6) put_table_factor(table, row, 2 + item, in->offset_factor[group]);
            continue;
        }
        put_table_half(table, row, item, in->scale[group]);
        if (l.scaling == SCALING_OFFSET)
            put_table_half(seconds + step * TABLE_BYTES, row, item, in->offset[group]);
    }
    for (int nest = 0; l.scaling == SCALING_NESTED && nest < n_cols / LAYOUT_NEST; nest++) {
        put_table_half(seconds + nest * TABLE_BYTES, row, 0, in->scale[nest]);
        if (w->bits < 6) put_table_half(seconds + nest * TABLE_BYTES, row, 1, in->offset[nest]);
    }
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
    default: return false;
    }
    if (layout_is_integer(l)) write_tables(w, records, seconds, row, in, l, n_cols);
    return true;
}
