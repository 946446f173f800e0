/* api.h: the hub's routes. `repository` is a checked owner/name. */
#ifndef LOADER_HUB_API_H
#define LOADER_HUB_API_H

#include "base/json.h"
#include "loader/hub/client.h"

/* The commit at the head of the main branch, checked to be a hash. It lives in `memory`. */
const char *api_newest_commit(struct client *c, const char *repository, struct arena *memory,
                              struct pawl_error *err);

/* A commit's files as listing.h describes them. The caller owns the result. */
json_t *api_listing(struct client *c, const char *repository, const char *commit,
                    struct pawl_error *err);

/* Appends the address of a file's contents. */
void api_file_url(struct buf *out, const struct client *c, const char *repository,
                  const char *commit, const char *path);

#endif
