#include "base/checksum.h"

#include "base/util.h"

#include <string.h>

/* The lanes' multiplications overlap. Every step is a bijection, so a change within one word always
 * shows. */
enum { N_LANES = 8, ROW_BYTES = N_LANES * sizeof(uint64_t) };

static inline void add_row(uint64_t lanes[N_LANES], const uint8_t *row) {
#pragma GCC unroll 8
    for (size_t i = 0; i < N_LANES; i++) {
        uint64_t word;
        memcpy(&word, row + i * sizeof word, sizeof word);
        lanes[i] = mix64(lanes[i] ^ word);
    }
}

uint64_t checksum(uint64_t seed, const void *data, size_t n_bytes) {
    uint64_t lanes[N_LANES];
    for (size_t i = 0; i < N_LANES; i++) lanes[i] = random_at(seed, i);
    const uint8_t *row = data;
    for (size_t i = 0; i < n_bytes / ROW_BYTES; i++, row += ROW_BYTES) add_row(lanes, row);

    uint8_t last[ROW_BYTES] = {0};
    if (n_bytes % ROW_BYTES) memcpy(last, row, n_bytes % ROW_BYTES);
    add_row(lanes, last);
    uint64_t sum = n_bytes;
    for (size_t i = 0; i < N_LANES; i++) sum = mix64(sum ^ lanes[i]);
    return sum;
}
