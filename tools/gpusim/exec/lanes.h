/* lanes.h: loops over the lanes of a warp, in forms that the compiler turns into vector code. */
#ifndef TOOLS_GPUSIM_EXEC_LANES_H
#define TOOLS_GPUSIM_EXEC_LANES_H

#include "base/half.h"
#include "tools/gpusim/ptx/kernel.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define ALL_LANES UINT32_MAX
#define INLINE static inline __attribute__((always_inline))

/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is a name that they declare */

/* No turn of these may depend on another. */
#define EACH(i, n) _Pragma("omp simd") for (int i = 0; i < (n); i++)
#define EACH_LANE(i) EACH(i, N_LANES)

/* The lanes of a mask, in order. */
#define EACH_OF(i, mask)                                                                           \
    for (uint32_t rest_ = (mask), i; rest_ && (i = first_lane(rest_), 1); rest_ &= rest_ - 1)

/* The mask of the lanes i for which `condition` holds. */
#define LANES_WHERE(i, condition)                                                                  \
    __extension__({                                                                                \
        uint32_t holds_[N_LANES];                                                                  \
        EACH_LANE(i) holds_[i] = -(uint32_t)(condition);                                           \
        mask_of(holds_);                                                                           \
    })

/* NOLINTEND(bugprone-macro-parentheses) */

#define FOUR_BITS(i) 1U << (i), 2U << (i), 4U << (i), 8U << (i)
static const uint32_t lane_bit[N_LANES] = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),
                                           FOUR_BITS(12), FOUR_BITS(16), FOUR_BITS(20),
                                           FOUR_BITS(24), FOUR_BITS(28)};

/* Each of `holds` is all ones or 0. */
INLINE uint32_t mask_of(const uint32_t holds[N_LANES]) {
    uint32_t mask = 0;
#if defined __AVX512DQ__
    for (int i = 0; i < N_LANES; i += 16)
        mask |= (uint32_t)_mm512_movepi32_mask(_mm512_loadu_si512(holds + i)) << i;
#elif defined __AVX2__
    for (int i = 0; i < N_LANES; i += 8)
        mask |= (uint32_t)_mm256_movemask_ps(_mm256_loadu_ps((const float *)holds + i)) << i;
#else
    for (int i = 0; i < N_LANES; i++) mask |= holds[i] & lane_bit[i];
#endif
    return mask;
}

static inline int first_lane(uint32_t lanes) { return __builtin_ctz(lanes); }
static inline uint32_t count_lanes(uint32_t lanes) { return (uint32_t)__builtin_popcount(lanes); }

/* x where `condition` holds and else y, with no branch. */
static inline uint32_t pick(bool condition, uint32_t x, uint32_t y) {
    return y ^ ((x ^ y) & -(uint32_t)condition);
}

/* A GPU's arithmetic gives one NaN, whatever went in. */
static inline uint32_t result_bits(float x) { return pick(x != x, 0x7fffffff, float_bits(x)); }

#endif
