/* call.h: a POST's way through the threads. A worker parses the body and runs the route; if that
 * makes a request to generate, the loop then sends the reply as the engine produces it. */
#ifndef SERVER_API_CALL_H
#define SERVER_API_CALL_H

#include "server/api/routes.h"

/* Takes over the exchange, and returns at once. With `trace`, it logs a line in the end. */
void api_call_start(struct http_exchange *x, const struct api_route *route,
                    const struct api_model *model, bool trace);

#endif
