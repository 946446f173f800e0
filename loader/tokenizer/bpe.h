/* bpe.h: byte-pair encoding. A word starts as single bytes, or in a vocabulary of pieces as single
 * characters; then the two neighbours whose merge has the lowest rank are joined, leftmost first,
 * until no merge applies.
 *
 * No merge makes a control token. What has no token is dropped, unless the options say otherwise.
 *
 * Threads: any number at once after the last merge is added, each with its own scratch. */
#ifndef LOADER_TOKENIZER_BPE_H
#define LOADER_TOKENIZER_BPE_H

#include "loader/tokenizer/tokenizer.h"
#include "loader/tokenizer/vocab.h"

#include <stdatomic.h>

struct bpe_options {
    bool ignore_merges; /* a word in the vocabulary is that token, whatever merges would make */

    /* For a character that has no piece, in order of preference. */
    bool byte_fallback; /* a token for each of its bytes */
    bool has_unknown;
    int32_t unknown_id;
    bool fuse_unknown; /* one unknown token stands for a whole run */
};

struct bpe {
    const struct vocab *vocab;
    struct bpe_options options;
    int32_t byte_ids[256], fallback_ids[256]; /* -1 for none */
    uint64_t *slots; /* a hash table of (left id, right id, index of their merge); 0 is free */
    size_t n_slots;
    struct bpe_merge *merges; /* from index 1 */
    uint32_t n_merges;
    struct buf joined; /* the bytes of the merge being added */

    /* By id: a word with this token's bytes is known to encode as this token alone. Encoding fills
     * it in as it goes, which changes its speed and never its result. */
    atomic_bool *is_whole;
};

/* Working memory, reused from word to word. Starts zeroed. */
struct bpe_scratch {
    struct buf unspelt;
    char *bytes; /* those of the word that have a token */
    struct bpe_symbol *symbols;
    uint64_t *heap;
    size_t bytes_capacity, symbols_capacity, heap_capacity, n_queued;
};

/* Borrows `vocab`, which must be indexed, and makes room for n_merges. */
bool bpe_init(struct bpe *b, const struct vocab *vocab, size_t n_merges, struct bpe_options options,
              struct pawl_error *err);
void bpe_free(struct bpe *b);

/* Adds the merge of the next rank: two spelt tokens with a space between them. */
bool bpe_add_merge(struct bpe *b, const char *text, size_t n_bytes, struct pawl_error *err);

struct bpe_pair {
    int32_t left, right, merged;
};

/* Adds a merge whose rank is not 0, and may be that of others. */
void bpe_add_ranked(struct bpe *b, struct bpe_pair pair, uint32_t rank);

/* Appends the tokens of a word of under 2 GiB, in O(n log n) time. For a vocabulary of pieces, the
 * word is valid UTF-8 whose spaces are marked. */
bool bpe_encode(const struct bpe *b, struct token_list *out, const char *word, size_t n_bytes,
                struct bpe_scratch *scratch, struct pawl_error *err);
void bpe_scratch_free(struct bpe_scratch *scratch);

#endif
