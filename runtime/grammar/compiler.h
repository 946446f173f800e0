/* compiler.h: what the stages of compiling one grammar share.
 *
 * All work is paid for in steps, of some nanoseconds and at most a few bytes each. So no source can
 * take long or much memory, and whether one is refused does not depend on the machine. */
#ifndef RUNTIME_GRAMMAR_COMPILER_H
#define RUNTIME_GRAMMAR_COMPILER_H

#include "base/arena.h"
#include "runtime/grammar/table.h"

/* Patterns must stop first and schemas next, so that there are steps left to do without them. */
enum {
    COMPILER_STEPS_PER_PATTERN = 6000000,
    COMPILER_PATTERN_STEPS = 24000000,
    COMPILER_SCHEMA_STEPS = 40000000,
    COMPILER_ALL_STEPS = 60000000,
};

struct compiler {
    struct arena *kept;   /* lasts as long as the grammar */
    struct arena scratch; /* lasts until it is compiled */

    /* What has been made already, by what it is made of. */
    struct table patterns, numbers, intersections, lexemes;

    int64_t n_steps, max_steps;
    struct pawl_error *err; /* PAWL_BAD_INPUT may be overlooked, and the work go on */
};

static inline bool compiler_spend(struct compiler *c, size_t n_steps) {
    c->n_steps += (int64_t)n_steps;
    return c->n_steps <= c->max_steps ||
           error_set(c->err, PAWL_BAD_INPUT, "it is too large or too complex to compile");
}

/* Lowers the limit for the work on one pattern. Returns the limit to put back afterwards. */
static inline int64_t compiler_ration(struct compiler *c) {
    const int64_t before = c->max_steps, wanted = c->n_steps + COMPILER_STEPS_PER_PATTERN;
    c->max_steps = wanted < COMPILER_PATTERN_STEPS ? wanted : COMPILER_PATTERN_STEPS;
    return before;
}

/* Zeroed scratch memory, paid for. */
static inline void *compiler_array(struct compiler *c, size_t n_items, size_t item_bytes) {
    if (!compiler_spend(c, n_items * item_bytes / 2)) return NULL;
    return arena_array(&c->scratch, n_items, item_bytes, c->err);
}

#endif
