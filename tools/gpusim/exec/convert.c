/* Moves and conversions. */
#include "base/clock.h"
#include "tools/gpusim/exec/halves.h"
#include "tools/gpusim/exec/ops.h"

#include <math.h>

ON_WORDS(move, a)
ON_WIDES(move_64, a)
ON_WORDS(join_halves, (a & 0xffff) | b << 16)
ON_WIDES(join_words, (uint32_t)a | b << 32)

OP(split_halves) {
    uint32_t *low = words(w, in, 0), *high = words(w, in, 1);
    const uint32_t *from = words(w, in, 2);
    EACH_LANE(i) low[i] = from[i], high[i] = from[i] >> 16;
}

OP(split_words) {
    memcpy(words(w, in, 0), words(w, in, 2), SLOT_BYTES);
    memcpy(words(w, in, 1), words(w, in, 2) + N_LANES, SLOT_BYTES);
}

SCALAR(join_quarters) {
    return (x[0] & 0xffff) | (x[1] & 0xffff) << 16 | (x[2] & 0xffff) << 32 | x[3] << 48;
}

OP(split_quarters) {
    EACH_OF(i, lanes) {
        for (int k = 0; k < 4; k++)
            words(w, in, k)[i] = (uint16_t)(value_of(w, in, 4, i) >> 16 * k);
    }
}

static uint32_t lane_mask(enum special which, uint32_t bit) {
    switch (which) {
    case SPECIAL_LANEMASK_EQ: return bit;
    case SPECIAL_LANEMASK_LT: return bit - 1;
    case SPECIAL_LANEMASK_LE: return bit | (bit - 1);
    case SPECIAL_LANEMASK_GT: return ~(bit | (bit - 1));
    default: return ~(bit - 1);
    }
}

static uint64_t uniform_special(const struct warp *w, enum special which) {
    const struct launch *l = w->block->launch;
    if (which < SPECIAL_CTAID) return l->block[which - SPECIAL_NTID];
    if (which < SPECIAL_NCTAID) return w->block->index[which - SPECIAL_CTAID];
    if (which < SPECIAL_LANEID) return l->grid[which - SPECIAL_NCTAID];
    if (which == SPECIAL_WARPID) return w->first_thread / N_LANES;
    return which == SPECIAL_DYNAMIC_SHARED ? l->dynamic_bytes : (uint64_t)(clock_ms() * 1e6);
}

OP(move_special) {
    const enum special which = *words(w, in, 1);
    uint32_t *d = words(w, in, 0);
    uint64_t x = 0;
    if (which < SPECIAL_NTID) {
        memcpy(d, w->tid[which], SLOT_BYTES);
    } else if (which == SPECIAL_LANEID) {
        EACH_LANE(i) d[i] = (uint32_t)i;
    } else if (which >= SPECIAL_LANEMASK_EQ && which <= SPECIAL_LANEMASK_GE) {
        for (int i = 0; i < N_LANES; i++) d[i] = lane_mask(which, lane_bit[i]);
    } else {
        x = uniform_special(w, which);
        EACH_LANE(i) d[i] = (uint32_t)x;
    }
    if (!is_wide(in, 0)) return;
    EACH_LANE(i) d[i + N_LANES] = (uint32_t)(x >> 32);
}

/* ---- Between integers ---- */

static inline uint32_t extend_word(uint32_t x, unsigned n_spare, bool is_signed) {
    return pick(is_signed, (uint32_t)((int32_t)(x << n_spare) >> n_spare), x << n_spare >> n_spare);
}

static unsigned spare_bits(enum type type) {
    return type_bytes(type) < 4 ? 32 - 8 * type_bytes(type) : 0;
}

/* One type at least has 32 bits or fewer. The result fills its register, which may be wider. */
OP(resize) {
    const enum type to = in->type[0], from = in->type[1];
    const unsigned to_spare = spare_bits(to), from_spare = spare_bits(from);
    const bool to_signed = to & TYPE_SIGNED, from_signed = from & TYPE_SIGNED;
    uint32_t *d = words(w, in, 0);
    const uint32_t *a = words(w, in, 1);
    EACH_LANE(i)
    d[i] = extend_word(extend_word(a[i], from_spare, from_signed), to_spare, to_signed);
    if (!is_wide(in, 0)) return;
    const uint32_t has_sign = (type_bytes(to) == 8 ? from_signed : to_signed) ? UINT32_MAX : 0;
    EACH_LANE(i) d[i + N_LANES] = (uint32_t)((int32_t)d[i] >> 31) & has_sign;
}

/* ---- With floats. A long double holds every source exactly. ---- */

static long double source_of(const struct instr *in, uint64_t x) {
    const enum type type = in->type[1];
    if (type == TYPE_F64) return double_from_bits(x);
    if (type == TYPE_F32) return float_from_bits((uint32_t)x);
    if (type == TYPE_F16) return float_from_f16((uint16_t)x);
    if (type == TYPE_BF16) return float_from_bf16((uint16_t)x);
    return type & TYPE_SIGNED ? (long double)(int64_t)extend(x, type)
                              : (long double)extend(x, type);
}

/* Rounds as ops_with_modes has set, and saturates. */
SCALAR(to_integer) {
    const long double value = rintl(source_of(in, x[0]));
    const bool is_signed = in->type[0] & TYPE_SIGNED;
    const unsigned n_bits = 8 * type_bytes(in->type[0]);
    const uint64_t greatest = UINT64_MAX >> (64 - n_bits + is_signed) % 64;
    const int64_t least = is_signed ? (int64_t)~greatest : 0;
    if (isnan(value))
        return n_bits == 64 || in->type[1] == TYPE_F64 ? (uint64_t)1 << (n_bits - 1) % 64 : 0;
    if (value >= (long double)greatest) return greatest;
    if (value <= (long double)least) return (uint64_t)least;
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

SCALAR(to_float) {
    long double value = source_of(in, x[0]);
    if (in->flags & FLAG_TO_INTEGER) value = rintl(value);
    if (in->type[0] == TYPE_F64) return double_bits((double)value);
    if (in->type[0] == TYPE_F32) return result_bits((float)value);

    /* As in a fused multiply-add of halves, an inexact f32 is made odd. */
    const float near = (float)value;
    const uint32_t odd = (float_bits(near) - (fabsl(near) > fabsl(value))) | (near != value);
    if (isnan(near)) return 0x7fff;
    return (in->type[0] & TYPE_BRAIN ? bf16_from_float : f16_from_float)(float_from_bits(odd));
}

LANEWISE(float_from_s32, uint32_t, word_at, put_float, (float)(int32_t)a)
ON_FLOATS(same_float, a)

OP(widen_half) {
    float x[N_HALVES];
    halves_widen(x, words(w, in, 1), in->type[1]);
    uint32_t *d = words(w, in, 0);
    EACH_LANE(i) put_float(d, i, x[2 * i]);
}

/* The last source goes to the low half. */
OP(narrow_floats) {
    const uint32_t *high = words(w, in, 1), *low = words(w, in, in->n_operands - 1);
    float x[N_HALVES];
    EACH_LANE(i) x[2 * i] = float_at(low, i), x[2 * i + 1] = float_at(high, i);
    halves_narrow(words(w, in, 0), x, in->type[0]);
}

#define NARROW " u8|s8|u16|s16|u32|s32"
#define INTEGER NARROW "|u64|s64"
#define FLOAT " f16|bf16|f32|f64"
#define WHOLE " rni|rzi|rmi|rpi"

const struct op_row convert_ops[] = {
    {"mov b32|u32|s32|f32|b16|u16|s16", "ds", move},
    {"mov b64|u64|s64|f64", "ds", move_64},
    {"mov b32|u32|s32|u16|b64|u64", "dx", move_special},
    {"mov b32", "dss", join_halves},
    {"mov b64", "dss", join_words},
    {"mov b64", "dssss", BY_LANE(join_quarters)},
    {"mov b32", "dds", split_halves},
    {"mov b64", "dds", split_words},
    {"mov b64", "dddds", split_quarters, FLOW_MASKED},

    {"cvt u64|s64 u64|s64", "ds", move_64},
    {"cvt" INTEGER INTEGER, "ds", resize},
    {"cvt sat" INTEGER INTEGER, "ds", BY_LANE(to_integer)},
    {"cvt" WHOLE " ftz? sat?" INTEGER FLOAT, "ds", BY_LANE(to_integer), MODES},
    {"cvt rn f32 s32", "ds", float_from_s32},
    {"cvt f32 f16|bf16", "ds", widen_half},
    {"cvt rn f16|bf16 f32", "ds", narrow_floats},
    {"cvt rn f16x2|bf16x2 f32", "dss", narrow_floats},
    {"cvt ftz? sat? f32 f32", "ds", same_float, MODES},
    {"cvt rn f16|bf16" INTEGER "|f64", "ds", BY_LANE(to_float)},
    {"cvt" WHOLE "|rn|rz|rm|rp? ftz? f32|f64" INTEGER "|f16|f32|f64", "ds", BY_LANE(to_float),
     MODES},
    {0},
};
