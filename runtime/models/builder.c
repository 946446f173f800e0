#include "runtime/models/builder.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 256 };

void builder_fail(struct builder *b, const char *format, ...) {
    if (b->failed) return;
    char message[sizeof b->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_set(b->err, PAWL_BAD_MODEL, "%s: %s", b->checkpoint->path, message);
    b->failed = true;
}

/* Notes a failure that has already filled in the error. */
static void *checked(struct builder *b, void *result) {
    if (!result) b->failed = true;
    return result;
}

void *builder_array(struct builder *b, size_t n_items, size_t item_bytes) {
    return b->failed ? NULL : checked(b, arena_array(b->arena, n_items, item_bytes, b->err));
}

/* ---- Settings ---- */

const json_t *builder_json(const struct builder *b, const char *path) {
    const json_t *value = b->config;
    while (path && value) {
        const char *dot = strchr(path, '.');
        char key[NAME_BYTES];
        snprintf(key, sizeof key, "%.*s", (int)strcspn(path, "."), path);
        value = json_object_get(value, key);
        if (!dot) return json_is_null(value) ? NULL : value;
        path = dot + 1;
    }
    return NULL;
}

/* Turns a list with an item for each layer into its one number, if it has just one besides 0. */
static void reduce_list(struct gguf_value *v, const json_t *list) {
    struct gguf_value rest = *v, item;
    const size_t n_items = list ? json_array_size(list) : v->n_items;
    double common = 0;
    for (size_t i = 0; i < n_items; i++) {
        const json_t *listed = json_array_get(list, i);
        if (list ? !json_is_number(listed) : !gguf_next(&rest, &item) || item.kind > GGUF_REAL)
            return;
        const double number = list ? json_number_value(listed) : item.real;
        if (number != 0 && common != 0 && number != common) return;
        if (number != 0) common = number;
    }
    if (n_items) *v = (struct gguf_value){.kind = GGUF_REAL, .real = common};
}

/* A setting of either format in GGUF's form, and its key for messages. False if it is absent. */
static bool find_setting(const struct builder *b, struct name key, struct gguf_value *out,
                         char full[NAME_BYTES]) {
    if (b->checkpoint->gguf) {
        snprintf(full, NAME_BYTES, "%s.%s", b->architecture, key.gguf ? key.gguf : "");
        return key.gguf && gguf_get(b->checkpoint->gguf, full, out);
    }
    snprintf(full, NAME_BYTES, "%s in config.json", key.hf ? key.hf : "");
    const json_t *value = builder_json(b, key.hf);
    if (json_is_string(value))
        *out = (struct gguf_value){.kind = GGUF_STRING,
                                   .text = json_string_value(value),
                                   .n_bytes = json_string_length(value)};
    else if (json_is_boolean(value))
        *out = (struct gguf_value){.kind = GGUF_BOOL, .integer = json_is_true(value)};
    else
        *out = (struct gguf_value){.kind = json_is_number(value) ? GGUF_REAL : GGUF_ARRAY,
                                   .real = json_number_value(value)};
    return value != NULL;
}

static double read_number(struct builder *b, struct name key, double fallback, double min,
                          double max, bool whole) {
    if (b->failed) return 0;
    struct gguf_value v;
    char full[NAME_BYTES];
    if (!find_setting(b, key, &v, full)) {
        if (isnan(fallback)) builder_fail(b, "%s is missing", full);
        return b->failed ? 0 : fallback;
    }
    if (v.kind == GGUF_ARRAY) reduce_list(&v, b->checkpoint->gguf ? NULL : builder_json(b, key.hf));
    const double value = v.kind == GGUF_BOOL ? (double)v.integer : v.real;
    if (v.kind == GGUF_STRING || v.kind == GGUF_ARRAY)
        builder_fail(b, "%s must be a single number, or the same in all the layers that use it",
                     full);
    else if (!(value >= min && value <= max) || (whole && value != floor(value)))
        builder_fail(b, "%s is %.15g, but pawl supports %s from %.15g to %.15g", full, value,
                     whole ? "whole numbers" : "values", min, max);
    return b->failed ? 0 : value;
}

double builder_number(struct builder *b, struct name key, double fallback, double min, double max) {
    return read_number(b, key, fallback, min, max, false);
}

int builder_count(struct builder *b, struct name key, double fallback, int min, int max) {
    return (int)read_number(b, key, fallback, min, max, true);
}

bool builder_flag(struct builder *b, struct name key, bool fallback) {
    return builder_count(b, key, fallback, 0, 1);
}

const char *builder_string(struct builder *b, struct name key, const char *fallback) {
    struct gguf_value v;
    char full[NAME_BYTES];
    if (b->failed || !find_setting(b, key, &v, full)) return fallback;
    if (v.kind != GGUF_STRING) builder_fail(b, "%s must be a string", full);
    const char *text =
        b->failed ? NULL : checked(b, arena_copy(b->arena, v.text, v.n_bytes, b->err));
    return text ? text : fallback;
}

void builder_require_multiple(struct builder *b, const char *what, int value, int step) {
    if (!b->failed && value % step != 0)
        builder_fail(b, "the %s is %d, but pawl needs a multiple of %d", what, value, step);
}

/* ---- Tensors ---- */

static const char *layer_word(const struct builder *b) {
    return b->checkpoint->gguf && !b->is_ollama_head ? "blk" : "layers";
}

static const char *spell(const struct builder *b, const char *scope, const char *own,
                         char full[NAME_BYTES]) {
    char layer[32] = "";
    if (b->layer != NO_LAYER)
        snprintf(layer, sizeof layer, "%s.%d.", layer_word(b), b->first_layer + b->layer);
    if (!own || own[0] == '/')
        snprintf(full, NAME_BYTES, "%s", own ? own + 1 : "");
    else
        snprintf(full, NAME_BYTES, "%s%s%s%s%s", b->prefix, layer, scope ? scope : "",
                 scope ? "." : "", own);
    return full;
}

static const char *full_name(const struct builder *b, struct name name, char full[NAME_BYTES]) {
    spell(b, name.scope, name.hf, full);
    if (!b->checkpoint->gguf || (b->is_ollama_head && weights_find(b->checkpoint, full)))
        return full;
    return spell(b, NULL, name.gguf, full);
}

const struct checkpoint_tensor *builder_find(const struct builder *b, struct name name) {
    char full[NAME_BYTES];
    return full_name(b, name, full)[0] ? weights_find(b->checkpoint, full) : NULL;
}

struct name builder_either(const struct builder *b, struct name first, struct name second) {
    return !builder_find(b, first) && builder_find(b, second) ? second : first;
}

static void note_use(struct builder *b, struct name name, int n_rows, int n_cols) {
    const struct checkpoint_tensor *listed = builder_find(b, name); /* or else it is synthetic */
    if (listed) b->used[listed - b->checkpoint->tensors] = true;
    b->n_parameters += (uint64_t)n_rows * (uint64_t)n_cols;
}

struct weights_matrix *builder_stack(struct builder *b, struct name name, int n_matrices,
                                     int n_rows, int n_cols) {
    char full[NAME_BYTES];
    struct weights_matrix *m = builder_array(b, 1, sizeof *m);
    if (!m) return NULL;
    if (!weights_stack(m, b->checkpoint, full_name(b, name, full), n_matrices, n_rows, n_cols,
                       b->quant, b->err))
        return checked(b, NULL);
    note_use(b, name, n_matrices * n_rows, n_cols);
    return m;
}

struct weights_matrix *builder_rows(struct builder *b, struct name name, int n_rows, int n_cols) {
    return builder_stack(b, name, 1, n_rows, n_cols);
}

struct matrix *builder_sources(struct builder *b, const struct weight_source *const parts[],
                               int n_parts) {
    return b->failed ? NULL : checked(b, backend_matrix(b->be, parts, n_parts, b->err));
}

struct matrix *builder_matrix(struct builder *b, struct weights_matrix *const parts[],
                              int n_parts) {
    if (b->failed) return NULL;
    const struct weight_source *sources[BACKEND_MAX_SEGMENTS];
    for (int i = 0; i < n_parts; i++) sources[i] = &parts[i]->source;
    return builder_sources(b, sources, n_parts);
}

struct matrix *builder_weights(struct builder *b, struct name name, int n_rows, int n_cols) {
    struct weights_matrix *rows = builder_rows(b, name, n_rows, n_cols);
    return builder_matrix(b, &rows, 1);
}

struct tensor *builder_tensor(struct builder *b, int width, enum tensor_use use) {
    return b->failed ? NULL : checked(b, backend_tensor(b->be, width, use, b->err));
}

struct vector *builder_vector(struct builder *b, int n_values) {
    return b->failed ? NULL : checked(b, backend_vector(b->be, n_values, b->err));
}

void builder_read(struct builder *b, float *out, struct name name, int n_rows, int n_cols) {
    char full[NAME_BYTES];
    if (b->failed) return;
    b->failed =
        !weights_floats(out, b->checkpoint, full_name(b, name, full), n_rows, n_cols, b->err);
    if (!b->failed) note_use(b, name, n_rows, n_cols);
}

struct vector *builder_floats(struct builder *b, struct name name, int n_values) {
    struct vector *v = builder_vector(b, n_values);
    if (v) builder_read(b, v->values, name, 1, n_values);
    return b->failed ? NULL : v;
}

struct vector *builder_gain(struct builder *b, struct name name, int n_values, bool zero_centred) {
    struct vector *v = builder_floats(b, name, n_values);
    if (v && zero_centred && (!b->checkpoint->gguf || b->is_ollama_head))
        for (int i = 0; i < n_values; i++) v->values[i] += 1;
    return v;
}

/* ---- Beginning and end ---- */

bool builder_start(struct builder *b) {
    const struct checkpoint *c = b->checkpoint;
    b->layer = NO_LAYER;
    b->used = builder_array(b, c->n_tensors, sizeof *b->used);
    if (c->gguf) {
        b->prefix = "";
        b->architecture = "general";
        b->architecture = builder_string(b, NAME(NULL, "architecture"), NULL);
    } else {
        const bool wrapped = checkpoint_find(c, "model.language_model.embed_tokens.weight");
        const json_t *text_config = json_object_get(c->config, "text_config");
        b->prefix = wrapped ? "model.language_model." : "model.";
        if (checkpoint_find(c, "backbone.embeddings.weight")) b->prefix = "backbone.";
        b->config = c->config;
        b->architecture = builder_string(b, NAME("model_type", NULL), NULL);
        if (json_is_object(text_config)) b->config = text_config;
    }
    if (!b->architecture)
        builder_fail(b, "%s is missing, so the architecture is unknown",
                     c->gguf ? "general.architecture" : "model_type in config.json");
    return !b->failed;
}

void builder_finish(struct builder *b, int n_layers) {
    char start[NAME_BYTES];
    const size_t n = (size_t)snprintf(start, sizeof start, "%s%s.", b->prefix, layer_word(b));
    for (size_t i = 0; i < b->checkpoint->n_tensors && !b->failed; i++) {
        const char *name = b->checkpoint->tensors[i].name;
        if (b->used[i] || strncmp(name, start, n) != 0 || weights_is_companion(name)) continue;
        if (strstr(name, "rotary_emb.inv_freq")) continue; /* a cache that old checkpoints saved */
        if (strstr(name, ".nextn.")) continue; /* a head's copies of the embedding and the output */
        const long layer = strtol(name + n, NULL, 10);
        if (layer >= b->first_layer && layer < b->first_layer + n_layers)
            builder_fail(b, "tensor %s is no part of the %s architecture as pawl knows it", name,
                         b->architecture);
    }
}
