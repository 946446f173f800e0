/* normalizer.h: what is done to a text before its normalized added tokens are sought. */
#ifndef LOADER_TOKENIZER_NORMALIZER_H
#define LOADER_TOKENIZER_NORMALIZER_H

#include "loader/tokenizer/spacing.h"

/* A zeroed struct leaves text alone. The order of the two makes no difference. */
struct normalizer {
    bool nfc;
    struct spacing spacing;
};

/* Rewrites `text`, which is valid UTF-8 and not empty. `spare` is working memory. */
bool normalizer_run(const struct normalizer *n, struct buf *text, struct buf *spare,
                    enum spacing_place place, struct pawl_error *err);

#endif
