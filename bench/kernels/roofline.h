/* roofline.h: the device's ceilings, and the least time that they leave a call. */
#ifndef BENCH_KERNELS_ROOFLINE_H
#define BENCH_KERNELS_ROOFLINE_H

#include "bench/kernels/stand.h"
#include "bench/kernels/work.h"

/* For each second; 0 for one that was not measured. A GPU has none for its cache, and takes
 * cuBLAS's speed for all arithmetic. The reference and the simulator have none at all. */
struct ceilings {
    double memory_bytes, cache_bytes;
    double flop[N_ARITHMETICS];
};

const char *arithmetic_name(enum arithmetic kind); /* "float", "int4" ... */

bool ceilings_measure(struct ceilings *out, const struct stand *s, struct pawl_error *err);

/* What cuBLAS takes for the case's product in F16, on the stand's GPU. */
bool ceilings_time_cublas(double *us, const struct stand *s, const struct kernel_case *c,
                          struct pawl_error *err);

struct roof {
    double us;         /* 0 without ceilings */
    const char *bound; /* "memory", "cache" or "arithmetic"; NULL without ceilings */
};

/* The longest of: the layer's bytes from memory, all bytes from the cache, and the arithmetic. With
 * no ceiling for the cache, all bytes count as coming from memory. */
struct roof roofline(const struct ceilings *c, const struct work *w);

#endif
