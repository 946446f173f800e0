/* file.h: reading and writing whole files. Errors name the path. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include "base/buf.h"

#include <limits.h>
#include <stdint.h>

struct file_map {
    const uint8_t *data; /* NULL for an empty file */
    size_t n_bytes;
};

bool file_exists(const char *path);
bool file_is_folder(const char *path);

/* Appends the file's contents. Works on pipes and under /proc too. */
bool file_read(struct buf *out, const char *path, struct pawl_error *err);

/* Whether two paths lead to one file, or would once it has been made. */
bool file_is_same(const char *path, const char *other);

/* Goes on until all is written, and returns how many bytes are. If fewer, errno says why. */
size_t file_write(int fd, const void *data, size_t n_bytes);

/* Sets `err` from errno, and returns false. */
bool file_cannot_write(const char *path, struct pawl_error *err);

/* A file beside another, whose place it takes once it is whole, so that nobody sees it half
 * written. A link is followed, and an older file's permissions stay. */
struct file_draft {
    char target[PATH_MAX], path[PATH_MAX + 32];
};

/* Returns a descriptor to write to, or -1. What is at `path` must be a regular file, or nothing. */
int file_draft_open(struct file_draft *draft, const char *path, struct pawl_error *err);

/* Each closes `fd`. A draft that cannot be kept is dropped. */
bool file_draft_keep(const struct file_draft *draft, int fd, struct pawl_error *err);
void file_draft_drop(const struct file_draft *draft, int fd);

/* Writes a whole file through a draft; or only finds out whether one can be opened. */
bool file_replace(const char *path, const struct buf *contents, struct pawl_error *err);
bool file_check_replace(const char *path, struct pawl_error *err);

/* Makes the folder that the first n_bytes of `path` name, and its parents. Fails with errno. */
bool file_make_folders(const char *path, size_t n_bytes, unsigned mode);

/* Maps a regular file for reading. file_unmap accepts a zeroed struct. */
bool file_map(struct file_map *map, const char *path, struct pawl_error *err);
void file_unmap(struct file_map *map);

/* Takes a range of a mapped file out of resident memory. It stays readable. */
void file_drop_pages(const void *data, size_t n_bytes);

/* As checksum(), leaving none of the file resident. */
uint64_t file_checksum(uint64_t seed, const struct file_map *map);

#endif
