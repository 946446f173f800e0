/* spacing.h: SentencePiece's way with spaces. Each is written as a mark, and one more may go before
 * a text, so that its first word is spelt like the others. */
#ifndef LOADER_TOKENIZER_SPACING_H
#define LOADER_TOKENIZER_SPACING_H

#include "base/buf.h"

#define SPACING_MARK "\xe2\x96\x81" /* U+2581 */

enum { SPACING_MARK_BYTES = sizeof SPACING_MARK - 1 };

enum spacing_prefix {
    PREFIX_NEVER,
    PREFIX_IF_MISSING, /* unless the text starts with a space or a mark */
    PREFIX_IF_PRESENT, /* only if it does */
    PREFIX_ALWAYS,
};

/* What lies before a stretch of text. */
enum spacing_place { PLACE_START, PLACE_AFTER_ADDED_TOKEN, PLACE_AFTER_TEXT, SPACING_N_PLACES };

/* A zeroed struct leaves text alone. */
struct spacing {
    bool marks_spaces;
    enum spacing_prefix prefix[SPACING_N_PLACES];
};

static inline bool spacing_is_used(const struct spacing *s) {
    return s->marks_spaces || s->prefix[PLACE_START];
}

/* Sets what a Metaspace step does under the prepend_scheme "always", "first" or "never". */
bool spacing_set_scheme(struct spacing *s, const char *scheme, size_t n_bytes,
                        struct pawl_error *err);

/* Appends a text that is not empty. */
void spacing_apply(const struct spacing *s, struct buf *out, const char *text, size_t n_bytes,
                   enum spacing_place place);

/* Appends the text with a space for each mark. */
void spacing_unmark(struct buf *out, const char *text, size_t n_bytes);

#endif
