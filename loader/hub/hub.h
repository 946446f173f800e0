/* hub.h: from what a user calls a model to its files on disk, downloaded if need be.
 *
 * Downloads go into the Hugging Face cache, in the layout and under the locks that Python's
 * huggingface_hub uses, so that each finds what the other has fetched.
 *
 * Threads: any. Processes may share a cache. */
#ifndef LOADER_HUB_HUB_H
#define LOADER_HUB_HUB_H

#include "base/arena.h"

#include <stdint.h>

struct hub_progress {
    const char *file;        /* its name in the repository */
    int file_index, n_files; /* among the files that this call has to fetch; from 0 */
    uint64_t n_bytes, n_total_bytes;
    uint64_t n_resumed_bytes; /* the part of n_bytes that was on disk before this call */
    bool waiting;             /* for another process, which is fetching the same file */
    bool finished;            /* the last report on this file: it is whole, or it has failed */
};

/* Apart from cache_folder, 0 or NULL is a good default for each. */
struct hub_options {
    const char *cache_folder; /* the one that holds models--OWNER--NAME */
    const char *endpoint;     /* https://huggingface.co by default */
    const char *token;        /* sent to the endpoint only, never to a host that it redirects to */
    const char *ca_file;      /* certificates to trust in place of the system's */
    int stall_timeout_s;      /* give a transfer up after this long with no data */
    bool offline;             /* never use the network */
    bool refresh;             /* ask the hub for its newest revision even if one is cached */

    /* Runs on the calling thread, up to ten times a second. */
    void (*progress)(void *user, const struct hub_progress *progress);
    void *user;
};

/* Fills `out` from HF_HOME, HF_HUB_CACHE, HF_TOKEN, the token file, HF_ENDPOINT, HF_HUB_OFFLINE and
 * their like. Pass getenv as `lookup`. The strings live in `memory`. */
bool hub_options_from_variables(struct hub_options *out, char *(*lookup)(const char *name),
                                struct arena *memory, struct pawl_error *err);

/* Returns a path for checkpoint_open, yours to mem_free. `name` is one of
 *   a path that exists    returned as it is;
 *   owner/name            a folder of safetensors, or a GGUF file if the repository has only those;
 *   owner/name:Q4_K_M     the GGUF file with that tag in its name, or with that whole name; all
 *                         the parts of a split one are fetched.
 * A model that is whole in the cache needs no network. PAWL_UNAVAILABLE means that the hub refuses
 * the model or lacks it, or that it is not cached and the hub is off limits or out of reach. */
char *hub_resolve(const char *name, const struct hub_options *options, struct pawl_error *err);

/* Such as "8.5.0"; NULL in a build that cannot download. */
const char *hub_libcurl_version(void);

#endif
