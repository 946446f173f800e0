/* catalog.h: what the readers of the file formats fill while a checkpoint opens. The checks that
 * all formats share are made here. A zeroed struct is an empty catalog. Private to loader/. */
#ifndef LOADER_CATALOG_H
#define LOADER_CATALOG_H

#include "base/arena.h"
#include "base/file.h"
#include "loader/checkpoint.h"

struct catalog {
    struct checkpoint_tensor *tensors;
    size_t n_tensors, tensor_capacity;
    struct file_map *files;
    size_t n_files, file_capacity;
    struct arena memory; /* for whatever must live as long as the checkpoint */
};

/* Maps a file until catalog_free. Refuses an empty one, and what a failed download leaves. */
bool catalog_map(struct catalog *c, struct file_map *out, const char *path, struct pawl_error *err);

/* Sets the type, its name and n_bytes of a tensor that has its dimensions. */
bool catalog_set_type(struct checkpoint_tensor *t, const struct stored_type *type,
                      struct pawl_error *err);

/* Adds a copy of `t`, whose data lies at `offset` from byte `data_start` of the file. Its strings
 * must live as long as the catalog. */
bool catalog_add(struct catalog *c, const struct checkpoint_tensor *t, const struct file_map *file,
                 size_t data_start, uint64_t offset, struct pawl_error *err);

/* Refuses tensors that share a name or a byte. Then catalog_find works. */
bool catalog_finish(struct catalog *c, struct pawl_error *err);
const struct checkpoint_tensor *catalog_find(const struct catalog *c, const char *name);

void catalog_free(struct catalog *c);

#endif
