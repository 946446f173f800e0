/* listing.h: the files of one revision of a repository, and which of them make a model.
 *
 * A listing is a JSON object in the form that huggingface_hub caches. It maps each path to
 * {"size": bytes, "blob_id": git's SHA-1}, with "lfs_sha256" too for a large file. Nothing in it is
 * trusted: listing_file checks an entry before its strings become paths. */
#ifndef LOADER_HUB_LISTING_H
#define LOADER_HUB_LISTING_H

#include "base/json.h"

#include <stdint.h>

/* Borrows from the listing. */
struct listed_file {
    const char *path; /* relative, and stays within its folder */
    const char *blob; /* the checksum in hexadecimal; NULL if the listing has no valid one */
    uint64_t n_bytes;
};

bool listing_is_hash(const char *text, size_t n_digits);

/* False if the file is not listed, or has no size, or its path is not safe. */
bool listing_file(struct listed_file *out, const json_t *listing, const char *path);

/* Picks the file that holds the weights: a GGUF file or a part of one, SAFETENSORS_SINGLE or
 * SAFETENSORS_INDEX. `tag` may be NULL. A failure says what the repository has instead. */
bool listing_choose(struct listed_file *out, json_t *listing, const char *tag,
                    struct pawl_error *err);

#endif
