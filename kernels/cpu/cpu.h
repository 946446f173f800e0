/* cpu.h: the back end for processors with AVX2 or AVX-512 VNNI, chosen at run time. */
#ifndef KERNELS_CPU_CPU_H
#define KERNELS_CPU_CPU_H

#include "kernels/backend.h"

bool cpu_is_supported(void);

/* The instruction sets that this processor runs, best first, from index 0 until NULL. */
const char *cpu_isa_name(int index);

/* `isa` is "avx2" or "avx512", or NULL for the best that this processor has. */
struct backend *cpu_create(const struct backend_options *options, const char *isa,
                           struct pawl_error *err);

#endif
