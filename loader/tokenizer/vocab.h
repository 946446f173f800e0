/* vocab.h: which bytes each token id stands for, and the way back.
 *
 * A zeroed struct is an empty byte-level vocabulary. Choose the alphabet, set every token, then
 * call vocab_index once; after that it is read-only. */
#ifndef LOADER_TOKENIZER_VOCAB_H
#define LOADER_TOKENIZER_VOCAB_H

#include "base/buf.h"

#include <stdint.h>

enum { VOCAB_ID_BITS = 21, VOCAB_MAX_TOKENS = 1 << VOCAB_ID_BITS, VOCAB_MAX_TOKEN_BYTES = 65535 };

struct vocab_token {
    uint32_t start;    /* in vocab.bytes */
    uint16_t n_bytes;  /* 0 for an id with no token */
    bool is_spelt : 1; /* came in the vocabulary's alphabet, as do all the tokens that BPE makes */
    bool is_control : 1;
    bool is_fallback : 1; /* a byte of a character that has no piece, spelt <0x0A> or the like */
};

/* How files spell a token's bytes. */
enum vocab_alphabet {
    VOCAB_BYTE_LEVEL, /* each as a printable character, a space as U+0120 for one */
    VOCAB_PIECES,     /* as SentencePiece does: as they are, but for U+2581 in place of a space */
};

struct vocab {
    enum vocab_alphabet alphabet;
    struct vocab_token *tokens;
    size_t n_tokens, capacity;
    struct buf bytes;
    int32_t *slots; /* a hash table of ids, by their bytes; -1 is free */
    size_t n_slots;
};

/* Appends the bytes that `text` spells. If it has a character outside the alphabet, appends it as
 * it is and returns false. */
bool vocab_unspell(const struct vocab *v, struct buf *out, const char *text, size_t n_bytes);

/* Defines a token of the BPE model from its spelling. */
bool vocab_set(struct vocab *v, int64_t id, const char *text, size_t n_bytes,
               struct pawl_error *err);

/* Defines an added token from its plain text. It may have the id of a token already set. */
bool vocab_set_added(struct vocab *v, int64_t id, const char *text, size_t n_bytes, bool is_control,
                     struct pawl_error *err);

bool vocab_index(struct vocab *v, struct pawl_error *err);

/* The id of these bytes, or -1. A spelt token wins over an added one; no fallback is found. */
int32_t vocab_find(const struct vocab *v, const char *bytes, size_t n_bytes);

static inline bool vocab_has(const struct vocab *v, int64_t id) {
    return id >= 0 && (size_t)id < v->n_tokens && v->tokens[id].n_bytes > 0;
}

/* Whether merging may start from this token, or make it. The id may be -1. */
static inline bool vocab_is_ordinary(const struct vocab *v, int32_t id) {
    return id >= 0 && v->tokens[id].is_spelt && !v->tokens[id].is_control &&
           !v->tokens[id].is_fallback;
}

static inline const char *vocab_bytes(const struct vocab *v, int32_t id) {
    return v->bytes.data + v->tokens[id].start;
}

void vocab_free(struct vocab *v);

#endif
