/* mask.h: making and counting the masks that kernels/batch.h defines. */
#ifndef RUNTIME_SAMPLE_MASK_H
#define RUNTIME_SAMPLE_MASK_H

#include "kernels/batch.h"

static inline void mask_set(uint32_t *mask, int32_t token, bool is_allowed) {
    const uint32_t bit = UINT32_C(1) << token % 32;
    mask[token / 32] = is_allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

static inline bool mask_allows_more_than(const uint32_t *mask, int n_words, int n_tokens) {
    for (int i = 0; i < n_words && n_tokens >= 0; i++)
        if (mask[i]) n_tokens -= __builtin_popcount(mask[i]);
    return n_tokens < 0;
}

#endif
