/* quota.h: the memory that is held for all clients together. It only counts.
 *
 * Invariant: n_bytes is the sum of the holders' shares. Each holder keeps its own, and ends at 0.
 *
 * Threads: any, but one at a time for each share. */
#ifndef SERVER_HTTP_QUOTA_H
#define SERVER_HTTP_QUOTA_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* A share up to this size is never refused, so large requests cannot shut out ordinary ones. */
enum { QUOTA_SMALL_BYTES = 256 << 10 };

#define QUOTA_SPENT "the server holds too many large requests and replies; try again soon"

struct quota {
    size_t max_bytes;
    atomic_size_t n_bytes;
};

/* For memory that is already taken, or is given back. */
void quota_set(struct quota *q, size_t *share, size_t n_bytes);

/* The same, but returns false, with nothing changed, if the share would outgrow the quota. */
bool quota_ask(struct quota *q, size_t *share, size_t n_bytes);

#endif
