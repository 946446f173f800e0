/* ops.h: the tables of instructions, and the forms in which their handlers are written. */
#ifndef TOOLS_GPUSIM_EXEC_OPS_H
#define TOOLS_GPUSIM_EXEC_OPS_H

#include "tools/gpusim/exec/warp.h"

extern const struct op_row integer_ops[], float_ops[], half_ops[], convert_ops[], select_ops[],
    collective_ops[], mma_ops[], memory_ops[], async_ops[], overlap_ops[];

#define UNUSED __attribute__((unused))
#define OP(name)                                                                                   \
    static void name(UNUSED struct warp *w, UNUSED const struct instr *in, UNUSED uint32_t lanes)

/* A handler whose result, in each lane, is an expression in the sources a, b and c. They have the
 * type `T`, and come from read(slot, lane); write(slot, lane, result) takes the result. */
#define LANEWISE(name, T, read, write, ...)                                                        \
    OP(name) {                                                                                     \
        uint32_t *d = words(w, in, 0);                                                             \
        const uint32_t *as = words(w, in, 1), *bs = words(w, in, 2), *cs = words(w, in, 3);        \
        EACH_LANE(i) {                                                                             \
            UNUSED const T a = read(as, i), b = read(bs, i), c = read(cs, i);                      \
            write(d, i, __VA_ARGS__);                                                              \
        }                                                                                          \
    }

static inline double double_from_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline uint64_t double_bits(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline uint32_t word_at(const uint32_t *slot, int i) { return slot[i]; }
static inline float float_at(const uint32_t *slot, int i) { return float_from_bits(slot[i]); }
static inline double double_at(const uint32_t *s, int i) { return double_from_bits(wide_at(s, i)); }

static inline void put_word(uint32_t *slot, int i, uint32_t x) { slot[i] = x; }
static inline void put_float(uint32_t *slot, int i, float x) { slot[i] = result_bits(x); }
static inline void put_wide(uint32_t *slot, int i, uint64_t x) {
    slot[i] = (uint32_t)x;
    slot[i + N_LANES] = (uint32_t)(x >> 32);
}

/* PTX's minimum: -0 is below +0, and a NaN loses to a number unless `keeps_nan`. */
static inline float float_least(float a, float b, bool keeps_nan) {
    const uint32_t x = float_bits(a), y = float_bits(b);
    return float_from_bits(
        pick(a == b, x | y, pick((a < b) | (keeps_nan ? a != a : b != b), x, y)));
}

#define ON_WORDS(name, ...) LANEWISE(name, uint32_t, word_at, put_word, __VA_ARGS__)
#define ON_WIDES(name, ...) LANEWISE(name, uint64_t, wide_at, put_wide, __VA_ARGS__)
#define ON_FLOATS(name, ...) LANEWISE(name, float, float_at, put_float, __VA_ARGS__)

/* For rare instructions: calls the row's `scalar` in each lane. */
op_fn ops_by_lane;
#define BY_LANE(function) ops_by_lane, FLOW_MASKED, .scalar = (function)
#define SCALAR(name) static uint64_t name(UNUSED const struct instr *in, const uint64_t x[])

/* A row's `modes`: calls its `run` under .ftz, .sat and the rounding. */
op_fn ops_with_modes;
#define MODES .modes = ops_with_modes

/* What an atomic or a reduction makes of `old` and x, which are integers of the instruction's type.
 */
uint64_t ops_combine(const struct instr *in, uint64_t old, uint64_t x);

#endif
