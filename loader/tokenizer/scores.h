/* scores.h: the merges of a SentencePiece vocabulary, which has only a score for each piece. Any
 * two pieces that spell a third may merge, and the third's score says how soon. */
#ifndef LOADER_TOKENIZER_SCORES_H
#define LOADER_TOKENIZER_SCORES_H

#include "loader/tokenizer/bpe.h"

/* Does bpe_init and adds the merges. There is a score for each id, and none is NaN. The highest
 * goes first, and among equals the leftmost. */
bool scores_make_bpe(struct bpe *b, const struct vocab *vocab, const float *scores,
                     struct bpe_options options, struct pawl_error *err);

#endif
