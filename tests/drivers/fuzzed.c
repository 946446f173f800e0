/* fuzzed HARNESS FILE...: gives each file to one of tests/fuzz's harnesses. Prints a line for each:
 * its path, a tab, and the last error that it caused, if any. */
#include "base/file.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

int main(int argc, char **argv) {
    REQUIRE(argc > 2);
    fuzz_fn *const harness = fuzz_find(argv[1]);
    for (int i = 2; i < argc; i++) {
        printf("%s\t", argv[i]);
        fflush(stdout);
        struct buf file = {0};
        struct pawl_error err;
        REQUIRE(file_read(&file, argv[i], &err));
        char *exact = mem_alloc(file.n_bytes, &err); /* so that a sanitizer watches its end */
        REQUIRE(exact);
        memcpy(exact, buf_text(&file), file.n_bytes);
        fuzz_last_failure = (struct pawl_error){0};
        harness((struct bytes){exact, file.n_bytes});
        puts(fuzz_last_failure.message);
        mem_free(exact);
        buf_free(&file);
    }
    return 0;
}
