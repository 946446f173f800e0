/* breakers.h: DRY's sequence breakers. They are looked for in the bytes of the tokens that a
 * request meets, so that the size of the vocabulary costs nothing. */
#ifndef RUNTIME_SAMPLE_BREAKERS_H
#define RUNTIME_SAMPLE_BREAKERS_H

#include "base/arena.h"
#include "runtime/pawl.h"

#include <limits.h>

struct breakers {
    const struct tokenizer *tokenizer;
    struct pawl_text *texts;
    size_t n_texts;
    bool is_last_byte[UCHAR_MAX + 1]; /* of some text */
};

bool breakers_check(const struct pawl_request_options *request, struct pawl_error *err);

/* Copies the request's breakers. The tokenizer is borrowed for life. */
bool breakers_init(struct breakers *b, struct arena *arena, const struct tokenizer *tokenizer,
                   const struct pawl_request_options *request, struct pawl_error *err);

/* Whether a breaker ends within tokens[at]. It may begin in the tokens before. */
bool breakers_end_in(const struct breakers *b, const int32_t *tokens, int at);

#endif
