/* machine.h: a network run as a deterministic machine, whose states are made as they are needed.
 *
 * A state is a set of threads, one for each way to read the text so far. A thread's stack is itself
 * such a set: the threads that called its rule. Threads that call the same rule at the same byte
 * therefore merge, and ambiguity does not multiply with depth. Equal sets have the same number.
 *
 * A lack of memory sets `failed`, and makes every later state DEAD_STATE. */
#ifndef RUNTIME_GRAMMAR_MACHINE_H
#define RUNTIME_GRAMMAR_MACHINE_H

#include "runtime/grammar/network.h"

enum { DEAD_STATE = 0 }; /* the empty set */

/* In a state, it is at a literal, a lexeme, a gap or the finish. */
struct thread {
    int32_t node, callers;
    uint32_t n_rounds; /* of the loop that it is in */
    struct cursor at;  /* in a literal or a gap, `state` is the offset */
};

struct threads {
    struct thread *all;
    size_t n, capacity;
};

struct machine {
    const struct node *nodes;
    struct table states;
    struct threads to_follow, calls, settled; /* while a state is made */
    bool failed;
    struct pawl_error error;
};

/* Starts a zeroed machine, and returns its first state. */
int32_t machine_start(struct machine *m, const struct grammar *g);
void machine_free(struct machine *m);

/* Valid until another state is made. */
static inline const struct thread *machine_threads(const struct machine *m, int32_t state,
                                                   size_t *n) {
    *n = m->states.entries[state].n_bytes / sizeof(struct thread);
    return table_key(&m->states, state);
}

int32_t machine_step(struct machine *m, int32_t state, uint8_t byte);

/* Fills in a bit for every byte that may follow, and perhaps for others. */
void machine_next_bytes(const struct machine *m, int32_t state, uint64_t bytes[4]);

/* The threads of a state that `keep` accepts. It may change them, but must make no state. */
int32_t machine_filter(struct machine *m, int32_t state,
                       bool keep(void *context, const struct node *node, struct thread *t),
                       void *context);

/* ---- matcher.c ---- */

struct matcher;

/* For looking ahead. The matcher's next call forgets the states that are made meanwhile. */
struct machine *matcher_machine(struct matcher *m, int32_t *state);

#endif
