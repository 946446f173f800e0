#include "base/file.h"

#include "base/checksum.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool cannot_read(const char *path, struct pawl_error *err) {
    return error_set(err, errno == ENOMEM ? PAWL_NO_MEMORY : PAWL_IO, "cannot read %s: %s", path,
                     strerror(errno));
}

bool file_exists(const char *path) { return access(path, F_OK) == 0; }

bool file_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool file_read(struct buf *out, const char *path, struct pawl_error *err) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return cannot_read(path, err);
    char chunk[16384];
    ssize_t n;
    do {
        n = read(fd, chunk, sizeof chunk);
        if (n > 0) buf_add(out, chunk, (size_t)n);
    } while (!out->failed && (n > 0 || (n < 0 && errno == EINTR)));
    const bool ok = n < 0 ? cannot_read(path, err) : buf_check(out, err);
    close(fd);
    return ok;
}

static bool is_one_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* Returns the last name of `path`, and writes a path of its folder. */
static const char *split_path(char folder[PATH_MAX], const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    snprintf(folder, PATH_MAX, "%.*s.", (int)(name - path), path);
    return name;
}

bool file_is_same(const char *path, const char *other) {
    char folder[PATH_MAX], other_folder[PATH_MAX];
    return is_one_file(path, other) ||
           (strcmp(split_path(folder, path), split_path(other_folder, other)) == 0 &&
            is_one_file(folder, other_folder));
}

size_t file_write(int fd, const void *data, size_t n_bytes) {
    size_t n_done = 0;
    while (n_done < n_bytes) {
        const ssize_t n = write(fd, (const char *)data + n_done, n_bytes - n_done);
        if (n < 0 && errno != EINTR) break;
        if (n > 0) n_done += (size_t)n;
    }
    return n_done;
}

bool file_cannot_write(const char *path, struct pawl_error *err) {
    return error_set(err, PAWL_IO, "cannot write %s: %s", path, strerror(errno));
}

int file_draft_open(struct file_draft *draft, const char *path, struct pawl_error *err) {
    struct stat older;
    const bool exists = stat(path, &older) == 0;
    if (!exists && errno != ENOENT) return file_cannot_write(path, err), -1;
    if (exists && !S_ISREG(older.st_mode)) {
        error_format(err, PAWL_IO, "", "cannot write %s: it is not a regular file", path);
        return -1;
    }
    if (!realpath(path, draft->target)) snprintf(draft->target, sizeof draft->target, "%s", path);
    snprintf(draft->path, sizeof draft->path, "%s.%d.draft", draft->target, (int)gettid());
    unlink(draft->path); /* a process that crashed may have had our number */
    const int fd = open(draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) return file_cannot_write(path, err), -1;
    if (exists) fchmod(fd, older.st_mode & 0777);
    return fd;
}

bool file_draft_keep(const struct file_draft *draft, int fd, struct pawl_error *err) {
    const bool is_stored = fsync(fd) == 0;
    if (close(fd) == 0 && is_stored && rename(draft->path, draft->target) == 0) return true;
    file_cannot_write(draft->target, err);
    unlink(draft->path);
    return false;
}

void file_draft_drop(const struct file_draft *draft, int fd) {
    close(fd);
    unlink(draft->path);
}

bool file_replace(const char *path, const struct buf *contents, struct pawl_error *err) {
    struct file_draft draft;
    const int fd = file_draft_open(&draft, path, err);
    if (fd < 0) return false;
    if (file_write(fd, contents->data, contents->n_bytes) < contents->n_bytes) {
        file_cannot_write(path, err);
        file_draft_drop(&draft, fd);
        return false;
    }
    return file_draft_keep(&draft, fd, err);
}

bool file_check_replace(const char *path, struct pawl_error *err) {
    struct file_draft draft;
    const int fd = file_draft_open(&draft, path, err);
    if (fd >= 0) file_draft_drop(&draft, fd);
    return fd >= 0;
}

bool file_make_folders(const char *path, size_t n_bytes, unsigned mode) {
    char part[PATH_MAX];
    if (n_bytes >= sizeof part) return errno = ENAMETOOLONG, false;
    for (size_t n = 1; n <= n_bytes; n++) {
        part[n - 1] = path[n - 1];
        part[n] = '\0';
        const bool ends_name = n == n_bytes || path[n] == '/';
        if (ends_name && mkdir(part, mode) != 0 && errno != EEXIST) return false;
    }
    return true;
}

static bool map_descriptor(struct file_map *map, int fd, const char *path, struct pawl_error *err) {
    struct stat info;
    if (fstat(fd, &info) != 0) return cannot_read(path, err);
    if (!S_ISREG(info.st_mode))
        return error_set(err, PAWL_IO, "cannot read %s: it is not a regular file", path);
    if (info.st_size == 0) return true;
    const void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED) return cannot_read(path, err);
    *map = (struct file_map){data, (size_t)info.st_size};
    return true;
}

bool file_map(struct file_map *map, const char *path, struct pawl_error *err) {
    *map = (struct file_map){0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hang us */
    if (fd < 0) return cannot_read(path, err);
    const bool ok = map_descriptor(map, fd, path, err);
    close(fd);
    return ok;
}

void file_unmap(struct file_map *map) {
    if (map->data) munmap((void *)map->data, map->n_bytes);
    *map = (struct file_map){0};
}

void file_drop_pages(const void *data, size_t n_bytes) {
    const size_t n_before = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)data - n_before, n_before + n_bytes, MADV_DONTNEED);
}

uint64_t file_checksum(uint64_t seed, const struct file_map *map) {
    const size_t piece_bytes = 4 << 20;
    for (size_t at = 0; at < map->n_bytes; at += piece_bytes) {
        const size_t n_bytes = min_size(piece_bytes, map->n_bytes - at);
        seed = checksum(seed, map->data + at, n_bytes);
        file_drop_pages(map->data + at, n_bytes);
    }
    return seed;
}
