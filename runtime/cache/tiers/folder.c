#include "runtime/cache/tiers/folder.h"

#include "base/checksum.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/util.h"
#include "runtime/cache/tiers/names.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_WARNINGS = 5, DISK_BLOCK_BYTES = 4096, NS_PER_S = 1000000000 };

struct header {
    char magic[8];
    uint32_t version, n_blocks;
    uint64_t block_bytes;
    struct item_key key;
    uint64_t checksum;
};

static void ignore(struct folder *f, const char *name, const char *why) {
    if (f->n_warnings == MOST_WARNINGS) return;
    log_warning("ignoring the cache file %s/%s: %s%s", f->path, name, why,
                ++f->n_warnings == MOST_WARNINGS ? "; any more are ignored in silence" : "");
}

/* NULL if the file can be trusted. */
static const char *distrust(const struct stat *st) {
    if (!S_ISREG(st->st_mode)) return "it is not a regular file";
    if (st->st_uid != geteuid()) return "it belongs to another user";
    return NULL;
}

static int open_to_read(const struct folder *f, const char *name) {
    return openat(f->fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
}

/* The lock shows that its writer is alive. */
static int create_temporary(const struct folder *f, struct file_name *name) {
    *name = name_of_temporary();
    const int fd = openat(f->fd, name->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0) flock(fd, LOCK_EX | LOCK_NB);
    return fd;
}

/* ---- The folder ---- */

bool folder_cannot_use(const struct folder *f, struct pawl_error *err) {
    const bool is_short = errno == EMFILE || errno == ENFILE || errno == ENOSPC || errno == EDQUOT;
    const enum pawl_status status = errno == ENOMEM ? PAWL_NO_MEMORY
                                    : is_short      ? PAWL_IO
                                                    : PAWL_BAD_INPUT;
    error_format(err, status, status == PAWL_BAD_INPUT ? "cache_dir" : "",
                 "cannot use %s as the cache folder: %s", f->path, strerror(errno));
    return false;
}

bool folder_open(struct folder *f, const char *path, size_t block_bytes, struct pawl_error *err) {
    *f = (struct folder){.fd = -1, .path = path, .block_bytes = block_bytes};
    if (!file_make_folders(path, strlen(path), 0700)) return folder_cannot_use(f, err);
    f->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_name name;
    const int probe = f->fd < 0 ? -1 : create_temporary(f, &name);
    if (probe < 0) /* a full disk can still be read */
        return errno == ENOSPC || errno == EDQUOT || folder_cannot_use(f, err);
    unlinkat(f->fd, name.text, 0);
    close(probe);
    return true;
}

void folder_close(struct folder *f) {
    if (f->fd >= 0) close(f->fd);
}

static int64_t modified_ns(const struct stat *st) {
    const int64_t most_s = INT64_MAX / NS_PER_S - 1, s = st->st_mtim.tv_sec;
    return (s < 0 ? 0 : s > most_s ? most_s : s) * NS_PER_S + st->st_mtim.tv_nsec;
}

int64_t folder_changed_ns(const struct folder *f) {
    struct stat st;
    return fstat(f->fd, &st) == 0 && st.st_nlink > 0 ? modified_ns(&st) : -1;
}

static uint64_t charge(size_t n_bytes) {
    return round_up_size(max_size(n_bytes, 1), DISK_BLOCK_BYTES);
}

static size_t file_length(const struct folder *f, int n_blocks) {
    return sizeof(struct header) + (size_t)n_blocks * f->block_bytes;
}

uint64_t folder_file_bytes(const struct folder *f, int n_blocks) {
    return charge(file_length(f, n_blocks));
}

static void remove_if_abandoned(struct folder *f, const char *name) {
    const int fd = open_to_read(f, name);
    if (fd < 0) return;
    struct stat st;
    if (fstat(fd, &st) == 0 && !distrust(&st) && flock(fd, LOCK_SH | LOCK_NB) == 0 &&
        unlinkat(f->fd, name, 0) == 0 && st.st_size > 0)
        ignore(f, name, "it was left half-written");
    close(fd);
}

static bool list_file(struct folder *f, struct folder_listing *out, const char *name) {
    if (name_is_temporary(name)) remove_if_abandoned(f, name);
    struct item_id id;
    struct stat st;
    if (!name_parse(&id, name) || fstatat(f->fd, name, &st, AT_SYMLINK_NOFOLLOW) != 0) return true;
    if (distrust(&st)) {
        if (!f->was_listed) ignore(f, name, distrust(&st));
        return true;
    }
    struct pawl_error err;
    if (!mem_grow(&out->files, &out->capacity, out->n_files + 1, sizeof *out->files, &err))
        return false;
    out->files[out->n_files++] =
        (struct folder_file){id, charge((size_t)st.st_size), modified_ns(&st)};
    return true;
}

bool folder_list(struct folder *f, struct folder_listing *out) {
    const int fd = openat(f->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir) {
        if (fd >= 0) close(fd);
        return false;
    }
    bool ok = true;
    for (const struct dirent *e; ok && (e = readdir(dir));) ok = list_file(f, out, e->d_name);
    closedir(dir);
    f->was_listed = true;
    return ok;
}

void folder_stamp(const struct folder *f, const struct item_id *id, int64_t used_ns) {
    const struct timespec t = {used_ns / NS_PER_S, used_ns % NS_PER_S};
    utimensat(f->fd, name_of_item(id).text, (struct timespec[]){t, t}, AT_SYMLINK_NOFOLLOW);
}

void folder_remove(const struct folder *f, const struct item_id *id) {
    unlinkat(f->fd, name_of_item(id).text, 0);
}

/* ---- A file's contents ---- */

static struct header header_of(const struct folder *f, const struct item *item, uint64_t sum) {
    return (struct header){"pawlkv\n",     FOLDER_VERSION,     (uint32_t)item->n_blocks,
                           f->block_bytes, item->entry.id.key, sum};
}

static bool read_all(int fd, void *data, size_t n_bytes) {
    for (size_t at = 0; at < n_bytes;) {
        const ssize_t n = read(fd, (char *)data + at, n_bytes - at);
        if (n <= 0) return false;
        at += (size_t)n;
    }
    return true;
}

/* There is no fsync: what a power cut spoils, the checksum finds. */
int folder_write(struct folder *f, const struct item *item, int64_t used_ns) {
    uint64_t sum = 0;
    for (const struct item_block *b = item->blocks; b; b = b->next)
        sum = checksum(sum, b->data, f->block_bytes);
    const struct header header = header_of(f, item, sum);

    struct file_name temporary;
    const int fd = create_temporary(f, &temporary);
    if (fd < 0) return errno;
    bool ok = file_write(fd, &header, sizeof header) == sizeof header;
    for (const struct item_block *b = item->blocks; ok && b; b = b->next)
        ok = file_write(fd, b->data, f->block_bytes) == f->block_bytes;
    ok = ok && renameat(f->fd, temporary.text, f->fd, name_of_item(&item->entry.id).text) == 0;
    const int fault = ok ? 0 : errno;
    if (ok)
        folder_stamp(f, &item->entry.id, used_ns);
    else
        unlinkat(f->fd, temporary.text, 0);
    close(fd);
    return fault;
}

/* Returns what is wrong with the file, or NULL. */
static const char *read_contents(const struct folder *f, const struct item *item, int fd,
                                 size_t length) {
    if (length != file_length(f, item->n_blocks)) return "it has the wrong length";
    struct header header;
    if (!read_all(fd, &header, sizeof header)) return "it cannot be read";
    const struct header wanted = header_of(f, item, header.checksum);
    if (memcmp(&header, &wanted, sizeof header) != 0) return "it is not what its name says";
    uint64_t sum = 0;
    for (const struct item_block *b = item->blocks; b; b = b->next) {
        if (!read_all(fd, b->data, f->block_bytes)) return "it cannot be read";
        sum = checksum(sum, b->data, f->block_bytes);
    }
    return sum == header.checksum ? NULL : "its checksum is wrong";
}

bool folder_read(struct folder *f, const struct item *item) {
    const struct file_name name = name_of_item(&item->entry.id);
    const int fd = open_to_read(f, name.text);
    struct stat st;
    const char *fault = NULL;
    if (fd < 0 && errno == ENOENT) return false; /* another process has evicted it */
    if (fd < 0 || fstat(fd, &st) != 0) {
        fault = strerror(errno);
    } else if (distrust(&st)) {
        fault = distrust(&st);
    } else {
        fault = read_contents(f, item, fd, (size_t)st.st_size);
        if (fault) folder_remove(f, &item->entry.id);
    }
    if (fd >= 0) close(fd);
    if (fault) ignore(f, name.text, fault);
    return !fault;
}
