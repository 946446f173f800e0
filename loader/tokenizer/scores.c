#include "loader/tokenizer/scores.h"

#include <string.h>

/* The work for a piece is the square of its length. */
enum { MAX_PIECE_BYTES = 1024 };

/* As floats fall, this rises. It is 0 only for a NaN. */
static uint32_t rank_of(float score) {
    uint32_t bits = 0; /* for either zero */
    if (score != 0) memcpy(&bits, &score, sizeof bits);
    return bits >> 31 ? bits : INT32_MAX - bits;
}

/* Finds the next way after byte *at to cut merge->merged into two pieces. */
static bool next_cut(const struct vocab *v, struct bpe_pair *merge, size_t *at) {
    if (!vocab_is_ordinary(v, merge->merged)) return false;
    const char *bytes = vocab_bytes(v, merge->merged);
    const size_t n_bytes = v->tokens[merge->merged].n_bytes;
    while (++*at < n_bytes) {
        merge->left = vocab_find(v, bytes, *at);
        if (!vocab_is_ordinary(v, merge->left)) continue;
        merge->right = vocab_find(v, bytes + *at, n_bytes - *at);
        if (vocab_is_ordinary(v, merge->right)) return true;
    }
    return false;
}

bool scores_make_bpe(struct bpe *b, const struct vocab *vocab, const float *scores,
                     struct bpe_options options, struct pawl_error *err) {
    size_t n_merges = 0;
    for (struct bpe_pair merge = {0}; (size_t)merge.merged < vocab->n_tokens; merge.merged++) {
        if (vocab->tokens[merge.merged].n_bytes > MAX_PIECE_BYTES)
            return error_set(err, PAWL_BAD_MODEL, "token %d has %d bytes; the limit is %d",
                             merge.merged, vocab->tokens[merge.merged].n_bytes, MAX_PIECE_BYTES);
        for (size_t at = 0; next_cut(vocab, &merge, &at);) n_merges++;
    }
    if (!bpe_init(b, vocab, n_merges, options, err)) return false;
    for (struct bpe_pair merge = {0}; (size_t)merge.merged < vocab->n_tokens; merge.merged++)
        for (size_t at = 0; next_cut(vocab, &merge, &at);)
            bpe_add_ranked(b, merge, rank_of(scores[merge.merged]));
    return true;
}
