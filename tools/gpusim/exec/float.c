/* Arithmetic in f32 and f64. An approximate instruction gives the C library's result. */
#include "tools/gpusim/exec/ops.h"

#include <fenv.h>
#include <math.h>

static inline uint32_t flushed(uint32_t x) { return pick(x & 0x7f800000, x, x & 0x80000000); }

void ops_with_modes(struct warp *w, const struct instr *in, uint32_t lanes) {
    static const int roundings[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    struct instr plain = *in;
    if (in->flags & FLAG_FTZ && (in->type[1] ? in->type[1] : in->type[0]) == TYPE_F32) {
        for (int k = 0, at = in->n_results; at < in->n_operands; k++, at++) {
            if (in->predicates >> at & 1) continue;
            plain.operand[at] = (SLOT_SCRATCH + k) * SLOT_BYTES;
            uint32_t *to = words(w, &plain, at);
            const uint32_t *from = words(w, in, at);
            EACH_LANE(i) to[i] = flushed(from[i]);
        }
    }
    if (in->rounding) fesetround(roundings[in->rounding]);
    in->row->run(w, &plain, lanes);
    if (in->rounding) fesetround(FE_TONEAREST);

    if (in->type[0] != TYPE_F32 || in->predicates & 1) return;
    uint32_t *d = words(w, in, 0);
    const uint32_t flush = in->flags & FLAG_FTZ ? lanes : 0,
                   clamp = in->flags & FLAG_SAT ? lanes : 0;
    EACH_LANE(i) {
        const uint32_t x = pick(flush & lane_bit[i], flushed(d[i]), d[i]);
        const uint32_t clamped = pick(float_from_bits(x) > 1, float_bits(1), x);
        d[i] = pick(clamp & lane_bit[i], pick(float_from_bits(x) > 0, clamped, 0), x);
    }
}

/* The reciprocal of a divisor above 2^126 is flushed to zero. */
static inline float rough_quotient(float a, float b) {
    return a * float_from_bits(
                   pick(fabsf(b) > 0x1p126f, float_bits(b) & 0x80000000, float_bits(1 / b)));
}

ON_FLOATS(add, a + b)
ON_FLOATS(subtract, a - b)
ON_FLOATS(multiply, (a * b))
ON_FLOATS(multiply_add, fmaf(a, b, c))
ON_FLOATS(divide, a / b)
ON_FLOATS(divide_roughly, rough_quotient(a, b))
ON_FLOATS(reciprocal, 1 / a)
ON_FLOATS(root, sqrtf(a))
ON_FLOATS(reciprocal_root, (float)(1 / sqrt((double)a)))
ON_FLOATS(negate, -a)
ON_FLOATS(magnitude, fabsf(a))
ON_FLOATS(with_sign, copysignf(b, a))
ON_FLOATS(least, float_least(a, b, false))
ON_FLOATS(greatest, -float_least(-a, -b, false))
ON_FLOATS(least_or_nan, float_least(a, b, true))
ON_FLOATS(greatest_or_nan, -float_least(-a, -b, true))

#define OF_FLOAT(name, function)                                                                   \
    SCALAR(name) { return result_bits(function(float_from_bits((uint32_t)x[0]))); }

OF_FLOAT(power_of_2, exp2f)
OF_FLOAT(logarithm, log2f)
OF_FLOAT(sine, sinf)
OF_FLOAT(cosine, cosf)
OF_FLOAT(hyperbolic_tangent, tanhf)

#define OF_DOUBLES(name, ...)                                                                      \
    SCALAR(name) {                                                                                 \
        UNUSED const double a = double_from_bits(x[0]), b = double_from_bits(x[1]),                \
                            c = double_from_bits(x[2]);                                            \
        return double_bits(__VA_ARGS__);                                                           \
    }

OF_DOUBLES(add_f64, a + b)
OF_DOUBLES(subtract_f64, a - b)
OF_DOUBLES(multiply_f64, (a * b))
OF_DOUBLES(multiply_add_f64, fma(a, b, c))
OF_DOUBLES(divide_f64, a / b)
OF_DOUBLES(reciprocal_f64, 1 / a)
OF_DOUBLES(root_f64, sqrt(a))
OF_DOUBLES(reciprocal_root_f64, 1 / sqrt(a))
OF_DOUBLES(negate_f64, -a)
OF_DOUBLES(magnitude_f64, fabs(a))
OF_DOUBLES(with_sign_f64, copysign(b, a))
OF_DOUBLES(least_f64, fmin(a, b))
OF_DOUBLES(greatest_f64, fmax(a, b))

#define ROUNDED " rn|rz|rm|rp"

const struct op_row float_ops[] = {
    {"add" ROUNDED "? ftz? sat? f32", "dss", add, MODES},
    {"sub" ROUNDED "? ftz? sat? f32", "dss", subtract, MODES},
    {"mul" ROUNDED "? ftz? sat? f32", "dss", multiply, MODES},
    {"fma" ROUNDED " ftz? sat? f32", "dsss", multiply_add, MODES},
    {"div" ROUNDED "|full ftz? f32", "dss", divide, MODES},
    {"div approx ftz? f32", "dss", divide_roughly, MODES},
    {"rcp" ROUNDED "|approx ftz? f32", "ds", reciprocal, MODES},
    {"sqrt" ROUNDED "|approx ftz? f32", "ds", root, MODES},
    {"rsqrt approx ftz? f32", "ds", reciprocal_root, MODES},
    {"neg ftz? f32", "ds", negate, MODES},
    {"abs ftz? f32", "ds", magnitude, MODES},
    {"copysign f32", "dss", with_sign},
    {"min ftz? f32", "dss", least, MODES},
    {"max ftz? f32", "dss", greatest, MODES},
    {"min NaN ftz? f32", "dss", least_or_nan, MODES},
    {"max NaN ftz? f32", "dss", greatest_or_nan, MODES},
    {"ex2 approx ftz? f32", "ds", BY_LANE(power_of_2), MODES},
    {"lg2 approx ftz? f32", "ds", BY_LANE(logarithm), MODES},
    {"sin approx ftz? f32", "ds", BY_LANE(sine), MODES},
    {"cos approx ftz? f32", "ds", BY_LANE(cosine), MODES},
    {"tanh approx f32", "ds", BY_LANE(hyperbolic_tangent)},

    {"add" ROUNDED "? f64", "dss", BY_LANE(add_f64), MODES},
    {"sub" ROUNDED "? f64", "dss", BY_LANE(subtract_f64), MODES},
    {"mul" ROUNDED "? f64", "dss", BY_LANE(multiply_f64), MODES},
    {"fma" ROUNDED " f64", "dsss", BY_LANE(multiply_add_f64), MODES},
    {"div" ROUNDED " f64", "dss", BY_LANE(divide_f64), MODES},
    {"rcp" ROUNDED " f64", "ds", BY_LANE(reciprocal_f64), MODES},
    {"rcp approx ftz f64", "ds", BY_LANE(reciprocal_f64)},
    {"sqrt" ROUNDED " f64", "ds", BY_LANE(root_f64), MODES},
    {"rsqrt approx ftz? f64", "ds", BY_LANE(reciprocal_root_f64)},
    {"neg f64", "ds", BY_LANE(negate_f64)},
    {"abs f64", "ds", BY_LANE(magnitude_f64)},
    {"copysign f64", "dss", BY_LANE(with_sign_f64)},
    {"min f64", "dss", BY_LANE(least_f64)},
    {"max f64", "dss", BY_LANE(greatest_f64)},
    {0},
};
