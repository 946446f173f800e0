/* halves.h: converting the 16-bit floats of a slot, two to a lane, all at once. */
#ifndef TOOLS_GPUSIM_EXEC_HALVES_H
#define TOOLS_GPUSIM_EXEC_HALVES_H

#include "tools/gpusim/exec/lanes.h"

enum { N_HALVES = 2 * N_LANES };

INLINE void halves_widen(float to[N_HALVES], const void *slot, enum type type) {
    const uint16_t *from = slot;
    if (type & TYPE_BRAIN) {
        EACH(i, N_HALVES) to[i] = float_from_bf16(from[i]);
        return;
    }
#if defined __AVX512F__
    for (int i = 0; i < N_HALVES; i += 16)
        _mm512_storeu_ps(to + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(from + i))));
#elif defined __AVX2__
    for (int i = 0; i < N_HALVES; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
#else
    for (int i = 0; i < N_HALVES; i++) to[i] = float_from_f16(from[i]);
#endif
}

/* Rounds to nearest, and gives the GPU's one NaN. */
INLINE void halves_narrow(void *slot, const float from[N_HALVES], enum type type) {
    uint16_t *to = slot;
    if (type & TYPE_BRAIN) {
        EACH(i, N_HALVES) to[i] = bf16_from_float(float_from_bits(result_bits(from[i])));
        return;
    }
#ifdef __AVX2__
    float x[N_HALVES];
    EACH(i, N_HALVES) x[i] = float_from_bits(result_bits(from[i]));
#ifdef __AVX512F__
    for (int i = 0; i < N_HALVES; i += 16)
        _mm256_storeu_si256((void *)(to + i), _mm512_cvtps_ph(_mm512_loadu_ps(x + i), 0));
#else
    for (int i = 0; i < N_HALVES; i += 8)
        _mm_storeu_si128((void *)(to + i), _mm256_cvtps_ph(_mm256_loadu_ps(x + i), 0));
#endif
#else
    for (int i = 0; i < N_HALVES; i++)
        to[i] = from[i] != from[i] ? 0x7fff : f16_from_float(from[i]);
#endif
}

#endif
