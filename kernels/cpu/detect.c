/* Asking the processor which instruction sets it has. */
#include "kernels/cpu/internal.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

int cpu_detect(const struct cpu_isa *isas[MOST_ISAS]) {
    int n = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        isas[n++] = &cpu_isa_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) isas[n++] = &cpu_isa_avx2;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) isas[n++] = &cpu_isa_neon;
#else
    (void)isas;
#endif
    return n;
}
