/* criterion_under_tsan.c: lets Criterion start under ThreadSanitizer.
 *
 * Criterion shares memory with each test at the address 0x200000000000 + (rand_r() << 24), nearly
 * all of which range ThreadSanitizer keeps for itself. This rand_r replaces the C library's, and
 * steers it to addresses that are left to the program. Tests must draw their numbers elsewhere. */
#include <stdlib.h>

#if defined(__SANITIZE_THREAD__) && defined(__x86_64__)
int rand_r(unsigned *seed) {
    enum { FIRST_SLOT = (0x550000000000 - 0x200000000000) >> 24, N_SLOTS = 4096 };
    return FIRST_SLOT + (int)(++*seed % N_SLOTS);
}
#endif
