/* Integer arithmetic and logic. Where the low bits of a result need only the low bits of the
 * sources, the 32-bit handler serves 16 bits too. */
#include "tools/gpusim/exec/ops.h"

void ops_by_lane(struct warp *w, const struct instr *in, uint32_t lanes) {
    EACH_OF(lane, lanes) {
        uint64_t sources[4] = {0};
        for (int i = 1; i < in->n_operands; i++) sources[i - 1] = value_of(w, in, i, lane);
        set_value(w, in, 0, lane, in->row->scalar(in, sources));
    }
}

uint64_t ops_combine(const struct instr *in, uint64_t old, uint64_t x) {
    old = extend(old, in->type[0]), x = extend(x, in->type[0]);
    const bool is_less = in->type[0] & TYPE_SIGNED ? (int64_t)x < (int64_t)old : x < old;
    switch (in->combine) {
    case COMBINE_AND: return old & x;
    case COMBINE_OR: return old | x;
    case COMBINE_XOR: return old ^ x;
    case COMBINE_ADD: return old + x;
    case COMBINE_MIN: return is_less ? x : old;
    case COMBINE_MAX: return is_less ? old : x;
    case COMBINE_INC: return old >= x ? 0 : old + 1;
    case COMBINE_DEC: return !old || old > x ? x : old - 1;
    default: return x;
    }
}

/* ---- The common ones, for all lanes at once ---- */

/* A quotient of 32-bit numbers is exact in a double. Dividing by zero gives all ones. */
static inline uint32_t quotient(uint32_t a, uint32_t b) {
    const uint32_t sign = (uint32_t)((int32_t)(a ^ b) >> 31);
    const double q = __builtin_fabs((double)(int32_t)a / (int32_t)pick(!b, 1, b));
    return pick(!b, UINT32_MAX, ((uint32_t)(int32_t)-q ^ ~sign) - ~sign);
}

/* Byte `selector % 8` of the pair, or with bit 3 set, its sign. */
static inline uint32_t chosen_byte(uint32_t low, uint32_t high, uint32_t selector) {
    const int32_t top = (int32_t)(pick(selector & 4, high, low) << (~selector & 3) * 8);
    return (uint32_t)(top >> (selector & 8 ? 31 : 0)) >> 24;
}

static inline uint32_t permuted(uint32_t a, uint32_t b, uint32_t c) {
    return chosen_byte(a, b, c) | chosen_byte(a, b, c >> 4) << 8 | chosen_byte(a, b, c >> 8) << 16 |
           chosen_byte(a, b, c >> 12) << 24;
}

ON_WORDS(add, a + b)
ON_WORDS(subtract, a - b)
ON_WORDS(negate, -a)
ON_WORDS(multiply, (a * b))
ON_WORDS(multiply_add, (a * b) + c)
ON_WORDS(divide_s32, quotient(a, b))
ON_WORDS(remainder_s32, pick(!b, UINT32_MAX, a - quotient(a, b) * b))
ON_WORDS(min_s32, (int32_t)a < (int32_t)b ? a : b)
ON_WORDS(max_s32, (int32_t)a > (int32_t)b ? a : b)
ON_WORDS(bit_and, (a & b))
ON_WORDS(bit_or, a | b)
ON_WORDS(bit_xor, a ^ b)
ON_WORDS(bit_not, ~a)
ON_WORDS(shift_left, pick(b < 32, a << (b & 31), 0))
ON_WORDS(shift_right_u32, pick(b < 32, a >> (b & 31), 0))
ON_WORDS(shift_right_s32, (uint32_t)((int32_t)a >> (b < 31 ? b : 31)))
ON_WORDS(permute_by_lane, permuted(a, b, c))

ON_WIDES(subtract_64, a - b)
ON_WIDES(negate_64, -a)
ON_WIDES(multiply_64, (a * b))
ON_WIDES(multiply_add_64, (a * b) + c)
ON_WIDES(widening_u32, (uint64_t)(uint32_t)a *(uint32_t)b)
ON_WIDES(widening_s32, (uint64_t)((int64_t)(int32_t)a *(int32_t)b))
ON_WIDES(and_64, (a & b))
ON_WIDES(or_64, a | b)
ON_WIDES(xor_64, a ^ b)
ON_WIDES(not_64, ~a)
ON_WIDES(shift_left_64, a << (b & 63) & -(uint64_t)((uint32_t)b < 64))
ON_WIDES(shift_right_u64, a >> (b & 63) & -(uint64_t)((uint32_t)b < 64))

OP(add_64) {
    uint32_t *d = words(w, in, 0);
    const uint32_t *a = words(w, in, 1), *b = words(w, in, 2);
    EACH_LANE(i) {
        const uint32_t low = a[i] + b[i], high = a[i + N_LANES] + b[i + N_LANES] + (low < a[i]);
        d[i] = low, d[i + N_LANES] = high;
    }
}

/* The selector is nearly always the same in all lanes, which leaves only shifts. */
OP(permute) {
    const uint32_t *selectors = words(w, in, 3), selector = selectors[0];
    if (selector & 0x8888 || LANES_WHERE(i, selectors[i] != selector)) {
        permute_by_lane(w, in, lanes);
        return;
    }
    const uint32_t *from[4];
    uint32_t by[4], *d = words(w, in, 0);
    for (int k = 0; k < 4; k++) {
        from[k] = words(w, in, selector >> 4 * k & 4 ? 2 : 1);
        by[k] = (selector >> 4 * k & 3) * 8;
    }
    EACH_LANE(i) {
        d[i] = (from[0][i] >> by[0] & 255) | (from[1][i] >> by[1] & 255) << 8 |
               (from[2][i] >> by[2] & 255) << 16 | from[3][i] >> by[3] << 24;
    }
}

OP(look_up_bits) {
    const uint32_t *a = words(w, in, 1), *b = words(w, in, 2), *c = words(w, in, 3);
    uint32_t result[N_LANES] = {0};
    EACH_OF(k, *words(w, in, 4) & 255) {
        const uint32_t not_a = (k >> 2) - 1, not_b = (k >> 1 & 1) - 1, not_c = (k & 1) - 1;
        EACH_LANE(i) result[i] |= (a[i] ^ not_a) & (b[i] ^ not_b) & (c[i] ^ not_c);
    }
    memcpy(words(w, in, 0), result, SLOT_BYTES);
}

/* ---- The others, for any width ---- */

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

static unsigned width(const struct instr *in) { return 8 * type_bytes(in->type[0]); }

static int128 number(const struct instr *in, uint64_t x) {
    x = extend(x, in->type[0]);
    return in->type[0] & TYPE_SIGNED ? (int128)(int64_t)x : (int128)x;
}

static uint128 product(const struct instr *in, const uint64_t x[]) {
    return (uint128)number(in, x[0]) * (uint128)number(in, x[1]);
}

static uint64_t low_bits(uint64_t n) { return n < 64 ? ((uint64_t)1 << n) - 1 : UINT64_MAX; }
static uint64_t at_most(uint64_t x, uint64_t limit) { return x < limit ? x : limit; }

SCALAR(product_high) { return (uint64_t)(product(in, x) >> width(in)); }
SCALAR(product_high_add) { return product_high(in, x) + x[2]; }
SCALAR(product_wide) { return (uint64_t)product(in, x); }
SCALAR(product_wide_add) { return product_wide(in, x) + x[2]; }
SCALAR(least) { return number(in, x[0]) < number(in, x[1]) ? x[0] : x[1]; }
SCALAR(greatest) { return number(in, x[0]) > number(in, x[1]) ? x[0] : x[1]; }
SCALAR(magnitude) { return number(in, x[0]) < 0 ? -x[0] : x[0]; }
SCALAR(shift_right) { return (uint64_t)(number(in, x[0]) >> at_most((uint32_t)x[1], 64)); }
SCALAR(count_ones) { return (uint64_t)__builtin_popcountll(extend(x[0], in->type[0])); }

SCALAR(divide) {
    return number(in, x[1]) ? (uint64_t)(number(in, x[0]) / number(in, x[1])) : UINT64_MAX;
}

SCALAR(remainder_of) {
    return number(in, x[1]) ? (uint64_t)(number(in, x[0]) % number(in, x[1])) : UINT64_MAX;
}

/* The highest bit that differs from the sign, or all ones. */
SCALAR(find_top_bit) {
    const int128 n = number(in, x[0]);
    const uint64_t bits = (uint64_t)(n < 0 ? ~n : n);
    return bits ? (uint64_t)(63 - __builtin_clzll(bits)) : UINT64_MAX;
}

SCALAR(count_leading_zeros) { return width(in) - 1 - find_top_bit(in, x); }

SCALAR(find_top_shift) {
    return find_top_bit(in, x) == UINT64_MAX ? UINT64_MAX : count_leading_zeros(in, x);
}

SCALAR(reverse_bits) {
    uint64_t reversed = 0;
    for (unsigned i = 0; i < width(in); i++) reversed = reversed << 1 | (x[0] >> i & 1);
    return reversed;
}

SCALAR(extract_field) {
    const uint64_t n = x[2] & 255, field = (uint64_t)(number(in, x[0]) >> at_most(x[1] & 255, 64));
    const bool is_negative = in->type[0] & TYPE_SIGNED && n && field >> at_most(n - 1, 63) & 1;
    return is_negative ? field | ~low_bits(n) : field & low_bits(n);
}

SCALAR(insert_field) {
    const uint64_t at = x[2] & 255;
    if (at >= width(in)) return x[1];
    const uint64_t mask = low_bits(x[3] & 255) << at;
    return (x[1] & ~mask) | (x[0] << at & mask);
}

static uint64_t pair(const uint64_t x[]) { return x[1] << 32 | (uint32_t)x[0]; }

SCALAR(funnel_left_wrap) { return pair(x) << (x[2] & 31) >> 32; }
SCALAR(funnel_right_wrap) { return pair(x) >> (x[2] & 31); }
SCALAR(funnel_left_clamp) { return pair(x) << at_most((uint32_t)x[2], 32) >> 32; }
SCALAR(funnel_right_clamp) { return pair(x) >> at_most((uint32_t)x[2], 32); }
SCALAR(mask_clamp) { return low_bits((uint32_t)x[1]) << at_most((uint32_t)x[0], 32); }

#define NARROW " s32|u32|s16|u16"
#define WIDE " s64|u64"
#define ANY " s32|u32|s16|u16|s64|u64"

const struct op_row integer_ops[] = {
    {"add" NARROW, "dss", add},
    {"add" WIDE, "dss", add_64},
    {"sub" NARROW, "dss", subtract},
    {"sub" WIDE, "dss", subtract_64},
    {"neg s32|s16", "ds", negate},
    {"neg s64", "ds", negate_64},
    {"abs s16|s32|s64", "ds", BY_LANE(magnitude)},
    {"mul lo" NARROW, "dss", multiply},
    {"mul lo" WIDE, "dss", multiply_64},
    {"mul wide u32", "dss", widening_u32},
    {"mul wide s32", "dss", widening_s32},
    {"mul wide s16|u16", "dss", BY_LANE(product_wide)},
    {"mul hi" ANY, "dss", BY_LANE(product_high)},
    {"mad lo" NARROW, "dsss", multiply_add},
    {"mad lo" WIDE, "dsss", multiply_add_64},
    {"mad wide" NARROW, "dsss", BY_LANE(product_wide_add)},
    {"mad hi" ANY, "dsss", BY_LANE(product_high_add)},
    {"div s32", "dss", divide_s32},
    {"div" ANY, "dss", BY_LANE(divide)},
    {"rem s32", "dss", remainder_s32},
    {"rem" ANY, "dss", BY_LANE(remainder_of)},
    {"min s32", "dss", min_s32},
    {"min" ANY, "dss", BY_LANE(least)},
    {"max s32", "dss", max_s32},
    {"max" ANY, "dss", BY_LANE(greatest)},

    {"and b32|b16", "dss", bit_and},
    {"and b64", "dss", and_64},
    {"or b32|b16", "dss", bit_or},
    {"or b64", "dss", or_64},
    {"xor b32|b16", "dss", bit_xor},
    {"xor b64", "dss", xor_64},
    {"not b32|b16", "ds", bit_not},
    {"not b64", "ds", not_64},
    {"lop3 b32", "dssss", look_up_bits},
    {"shl b32|b16", "dss", shift_left},
    {"shl b64", "dss", shift_left_64},
    {"shr u32|b32", "dss", shift_right_u32},
    {"shr s32", "dss", shift_right_s32},
    {"shr u64|b64", "dss", shift_right_u64},
    {"shr b16|u16|s16|s64", "dss", BY_LANE(shift_right)},
    {"shf l wrap b32", "dsss", BY_LANE(funnel_left_wrap)},
    {"shf r wrap b32", "dsss", BY_LANE(funnel_right_wrap)},
    {"shf l clamp b32", "dsss", BY_LANE(funnel_left_clamp)},
    {"shf r clamp b32", "dsss", BY_LANE(funnel_right_clamp)},
    {"prmt b32", "dsss", permute},
    {"popc b32|b64", "ds", BY_LANE(count_ones)},
    {"clz b32|b64", "ds", BY_LANE(count_leading_zeros)},
    {"bfind u32|s32|u64|s64", "ds", BY_LANE(find_top_bit)},
    {"bfind shiftamt u32|s32|u64|s64", "ds", BY_LANE(find_top_shift)},
    {"brev b32|b64", "ds", BY_LANE(reverse_bits)},
    {"bfe u32|s32|u64|s64", "dsss", BY_LANE(extract_field)},
    {"bfi b32|b64", "dssss", BY_LANE(insert_field)},
    {"bmsk clamp b32", "dss", BY_LANE(mask_clamp)},
    {0},
};
