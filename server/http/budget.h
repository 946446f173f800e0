/* budget.h: the memory that is held for all clients together. It only counts.
 *
 * Invariant: n_bytes is the sum of the holders' shares. Each holder keeps its own, and ends at 0.
 *
 * Threads: any, but one at a time for each share. */
#ifndef SERVER_HTTP_BUDGET_H
#define SERVER_HTTP_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* A share up to this size is never refused, so large requests cannot shut out ordinary ones. */
enum { BUDGET_SMALL_BYTES = 256 << 10 };

#define BUDGET_SPENT "the server holds too many large requests and replies; try again soon"

struct budget {
    size_t max_bytes;
    atomic_size_t n_bytes;
};

/* For memory that is already taken, or is given back. */
void budget_set(struct budget *b, size_t *share, size_t n_bytes);

/* The same, but returns false, with nothing changed, if the share would outgrow the budget. */
bool budget_ask(struct budget *b, size_t *share, size_t n_bytes);

#endif
