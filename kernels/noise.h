/* noise.h: the random numbers behind sampling, the same on every back end.
 *
 * Sampling picks the token with the largest logit / temperature + noise_gumbel(bits), which draws
 * from the softmax exactly. The bits are a function of (seed, choice, position, token) alone, so
 * no generator's state can carry one request's history, or the batch's, into a pick. */
#ifndef KERNELS_NOISE_H
#define KERNELS_NOISE_H

#include "base/util.h"

#include <math.h>

/* No value of noise_gumbel is larger. */
#define NOISE_MAX 22.9f

/* `position` is that of the token being picked. */
PORTABLE uint64_t noise_key(int64_t seed, int choice, int position) {
    return random_at(random_at(mix64((uint64_t)seed), (uint64_t)choice), (uint64_t)position);
}

/* The token whose noise an output of the head draws. See struct batch. */
PORTABLE int32_t noise_token(int32_t output, int n_outputs, const int32_t *aliases, int n_aliases) {
    const int alias = output - (n_outputs - n_aliases);
    return alias < 0 ? output : aliases[alias];
}

PORTABLE uint32_t noise_bits(uint64_t key, int32_t token) {
    return (uint32_t)(random_at(key, (uint64_t)token) >> 32);
}

/* Falls as the bits rise. Large values decide picks, and they come from small numbers, where a
 * float is exact. */
PORTABLE float noise_gumbel(uint32_t bits) {
    const float u = fminf(((float)bits + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
    return -logf(-log1pf(-u));
}

/* An upper bound on noise_gumbel that needs no logarithm. */
PORTABLE float noise_bound(uint32_t bits) {
#ifdef __CUDACC__
    const int n_zeros = __clz(bits);
#else
    const int n_zeros = bits ? __builtin_clz(bits) : 32;
#endif
    return 0.6932f * (float)(n_zeros + 1);
}

#endif
