/* lexeme.h: a run of characters that an automaton accepts, within bounds on its length, read from
 * the bytes that spell it. Lengths are counted, so a bound costs the same whatever its size.
 *
 * Invariant: a byte is taken only if the run can still be completed. */
#ifndef RUNTIME_GRAMMAR_LEXEME_H
#define RUNTIME_GRAMMAR_LEXEME_H

#include "runtime/grammar/automaton.h"

#define UNBOUNDED UINT32_MAX

/* A plain character is spelt as itself in every lexeme, and is never the first or the whole of what
 * ends a string: it is no control character, and none of these. */
#define LEXEME_NOT_PLAIN "\"'>\\"

enum spelling {
    SPELLING_BARE,    /* UTF-8, and anything may follow: numbers, constants and white space */
    SPELLING_RAW,     /* UTF-8; a character that is not plain follows */
    SPELLING_ESCAPED, /* as within the quotes of a JSON string; the quote follows */
    SPELLING_PYTHON,  /* the same within single quotes, where \' is an escape and \/ is none */
};

/* What a state does with every run of plain characters. */
enum openness { OPEN_NOT, OPEN_SURVIVES, OPEN_ACCEPTS };

struct lexeme {
    const struct automaton *automaton;
    enum spelling spelling;
    uint32_t min_length, max_length; /* max_length may be UNBOUNDED */

    /* Row k has, for each state, by how much the shortest way to acceptance that has at least k
     * characters exceeds k. After n_rows the rows repeat, from first_repeated on. */
    const uint32_t *excess;
    uint32_t n_rows, first_repeated, most_excess;

    /* Unless it is bare. */
    const uint8_t *openness; /* of each state */
    uint64_t digest[2];      /* of the automaton */
};

/* A zeroed struct is the start of a lexeme. */
struct cursor {
    uint32_t state;
    uint32_t length;      /* in characters; UNBOUNDED once the bounds cannot matter */
    uint32_t phase, bits; /* of a character that is incomplete; otherwise 0 */
};

/* Returns NULL on failure. Makes each only once. */
const struct lexeme *lexeme_create(struct compiler *c, const struct automaton *a,
                                   enum spelling spelling, uint32_t min_length,
                                   uint32_t max_length);

/* The same run, with another spelling that is not bare. `l` is not bare either. */
const struct lexeme *lexeme_respelt(struct compiler *c, const struct lexeme *l,
                                    enum spelling spelling);

/* Whether a run can be completed from a state, with `length` characters read. */
bool lexeme_is_viable(const struct lexeme *l, uint32_t state, uint32_t length);

static inline bool lexeme_is_empty(const struct lexeme *l) {
    return l->automaton->n_states == 0 || !lexeme_is_viable(l, 0, 0);
}

static inline bool lexeme_may_end(const struct lexeme *l, const struct cursor *at) {
    return at->phase == 0 && l->automaton->distances[at->state] == 0 && at->length >= l->min_length;
}

/* Returns false, with *at undefined, if the byte is refused. */
bool lexeme_take(const struct lexeme *l, struct cursor *at, uint8_t byte);

/* Sets the bit of every byte that may be taken, and perhaps of others. */
void lexeme_next_bytes(const struct lexeme *l, const struct cursor *at, uint64_t bytes[4]);

/* Stops counting if that changes nothing for the next n_characters. */
void lexeme_forget_length(const struct lexeme *l, struct cursor *at, uint32_t n_characters);

#endif
