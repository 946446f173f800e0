/* generation.h: how a model's files say it should be prompted, sampled and stopped. */
#ifndef LOADER_GENERATION_H
#define LOADER_GENERATION_H

#include "base/arena.h"
#include "loader/tokenizer/tokenizer.h"

enum { GENERATION_MAX_END_TOKENS = 16 };

struct generation {
    const char *chat_template;      /* NULL if the model has none */
    const char *tool_chat_template; /* a separate template for requests with tools, or NULL */
    const char *chat_template_origin, *tool_chat_template_origin; /* each one's file, or GGUF key */

    /* What templates know as bos_token, eos_token, pad_token and so on: an object of strings. */
    json_t *special_tokens;

    /* Suggested sampling, as an object of numbers under the names of struct pawl_sampling. */
    json_t *sampling;

    /* Each token that ends a reply, gathered from all the places where models name them. */
    int32_t end_tokens[GENERATION_MAX_END_TOKENS];
    int n_end_tokens;

    struct arena memory;
};

/* generation_free accepts a zeroed struct, and one that generation_read failed to fill. */
bool generation_read(struct generation *out, const struct checkpoint *c, const struct tokenizer *t,
                     struct pawl_error *err);
void generation_free(struct generation *g);

#endif
