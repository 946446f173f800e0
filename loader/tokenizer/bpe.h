/* bpe.h: byte-pair encoding. A word starts as single bytes; then the two neighbours whose merge
 * has the lowest rank are joined, leftmost first, until no merge applies.
 *
 * No merge makes a control token. A byte that has no token is dropped.
 *
 * Threads: any number at once after the last merge is added, each with its own scratch. */
#ifndef LOADER_TOKENIZER_BPE_H
#define LOADER_TOKENIZER_BPE_H

#include "loader/tokenizer/tokenizer.h"
#include "loader/tokenizer/vocab.h"

#include <stdatomic.h>

struct bpe {
    const struct vocab *vocab;
    int32_t byte_ids[256];
    uint64_t *slots; /* a hash table of (left id, right id, rank); 0 is free */
    size_t n_slots;
    int32_t *merged_ids; /* by rank, which counts from 1 */
    uint32_t n_merges;
    struct buf joined; /* the bytes of the merge being added */

    /* By id: a word with this token's bytes is known to encode as this token alone. Encoding fills
     * it in as it goes, which changes its speed and never its result. */
    atomic_bool *is_whole;
};

/* Working memory, reused from word to word. Starts zeroed. */
struct bpe_scratch {
    char *bytes; /* those of the word that have a token */
    struct bpe_symbol *symbols;
    uint64_t *heap;
    size_t bytes_capacity, symbols_capacity, heap_capacity, n_queued;
};

/* Borrows `vocab`, which must be indexed, and makes room for n_merges. With `ignore_merges`, a
 * word that is in the vocabulary is that token, whatever the merges would make of it. */
bool bpe_init(struct bpe *b, const struct vocab *vocab, size_t n_merges, bool ignore_merges,
              struct pawl_error *err);
void bpe_free(struct bpe *b);

/* Adds the merge of the next rank: two spelt tokens with a space between them. */
bool bpe_add_merge(struct bpe *b, const char *text, size_t n_bytes, struct pawl_error *err);

/* Appends the tokens of a word of under 2 GiB, in O(n log n) time. */
bool bpe_encode(const struct bpe *b, struct token_list *out, const char *word, size_t n_bytes,
                struct bpe_scratch *scratch, struct pawl_error *err);
void bpe_scratch_free(struct bpe_scratch *scratch);

#endif
