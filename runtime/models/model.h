/* model.h: a decoder, as a stack of layers that each have a mixer and a feed-forward block.
 *
 * A family (families.h) reads the settings and picks the blocks; the forward pass is the same for
 * all of them, on every back end, for prefill and decode alike. */
#ifndef RUNTIME_MODELS_MODEL_H
#define RUNTIME_MODELS_MODEL_H

#include "kernels/backend.h"
#include "loader/weights.h"

struct attention_block {
    const struct matrix *qkv, *out;
    const struct vector *qkv_bias; /* or NULL */
    struct attention attention;
};

struct delta_net_block {
    const struct matrix *in, *out; /* in: q, k, v, then z, then beta's and the decay's inputs */
    struct conv conv;
    struct delta_net delta_net;
};

struct ffn_block {
    const struct matrix *gate_up, *down;
};

enum mixer { MIXER_ATTENTION, MIXER_DELTA_NET };

struct layer {
    const struct vector *mixer_norm, *ffn_norm;
    enum mixer mixer;
    union {
        struct attention_block attention;
        struct delta_net_block delta_net;
    };
    struct ffn_block ffn;
};

/* The step's tensors, shared by all layers. */
struct activations {
    struct tensor *x, *h; /* the residual stream, and its norm */
    struct tensor *angles, *qkv, *attended;
    struct tensor *projected, *convolved, *recalled;
    struct tensor *ffn;
};

/* What sequences take from the pool. */
struct footprint {
    size_t block_bytes;
    int page_tokens;
    int state_blocks;   /* for a sequence's recurrent state, or a snapshot of it */
    int log_row_blocks; /* enough for each row of its log */
};

struct model {
    const char *family;
    uint64_t n_parameters;
    int width, vocab_size, trained_context;
    int n_layers, n_recurrent_layers;
    float eps;

    const struct matrix *embedding, *head; /* the same matrix, if tied */
    const struct vector *frequencies, *final_norm;
    struct layer *layers;
    struct activations act;
    struct footprint footprint;
    struct arena memory;
};

/* Checks the checkpoint and declares the model to the back end. No weights are read until
 * backend_load, and the checkpoint must stay open until then. */
struct model *model_create(struct backend *be, const struct checkpoint *checkpoint,
                           enum weights_quant quant, struct pawl_error *err);
void model_destroy(struct model *m);

forward_fn model_forward;

#endif
