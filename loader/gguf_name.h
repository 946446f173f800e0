/* gguf_name.h: the names of a split GGUF file's parts, as in STEM-00001-of-00003.gguf. */
#ifndef LOADER_GGUF_NAME_H
#define LOADER_GGUF_NAME_H

#include "base/arena.h"

struct gguf_name {
    const char *path;
    size_t n_stem_bytes; /* of the path, up to the numbers or else to .gguf */
    int part, n_parts;   /* from 1; both are 1 if the name has no numbers */
};

/* Borrows the path, which may be any text. */
struct gguf_name gguf_name_parse(const char *path);

/* The path of one of the name's parts. */
const char *gguf_name_of_part(struct arena *memory, struct gguf_name name, int part,
                              struct pawl_error *err);

#endif
