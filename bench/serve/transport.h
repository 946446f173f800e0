/* transport.h: many HTTP/1.1 requests at once to one server, over libcurl's multi interface.
 *
 * Each request in flight has a connection to itself, and connections are used again. Nothing goes
 * anywhere but to the plan's URL: there is no proxy, and a redirect is a failure.
 *
 * Threads: one. */
#ifndef BENCH_SERVE_TRANSPORT_H
#define BENCH_SERVE_TRANSPORT_H

#include "base/buf.h"
#include "bench/serve/failure.h"
#include "bench/serve/plan.h"

struct transport;

/* One request. It starts zeroed but for the first two members, and must not move while in flight.
 */
struct transfer {
    /* Takes each piece of a reply with status 200. False ends the transfer, with no failure. */
    bool (*receive)(void *user, const char *bytes, size_t n_bytes);
    void *user;
    struct failure failure; /* once it has ended */

    void *handle;       /* NULL unless it is in flight */
    struct buf refusal; /* the start of a reply with another status */
    bool was_dropped;
    char fault[256];
};

/* Checks the URL and the key, and sends nothing. PAWL_UNAVAILABLE in a build without libcurl. */
struct transport *transport_create(const struct load_plan *plan, struct pawl_error *err);

/* No transfer may be in flight. */
void transport_destroy(struct transport *t);

/* The URL that routes are added to, such as http://localhost:8000/v1. */
const char *transport_base(const struct transport *t);

/* Posts JSON to a route such as "/completions", or gets it if `body` is NULL. The body is borrowed
 * while the transfer is in flight. */
bool transport_start(struct transport *t, struct transfer *x, const char *route,
                     const struct buf *body, struct pawl_error *err);

/* Waits until there is work, a signal comes or clock_ms() reaches until_ms, and does that work. */
bool transport_advance(struct transport *t, double until_ms, struct pawl_error *err);

/* A transfer that has ended, and is no longer in flight; or NULL. */
struct transfer *transport_take_ended(struct transport *t);

/* Drops a transfer, if it is in flight. */
void transport_cancel(struct transport *t, struct transfer *x);

#endif
