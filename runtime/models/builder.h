/* builder.h: reading a model's settings and declaring its weights, from either file format.
 *
 * Everything has two names, one for safetensors and one for GGUF. After the first failure every
 * call does nothing and returns 0 or NULL, so a family reads like a list and checks `failed` once.
 */
#ifndef RUNTIME_MODELS_BUILDER_H
#define RUNTIME_MODELS_BUILDER_H

#include "kernels/backend.h"
#include "loader/weights.h"

#include <math.h>

struct name {
    const char *hf, *gguf; /* NULL where a format has no such thing */
    const char *scope;     /* if not NULL, the module that `hf` is in, such as "self_attn" */
};
#define NAME(hf, gguf) ((struct name){hf, gguf, NULL})
#define NAME_IN(scope, hf, gguf) ((struct name){hf, gguf, scope})

enum { NO_LAYER = -1 };

struct builder {
    const struct checkpoint *checkpoint;
    struct backend *be;
    struct arena *arena; /* the model's */
    enum weights_quant quant;
    bool failed;
    struct pawl_error *err;

    const char *architecture; /* as the file gives it; GGUF keys start with it */
    const json_t *config;     /* config.json, or its text_config */
    const char *prefix;       /* of safetensors names: "model.", "backbone.", ... */
    int layer;                /* tensor names are within this layer, unless NO_LAYER */
    int first_layer;          /* the number that the file gives to layer 0 */

    /* Ollama's GGUF files hold an MTP head as safetensors do, though most names within its layer
     * are GGUF's. */
    bool is_ollama_head;

    bool *used; /* for each of the checkpoint's tensors */
    uint64_t n_parameters;
};

bool builder_start(struct builder *b);

/* Fails if a layer has a tensor that nothing asked for, since leaving it out would be wrong. */
void builder_finish(struct builder *b, int n_layers);

/* Reports PAWL_BAD_MODEL, with the path, unless something failed before. */
void builder_fail(struct builder *b, const char *format, ...) PRINTF_LIKE(2);

/* Zeroed memory that lives as long as the model. */
void *builder_array(struct builder *b, size_t n_items, size_t item_bytes);

/* ---- Settings. A safetensors name may be a path such as "rope_parameters.rope_theta". ----
 *
 * A number may be given for each layer, if it is the same in all those where it is not 0. */

#define REQUIRED NAN /* as a fallback */

double builder_number(struct builder *b, struct name key, double fallback, double min, double max);
int builder_count(struct builder *b, struct name key, double fallback, int min, int max);
bool builder_flag(struct builder *b, struct name key, bool fallback);
const char *builder_string(struct builder *b, struct name key, const char *fallback);
const json_t *builder_json(const struct builder *b, const char *path);

/* Fails unless `value`, which is the model's `what`, is a multiple of `step`. */
void builder_require_multiple(struct builder *b, const char *what, int value, int step);

/* ---- Tensors. A name that starts with / takes no prefix and no layer. ---- */

const struct checkpoint_tensor *builder_find(const struct builder *b, struct name name);

/* `first`, unless the checkpoint has `second` alone. */
struct name builder_either(const struct builder *b, struct name first, struct name second);

/* A checked matrix, to be stacked by builder_matrix. */
struct weights_matrix *builder_rows(struct builder *b, struct name name, int n_rows, int n_cols);
struct weights_matrix *builder_stack(struct builder *b, struct name name, int n_matrices,
                                     int n_rows, int n_cols);
struct matrix *builder_sources(struct builder *b, const struct weight_source *const parts[],
                               int n_parts);
struct matrix *builder_matrix(struct builder *b, struct weights_matrix *const parts[], int n_parts);
struct matrix *builder_weights(struct builder *b, struct name name, int n_rows, int n_cols);

struct tensor *builder_tensor(struct builder *b, int width, enum tensor_use use);
struct vector *builder_vector(struct builder *b, int n_values);
void builder_read(struct builder *b, float *out, struct name name, int n_rows, int n_cols);
struct vector *builder_floats(struct builder *b, struct name name, int n_values);

/* A norm's gain. A zero-centred one is stored less 1 in safetensors, and in full in GGUF. */
struct vector *builder_gain(struct builder *b, struct name name, int n_values, bool zero_centred);

#endif
