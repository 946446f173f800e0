#include "loader/random_weights.h"

#include "base/half.h"
#include "base/util.h"

#include <math.h>

/* The factors of a nested layout lie around these, as they have 8 bits or 4. */
enum { USUAL_FACTOR = 80, USUAL_SMALL_FACTOR = 10 };

#define EACH_OF_8 UINT64_C(0x0101010101010101)

/* From -1 to 1, by 16 of the bits. */
static float uniform(uint64_t bits) { return (float)(int16_t)bits * 0x1p-15f; }

/* Fills words of 8 bytes with `base` plus those random bits that `mask` keeps. */
static void fill(void *out, size_t n_bytes, uint64_t key, uint64_t mask, uint64_t base) {
    for (size_t i = 0; i < n_bytes / sizeof key; i++) {
        const uint64_t word = base + (random_at(key, i) & mask);
        memcpy((char *)out + i * sizeof word, &word, sizeof word);
    }
}

/* A random sign, and a magnitude within the two octaves above `least`. Adding to a float's bits
 * carries from the fraction into the exponent, and the bits so reached are in order of size. */
static void fill_floats(void *out, struct layout l, int n_cols, uint64_t key, float deviation) {
    const uint64_t each_32 = 0x0000000100000001U, each_16 = 0x0001000100010001U;
    const float least = deviation / 2.4f;
    const size_t n_bytes = layout_value_bytes(l, n_cols);
    if (l.values == VALUES_F32)
        fill(out, n_bytes, key, 0x80ffffff * each_32, float_bits(least) * each_32);
    else if (l.values == VALUES_F16)
        fill(out, n_bytes, key, 0x87ff * each_16, f16_from_float(least) * each_16);
    else
        fill(out, n_bytes, key, 0x80ff * each_16, bf16_from_float(least) * each_16);
}

/* A random sign, and a magnitude from 2^-3 to 30 with a deviation of 9.6. Scales vary by half. */
static void fill_fp8(const struct weight_row *out, struct layout l, int n_cols, uint64_t key,
                     float deviation) {
    fill(out->values, (size_t)n_cols, key, 0xbf * EACH_OF_8, 0x20 * EACH_OF_8);
    for (int g = 0; g < layout_n_groups(l, n_cols); g++)
        out->f32_scale[g] = deviation / 9.6f * (1 + uniform(random_at(~key, (uint64_t)g)) / 2);
}

static float table_deviation(struct layout l) {
    int sum = 0;
    for (int q = 0; q < 16; q++) sum += layout_table(l)[q] * layout_table(l)[q];
    return sqrtf((float)sum / 16);
}

/* Groups' scales from 1 to 3.75, with a root mean square of 2.3. */
static void fill_fp8_scales(const struct weight_row *out, struct layout l, int n_cols, uint64_t key,
                            float deviation) {
    out->f32_scale[0] = deviation / table_deviation(l) / 2.3f * (1 + uniform(key) / 4);
    for (int g = 0; g < layout_n_groups(l, n_cols); g++)
        out->scale_factor[g] = (int8_t)(0x38 + (random_at(key, (uint64_t)g) & 15));
}

/* Scales vary by half and have either sign. An offset puts its group's middle near zero. */
static void fill_scales(const struct weight_row *out, struct layout l, int n_cols, uint64_t key,
                        float deviation) {
    const float n_levels = (float)(1 << layout_bits(l)), middle = (n_levels - 1) / 2;
    const bool nested = l.scaling == SCALING_NESTED;
    const bool small_factors = l.values == VALUES_INT2;
    const int factor = !nested ? 1 : small_factors ? USUAL_SMALL_FACTOR : USUAL_FACTOR;
    const float step =
        (layout_is_coded(l) ? deviation / table_deviation(l) : deviation * sqrtf(12) / n_levels) /
        (float)factor;
    const int n_groups = n_cols / layout_group(l);
    for (int i = 0; i < (nested ? n_cols / LAYOUT_NEST : n_groups); i++) {
        const uint64_t bits = random_at(key, (uint64_t)i);
        const float scale = copysignf(step, uniform(bits)) * (1 + uniform(bits >> 16) / 2);
        out->scale[i] = f16_from_float(scale);
        if (!layout_is_centred(l))
            out->offset[i] = f16_from_float(-scale * (middle + uniform(bits >> 32) / 2));
    }
    for (int g = 0; g < n_groups && nested; g++) {
        const uint64_t bits = random_at(~key, (uint64_t)g);
        if (small_factors) {
            out->scale_factor[g] = (int8_t)(USUAL_SMALL_FACTOR - 3 + (bits & 7));
            out->offset_factor[g] = (int8_t)(out->scale_factor[g] - 1 + (int)(bits >> 8 & 1) * 2);
            continue;
        }
        out->scale_factor[g] = (int8_t)(USUAL_FACTOR - 32 + (bits & 63));
        out->offset_factor[g] = (int8_t)(out->scale_factor[g] - 7 + (int)(bits >> 8 & 7) * 2);
    }
}

static void read_row(const struct weight_source *source, int row, const struct weight_row *out) {
    const uint64_t key = random_at(((const struct random_weights *)source)->seed, (uint64_t)row);
    const struct layout l = source->layout;
    const float deviation = 1 / sqrtf((float)source->n_cols);
    if (l.values == VALUES_FP8) {
        fill_fp8(out, l, source->n_cols, key, deviation);
        return;
    }
    if (!layout_is_integer(l)) {
        fill_floats(out->values, l, source->n_cols, key, deviation);
        return;
    }
    const uint64_t largest = (1U << layout_bits(l)) - 1;
    fill(out->values, (size_t)source->n_cols, key, largest * EACH_OF_8, 0);
    (l.scaling == SCALING_FP8 ? fill_fp8_scales : fill_scales)(out, l, source->n_cols, mix64(key),
                                                               deviation);
}

struct random_weights random_weights(struct layout layout, int n_rows, int n_cols, uint64_t seed) {
    return (struct random_weights){{layout, n_rows, n_cols, read_row, .done = NULL}, mix64(seed)};
}

void random_floats(float *out, size_t n_values, uint64_t seed, float centre, float reach) {
    const uint64_t key = mix64(seed);
    for (size_t i = 0; i < n_values; i++) out[i] = centre + reach * uniform(random_at(key, i));
}
