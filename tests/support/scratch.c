#include "tests/support/scratch.h"

#include "base/arena.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Criterion gives each test a process of its own. */
static struct arena paths;
static char *folder;

void scratch_create(void) {
    struct pawl_error err;
    const char *parent = getenv("TMPDIR");
    folder = arena_printf(&paths, &err, "%s/pawl-test-XXXXXX", parent ? parent : "/tmp");
    cr_assert(folder && mkdtemp(folder));
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

void scratch_destroy(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    arena_free(&paths);
}

const char *scratch_path(const char *name) {
    struct pawl_error err;
    const char *path = arena_printf(&paths, &err, "%s%s%s", folder, *name ? "/" : "", name);
    cr_assert_not_null(path);
    return path;
}

const char *scratch_write(const char *name, const void *data, size_t n_bytes) {
    const char *path = scratch_path(name);
    remove(path); /* some file systems flush a file that is cut short and written again */
    FILE *file = fopen(path, "wb");
    cr_assert(file && fwrite(data, 1, n_bytes, file) == n_bytes && fclose(file) == 0);
    return path;
}

const char *scratch_write_text(const char *name, const char *text) {
    return scratch_write(name, text, strlen(text));
}
