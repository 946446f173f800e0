/* emit.h: the one way by which a request's tokens leave the engine. Stops, limits, logprobs and
 * statistics all live behind it, so that no path can skip them.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_EMIT_H
#define RUNTIME_EMIT_H

#include "runtime/request.h"

/* Takes the result for the request's next position: the score of a prompt token, or a new token.
 * Sets r->stats.stop if that ends the request. At a loop it may ask for a rewind instead, which the
 * caller must take before it gives another result. */
void emit_result(struct pawl_request *r, const struct batch_result *result);

/* Takes the reply back to its first n_reply_tokens: the tokens, the text, the counts and all that
 * sampling has noted, as if it had only come that far. Bans `banned_token`, unless it is -1, at the
 * next position, beside those that are already banned there. Sends REWIND. Leaves the cache and
 * r->n_computed to the caller. Does nothing if the reply is shorter than that.
 * Sets r->stats.stop if the reply cannot go on from there, as when every token is banned. */
void emit_rewind(struct pawl_request *r, int n_reply_tokens, int32_t banned_token);

/* Sends END, with the text that was held back. r->stats.stop must be set. */
void emit_end(struct pawl_request *r);

#endif
