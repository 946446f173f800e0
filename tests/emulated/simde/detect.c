/* Takes the place of kernels/cpu/detect.c where SIMDe makes up for what the processor lacks. */
#include "kernels/cpu/internal.h"

int cpu_detect(const struct cpu_isa *isas[MOST_ISAS]) {
    isas[0] = &cpu_isa_avx512;
    isas[1] = &cpu_isa_avx2;
    return 2;
}
