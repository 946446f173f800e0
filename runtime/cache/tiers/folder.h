/* folder.h: the disk tier's files, one for each item. docs/cache-tiers.md has their format.
 *
 * Other processes may use the folder at the same time. Only a regular file that is this user's, and
 * has a name that pawl gives, is ever read or removed.
 *
 * Threads: one at a time. */
#ifndef RUNTIME_CACHE_TIERS_FOLDER_H
#define RUNTIME_CACHE_TIERS_FOLDER_H

#include "runtime/cache/tiers/item.h"

enum { FOLDER_VERSION = 1 };

struct folder {
    int fd;
    const char *path; /* borrowed */
    size_t block_bytes;
    int n_warnings;
    bool was_listed;
};

struct folder_file {
    struct item_id id;
    uint64_t n_bytes; /* that it counts for against the limit */
    int64_t used_ns;  /* its time of modification */
};

struct folder_listing {
    struct folder_file *files; /* the caller's to free */
    size_t n_files, capacity;
};

/* Creates it if need be. folder_close accepts a struct that this failed on. */
bool folder_open(struct folder *f, const char *path, size_t block_bytes, struct pawl_error *err);
void folder_close(struct folder *f);

/* Reports errno. It blames the option, unless the system has run short of something. */
bool folder_cannot_use(const struct folder *f, struct pawl_error *err);

/* When a file last came or went. Negative if the folder itself has gone. */
int64_t folder_changed_ns(const struct folder *f);

/* False if the listing is not whole. Also removes what dead processes left half-written. */
bool folder_list(struct folder *f, struct folder_listing *out);

uint64_t folder_file_bytes(const struct folder *f, int n_blocks);

/* Returns 0 or an errno. After a failure nothing is left of the file. */
int folder_write(struct folder *f, const struct item *item, int64_t used_ns);

/* Fills the item's blocks. A file that is damaged gets a warning, and is removed. */
bool folder_read(struct folder *f, const struct item *item);

void folder_stamp(const struct folder *f, const struct item_id *id, int64_t used_ns);
void folder_remove(const struct folder *f, const struct item_id *id);

#endif
