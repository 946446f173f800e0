#include "base/arena.h"

#include <criterion/criterion.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

Test(arena, the_untouched_part_of_a_large_array_takes_no_memory_however_often_it_is_made) {
    enum { N_BYTES = 1 << 20, N_PAGES = 128 };
    for (int round = 0; round < 5; round++) {
        struct arena arena = {0};
        struct pawl_error err;
        char *array = arena_array(&arena, N_BYTES, 1, &err);
        cr_assert(array);

        unsigned char resident[N_PAGES] = {0};
        char *middle = array + 65536 + (65536 - (uintptr_t)array % 65536);
        cr_assert_eq(mincore(middle, (size_t)N_PAGES * 4096, resident), 0);
        cr_expect_null(memchr(resident, 1, N_PAGES), "round %d", round);

        memset(array, 1, N_BYTES);
        arena_free(&arena);
    }
}

Test(arena, a_size_that_overflows_is_an_error) {
    struct arena arena = {0};
    struct pawl_error err;
    cr_expect(!arena_array(&arena, SIZE_MAX / 2, 3, &err) && err.status == PAWL_NO_MEMORY);
}
