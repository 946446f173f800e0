/* web.h: the page at /, whose files are part of the program. It is a client like any other, so it
 * needs neither a model nor a key to be served.
 *
 * Threads: the HTTP loop's. */
#ifndef SERVER_WEB_WEB_H
#define SERVER_WEB_WEB_H

#include "server/http/exchange.h"

bool web_has_file(const char *path);

/* Answers a request whose path is one of those. */
void web_reply(struct http_exchange *x);

#endif
