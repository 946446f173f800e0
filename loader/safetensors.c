/* A safetensors file is a little-endian u64, a JSON header of that many bytes, and the data. The
 * header maps each tensor's name to its dtype, its shape and its range of bytes in the data. */
#include "loader/safetensors.h"

#include "base/text.h"
#include "base/util.h"
#include "loader/stored_type.h"

#include <dirent.h>
#include <string.h>

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100 * 1000 * 1000 /* the format's own limit */ };

/* ---- One file ---- */

/* Reads an array of at most max_items numbers, none negative. Returns how many, or -1. */
static int read_counts(int64_t out[], int max_items, const json_t *array) {
    const size_t n = json_array_size(array);
    if (!json_is_array(array) || n > (size_t)max_items) return -1;
    for (size_t i = 0; i < n; i++) {
        const json_t *item = json_array_get(array, i);
        out[i] = json_integer_value(item);
        if (!json_is_integer(item) || out[i] < 0) return -1;
    }
    return (int)n;
}

static bool bad_member(const struct checkpoint_tensor *t, const char *member,
                       struct pawl_error *err) {
    return error_set(err, PAWL_BAD_MODEL, "%s: tensor %s has no valid %s; the file is damaged",
                     t->file, t->name, member);
}

static bool read_tensor(struct catalog *c, struct checkpoint_tensor *t, int64_t range[2],
                        const json_t *entry, struct pawl_error *err) {
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (!dtype) return bad_member(t, "dtype", err);
    t->n_dims = read_counts(t->dims, CHECKPOINT_MAX_DIMS, json_object_get(entry, "shape"));
    if (t->n_dims < 0) return bad_member(t, "shape", err);
    if (read_counts(range, 2, json_object_get(entry, "data_offsets")) != 2 || range[1] < range[0])
        return bad_member(t, "data_offsets", err);

    const size_t n_bytes = (size_t)(range[1] - range[0]);
    const struct stored_type *type = stored_type_of_safetensors(dtype);
    if (!type) {
        t->n_bytes = n_bytes;
        t->type_name = arena_copy(&c->memory, dtype, strlen(dtype), err);
        return t->type_name != NULL;
    }
    if (!catalog_set_type(t, type, err)) return false;
    if (t->n_bytes != n_bytes)
        return error_set(err, PAWL_BAD_MODEL,
                         "%s: tensor %s has %zu bytes, but its shape in %s needs %zu", t->file,
                         t->name, n_bytes, dtype, t->n_bytes);
    return true;
}

static json_t *read_header(size_t *data_start, const struct file_map *file, const char *path,
                           struct pawl_error *err) {
    uint64_t n_bytes = 0;
    memcpy(&n_bytes, file->data, min_size(file->n_bytes, LENGTH_BYTES));
    if (n_bytes > MAX_HEADER_BYTES) {
        error_set(err, PAWL_BAD_MODEL, "%s is not a safetensors file; download it again", path);
        return NULL;
    }
    *data_start = LENGTH_BYTES + n_bytes;
    if (*data_start > file->n_bytes) {
        error_set(err, PAWL_BAD_MODEL,
                  "%s: the header needs %zu bytes, but the file has %zu; is the download complete?",
                  path, *data_start, file->n_bytes);
        return NULL;
    }

    /* Strictly: a tensor must keep its name, and have one entry. */
    json_t *header = json_parse_strictly((const char *)file->data + LENGTH_BYTES, n_bytes, err);
    if (json_is_object(header)) return header;
    if (header || err->status == PAWL_BAD_INPUT)
        error_set(err, PAWL_BAD_MODEL, "%s has a damaged header (%s); download it again", path,
                  header ? "not a JSON object" : err->message);
    json_decref(header);
    return NULL;
}

static bool read_tensors(struct catalog *c, const char *path, struct pawl_error *err) {
    struct file_map file;
    size_t data_start;
    if (!catalog_map(c, &file, path, err)) return false;
    json_t *header = read_header(&data_start, &file, path, err);
    if (!header) return false;

    bool ok = true;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) continue;
        struct checkpoint_tensor t = {.name = arena_copy(&c->memory, name, strlen(name), err),
                                      .file = path};
        int64_t range[2];
        ok = t.name && read_tensor(c, &t, range, entry, err) &&
             catalog_add(c, &t, &file, data_start, (uint64_t)range[0], err);
        if (!ok) break;
    }
    json_decref(header);
    return ok;
}

/* ---- A folder ---- */

static json_t *list_shards(const json_t *index, const char *path, struct pawl_error *err) {
    json_t *map = json_object_get(index, "weight_map"), *shards = json_object(), *value;
    const char *tensor;
    if (json_object_size(map) == 0) {
        error_set(err, PAWL_BAD_MODEL, "%s has no weight_map; download it again", path);
        goto fail;
    }
    json_object_foreach(map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || strlen(name) != json_string_length(value) || strchr(name, '/') ||
            name[strspn(name, ".")] == '\0') {
            error_set(err, PAWL_BAD_MODEL,
                      "%s: the shard of tensor %s must be a file in the same "
                      "folder, not \"%s\"",
                      path, tensor, name ? name : "");
            goto fail;
        }
        if (json_object_set_new(shards, name, json_true()) != 0) {
            error_no_memory(err);
            goto fail;
        }
    }
    return shards;
fail:
    json_decref(shards);
    return NULL;
}

json_t *safetensors_shards(const char *index_path, struct pawl_error *err) {
    json_t *index = json_parse_file(index_path, err);
    json_t *shards = index ? list_shards(index, index_path, err) : NULL;
    json_decref(index);
    return shards;
}

static const char *path_in(struct catalog *c, const char *folder, const char *name,
                           struct pawl_error *err) {
    return arena_printf(&c->memory, err, "%s/%s", folder, name);
}

static bool read_shards(struct catalog *c, const char *folder, json_t *shards,
                        struct pawl_error *err) {
    const char *name;
    json_t *unused;
    json_object_foreach(shards, name, unused) {
        const char *path = path_in(c, folder, name, err);
        if (!path) return false;
        if (!file_exists(path))
            return error_set(err, PAWL_BAD_MODEL,
                             "%s is missing, though " SAFETENSORS_INDEX " names it; is the "
                             "download complete?",
                             path);
        if (!read_tensors(c, path, err)) return false;
    }
    return true;
}

/* Says why a folder is no model, going by what it holds instead. */
static bool explain_no_weights(const char *folder, struct pawl_error *err) {
    static const struct {
        const char *suffix, *cure;
    } finds[] = {
        {".safetensors", "if that is the whole model, give its path; if a shard, fetch the index"},
        {".gguf", "give the path of the GGUF file itself"},
        {".bin", "pawl does not read PyTorch's files, so save the model as safetensors"},
        {".pth", "pawl does not read PyTorch's files, so save the model as safetensors"},
    };
    error_set(err, PAWL_BAD_MODEL,
              "%s has no " SAFETENSORS_SINGLE " or " SAFETENSORS_INDEX "; is "
              "it a model's folder?",
              folder);
    DIR *dir = opendir(folder);
    if (!dir) return false;
    size_t best = COUNT_OF(finds);
    for (const struct dirent *file; (file = readdir(dir));) {
        for (size_t i = 0; i < best; i++) {
            if (!text_ends_with(file->d_name, finds[i].suffix)) continue;
            best = i;
            error_set(err, PAWL_BAD_MODEL,
                      "%s has no " SAFETENSORS_SINGLE " or index, but has %s; %s", folder,
                      file->d_name, finds[i].cure);
        }
    }
    closedir(dir);
    return false;
}

bool safetensors_read(struct catalog *catalog, const char *folder, const char *chosen,
                      struct pawl_error *err) {
    const char *file = path_in(catalog, folder, chosen ? chosen : SAFETENSORS_SINGLE, err);
    const char *index = path_in(catalog, folder, SAFETENSORS_INDEX, err);
    if (!file || !index) return false;

    json_t *shards = NULL;
    if (chosen || !file_exists(file)) {
        if (file_exists(index) && !(shards = safetensors_shards(index, err))) return false;
        if (!chosen && !shards) return explain_no_weights(folder, err);
    }
    const bool sharded = chosen ? json_object_get(shards, chosen) != NULL : shards != NULL;
    const bool ok =
        sharded ? read_shards(catalog, folder, shards, err) : read_tensors(catalog, file, err);
    json_decref(shards);
    return ok && catalog_finish(catalog, err);
}
