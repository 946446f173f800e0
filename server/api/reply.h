/* reply.h: turns a request's events into the route's reply: one object, or a stream of events.
 *
 * Threads: one at a time. */
#ifndef SERVER_API_REPLY_H
#define SERVER_API_REPLY_H

#include "server/api/request.h"

struct reply;

/* Borrows the request for its whole life. */
struct reply *reply_create(const struct api_request *request, struct pawl_error *err);
void reply_destroy(struct reply *r);

/* Takes a choice's event, and appends to `out` whatever can now be sent. Fails if memory is short,
 * or the reply has grown too large to hold. */
bool reply_add(struct reply *r, struct buf *out, int index, const struct pawl_event *event,
               struct pawl_error *err);

/* What it has gathered of a reply that is not streamed. */
size_t reply_bytes(const struct reply *r);

/* Lives as long as the reply. */
const char *reply_id(const struct reply *r);

/* Whether every choice has ended, and so the whole reply has been appended. */
bool reply_is_complete(const struct reply *r);

/* For streams, in the route's own framing. Appends what keeps a waiting client from giving up: at
 * any time before the reply is complete, even before the first event. */
void reply_write_heartbeat(struct reply *r, struct buf *out);

/* Appends the end of a stream that has failed. */
void reply_write_failure(struct reply *r, struct buf *out, int status,
                         const struct pawl_error *error);

#endif
