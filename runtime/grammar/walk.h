/* walk.h: finding the tokens of a trie that a machine accepts from one of its states. A walker
 * remembers the machine's steps in a table of bounded size, so that most nodes cost one look-up. */
#ifndef RUNTIME_GRAMMAR_WALK_H
#define RUNTIME_GRAMMAR_WALK_H

#include "runtime/grammar/machine.h"
#include "runtime/grammar/trie.h"

struct walker;

/* For tries whose tokens have at most max_bytes. */
struct walker *walker_create(size_t max_bytes, struct pawl_error *err);
void walker_destroy(struct walker *w);

/* Sets their bits in `mask`, and perhaps that of the trie's no_token. Uses the states' `number`. */
void walker_run(struct walker *w, uint32_t mask[], const struct trie *t, struct machine *m,
                int32_t state);

/* The same for a state of one thread, which is in a lexeme that no token of the trie can end. Its
 * cost has a bound that does not depend on the lexeme. */
void walker_run_lexeme(struct walker *w, uint32_t mask[], const struct trie *t, struct machine *m,
                       int32_t state);

#endif
