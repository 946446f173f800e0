/* families.h: the model families, and the blocks that they are put together from.
 *
 * When a family's function is called, the model has its width, eps, embedding, head and a zeroed
 * array of layers. It fills in the layers and the final norm.
 *
 * A block is described once, which also declares the tensors that it needs. Then it is built from
 * that description for each of its layers, with b->layer set. */
#ifndef RUNTIME_MODELS_FAMILIES_H
#define RUNTIME_MODELS_FAMILIES_H

#include "runtime/models/builder.h"
#include "runtime/models/model.h"

typedef void family_fn(struct builder *b, struct model *m);

family_fn family_llama, family_mistral, family_qwen2, family_qwen3, family_qwen3_moe;
family_fn family_qwen3_5, family_qwen3_5_moe, family_granite, family_nemotron_h, family_lfm2;

/* ---- Attention ---- */

/* How the families' attention differs. */
struct attention_style {
    bool gated;
    bool qk_norm, zero_centred_norm;
    bool gguf_interleaves; /* GGUF files reorder q and k for a RoPE on neighbouring pairs */
    double rotary_share;   /* of each head, unless the settings say otherwise; 0 for no RoPE */
    double rope_theta;     /* likewise; 0 for 10,000 */
    const char *scope;     /* in safetensors; NULL for self_attn */
};

struct attention block_describe_attention(struct builder *b, struct model *m,
                                          struct attention_style style);
void block_attention(struct builder *b, const struct model *m, struct attention shape,
                     struct attention_style style);

/* Cuts the context to a sliding window, within which attention is the usual kind. */
void attention_keep_within_window(struct builder *b, struct model *m, struct name key);

/* For attention.c: sets the model's frequencies and rope_scale, and returns n_rotary. */
int rope_describe(struct builder *b, struct model *m, int head_size, struct attention_style style);

/* ---- Recurrent blocks. A model has only one kind. ---- */

struct recurrent_block block_describe_delta_net(struct builder *b, struct model *m);
void block_delta_net(struct builder *b, struct model *m, struct recurrent_block shape);

/* The families that have Mamba-2 call its settings by names of their own. */
struct mamba_style {
    const char *n_heads, *state_size, *n_groups, *n_taps;
    int n_values;      /* in all heads, for safetensors */
    int usual_groups;  /* if the settings do not say */
    bool norms_groups; /* each by itself */
};

struct recurrent_block block_describe_mamba(struct builder *b, struct model *m,
                                            struct mamba_style style);
void block_mamba(struct builder *b, struct model *m, struct recurrent_block shape,
                 const char *scope);

struct recurrent_block block_describe_short_conv(struct builder *b, struct model *m);
void block_short_conv(struct builder *b, struct model *m, struct recurrent_block shape);

/* What all three do: read a convolution's taps, read -exp(A_log), and become the layer's mixer. */
struct vector *recurrent_read_taps(struct builder *b, struct name name, const struct conv *c);
struct vector *recurrent_read_decay_rate(struct builder *b, const char *scope, int n_heads);
void recurrent_install(struct builder *b, struct model *m, enum mixer mixer,
                       const struct recurrent_block *block);

/* ---- Feed-forward blocks ---- */

/* `gate_up` has the gate's rows and then the others. A dense block reads it in a format that has no
 * name for `up`, and experts wherever it is there. An ungated block has no name for the gate. */
struct ffn_names {
    struct name gate, up, gate_up, down;
};

extern const struct ffn_names usual_ffn_names;

/* From a setting; or from the current layer's `down`, for families whose settings mislead. */
int ffn_read_width(struct builder *b, struct name key);
int ffn_stored_width(struct builder *b, const struct ffn_names *names);

struct ffn_block block_describe_ffn(struct builder *b, int width, bool gated);
struct ffn_block block_describe_usual_ffn(struct builder *b);
void block_ffn(struct builder *b, const struct model *m, struct ffn_block shape,
               const struct ffn_names *names);

/* The experts' names are those of a stack of them all, with or without ".weight". A safetensors
 * file may instead have each by itself, with its number after the scope. */
struct experts_style {
    struct name n_experts, expert_width; /* settings */
    bool sigmoid;
    struct name router, bias, shared_gate, narrow, widen; /* all but the first may be left out */
    struct ffn_names experts;
};

extern const struct experts_style qwen_experts;

/* The weights are normalised and unscaled, unless the family changes that. */
struct experts_block block_describe_experts(struct builder *b, const struct model *m,
                                            const struct experts_style *style);
void block_experts(struct builder *b, const struct model *m, struct experts_block shape,
                   const struct experts_style *style);

#endif
