/* stored_type.h: the types that tensors have in files, and how each becomes a layout with no loss.
 */
#ifndef LOADER_STORED_TYPE_H
#define LOADER_STORED_TYPE_H

#include "base/buf.h"
#include "kernels/layout.h"

struct stored_type {
    const char *name;
    uint32_t gguf_id;
    int block_cols, block_bytes; /* a row is a whole number of blocks */
    struct layout layout;

    /* Turns one row of a file into `layout`, but for what scales_read takes from other tensors.
     * NULL for a type that pawl knows only by its size. */
    void (*decode)(const struct weight_row *out, const uint8_t *data, int n_cols);
};

/* NVFP4 as safetensors files have it: the values alone, in the order of their columns. */
extern const struct stored_type stored_type_packed_nvfp4;

/* Both return NULL for a type that is not in the table. */
const struct stored_type *stored_type_of_gguf(uint32_t id);
const struct stored_type *stored_type_of_safetensors(const char *dtype);

/* Appends the names of the types that can be decoded: "F32, F16, ...". */
void stored_type_list(struct buf *out);

#endif
