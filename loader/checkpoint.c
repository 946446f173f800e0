#include "loader/checkpoint.h"

#include "base/checksum.h"
#include "base/mem.h"
#include "base/text.h"
#include "loader/quant_method.h"
#include "loader/safetensors.h"
#include "loader/scales.h"
#include "loader/synthetic.h"

#include <inttypes.h>
#include <string.h>

struct opened {
    struct checkpoint checkpoint; /* first, so that a pointer to it is one to the whole */
    struct catalog catalog;
    struct gguf *gguf;
    json_t *config;
};

static bool check_modelopt_file(const char *folder, struct pawl_error *err) {
    json_t *settings = json_parse_optional(folder, QUANT_METHOD_MODELOPT_FILE, err);
    const bool ok = settings && quant_method_check_modelopt(settings, folder, err);
    json_decref(settings);
    return ok;
}

static bool open_folder(struct opened *o, const char *folder, const char *chosen,
                        struct pawl_error *err) {
    o->checkpoint.path = folder;
    const char *path = arena_printf(&o->catalog.memory, err, "%s/config.json", folder);
    if (!path) return false;
    if (file_exists(path)) {
        o->config = json_parse_file(path, err);
        if (!o->config || !quant_method_check_config(o->config, path, err)) return false;
    }
    if (!check_modelopt_file(folder, err)) return false;

    /* The weights come first: for a folder that lacks both, theirs is the more helpful error. */
    if (!safetensors_read(&o->catalog, folder, chosen, err)) return false;
    scales_reveal_nvfp4(&o->catalog);
    return o->config || error_set(err, PAWL_BAD_MODEL,
                                  "%s is missing; safetensors weights need "
                                  "the model's config.json and tokenizer beside them",
                                  path);
}

static bool open_path(struct opened *o, const char *given, struct pawl_error *err) {
    size_t n_bytes = strlen(given);
    while (n_bytes > 1 && given[n_bytes - 1] == '/') n_bytes--;
    char *path = arena_copy(&o->catalog.memory, given, n_bytes, err);
    if (!path) return false;
    if (file_is_folder(path)) return open_folder(o, path, NULL, err);
    if (text_ends_with(path, ".safetensors")) {
        char *slash = strrchr(path, '/');
        if (!slash) return open_folder(o, ".", path, err);
        *slash = '\0';
        return open_folder(o, path, slash + 1, err);
    }
    o->checkpoint.path = path;
    o->gguf = gguf_open(&o->catalog, path, err);
    return o->gguf != NULL;
}

void checkpoint_close(struct checkpoint *c) {
    if (!c) return;
    struct opened *o = (struct opened *)c;
    gguf_close(o->gguf);
    json_decref(o->config);
    catalog_free(&o->catalog);
    mem_free(o);
}

static struct checkpoint *finish(struct opened *o, bool is_open) {
    struct checkpoint *c = &o->checkpoint;
    if (!is_open) {
        checkpoint_close(c);
        return NULL;
    }
    c->gguf = o->gguf;
    c->config = o->config;
    c->tensors = o->catalog.tensors;
    c->n_tensors = o->catalog.n_tensors;
    return c;
}

struct checkpoint *checkpoint_open(const char *path, struct pawl_error *err) {
    struct opened *o = mem_zalloc(sizeof *o, err);
    return o ? finish(o, open_path(o, path, err)) : NULL;
}

struct checkpoint *checkpoint_open_synthetic(const struct synthetic_model *model,
                                             struct pawl_error *err) {
    struct opened *o = mem_zalloc(sizeof *o, err);
    if (!o) return NULL;
    o->checkpoint = (struct checkpoint){.path = model->name, .synthetic = model};
    o->config = synthetic_describe(&o->catalog, model, err);
    return finish(o, o->config != NULL);
}

bool checkpoint_checksum(uint64_t *sum, const struct checkpoint *c, struct pawl_error *err) {
    struct buf settings = {0};
    if (c->config) json_write(&settings, c->config);
    if (c->synthetic) buf_add_string(&settings, c->synthetic->name);
    *sum = checksum(0, buf_text(&settings), settings.n_bytes);
    const struct catalog *catalog = &((const struct opened *)c)->catalog;
    for (size_t i = 0; i < catalog->n_files; i++) *sum = file_checksum(*sum, &catalog->files[i]);
    const bool ok = buf_check(&settings, err);
    buf_free(&settings);
    return ok;
}

const struct checkpoint_tensor *checkpoint_find(const struct checkpoint *c, const char *name) {
    return catalog_find(&((const struct opened *)c)->catalog, name);
}

void checkpoint_print_shape(struct buf *out, const struct checkpoint_tensor *t) {
    buf_add_string(out, "[");
    for (int i = 0; i < t->n_dims; i++) buf_printf(out, "%s%" PRId64, i ? ", " : "", t->dims[i]);
    buf_add_string(out, "]");
}
