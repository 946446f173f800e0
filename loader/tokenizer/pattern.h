/* pattern.h: the regular expressions of pre-tokenisers. Files write them for Oniguruma; PCRE2 runs
 * them. What the two read differently is rewritten, or else refused.
 *
 * Threads: any number at once, each with its own matcher. */
#ifndef LOADER_TOKENIZER_PATTERN_H
#define LOADER_TOKENIZER_PATTERN_H

#include "loader/tokenizer/tokenizer.h"

struct pattern;
struct pattern_matcher;

/* With `is_literal`, the pattern matches `source` itself. */
struct pattern *pattern_create(const char *source, bool is_literal, struct pawl_error *err);
void pattern_destroy(struct pattern *p);

/* Working memory for searches with any pattern. */
struct pattern_matcher *pattern_matcher_create(struct pawl_error *err);
void pattern_matcher_destroy(struct pattern_matcher *m);

#define PATTERN_NO_MATCH SIZE_MAX

/* Finds the first match that starts at or after `from`, in valid UTF-8. Without one, match->start
 * is PATTERN_NO_MATCH. Fails if the search takes far more steps than the text has bytes. */
bool pattern_find(const struct pattern *p, struct text_span *match, const char *text,
                  size_t n_bytes, size_t from, struct pattern_matcher *m, struct pawl_error *err);

#endif
