/* counters.h: what the GPU simulator counted in one call. docs/gpusim.md describes its log. */
#ifndef BENCH_KERNELS_COUNTERS_H
#define BENCH_KERNELS_COUNTERS_H

#include "bench/kernels/stand.h"

enum counter {
    COUNTER_LAUNCHES,
    COUNTER_INSTRUCTIONS,
    COUNTER_MMAS,
    COUNTER_BARRIERS,
    COUNTER_BANK_CONFLICTS,
    COUNTER_READ_BYTES, /* this and the rest are counted for each allocation */
    COUNTER_READ_SECTORS,
    COUNTER_WRITTEN_BYTES,
    COUNTER_WRITTEN_SECTORS,
    N_COUNTERS
};

struct counters {
    double n[N_COUNTERS];
};

const char *counter_name(enum counter c); /* as in the log */

/* The share of the 32-byte sectors touched that was asked for. */
double counters_sector_use(const struct counters *c);

/* Makes one call of the mounted case, and adds up what that appended to the log at `path`. */
bool counters_take(struct counters *out, struct stand *s, int variant, const char *path,
                   struct pawl_error *err);

#endif
