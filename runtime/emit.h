/* emit.h: the one way by which a request's tokens leave the engine. Stops, limits, logprobs and
 * statistics all live behind it, so that no path can skip them.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_EMIT_H
#define RUNTIME_EMIT_H

#include "runtime/request.h"

/* Takes the result for the request's next position: the score of a prompt token, or a new token.
 * Sets r->stats.stop if that ends the request. */
void emit_result(struct pawl_request *r, const struct batch_result *result);

/* Sends END, with the text that was held back. r->stats.stop must be set. */
void emit_end(struct pawl_request *r);

#endif
