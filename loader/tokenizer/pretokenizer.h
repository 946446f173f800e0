/* pretokenizer.h: cuts text into the words that BPE encodes one by one.
 *
 * It is a list of steps, each of which cuts the pieces that the one before has made. A zeroed
 * struct has no steps. Threads: any number at once, after the last step is added. */
#ifndef LOADER_TOKENIZER_PRETOKENIZER_H
#define LOADER_TOKENIZER_PRETOKENIZER_H

#include "loader/tokenizer/pattern.h"

/* The pattern that a ByteLevel step implies. */
#define PRETOKENIZER_GPT2                                                                          \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PRETOKENIZER_DIGIT "\\p{N}"

enum { PRETOKENIZER_MAX_STEPS = 16 };

/* What becomes of a match. */
enum split_behavior {
    SPLIT_ISOLATED,             /* a piece of its own */
    SPLIT_REMOVED,              /* dropped */
    SPLIT_MERGED_WITH_PREVIOUS, /* joins the unmatched text before it */
    SPLIT_MERGED_WITH_NEXT,     /* joins the unmatched text after it */
    SPLIT_CONTIGUOUS,           /* joins the matches that it touches */
};

struct split_rule {
    enum split_behavior behavior;
    bool invert;       /* matches and the text between them change roles */
    bool prefix_space; /* first put a space before a piece that starts with none */
};

struct pretokenizer {
    struct pretokenizer_step {
        struct pattern *pattern;
        struct split_rule rule;
    } steps[PRETOKENIZER_MAX_STEPS];
    int n_steps;
};

/* `source` and `is_literal` are as for pattern_create. A step with a NULL source cuts nothing. */
bool pretokenizer_add(struct pretokenizer *p, const char *source, bool is_literal,
                      struct split_rule rule, struct pawl_error *err);
void pretokenizer_free(struct pretokenizer *p);

/* Where words go. They come in order, are never empty, and are borrowed for the call. */
struct word_sink {
    bool (*take)(void *context, const char *word, size_t n_bytes, struct pawl_error *err);
    void *context;
};

/* The text must be valid UTF-8. */
bool pretokenizer_split(const struct pretokenizer *p, const struct word_sink *sink,
                        const char *text, size_t n_bytes, struct pattern_matcher *matcher,
                        struct pawl_error *err);

#endif
