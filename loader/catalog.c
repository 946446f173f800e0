#include "loader/catalog.h"

#include "base/mem.h"
#include "base/util.h"
#include "loader/stored_type.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* How some files begin that are taken for weights. Case is ignored. */
static const struct {
    const char *start, *complaint;
} impostors[] = {
    {"version https://git-lfs", "is a git-lfs pointer, not the weights; run git lfs pull"},
    {"<!doctype", "is a web page, not the weights; download the file itself"},
    {"<html", "is a web page, not the weights; download the file itself"},
    {"<?xml", "is a server's error message, not the weights; download it again"},
    {"{\"error", "is a server's error message, not the weights; download it again"},
    {"PK\x03\x04", "is a zip archive or a PyTorch checkpoint; pawl reads safetensors and GGUF"},
};

bool catalog_map(struct catalog *c, struct file_map *out, const char *path,
                 struct pawl_error *err) {
    if (!mem_grow(&c->files, &c->file_capacity, c->n_files + 1, sizeof *c->files, err) ||
        !file_map(out, path, err))
        return false;
    c->files[c->n_files++] = *out;
    if (!out->data) return error_set(err, PAWL_BAD_MODEL, "%s is empty; download it again", path);
    for (size_t i = 0; i < COUNT_OF(impostors); i++) {
        const size_t n = strlen(impostors[i].start);
        if (n <= out->n_bytes && strncasecmp((const char *)out->data, impostors[i].start, n) == 0)
            return error_set(err, PAWL_BAD_MODEL, "%s %s", path, impostors[i].complaint);
    }
    return true;
}

bool catalog_set_type(struct checkpoint_tensor *t, const struct stored_type *type,
                      struct pawl_error *err) {
    const int64_t n_cols = t->n_dims ? t->dims[t->n_dims - 1] : 1;
    if (n_cols % type->block_cols != 0)
        return error_set(err, PAWL_BAD_MODEL,
                         "%s: tensor %s has rows of %" PRId64 ", but %s needs a multiple of %d",
                         t->file, t->name, n_cols, type->name, type->block_cols);
    t->type = type->decode ? type : NULL;
    t->type_name = type->name;
    bool wrapped =
        __builtin_mul_overflow(n_cols / type->block_cols, type->block_bytes, &t->n_bytes);
    for (int i = 0; i < t->n_dims - 1; i++)
        wrapped |= __builtin_mul_overflow(t->n_bytes, t->dims[i], &t->n_bytes);
    if (wrapped)
        return error_set(err, PAWL_BAD_MODEL, "%s: tensor %s has an impossibly large shape",
                         t->file, t->name);
    return true;
}

/* So that those who count a tensor's values need not fear overflow, whatever its type. */
static bool is_countable(const struct checkpoint_tensor *t) {
    int64_t n = 1;
    for (int i = 0; i < t->n_dims; i++)
        if (__builtin_mul_overflow(n, t->dims[i], &n)) return false;
    return true;
}

bool catalog_add(struct catalog *c, const struct checkpoint_tensor *t, const struct file_map *file,
                 size_t data_start, uint64_t offset, struct pawl_error *err) {
    if (!is_countable(t))
        return error_set(err, PAWL_BAD_MODEL, "%s: tensor %s has too many values", t->file,
                         t->name);

    /* Subtract rather than add: the numbers come from the file, and their sum can wrap. */
    if (data_start > file->n_bytes || offset > file->n_bytes - data_start ||
        t->n_bytes > file->n_bytes - data_start - offset)
        return error_set(err, PAWL_BAD_MODEL,
                         "%s: tensor %s needs %zu bytes at offset %" PRIu64 " after the header, "
                         "but the file has %zu in all; is the download complete?",
                         t->file, t->name, t->n_bytes, offset, file->n_bytes);
    if (!mem_grow(&c->tensors, &c->tensor_capacity, c->n_tensors + 1, sizeof *t, err)) return false;
    struct checkpoint_tensor *added = &c->tensors[c->n_tensors++];
    *added = *t;
    added->n_bytes_before = data_start + offset;
    added->n_bytes_after = file->n_bytes - added->n_bytes_before - t->n_bytes;
    added->data = file->data + added->n_bytes_before;
    return true;
}

static int by_address(const void *left, const void *right) {
    const struct checkpoint_tensor *a = left, *b = right;
    if (a->data != b->data) return (uintptr_t)a->data < (uintptr_t)b->data ? -1 : 1;
    return (a->n_bytes > b->n_bytes) - (a->n_bytes < b->n_bytes);
}

static int by_name(const void *left, const void *right) {
    const struct checkpoint_tensor *a = left, *b = right;
    return strcmp(a->name, b->name);
}

bool catalog_finish(struct catalog *c, struct pawl_error *err) {
    if (c->n_tensors == 0) return true;
    struct checkpoint_tensor *t = c->tensors;
    qsort(t, c->n_tensors, sizeof *t, by_address);
    for (size_t i = 1; i < c->n_tensors; i++)
        if ((uintptr_t)t[i].data - (uintptr_t)t[i - 1].data < t[i - 1].n_bytes)
            return error_set(err, PAWL_BAD_MODEL,
                             "%s: tensors %s and %s overlap; the file is damaged", t[i].file,
                             t[i - 1].name, t[i].name);
    qsort(t, c->n_tensors, sizeof *t, by_name);
    for (size_t i = 1; i < c->n_tensors; i++)
        if (by_name(&t[i - 1], &t[i]) == 0)
            return error_set(err, PAWL_BAD_MODEL, "%s: tensor %s also occurs in %s", t[i].file,
                             t[i].name,
                             t[i].file == t[i - 1].file ? "another place" : t[i - 1].file);
    return true;
}

const struct checkpoint_tensor *catalog_find(const struct catalog *c, const char *name) {
    const struct checkpoint_tensor key = {.name = name};
    return c->n_tensors ? bsearch(&key, c->tensors, c->n_tensors, sizeof key, by_name) : NULL;
}

void catalog_free(struct catalog *c) {
    for (size_t i = 0; i < c->n_files; i++) file_unmap(&c->files[i]);
    mem_free(c->files);
    mem_free(c->tensors);
    arena_free(&c->memory);
    *c = (struct catalog){0};
}
