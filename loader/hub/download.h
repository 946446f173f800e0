/* download.h: one file's way from the hub into the cache's blobs. */
#ifndef LOADER_HUB_DOWNLOAD_H
#define LOADER_HUB_DOWNLOAD_H

#include "loader/hub/cache.h"
#include "loader/hub/client.h"

struct download {
    struct client *client;
    struct cache *cache;
    const struct hub_options *options; /* for its progress callback */
    const char *url;
    const struct listed_file *file; /* with a checksum */
    int file_index, n_files;        /* with n_files 0, no progress is reported */
};

/* Waits for any other process that has the file in hand, and carries on from what an earlier try
 * left. The blob appears only once its checksum is right. */
bool download_blob(const struct download *d, struct pawl_error *err);

#endif
