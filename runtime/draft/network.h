/* network.h: drafting with an MTP head or a smaller model, on the model's own back end.
 *
 * Its keys and values lie in the request's pages. Those of drafts are temporary: only tokens that
 * were emitted count as followed, and they are computed again.
 *
 * A head's row pairs the model's hidden state at a position with the next token. Those states last
 * only until the model's next pass, so the head follows every step. A draft model needs only
 * tokens, so it catches up when drafts are wanted or pages go to the cache.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_DRAFT_NETWORK_H
#define RUNTIME_DRAFT_NETWORK_H

#include "runtime/pass.h"

/* The drafter of p->setup's head or draft model. It builds its batches in `p`. */
struct pawl_drafter network_drafter(struct pass *p);

/* Brings its keys, values and state up to n_positions, which the model has computed, so that the
 * cache can keep them with the model's own. Does nothing if the request has no such drafter. */
void network_settle(struct pass *p, struct pawl_request *r, int n_positions);

#endif
