/* gguf.h: the metadata of a GGUF file. Values point into the mapped file.
 *
 * Every length and count was checked when the file was opened, so reading cannot overrun.
 * Threads: read-only once open. */
#ifndef LOADER_GGUF_H
#define LOADER_GGUF_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct catalog;
struct gguf;

enum gguf_kind { GGUF_INTEGER, GGUF_REAL, GGUF_BOOL, GGUF_STRING, GGUF_ARRAY };

struct gguf_value {
    enum gguf_kind kind;
    int64_t integer;  /* GGUF_INTEGER; 0 or 1 for GGUF_BOOL */
    double real;      /* GGUF_REAL, and GGUF_INTEGER too */
    const char *text; /* GGUF_STRING: n_bytes, with no NUL after them */
    size_t n_bytes;
    size_t n_items; /* GGUF_ARRAY: how many gguf_next has yet to yield */

    const uint8_t *next_item; /* private to gguf_next */
    uint32_t item_type;
};

/* For checkpoint.c: reads a file's tensors into `catalog`, and if it is any part of a split file,
 * those of all the parts. `path` must outlive the catalog, and the
 * result must not. gguf_close accepts NULL. */
struct gguf *gguf_open(struct catalog *catalog, const char *path, struct pawl_error *err);
void gguf_close(struct gguf *g);

/* False if the file has no such key. */
bool gguf_get(const struct gguf *g, const char *key, struct gguf_value *out);

/* Takes the next item off an array. False at its end, and for a value that is no array. */
bool gguf_next(struct gguf_value *array, struct gguf_value *item);

#endif
