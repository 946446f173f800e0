/* model.h: a decoder, as a stack of layers that have a mixer, a feed-forward block, or both.
 *
 * A family (families.h) reads the settings and picks the blocks; the forward pass is the same for
 * all of them, on every back end, for prefill and decode alike. */
#ifndef RUNTIME_MODELS_MODEL_H
#define RUNTIME_MODELS_MODEL_H

#include "kernels/backend.h"
#include "loader/weights.h"

enum { MODEL_MAX_TOKENS = 1 << 24 }; /* in a vocabulary, and in a context */

struct attention_block {
    const struct matrix *qkv, *out;
    const struct vector *qkv_bias; /* or NULL */
    struct attention attention;
};

/* A convolution between two matmuls, and in most kinds a recurrence after it. */
struct recurrent_block {
    const struct matrix *in, *out;
    struct conv conv;
    union {
        struct delta_net delta_net;
        struct mamba mamba;
    };
};

/* A model may have such blocks of several widths, so each names the tensors that it needs. */
struct ffn_block {
    const struct matrix *up, *down; /* `up` is as in struct experts */
    struct tensor *inside;
    struct tensor *raw; /* what `up` gives; NULL for SwiGLU */
};

struct experts_block {
    const struct matrix *router;
    const struct matrix *narrow, *widen; /* to the experts' own width and back; or NULL */
    struct experts experts;
    struct tensor *scores;
    struct tensor *shared;            /* NULL unless the router gates the shared expert too */
    struct tensor *narrowed, *latent; /* what `narrow` gives, plain and as a matmul's input */
};

enum mixer { MIXER_NONE, MIXER_ATTENTION, MIXER_DELTA_NET, MIXER_MAMBA, MIXER_SHORT_CONV };

static inline bool mixer_is_recurrent(enum mixer mixer) { return mixer > MIXER_ATTENTION; }

/* A block that a layer lacks is zeroed. Beside experts, `ffn` is the shared expert. */
struct layer {
    const struct vector *mixer_norm, *ffn_norm;
    enum mixer mixer;
    union {
        struct attention_block attention;
        struct recurrent_block recurrent;
    };
    struct ffn_block ffn;
    struct experts_block experts;
};

/* The step's tensors, shared by all layers. */
struct activations {
    struct tensor *x, *h; /* the residual stream, and its norm */
    struct tensor *angles, *qkv, *attended;
    struct tensor *projected, *convolved, *recalled;
    struct tensor *part; /* what one of several shards adds to x; or NULL */
    struct tensor *kept; /* x for an MTP head, where a step comes in parts; or NULL */
};

/* What a recurrent layer keeps for a sequence, besides its convolution's window. */
struct recurrence {
    int n_heads;
    int head_floats, log_floats; /* of one head: in the state, and in a row of the log */
    struct pieces heads;
};

struct recurrence layer_recurrence(const struct layer *l);

/* What sequences take from the pool. */
struct footprint {
    size_t block_bytes;
    int page_tokens;
    int state_blocks; /* for a sequence's recurrent state, or a snapshot of it */
};

/* What a row takes of the whole model's matrices. The embedding is only looked up. */
struct model_work {
    double n_flop;                    /* without the output head */
    double dense_bytes, expert_bytes; /* with it */
    double share_used;                /* of the experts */
};

/* That a step of n_rows is expected to read, if its rows choose their experts at random. */
static inline double model_bytes_read(const struct model_work *w, double n_rows) {
    return w->dense_bytes + w->expert_bytes * (1 - pow(1 - w->share_used, n_rows));
}

struct builder;
struct mtp;

struct model {
    const char *family;
    uint64_t n_parameters;
    int width, vocab_size, trained_context;
    int n_layers, n_recurrent_layers;
    float eps;
    float embedding_scale, rope_scale; /* the latter multiplies the cosines and sines */

    const struct matrix *embedding, *head; /* the same matrix, if tied */
    const struct vector *frequencies, *final_norm;
    struct layer *layers;
    struct activations act;
    struct footprint footprint;
    struct model_work work;
    struct arena memory;

    /* In a pipeline, other stages' layers are zeroed, and an end that is not needed is NULL. */
    bool has_earlier_stage, has_later_stage;

    /* Reads the weights of the model's MTP head. NULL in a family that never has one. */
    void (*build_mtp)(struct builder *b, struct mtp *mtp);
    bool may_lack_mtp; /* as it was published, so a missing head is no news */
};

/* A multi-token prediction head. A row takes the model's hidden state at one position and the token
 * at the next, and predicts the token after that. */
struct mtp {
    const struct model *main;
    struct model own; /* one layer, with a residual stream of its own; the rest is shared */
    struct join join;
    const struct matrix *mix;
    struct tensor *embedded, *joined;
};

/* Checks the checkpoint and declares the model to the back end. footprint_assign comes next. No
 * weights are read until backend_load, and the checkpoint must stay open until then. */
struct model *model_create(struct backend *be, const struct checkpoint *checkpoint,
                           enum weights_quant quant, struct pawl_error *err);
void model_destroy(struct model *m);

/* The shape that all the model's attention layers have. */
struct attention model_attention(const struct model *m);

/* Whether a checkpoint is an MTP head without the layers of its model. */
bool mtp_stands_alone(const struct checkpoint *checkpoint);

/* As model_create, for the head of `main`. After a failure nothing has been declared. */
struct mtp *mtp_create(struct backend *be, const struct checkpoint *checkpoint,
                       const struct model *main, enum weights_quant quant, struct pawl_error *err);
void mtp_destroy(struct mtp *mtp);

/* Gives every mixer its place in pages, states and logs, and fills in the footprints. The models
 * share their pages, and each has a state of its own. */
void footprint_assign(struct model *const models[], int n_models, enum kv_type kv_type);

/* For models that have since been cut down to one rank's share. Pages keep their tokens, and states
 * and a log of n_log_rows their numbers of blocks. A block becomes as small as that allows. */
void footprint_shrink(struct model *const models[], int n_models, enum kv_type kv_type,
                      int n_log_rows, int log_blocks);

/* The blocks for a log of n_rows. */
int footprint_log_blocks(const struct model *m, int n_rows);

forward_fn model_forward;

/* For sequences without rows: folds their logs into their states, and reads no matrix. */
forward_fn model_fold;

/* Passes of a struct mtp, whose rows continue the batch's sources. mtp_cache only writes keys and
 * values, and mtp_draft samples too: their sources are rows of the model's last pass. The sources
 * of mtp_chain are rows of the head's own last pass. */
forward_fn mtp_cache, mtp_draft, mtp_chain;

#endif
