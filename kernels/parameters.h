/* parameters.h: what the ops of backend.h are told about a layer: its shapes, its small constants,
 * and its places in the pool. */
#ifndef KERNELS_PARAMETERS_H
#define KERNELS_PARAMETERS_H

#include "kernels/pieces.h"

#include <math.h>
#include <stdbool.h>

struct matrix;
struct tensor;
struct vector;

enum activation { ACTIVATION_NONE, ACTIVATION_RELU2 /* max(x, 0)^2 */ };

/* ---- Experts ---- */

/* The room in which a step's rows are sorted by expert, and pass through them. All the layers of
 * one shape share it. */
struct routing {
    int n_experts, n_used;   /* at most BACKEND_MAX_EXPERTS and BACKEND_MAX_USED */
    int width, expert_width; /* of an expert's input and output, and inside it */
    struct stretch held;     /* the experts that this shard has; picks of others count as zeros */
    void *data;
    struct routing *next;
};

/* A row takes the n_used experts with the largest scores, the lower number first among equals, and
 * weighs each by its share of the scores' softmax. Under `sigmoid`, the weights are the scores'
 * sigmoids instead, and the choice goes by those plus the bias. */
struct experts {
    const struct routing *routing;
    const struct matrix *up; /* two segments for SwiGLU, or one for ACTIVATION_RELU2 */
    const struct matrix *down;
    bool sigmoid;
    const struct vector *bias; /* [n_experts], or NULL */
    bool normalised;           /* the chosen weights are divided by their sum */
    float scale;               /* and in the end multiplied by this */
};

/* ---- Mixers ---- */

/* The input is a row of n_heads queries, then n_kv_heads keys, then as many values. If `gated`,
 * each query is followed by its gate. RoPE pairs dimensions i and i + n_rotary / 2. */
struct attention {
    int n_heads, n_kv_heads, head_size, n_rotary;
    bool gated;
    const struct vector *q_gain, *k_gain; /* RMSNorm for each head, before RoPE; or NULL */
    float eps;
    size_t page_offset; /* where in a page this layer's 2 * n_kv_heads heads start */
    float scale;        /* of the scores; 0 for 1 / sqrt(head_size) */
};

static inline double attention_scale(const struct attention *a) {
    return a->scale != 0 ? a->scale : 1 / sqrt(a->head_size);
}

/* A causal convolution of each channel with its own last n_taps inputs, then a bias and SiLU. If
 * `gated`, x has the channels three times over, as B, C and u, and the result is C * conv(B * u),
 * with no SiLU. Only that kind writes a matmul's input. */
struct conv {
    int n_channels, n_taps;
    const struct vector *taps; /* [n_taps, n_channels], oldest input first */
    struct pieces window;      /* in the state: one item of (n_taps - 1) * n_channels floats */
    struct pieces log;         /* in the log: n_channels floats for each row */
    const struct vector *bias; /* [n_channels], or NULL */
    int first_column;          /* of x */
    bool gated;
};

/* Gated DeltaNet. `qkv` holds n_key_heads queries, as many keys, and n_heads values. `gates` has
 * as many columns of no concern here, then n_heads output gates of head_size, n_heads inputs to
 * beta, and n_heads inputs to the decay. */
struct delta_net {
    int n_heads, n_key_heads, head_size;
    bool keys_cycle; /* head j uses key head j mod n_key_heads, not j / (n_heads / n_key_heads) */
    const struct vector *decay_rate, *decay_bias; /* [n_heads]; the rate is negative */
    const struct vector *gain;                    /* [head_size] */
    float eps;
    struct pieces heads; /* in the state: head_size^2 floats for each head */
    struct pieces log;   /* in the log: n_heads * delta_net_log_floats for each row */
};

/* A head's share of a log row: its key, its corrected value, its decay. */
static inline int delta_net_log_floats(int head_size) { return 2 * head_size + 1; }

static inline int delta_net_key_head(const struct delta_net *d, int head) {
    return d->keys_cycle ? head % d->n_key_heads : head / (d->n_heads / d->n_key_heads);
}

/* Mamba-2. `vbc` holds n_heads values of head_size, then n_groups B and as many C of state_size.
 * `gates` holds n_heads output gates z of head_size, as many columns of no concern as `vbc` has,
 * and n_heads steps. With d = softplus(step + step_bias), each head does
 *
 *   S = exp(decay_rate * d) S + d v B^T;  out = (S C + skip * v) * silu(z)
 *
 * and y is the RMSNorm of the outputs, in n_norm_groups separate runs. */
struct mamba {
    int n_heads, head_size, n_groups, state_size, n_norm_groups;
    const struct vector *decay_rate, *step_bias, *skip; /* [n_heads]; the rate is negative */
    const struct vector *gain;                          /* [n_heads * head_size] */
    float eps;
    struct tensor *outputs; /* plain and as wide as y, for the op's own use */
    struct pieces heads;    /* in the state: head_size * state_size floats for each head */
    struct pieces log;      /* in the log: n_heads * mamba_log_floats for each row */

    /* If several shards share a run of the norm, each norms its own piece, and writes that piece's
     * mean square plus eps to the last column of `part`. See struct reduction. */
    int n_sharing_norm;
    struct tensor *part; /* otherwise NULL */
};

/* A head's share of a log row: d v, its group's B, its decay. */
static inline int mamba_log_floats(const struct mamba *m) {
    return m->head_size + m->state_size + 1;
}

static inline int mamba_channels(const struct mamba *m) {
    return m->n_heads * m->head_size + 2 * m->n_groups * m->state_size;
}

/* How the shards' parts are summed. */
struct reduction {
    bool replaces; /* y is set to the sum, and not added to */

    /* Above 1, so many neighbouring shards have each normed a piece of one run by its own mean
     * square, which stands after y's columns in the part. Multiplying each part by the root of that
     * over their mean gives what one norm would have, with no exchange of its own. */
    int n_sharing_norm;
};

/* What a draft head takes in: a token's embedding, and a hidden state before its final norm. */
struct join {
    const struct vector *embedding_gain, *final_gain, *hidden_gain;
    float eps;
};

#endif
