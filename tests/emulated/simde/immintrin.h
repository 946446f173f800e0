/* Takes the place of the compiler's <immintrin.h>, so that the x86 kernels compile unchanged for a
 * processor that lacks their instructions. */
#pragma GCC system_header

#ifdef SIMDE_ENABLE_NATIVE_ALIASES /* SIMDe itself is asking, for what the processor does have */
#include_next <immintrin.h>
#else
#define SIMDE_ENABLE_NATIVE_ALIASES

#include <simde/x86/avx2.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#ifdef ISA_AVX512
#include "tests/emulated/simde/avx512.h"
#endif

#endif
