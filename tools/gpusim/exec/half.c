/* Arithmetic in f16 and bf16, done in f32. One handler serves a pair and a single number.
 *
 * A sum or product that is rounded to f32 first still rounds to the right half, since f32 has more
 * than twice the digits. Only a fused multiply-add needs care. */
#include "tools/gpusim/exec/halves.h"
#include "tools/gpusim/exec/ops.h"

/* The product is exact. An inexact sum is made odd, so that it never looks like a tie. */
static inline float fused(float a, float b, float c) {
    const float product = a * b, sum = product + c, part = sum - product;
    const float error = (product - (sum - part)) + (c - part);
    const uint32_t bits = float_bits(sum), is_too_large = (bits ^ float_bits(error)) >> 31;
    return float_from_bits(pick((error < 0) | (error > 0), (bits - is_too_large) | 1, bits));
}

#define ON_HALVES(name, n_sources, ...)                                                            \
    OP(name) {                                                                                     \
        float x[3][N_HALVES], y[N_HALVES];                                                         \
        for (int k = 0; k < (n_sources); k++)                                                      \
            halves_widen(x[k], words(w, in, 1 + k), in->type[0]);                                  \
        EACH(i, N_HALVES) {                                                                        \
            UNUSED const float a = x[0][i], b = x[1][i], c = x[(n_sources)-1][i];                  \
            y[i] = __VA_ARGS__;                                                                    \
        }                                                                                          \
        halves_narrow(words(w, in, 0), y, in->type[0]);                                            \
    }

ON_HALVES(add, 2, a + b)
ON_HALVES(subtract, 2, a - b)
ON_HALVES(multiply, 2, (a * b))
ON_HALVES(multiply_add, 3, fused(a, b, c))
ON_HALVES(least, 2, float_least(a, b, false))
ON_HALVES(greatest, 2, -float_least(-a, -b, false))
ON_HALVES(least_or_nan, 2, float_least(a, b, true))
ON_HALVES(greatest_or_nan, 2, -float_least(-a, -b, true))
ON_WORDS(negate, a ^ 0x80008000)
ON_WORDS(magnitude, a & 0x7fff7fff)

#define HALVES " f16|f16x2|bf16|bf16x2"

const struct op_row half_ops[] = {
    {"add rn?" HALVES, "dss", add},
    {"sub rn?" HALVES, "dss", subtract},
    {"mul rn?" HALVES, "dss", multiply},
    {"fma rn" HALVES, "dsss", multiply_add},
    {"min" HALVES, "dss", least},
    {"max" HALVES, "dss", greatest},
    {"min NaN" HALVES, "dss", least_or_nan},
    {"max NaN" HALVES, "dss", greatest_or_nan},
    {"neg" HALVES, "ds", negate},
    {"abs" HALVES, "ds", magnitude},
    {0},
};
