/* checkpoint.h: a model's files on disk, mapped: a GGUF file, whole or split, or a folder of
 * safetensors.
 *
 * Opening checks that every tensor of a known type lies whole within its file. It reads no tensor
 * data. Threads: read-only once open. */
#ifndef LOADER_CHECKPOINT_H
#define LOADER_CHECKPOINT_H

#include "base/json.h"
#include "loader/gguf.h"

enum { CHECKPOINT_MAX_DIMS = 5 };

struct checkpoint_tensor {
    const char *name;
    const char *file;               /* the path, for messages */
    const char *type_name;          /* "BF16", "Q4_K"; also for a type that pawl cannot read */
    const struct stored_type *type; /* NULL if pawl cannot read it */
    int n_dims;
    int64_t dims[CHECKPOINT_MAX_DIMS]; /* outermost first in both formats: [out, in] */
    const uint8_t *data;               /* with no promise of alignment */
    size_t n_bytes;
    size_t n_bytes_before, n_bytes_after; /* of the file around it */
};

struct checkpoint {
    const char *path;        /* the GGUF file, or the folder */
    const struct gguf *gguf; /* NULL for safetensors */
    const json_t *config;    /* config.json; NULL for GGUF */
    const struct checkpoint_tensor *tensors;
    size_t n_tensors;
    const struct synthetic_model *synthetic; /* NULL for files; else `path` is its name */
};

struct checkpoint *checkpoint_open(const char *path, struct pawl_error *err);
void checkpoint_close(struct checkpoint *c);

/* Random weights instead of files: see synthetic.h. Borrows the model until it is closed. */
struct checkpoint *checkpoint_open_synthetic(const struct synthetic_model *model,
                                             struct pawl_error *err);

/* A checksum of the weights and settings, wherever they are stored. Reads the files whole. */
bool checkpoint_checksum(uint64_t *sum, const struct checkpoint *c, struct pawl_error *err);

/* NULL if there is no such tensor. */
const struct checkpoint_tensor *checkpoint_find(const struct checkpoint *c, const char *name);

/* Appends the dimensions, as in "[896, 64]". */
void checkpoint_print_shape(struct buf *out, const struct checkpoint_tensor *t);

#endif
