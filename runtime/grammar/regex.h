/* regex.h: regular expressions, as in ECMAScript with the `u` flag and as JSON Schema has them. */
#ifndef RUNTIME_GRAMMAR_REGEX_H
#define RUNTIME_GRAMMAR_REGEX_H

#include "runtime/grammar/lexeme.h"

/* A pattern such as ^[a-z]{1,500}$ leaves the counting to these bounds. */
struct regex_texts {
    const struct automaton *automaton;
    uint32_t min_length, max_length;
};

/* The texts that hold a match anywhere. `pattern` is valid UTF-8. Lookarounds, word
 * boundaries, references and flags are PAWL_BAD_INPUT. Compiles each pattern only once. */
const struct regex_texts *regex_compile(struct compiler *c, const char *pattern, size_t n_bytes);

/* ---- Between the parser and the rest ---- */

struct regex_range {
    uint32_t first, last;
};

enum regex_kind { REGEX_CLASS, REGEX_SEQUENCE, REGEX_CHOICE, REGEX_REPEAT, REGEX_BEGIN, REGEX_END };

struct regex {
    enum regex_kind kind;
    const struct regex *last_child, *previous;
    const struct regex_range *ranges; /* of a class: in order, and disjoint */
    size_t n_ranges;
    int min, max; /* of a repeat; max is -1 if there is none */
};

/* The tree lives in the compiler's scratch, and its depth is bounded. */
const struct regex *regex_parse(struct compiler *c, const char *pattern, size_t n_bytes);

#endif
