/* avx512.h: the parts of SIMDe that vec_avx512.h needs. All of it would take twice as long to
 * compile. What SIMDe 0.7.4 lacks is made here from two of its 256-bit halves. */
#ifndef TESTS_EMULATED_SIMDE_AVX512_H
#define TESTS_EMULATED_SIMDE_AVX512_H

#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>

union halves {
    simde__m512 floats;
    simde__m512i ints;
    simde__m256 float_half[2];
    simde__m256i int_half[2];
    simde__m128i int_quarter[4];
};

#define BY_HALVES(name, In, in, in_half, Out, out, out_half, convert)                              \
    static inline Out name(In x) {                                                                 \
        union halves from, to;                                                                     \
        from.in = x;                                                                               \
        to.out_half[0] = convert(from.in_half[0]);                                                 \
        to.out_half[1] = convert(from.in_half[1]);                                                 \
        return to.out;                                                                             \
    }
#define TO_F16(x) simde_mm256_cvtps_ph(x, SIMDE_MM_FROUND_TO_NEAREST_INT)

BY_HALVES(halves_from_int, simde__m512i, ints, int_half, simde__m512, floats, float_half,
          simde_mm256_cvtepi32_ps)
BY_HALVES(halves_round, simde__m512, floats, float_half, simde__m512i, ints, int_half,
          simde_mm256_cvtps_epi32)
BY_HALVES(halves_from_f16, simde__m256i, int_half[0], int_quarter, simde__m512, floats, float_half,
          simde_mm256_cvtph_ps)
BY_HALVES(halves_to_f16, simde__m512, floats, float_half, simde__m256i, int_half[0], int_quarter,
          TO_F16)

static inline simde__m512i halves_from_int8(simde__m128i x) {
    const union halves to = {.int_half = {simde_mm256_cvtepi8_epi32(x),
                                          simde_mm256_cvtepi8_epi32(simde_mm_srli_si128(x, 8))}};
    return to.ints;
}

/* Each upper half meets the lower, as in the compilers' own headers. */
static inline float halves_reduce(simde__m512 x, int largest) {
    for (int n = 8; n > 0; n /= 2)
        for (int i = 0; i < n; i++)
            x[i] = !largest ? x[i + n] + x[i] : x[i + n] > x[i] ? x[i + n] : x[i];
    return x[0];
}

/* Inlined into every unrolled loop, this would take minutes to compile. */
__attribute__((noinline, unused)) static simde__m512i
dot_out_of_line(simde__m512i sum, simde__m512i a, simde__m512i b) {
    return simde_mm512_dpbusd_epi32(sum, a, b);
}

#undef _mm512_dpbusd_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtps_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepi8_epi32
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps
#define _mm512_dpbusd_epi32 dot_out_of_line
#define _mm512_cvtepi32_ps halves_from_int
#define _mm512_cvtps_epi32 halves_round
#define _mm512_cvtph_ps halves_from_f16
#define _mm512_cvtps_ph(x, to_nearest) halves_to_f16(x)
#define _mm512_cvtepi8_epi32 halves_from_int8
#define _mm512_reduce_add_ps(x) halves_reduce(x, 0)
#define _mm512_reduce_max_ps(x) halves_reduce(x, 1)

#endif
