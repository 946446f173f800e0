/* setup.h: everything that an engine gets from its options and its model's files. Read-only once
 * loaded, apart from the back end, which then belongs to the engine thread. */
#ifndef RUNTIME_SETUP_H
#define RUNTIME_SETUP_H

#include "runtime/chat/chat.h"
#include "runtime/models/model.h"

struct setup {
    struct pawl_info info;
    struct pawl_sampling sampling; /* the model's defaults */
    struct pool_shape pool;

    struct checkpoint *checkpoint; /* until the weights are loaded */
    struct tokenizer *tokenizer;
    struct generation generation;
    struct chat *chat;
    struct backend *backend;
    struct model *model;
};

/* Reads and checks all but the weights' data, and divides the memory. `s` must not move after
 * this. setup_close accepts a zeroed struct, and one that either call failed on. */
bool setup_open(struct setup *s, const struct pawl_options *options, struct pawl_error *err);
bool setup_load(struct setup *s, struct pawl_error *err);
void setup_close(struct setup *s);

/* Blames `field` for the first id that the model has no row for. */
bool setup_check_tokens(const struct setup *s, const int32_t *ids, size_t n_ids, const char *field,
                        struct pawl_error *err);

static inline bool setup_is_end_token(const struct setup *s, int32_t token) {
    for (int i = 0; i < s->generation.n_end_tokens; i++)
        if (s->generation.end_tokens[i] == token) return true;
    return false;
}

#endif
