/* network.h: drafting with an MTP head or a smaller model, on the model's own back end.
 *
 * Its keys and values lie in the request's pages. Those of drafts are temporary: only tokens that
 * were emitted count as followed, and they are computed again.
 *
 * A head's row pairs the model's hidden state at a position with the next token. Those states last
 * only until the model's next pass, so the head follows every step. A draft model needs only
 * tokens, so it catches up when drafts are wanted.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_DRAFT_NETWORK_H
#define RUNTIME_DRAFT_NETWORK_H

#include "runtime/pass.h"

/* The drafter of p->setup's head or draft model. It builds its batches in `p`. */
struct pawl_drafter network_drafter(struct pass *p);

#endif
