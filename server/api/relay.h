/* relay.h: runs a request's choices on the engine, and carries their events to the HTTP loop.
 *
 * The engine's thread only copies an event into an inbox and wakes the exchange; all JSON is
 * written on the loop.
 *
 * Threads: one caller at a time. Only relay_destroy can wait. */
#ifndef SERVER_API_RELAY_H
#define SERVER_API_RELAY_H

#include "server/api/request.h"
#include "server/api/usage.h"

struct relay;

/* Borrows both for its whole life. */
struct relay *relay_create(const struct api_request *request, struct http_exchange *exchange,
                           struct pawl_error *err);

/* Cancels, and waits until the engine has let go. That takes no time once relay_is_over. */
void relay_destroy(struct relay *r);

/* Submits every choice of a request that arrived at that time. After a failure, those before it are
 * running. */
bool relay_submit(struct relay *r, double arrived_ms, struct pawl_error *err);

/* Takes over the events that have arrived, for relay_next. Fails if one was lost for want of
 * memory, or if a choice has failed. */
bool relay_fetch(struct relay *r, struct pawl_error *err);

/* The next fetched event and its choice; NULL if there is none. Valid until the next call. Its
 * text is in its parts alone. */
const struct pawl_event *relay_next(struct relay *r, int *choice);

void relay_pause(struct relay *r, bool paused);
void relay_cancel(struct relay *r);

/* Whether every submitted choice has ended, its events fetched or not. */
bool relay_is_over(struct relay *r);

/* What has come of the choices so far. */
struct relay_outcome {
    double sendable_ms;    /* the time of a stream's first token, or else of the last end; or 0 */
    double retry_after_ms; /* if relay_fetch fails with PAWL_BUSY */
    enum pawl_stop stop;   /* of the last choice to end */
};

struct relay_outcome relay_outcome(struct relay *r);

/* Only once relay_is_over. */
struct usage relay_usage(const struct relay *r);

#endif
