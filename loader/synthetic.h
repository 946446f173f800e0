/* synthetic.h: models that have settings, random weights and no files.
 *
 * Their checkpoint (checkpoint_open_synthetic) has whatever tensor its family requires, in the
 * shape that the family asks for. So only the settings are written down here. */
#ifndef LOADER_SYNTHETIC_H
#define LOADER_SYNTHETIC_H

#include "loader/random_weights.h"

#include <jansson.h>

struct catalog;
struct pawl_error;

struct synthetic_model {
    const char *name;
    const char *type; /* model_type in config.json */
    struct layout layout;
    int vocab_size, context, width, ffn_width, n_layers;
    int n_heads, n_kv_heads, head_size;

    /* Every so many layers have attention. The others have Gated DeltaNet heads of 128; in
     * nemotron_h, Mamba-2 heads of 64 in n_key_heads groups; in lfm2, a short convolution. */
    int attention_interval, n_value_heads, n_key_heads;
    bool tied, has_biases;

    /* Beside experts, ffn_width is the shared one's. In nemotron_h they take every other layer. */
    int n_experts, n_used, expert_width;
};

/* A published model's shapes, in BF16. An unknown name is PAWL_BAD_INPUT, with the known ones. */
const struct synthetic_model *synthetic_find(const char *name, struct pawl_error *err);

/* ---- For the rest of loader/ ---- */

/* Returns the model's config.json, which is the caller's, and lists the few tensors that a family
 * looks for before it asks. */
json_t *synthetic_describe(struct catalog *c, const struct synthetic_model *m,
                           struct pawl_error *err);

struct random_weights synthetic_matrix(const char *tensor_name, struct layout layout, int n_rows,
                                       int n_cols);
void synthetic_floats(float *out, const char *tensor_name, size_t n_values);

#endif
