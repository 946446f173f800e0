/* tokenizer.h: BPE over bytes or over SentencePiece's pieces, as defined by a model's
 * tokenizer.json or GGUF metadata.
 *
 * An added token is matched whole in the text, before BPE. A control token is an added token that
 * the model marks as special, such as <|im_end|>; <think> is usually added but no control token.
 *
 * Threads: any number at once. It keeps no reference to the checkpoint. */
#ifndef LOADER_TOKENIZER_TOKENIZER_H
#define LOADER_TOKENIZER_TOKENIZER_H

#include "base/mem.h"
#include "loader/checkpoint.h"

struct tokenizer;

/* A growing list. A zeroed struct is an empty one; mem_free(ids) frees it. */
struct token_list {
    int32_t *ids;
    size_t n_ids, capacity;
    size_t max_ids; /* unless 0, to add more is PAWL_CONTEXT_EXCEEDED */
};

static inline bool token_list_add(struct token_list *list, int32_t id, struct pawl_error *err) {
    if (list->max_ids && list->n_ids == list->max_ids)
        return error_set(err, PAWL_CONTEXT_EXCEEDED, "the text has over %zu tokens", list->max_ids);
    if (!mem_grow(&list->ids, &list->capacity, list->n_ids + 1, sizeof id, err)) return false;
    list->ids[list->n_ids++] = id;
    return true;
}

struct text_span {
    size_t start, n_bytes;
};

struct tokenizer_input {
    const char *text; /* may hold NULs; invalid bytes are read as U+FFFD */
    size_t n_bytes;
    bool add_special; /* add what the model puts around a text, such as BOS */
    bool continues;   /* it goes on from other text, so it gets no prefix space */

    /* Parts of the text that must stay text: no control token that overlaps one is matched.
     * In order, and disjoint. They do not otherwise affect how the text is split. */
    const struct text_span *plain;
    size_t n_plain;
};

/* That of a synthetic checkpoint has no tokens, and refuses to encode. */
struct tokenizer *tokenizer_create(const struct checkpoint *c, struct pawl_error *err);
void tokenizer_destroy(struct tokenizer *t);

/* Appends to `out`. Time grows about linearly with the text, whatever it holds. */
bool tokenizer_encode(const struct tokenizer *t, struct token_list *out,
                      const struct tokenizer_input *in, struct pawl_error *err);

/* One more than the largest id. A model's output rows may be padded beyond it. */
int tokenizer_size(const struct tokenizer *t);

/* The bytes that a token stands for, which need not be whole characters. Empty for an id that has
 * no token, padding included. */
const char *tokenizer_bytes(const struct tokenizer *t, int32_t id, size_t *n_bytes);

/* Whether encoding puts a space before a text, as SentencePiece does. The first token's bytes then
 * have that space, which whoever decodes a whole text must drop. */
bool tokenizer_prefixes_space(const struct tokenizer *t);

bool tokenizer_is_added(const struct tokenizer *t, int32_t id);
bool tokenizer_is_control(const struct tokenizer *t, int32_t id);

/* Finds the leftmost, then longest, control token in a text. Returns its id, or -1. */
int32_t tokenizer_find_control(const struct tokenizer *t, const char *text, size_t n_bytes,
                               struct text_span *where);

#endif
