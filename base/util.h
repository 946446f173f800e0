/* util.h: small arithmetic that C lacks. */
#ifndef BASE_UTIL_H
#define BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

/* A function in a header that GPU kernels may call too. */
#ifdef __CUDACC__
#define PORTABLE __device__ static inline
#else
#define PORTABLE static inline
#endif

PORTABLE int min_int(int a, int b) { return a < b ? a : b; }
PORTABLE int max_int(int a, int b) { return a > b ? a : b; }
PORTABLE size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
PORTABLE size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
PORTABLE int ceil_div(int n, int step) { return n / step + (n % step != 0); }
PORTABLE int round_up(int n, int step) { return ceil_div(n, step) * step; }
PORTABLE size_t round_up_size(size_t n, size_t step) { return (n + step - 1) / step * step; }

/* Items first .. first + n - 1. */
struct stretch {
    int first, n;
};

/* Number `index` of n_shares stretches of nearly one size, which make up n_items. */
PORTABLE struct stretch stretch_share(int n_items, int index, int n_shares) {
    const int first = (int)((int64_t)n_items * index / n_shares);
    const struct stretch share = {first, (int)((int64_t)n_items * (index + 1) / n_shares) - first};
    return share;
}

PORTABLE int is_below(int i, int n) { return i >= 0 && i < n; }

/* The output function of SplitMix64: a bijection in which each input bit moves every output bit. */
PORTABLE uint64_t mix64(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

/* Item `index` of the random sequence that `key` names. */
PORTABLE uint64_t random_at(uint64_t key, uint64_t index) {
    return mix64(key + (index + 1) * 0x9e3779b97f4a7c15U);
}

#endif
