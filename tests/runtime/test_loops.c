/* repetition_detection. */
#include "base/util.h"
#include "runtime/sample/loops.h"

#include <criterion/criterion.h>
#include <string.h>

enum { LENGTH = 60 };

static bool ends_in_copies(const int32_t *reply, int n, int size, int count) {
    if (size * count > n) return false;
    for (int copy = 2; copy <= count; copy++) {
        const int at = n - copy * size;
        if (memcmp(reply + at, reply + n - size, (size_t)size * sizeof *reply) != 0) return false;
    }
    return true;
}

Test(loops, a_loop_is_found_exactly_when_the_reply_ends_in_enough_copies) {
    int n_loops = 0;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        const int least = (int)(random_at(seed, 0) % 5), count = 2 + (int)(random_at(seed, 1) % 4);
        const int most = least + (int)(random_at(seed, 2) % 40);
        const int period = 1 + (int)(random_at(seed, 3) % 30);
        const struct pawl_sampling sampling = {.repetition_detection = {least, most, count}};
        struct arena arena = {0};
        struct pawl_error err;
        struct loops loops;
        if (!loops_init(&loops, &arena, &sampling, LENGTH, &err)) cr_assert_fail();

        int32_t reply[LENGTH];
        for (int n = 1; n <= LENGTH; n++) {
            const uint64_t draw = random_at(seed, 3 + (uint64_t)n);
            reply[n - 1] = n > period && draw % 20 ? reply[n - 1 - period] : (int32_t)(draw % 7);
            bool wanted = false;
            for (int size = max_int(least, 1); size <= most; size++)
                wanted |= ends_in_copies(reply, n, size, count);

            if (loops_add(&loops, reply, n) != wanted)
                cr_assert_fail("seed %d, after %d tokens", (int)seed, n);
            n_loops += wanted;
        }
        arena_free(&arena);
    }
    cr_expect_gt(n_loops, 1000);
}
