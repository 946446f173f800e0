/* The files of harnesses whose parsers take a path. */
#include "base/file.h"
#include "tests/fuzz/fuzz.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[PATH_MAX / 2];

static void empty_folder(void) {
    DIR *dir = opendir(folder);
    REQUIRE(dir);
    for (const struct dirent *file; (file = readdir(dir));)
        if (file->d_name[0] != '.') unlinkat(dirfd(dir), file->d_name, 0);
    closedir(dir);
}

static void remove_folder(void) {
    empty_folder();
    rmdir(folder);
}

const char *fuzz_fresh_folder(void) {
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/pawl-fuzz-XXXXXX", parent ? parent : "/tmp");
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    empty_folder();
    return folder;
}

static bool is_plain(struct bytes name) {
    return name.n > 0 && name.n <= NAME_MAX && name.data[0] != '.' &&
           !memchr(name.data, '/', name.n) && !memchr(name.data, '\0', name.n);
}

const char *fuzz_write(struct bytes name, struct bytes contents, size_t n_zeros) {
    static char path[PATH_MAX];
    if (!is_plain(name)) name = fuzz_bytes("other");
    snprintf(path, sizeof path, "%s/%.*s", folder, (int)name.n, name.data);
    unlink(path); /* some file systems flush a file that is cut short and written again */
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && write(fd, contents.data, contents.n) == (ssize_t)contents.n);
    REQUIRE(!n_zeros || ftruncate(fd, (off_t)(contents.n + n_zeros)) == 0);
    close(fd);
    return path;
}

const char *fuzz_only_file(struct bytes contents) {
    fuzz_fresh_folder();
    return fuzz_write(fuzz_bytes("input"), contents, 0);
}
