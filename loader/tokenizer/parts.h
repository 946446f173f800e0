/* parts.h: what a tokenizer is made of. Private to this folder: the readers fill it in, and
 * tokenizer.c runs it. The members are in the order that a text goes through them. */
#ifndef LOADER_TOKENIZER_PARTS_H
#define LOADER_TOKENIZER_PARTS_H

#include "loader/tokenizer/added.h"
#include "loader/tokenizer/bpe.h"
#include "loader/tokenizer/normalizer.h"
#include "loader/tokenizer/pretokenizer.h"

struct tokenizer {
    struct added_set raw_tokens; /* sought in the text as it comes; has every control token */
    struct normalizer normalizer;
    struct added_set normalized_tokens;
    struct spacing metaspace;
    struct pretokenizer pretokenizer;
    struct bpe bpe;
    struct token_list prefix, suffix; /* put around a text by add_special */

    struct vocab vocab;
};

/* Each fills a zeroed struct, which can be destroyed after a failure. Errors name the file. */
bool tokenizer_read_json(struct tokenizer *t, const char *folder, struct pawl_error *err);
bool tokenizer_read_gguf(struct tokenizer *t, const struct checkpoint *c, struct pawl_error *err);

#endif
