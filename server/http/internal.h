/* internal.h: what the loop (server.c), its connections and their exchanges know of one another.
 *
 * Invariant: c->exchange == x exactly when x->connection == c, and then x is open. Either may
 * outlive the other: a connection goes on to its next request, and a task winds down alone.
 *
 * Threads: the loop's only. */
#ifndef SERVER_HTTP_INTERNAL_H
#define SERVER_HTTP_INTERNAL_H

#include "server/http/queue.h"
#include "server/http/quota.h"
#include "server/http/server.h"

#include <stdint.h>

struct http_loop {
    struct http_limits limits;
    struct http_handler handler;
    int epoll_fd;
    struct queue *loop_jobs, *worker_jobs, *large_jobs;
    struct quota quota;
    struct connection *connections; /* a list */
    int n_connections;
    int n_surplus; /* those of them that came beyond the limit, and are being told so */
    int n_tasks;
    int n_abandoned; /* those of them whose client has gone, which no connection stands for */
    double next_deadline_ms; /* no connection's is earlier, nor is any heartbeat */
    bool is_draining;
};

enum connection_state {
    CONNECTION_IDLE,      /* no byte of the next request has come */
    CONNECTION_READING,   /* part of it has */
    CONNECTION_ANSWERING, /* its exchange is open, or the reply is not all sent */
    CONNECTION_CLOSING,   /* our side is shut; input is thrown away until the client's is too */
};

struct connection {
    struct http_loop *loop;
    struct connection *previous, *next;
    int fd;
    uint32_t watched_events;
    enum connection_state state;
    double deadline_ms;
    bool is_surplus;

    struct buf input;
    size_t n_parsed;
    struct http_parser parser;
    size_t body_share; /* of the quota; it passes to the exchange */
    bool is_screened;  /* the handler has seen the head, and the body is being read */
    struct http_exchange *exchange;

    struct buf output;
    size_t n_sent;
    size_t output_share;
    bool is_congested;
    bool has_begun_reply, is_last_reply;
};

/* Any of these may close and free their connection, but never another. */
void connection_open(struct http_loop *loop, int fd); /* takes over `fd` */
void connection_on_events(struct connection *c, uint32_t events);
void connection_on_deadline(struct connection *c);
void connection_advance(struct connection *c); /* sends what waits, then reads on if it may */
void connection_close(struct connection *c);

/* Moves the parser's request into a new exchange, and calls the handler: `refuse` if there is a
 * `problem`, else `request`. Returns false if memory is short. */
bool exchange_start(struct connection *c, int status, const char *problem);

/* Wakes an open exchange whose heartbeat is due, and keeps the next in loop->next_deadline_ms. */
void exchange_check_silence(struct http_exchange *x, double now_ms);

/* Tells an open exchange that its client has gone. */
void exchange_abandon(struct http_exchange *x);

#endif
