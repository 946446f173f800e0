/* lexicon.h: what guides need to know of an engine's vocabulary. It is worked out when rules first
 * need it, on the thread that creates them, so an engine that has none pays nothing.
 *
 * Threads: any may prepare. What has been prepared is read-only, but for the masker, which is the
 * engine thread's. */
#ifndef RUNTIME_SAMPLE_LEXICON_H
#define RUNTIME_SAMPLE_LEXICON_H

#include "runtime/chat/thinking.h"
#include "runtime/grammar/grammar.h"

#include <pthread.h>

struct lexicon {
    const struct tokenizer *tokenizer;
    int vocab_size;
    pthread_mutex_t lock;
    bool has_tags;

    struct token_list tags; /* the tokens that hold a whole tag of reasoning or of calls */

    /* Those that matter only within a tag or before an answer's first word: they have a ">", or
     * after any white space they are empty, a piece of <think>, or begin with "{". */
    struct token_list pieces;

    bool has_open_token; /* <think> is one token */

    /* The token that best goes on to close reasoning, after so many bytes of </think>; or -1. */
    int32_t closers[sizeof THINKING_CLOSE - 1];

    struct masker *masker;
};

/* Borrows the tokenizer for its whole life. */
struct lexicon *lexicon_create(const struct tokenizer *t, int vocab_size, struct pawl_error *err);
void lexicon_destroy(struct lexicon *x);

/* Fills in the members from `tags` on, the masker only if asked. A failure can be tried again. */
bool lexicon_prepare(struct lexicon *x, bool with_masker, struct pawl_error *err);

#endif
