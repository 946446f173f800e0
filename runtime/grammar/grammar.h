/* grammar.h: which texts a reply may be, and so which tokens may come next.
 *
 * A grammar is compiled from a JSON schema, from tools, or from both. A matcher follows one text
 * through it, byte by byte. A masker holds a vocabulary, and turns a matcher's state into a mask.
 *
 * Invariants:
 *   1. A matcher's text can always be completed: it may end, or some byte may follow.
 *   2. Every answer depends on the grammar and the text alone: never on how the text was cut into
 *      pieces, on what was taken back, or on what a cache holds.
 *
 * Threads: a grammar never changes, and any number may share it. A masker, and the matchers given
 * to it, belong to one thread at a time. */
#ifndef RUNTIME_GRAMMAR_GRAMMAR_H
#define RUNTIME_GRAMMAR_GRAMMAR_H

#include "base/json.h"
#include "loader/tokenizer/tokenizer.h"
#include "runtime/chat/tool_format.h"

/* ---- Grammars ---- */

struct grammar;

/* With both a schema and tools, the text is either an answer or calls. A few bytes of white space
 * may come before either. */
struct grammar_source {
    const json_t *schema; /* of the answer, or NULL */
    bool strict;          /* a keyword in it that cannot be enforced is an error, not ignored */

    const json_t *tools; /* an array as in pawl_chat, or NULL; each says whether it is strict */
    enum tool_format tool_format;
    const char *tool_name; /* only this tool may be called, and once; or NULL */
    bool parallel_calls;   /* more than one call may be made */
};

/* Keeps no reference to the source. A fault in it is PAWL_BAD_INPUT, whose field is "json_schema",
 * "tools" or "tool_name", and whose message has the keyword and its path. */
struct grammar *grammar_create(const struct grammar_source *source, struct pawl_error *err);
void grammar_destroy(struct grammar *g);

/* ---- Matchers ---- */

struct matcher;

/* Starts with the empty text. The grammar must outlive it. */
struct matcher *matcher_create(const struct grammar *g, struct pawl_error *err);
void matcher_destroy(struct matcher *m);

/* Appends bytes to the text. Returns false, with nothing changed, if the grammar refuses them or
 * memory is short. */
bool matcher_take(struct matcher *m, const char *bytes, size_t n_bytes);

/* Begins another text after this one. That counts as one byte, which can be taken back like any.
 * Returns false if memory is short. */
bool matcher_start_over(struct matcher *m);

/* Whether memory has sufficed for every call so far. If not, the matcher is of no further use. */
bool matcher_check(const struct matcher *m, struct pawl_error *err);

/* The length of the text; and keeping only its first n_bytes, which takes constant time. */
size_t matcher_length(const struct matcher *m);
void matcher_truncate(struct matcher *m, size_t n_bytes);

bool matcher_may_end(const struct matcher *m); /* the text is complete */

/* Writes up to `capacity` bytes that must come next, and returns their number. They do not end
 * within a character that they begin. */
size_t matcher_forced(struct matcher *m, char *out, size_t capacity);

/* ---- Masks ---- */

struct masker;

/* Indexes a vocabulary, which takes some tenths of a second for a large one. A mask has a bit for
 * each of n_tokens, which may exceed the tokenizer's size. Keeps no reference to the tokenizer. */
struct masker *masker_create(const struct tokenizer *t, int n_tokens, struct pawl_error *err);
void masker_destroy(struct masker *k);

/* Fills all ceil_div(n_tokens, 32) words. Bit t % 32 of word t / 32 is set exactly when
 * matcher_take would accept the bytes of token t, unless t is a control token or has no bytes.
 * The caller adds the end tokens. A vocabulary that lacks some single bytes can give an empty mask.
 * Fails only for want of memory. */
bool masker_fill(struct masker *k, uint32_t mask[], struct matcher *m, struct pawl_error *err);

#endif
