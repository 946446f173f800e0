/* Comparisons, the logic of predicates, and selection by them. */
#include "tools/gpusim/exec/ops.h"

static uint32_t combined(const struct warp *w, const struct instr *in, uint32_t holds) {
    if (!in->combine) return holds;
    const uint32_t other = predicate(w, in, in->n_operands - 1);
    if (in->combine == COMBINE_AND) return holds & other;
    return in->combine == COMBINE_OR ? holds | other : holds ^ other;
}

/* Sets the results from the lanes where a < b, a = b and a > b. A second result is the opposite. */
INLINE void conclude(struct warp *w, const struct instr *in, uint32_t lanes, uint32_t less,
                     uint32_t equal, uint32_t greater) {
    const uint32_t holds = (in->compare & IF_LESS ? less : 0) |
                           (in->compare & IF_EQUAL ? equal : 0) |
                           (in->compare & IF_GREATER ? greater : 0) |
                           (in->compare & IF_UNORDERED ? ~(less | equal | greater) : 0);
    const uint32_t first = combined(w, in, holds);
    if (in->n_results == 2) set_predicate(w, in, 1, lanes, combined(w, in, ~holds));
    set_predicate(w, in, 0, lanes, first);
}

/* `key` is an expression in a slot s and a lane i. */
#define COMPARISON(name, T, has_nan, key)                                                          \
    INLINE T name##_key(UNUSED const struct instr *in, const uint32_t *s, int i) { return key; }   \
    OP(name) {                                                                                     \
        const uint32_t *a = words(w, in, in->n_results), *b = words(w, in, in->n_results + 1);     \
        const uint32_t less = LANES_WHERE(i, name##_key(in, a, i) < name##_key(in, b, i));         \
        const uint32_t equal = LANES_WHERE(i, name##_key(in, a, i) == name##_key(in, b, i));       \
        conclude(w, in, lanes, less, equal,                                                        \
                 (has_nan) ? LANES_WHERE(i, name##_key(in, a, i) > name##_key(in, b, i))           \
                           : ~(less | equal));                                                     \
    }

COMPARISON(compare_s16, int32_t, false, (int32_t)(s[i] << 16))
COMPARISON(compare_u16, uint32_t, false, s[i] << 16)
COMPARISON(compare_s32, int32_t, false, (int32_t)s[i])
COMPARISON(compare_u32, uint32_t, false, s[i])
COMPARISON(compare_s64, int64_t, false, (int64_t)wide_at(s, i))
COMPARISON(compare_u64, uint64_t, false, wide_at(s, i))
COMPARISON(compare_f16, float, true, float_from_f16((uint16_t)s[i]))
COMPARISON(compare_f32, float, true, float_at(s, i))
COMPARISON(compare_f64, double, true, double_at(s, i))

OP(select_by_predicate) {
    const uint32_t mask = predicate(w, in, 3);
    for (int at = 0; at <= is_wide(in, 0) * N_LANES; at += N_LANES) {
        uint32_t *d = words(w, in, 0) + at;
        const uint32_t *a = words(w, in, 1) + at, *b = words(w, in, 2) + at;
        EACH_LANE(i) d[i] = pick(mask & lane_bit[i], a[i], b[i]);
    }
}

OP(copy) { set_predicate(w, in, 0, lanes, predicate(w, in, 1)); }
OP(opposite) { set_predicate(w, in, 0, lanes, ~predicate(w, in, 1)); }
OP(both) { set_predicate(w, in, 0, lanes, predicate(w, in, 1) & predicate(w, in, 2)); }
OP(either) { set_predicate(w, in, 0, lanes, predicate(w, in, 1) | predicate(w, in, 2)); }
OP(one_of) { set_predicate(w, in, 0, lanes, predicate(w, in, 1) ^ predicate(w, in, 2)); }

#define ORDERED "setp eq|ne|lt|le|gt|ge"
#define UNSIGNED ORDERED "|lo|ls|hi|hs"
#define UNORDERED ORDERED "|equ|neu|ltu|leu|gtu|geu|num|nan"

/* clang-format off */
#define SETP(start, types, ...) \
    {start " " types, "dss", __VA_ARGS__}, \
    {start " " types, "ddss", __VA_ARGS__}, \
    {start " and|or|xor " types, "dsss", __VA_ARGS__}, \
    {start " and|or|xor " types, "ddsss", __VA_ARGS__}
/* clang-format on */

const struct op_row select_ops[] = {
    {"selp b16|u16|s16|b32|u32|s32|f32|b64|u64|s64|f64", "dsss", select_by_predicate},
    SETP(ORDERED, "s32", compare_s32, FLOW_MASKED),
    SETP(UNSIGNED, "u32|b32", compare_u32, FLOW_MASKED),
    SETP(UNORDERED, "ftz? f32", compare_f32, FLOW_MASKED, ops_with_modes),
    SETP(ORDERED, "s16", compare_s16, FLOW_MASKED),
    SETP(UNSIGNED, "u16|b16", compare_u16, FLOW_MASKED),
    SETP(ORDERED, "s64", compare_s64, FLOW_MASKED),
    SETP(UNSIGNED, "u64|b64", compare_u64, FLOW_MASKED),
    SETP(UNORDERED, "f16", compare_f16, FLOW_MASKED),
    SETP(UNORDERED, "f64", compare_f64, FLOW_MASKED),
    {"mov pred", "ds", copy, FLOW_MASKED},
    {"not pred", "ds", opposite, FLOW_MASKED},
    {"and pred", "dss", both, FLOW_MASKED},
    {"or pred", "dss", either, FLOW_MASKED},
    {"xor pred", "dss", one_of, FLOW_MASKED},
    {0},
};
