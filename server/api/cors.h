/* cors.h: the web origins whose pages may call the server, and the headers that tell a browser so.
 *
 * Threads: the HTTP loop, once every origin has been added. */
#ifndef SERVER_API_CORS_H
#define SERVER_API_CORS_H

#include "server/http/exchange.h"

/* A zeroed struct allows none. */
struct cors {
    struct buf origins; /* each ended by a NUL */
};

/* Adds a list such as "https://a.example, http://localhost:3000". A * stands for every origin. */
bool cors_allow(struct cors *c, const char *list, struct pawl_error *err);
void cors_free(struct cors *c);

/* Before any reply, an error included. */
void cors_add_headers(const struct cors *c, struct http_exchange *x);

/* Whether a browser is asking for leave to send a request. It sends no key with that. */
bool cors_is_preflight(const struct http_request *r);
void cors_answer_preflight(const struct cors *c, struct http_exchange *x);

#endif
