/* automaton.h: deterministic finite automata over Unicode characters.
 *
 * Invariants:
 *   1. The start is state 0. An automaton that accepts nothing has no states.
 *   2. From every state an accepting one can be reached.
 *   3. A state's edges are in order, disjoint, and free of surrogates.
 *
 * An automaton never changes, and lives in the compiler's `kept`. A failure returns NULL. */
#ifndef RUNTIME_GRAMMAR_AUTOMATON_H
#define RUNTIME_GRAMMAR_AUTOMATON_H

#include "runtime/grammar/compiler.h"

enum { LAST_CHARACTER = 0x10ffff, FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff };

#define AUTOMATON_NEVER UINT32_MAX /* as a distance */

struct edge {
    uint32_t first, last, to;
};

struct automaton {
    uint32_t n_states;
    const uint32_t *starts; /* state q has the edges from starts[q] up to starts[q + 1] */
    const struct edge *edges;
    const uint32_t *distances; /* the fewest characters to acceptance; 0 in an accepting state */
};

static inline const struct edge *automaton_edges(const struct automaton *a, uint32_t state) {
    return a->edges + a->starts[state];
}

/* The first edge of a state that does not end before `code`, or else the end of its edges. */
const struct edge *automaton_seek(const struct automaton *a, uint32_t state, uint32_t code);

/* `text` is valid UTF-8. */
bool automaton_accepts(const struct automaton *a, const char *text, size_t n_bytes);

/* ---- Building one from a description of its states ---- */

struct explorer;

/* Given the key of a state, calls explorer_edge for its edges in order, and sets *accepts. */
typedef bool explore_fn(struct explorer *x, void *context, const void *key, size_t n_bytes,
                        bool *accepts);

bool explorer_edge(struct explorer *x, uint32_t first, uint32_t last, const void *key,
                   size_t n_bytes);

const struct automaton *automaton_explore(struct compiler *c, explore_fn *explore, void *context,
                                          const void *start_key, size_t n_bytes);

/* ---- Particular ones ---- */

extern const struct automaton automaton_any; /* accepts every text */

struct word {
    const char *text; /* valid UTF-8 */
    size_t n_bytes;
};

/* Accepts these words, or with `all_but` every other text. Sorts them. */
const struct automaton *automaton_of_words(struct compiler *c, struct word words[], size_t n_words,
                                           bool all_but);

/* Accepts the texts in which no line starts with `tag`, which is ASCII with no line break. */
const struct automaton *automaton_without_line(struct compiler *c, const char *tag);

/* Makes each only once. */
const struct automaton *automaton_intersect(struct compiler *c, const struct automaton *a,
                                            const struct automaton *b);

#endif
