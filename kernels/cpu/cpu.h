/* cpu.h: the back end for processors with AVX2, AVX-512 VNNI or NEON, chosen at run time. */
#ifndef KERNELS_CPU_CPU_H
#define KERNELS_CPU_CPU_H

#include "kernels/backend.h"

bool cpu_is_supported(void);

/* The instruction sets that this processor runs, best first, from index 0 until NULL. */
const char *cpu_isa_name(int index);

/* `isa` is "avx2", "avx512" or "neon", or NULL for the best that this processor has. */
struct backend *cpu_create(const struct backend_options *options, const char *isa,
                           struct pawl_error *err);

/* The most that a CPU back end's threads and instruction set get through in a second. */
struct cpu_ceilings {
    double memory_bytes, cache_bytes;     /* read */
    double float_products;                /* multiply-adds */
    double int_products[VALUES_INT8 + 1]; /* of int8 inputs with weights of VALUES_INT4 and up */
};

/* Memory is read from n_bytes, which should be far more than the caches hold. */
bool cpu_measure_ceilings(struct cpu_ceilings *out, const struct backend *be, size_t n_bytes,
                          struct pawl_error *err);

#endif
