/* server.h: an HTTP/1.1 server. One thread, the loop, does all socket work and never blocks; a few
 * workers take whatever is slow. A connection's requests are answered one at a time, in order. A
 * client that closes its side of the connection before the reply is complete has gone. */
#ifndef SERVER_HTTP_SERVER_H
#define SERVER_HTTP_SERVER_H

#include "server/http/exchange.h"

/* The functions run on the loop, and must not block. */
struct http_handler {
    /* Optional. A request's head has arrived. Returns 0 to have its body read, or else a status
     * and a static *problem, which go to `refuse`. */
    int (*screen)(void *user, const struct http_request *head, const char **problem);

    /* A whole request has arrived. Reply, or call http_defer. */
    void (*request)(void *user, struct http_exchange *x);

    /* A request is malformed, late, over a limit or screened out, and only in part filled in.
     * Reply at once. That ends the connection. */
    void (*refuse)(void *user, struct http_exchange *x, int status, const char *problem);

    void *user;
};

struct http_limits {
    size_t max_head_bytes, max_body_bytes;
    size_t max_held_bytes;   /* of all bodies, tasks and unsent replies together; see quota.h */
    size_t max_unsent_bytes; /* a stream that has more waiting is congested */
    int max_connections;
    int n_workers;
    size_t large_body_bytes; /* a longer one waits for workers of its own, and delays no other */
    int n_large_workers;
    double idle_timeout_ms;    /* between requests */
    double request_timeout_ms; /* for a request to arrive; each 16 KiB of body adds a second */
    double stall_timeout_ms;   /* for a client to take any part of a waiting reply */
};

extern const struct http_limits http_default_limits;

struct http_server;

/* Listens (see listener.h for `host` and `port`) and starts the threads. */
struct http_server *http_server_create(const char *host, int port, const struct http_limits *limits,
                                       const struct http_handler *handler, struct pawl_error *err);

int http_server_port(const struct http_server *s);

/* Whether only this machine can connect. */
bool http_server_is_local(const struct http_server *s);

/* Waits until every request that passed the screen has been answered, or has lost its client. The
 * server goes on listening, so the screen should turn long requests away first. From now on each
 * reply ends its connection. Once, and not on the loop. */
void http_server_drain(struct http_server *s);

/* Drops every connection, and waits until every task is destroyed. Accepts NULL. */
void http_server_destroy(struct http_server *s);

#endif
