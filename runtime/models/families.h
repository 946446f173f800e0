/* families.h: the model families, and the blocks that they are put together from.
 *
 * When a family's function is called, the model has its width, eps, embedding, head and a zeroed
 * array of layers. It fills in the layers and the final norm. */
#ifndef RUNTIME_MODELS_FAMILIES_H
#define RUNTIME_MODELS_FAMILIES_H

#include "runtime/models/builder.h"
#include "runtime/models/model.h"

typedef void family_fn(struct builder *b, struct model *m);

family_fn family_llama, family_qwen2, family_qwen3, family_qwen3_5;

/* How the families' attention differs. */
struct attention_style {
    bool gated;
    bool qk_norm, zero_centred_norm;
    bool gguf_interleaves; /* GGUF files reorder q and k for a RoPE on neighbouring pairs */
    double rotary_share;   /* of each head, unless the settings say otherwise */
};

/* A block is described once, which also gives the model the tensors that it needs. Then it is
 * built from that description for each of its layers, with b->layer set. */
struct attention block_describe_attention(struct builder *b, struct model *m,
                                          struct attention_style style);
void block_attention(struct builder *b, const struct model *m, struct attention shape,
                     struct attention_style style);

struct delta_net_block block_describe_delta_net(struct builder *b, struct model *m);
void block_delta_net(struct builder *b, struct model *m, struct delta_net_block shape);

void block_describe_ffn(struct builder *b, struct model *m);
void block_ffn(struct builder *b, const struct model *m);

#endif
