/* safetensors.h: the weights in a folder as transformers saves it. Private to loader/. */
#ifndef LOADER_SAFETENSORS_H
#define LOADER_SAFETENSORS_H

#include "loader/catalog.h"

#define SAFETENSORS_SINGLE "model.safetensors"
#define SAFETENSORS_INDEX "model.safetensors.index.json"

/* Reads SAFETENSORS_SINGLE, or else the shards that SAFETENSORS_INDEX names. If `chosen` is not
 * NULL, it reads that file of the folder instead, with its fellows if it is one of the shards. */
bool safetensors_read(struct catalog *catalog, const char *folder, const char *chosen,
                      struct pawl_error *err);

/* The shards that an index names, as the keys of an object that the caller owns. Each is a plain
 * file name, so it lies in the index's folder. */
json_t *safetensors_shards(const char *index_path, struct pawl_error *err);

#endif
