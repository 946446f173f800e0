/* exchange.h: one request and its reply, as a handler sees them.
 *
 * A handler either replies at once, or defers to a task. Writing never blocks and never fails: it
 * fills a buffer that the loop sends. If memory runs out, also in a buffer that is passed in, the
 * connection is dropped. Writing to an exchange that is not open does nothing.
 *
 * Threads: the loop's only, unless a comment says otherwise. */
#ifndef SERVER_HTTP_EXCHANGE_H
#define SERVER_HTTP_EXCHANGE_H

#include "server/http/parser.h"

struct http_exchange;

/* Any of a task's functions may call this. The body is freed when `work` returns. */
const struct http_request *http_exchange_request(const struct http_exchange *x);

/* False once the reply is complete, or the client has gone. */
bool http_is_open(const struct http_exchange *x);

/* Of the reply; 0 until one is begun. A task's `destroy` may call this too. */
int http_status(const struct http_exchange *x);

/* Adds a header to the reply that is begun next. */
void http_add_header(struct http_exchange *x, const char *name, const char *value);

/* A whole reply. */
void http_reply(struct http_exchange *x, int status, const char *content_type,
                const struct buf *body);

/* A 200 reply in pieces, which proxies are asked to pass on as they come. */
void http_stream_begin(struct http_exchange *x, const char *content_type);
void http_stream_write(struct http_exchange *x, const struct buf *piece);
void http_stream_end(struct http_exchange *x);

/* True while the client is far behind. Stop producing: `step` is called when it has caught up. */
bool http_is_congested(const struct http_exchange *x);

/* For a task's `step`. Returns true if nothing has been written for interval_ms, counted from the
 * request's arrival, and sees to it that `step` is called whenever that comes to be so. */
bool http_needs_heartbeat(struct http_exchange *x, double interval_ms);

/* No two of a task's functions run at the same time. */
struct http_task {
    /* First, once, on a worker. Skipped if the client has gone by then. */
    void (*work)(void *user);

    /* Then on the loop: after `work`, after http_wake, when congestion ends, when a heartbeat is
     * due and when the client goes. Returns true when the task is over, which it cannot be while
     * the exchange is open. */
    bool (*step)(void *user);

    /* Last, on a worker. No http_wake may be in progress or follow once this has returned. */
    void (*destroy)(void *user);
};

/* `task` and `user` are borrowed, and the exchange lives, until `destroy` has returned. Fails while
 * more tasks have lost their client than there may be connections; the handler must then reply. */
bool http_defer(struct http_exchange *x, const struct http_task *task, void *user,
                struct pawl_error *err);

/* Each is a share of its own in quota.h, so a large request is not given up for a small reply. */
enum http_holding { HTTP_FOR_REQUEST, HTTP_FOR_REPLY, HTTP_N_HOLDINGS };

/* For a task's `work` or `step`: says how much memory the task now keeps. Until then that is its
 * body's size for the request, and none for the reply. Fails with PAWL_NO_MEMORY if the server
 * holds too much for other requests, and with PAWL_BAD_INPUT if it never could hold that much. */
bool http_hold(struct http_exchange *x, enum http_holding what, size_t n_bytes,
               struct pawl_error *err);

/* Asks for a call of `step`. Any thread; allocates nothing. Several wakes may share one call. */
void http_wake(struct http_exchange *x);

#endif
