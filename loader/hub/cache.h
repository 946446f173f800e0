/* cache.h: one repository's part of the Hugging Face cache.
 *
 *   models--OWNER--NAME/
 *     blobs/CHECKSUM              a file's contents; CHECKSUM.incomplete while it arrives
 *     snapshots/COMMIT/PATH       a relative link to a blob
 *     refs/main                   the commit in use
 *     trees/COMMIT.json           the commit's listing, from huggingface_hub
 *     pawl-trees/COMMIT.json      the same from pawl, apart because huggingface_hub takes a listing
 *                                 in trees/ to mean that every file in it ought to be there
 *   .locks/models--OWNER--NAME/CHECKSUM.lock
 *
 * Paths that are returned live until cache_close. Threads: one at a time. */
#ifndef LOADER_HUB_CACHE_H
#define LOADER_HUB_CACHE_H

#include "base/arena.h"
#include "loader/hub/listing.h"

struct cache {
    const char *folder, *lock_folder;
    const char *commit, *snapshot; /* the revision being worked on, or NULL */
    struct arena memory;
};

/* Starts on the commit in refs/main, if there is one. Writes nothing. cache_close accepts a zeroed
 * struct, and one that failed to open. */
bool cache_open(struct cache *c, const char *root, const char *repository, struct pawl_error *err);
void cache_close(struct cache *c);

bool cache_select(struct cache *c, const char *commit, struct pawl_error *err);

/* The caller owns both results. The first is the saved listing, or NULL. The second lists the files
 * that the snapshot holds, with no checksums. */
json_t *cache_saved_listing(struct cache *c);
json_t *cache_scan(struct cache *c);

const char *cache_snapshot_path(struct cache *c, const char *path, struct pawl_error *err);
const char *cache_blob_path(struct cache *c, const struct listed_file *f, struct pawl_error *err);

/* Whether the snapshot has the file, or the cache its blob, at its full size. */
bool cache_has_file(struct cache *c, const struct listed_file *f);
bool cache_has_blob(struct cache *c, const struct listed_file *f);

/* Each returns a descriptor, or -1. The first is to be locked with flock around the use of the
 * second, which appends to the blob's unfinished contents. */
int cache_open_lock(struct cache *c, const struct listed_file *f, struct pawl_error *err);
int cache_open_unfinished(struct cache *c, const char **path, const struct listed_file *f,
                          struct pawl_error *err);

/* Puts a file whose blob is there into the snapshot. */
bool cache_link(struct cache *c, const struct listed_file *f, struct pawl_error *err);

/* Makes the selected commit the one in use. Files of other snapshots that it has too are linked
 * into it, so that they are still found offline. */
bool cache_adopt(struct cache *c, json_t *listing, struct pawl_error *err);

/* Reports errno as the reason why `path` cannot be written. */
bool cache_cannot_write(const char *path, struct pawl_error *err);

#endif
