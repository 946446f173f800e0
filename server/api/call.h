/* call.h: a POST's way through the threads. A worker parses the body and runs the route; if that
 * makes a request to generate, the loop then sends the reply as the engine produces it. */
#ifndef SERVER_API_CALL_H
#define SERVER_API_CALL_H

#include "server/api/routes.h"

/* Takes over the exchange, and returns at once. It logs a line in the end, unless memory is so
 * short that it has already replied. `api` must have its model. */
void api_call_start(struct http_exchange *x, const struct api_route *route, const struct api *api);

#endif
