/* client.h: GET requests to the hub, and to the hosts that it redirects to.
 *
 * The token goes only to addresses with the endpoint's scheme, host and port. An https endpoint is
 * never left for plain http. Threads: one at a time. */
#ifndef LOADER_HUB_CLIENT_H
#define LOADER_HUB_CLIENT_H

#include "base/buf.h"
#include "loader/hub/hub.h"

struct client;

struct client_request {
    const char *url;
    uint64_t first_byte; /* asks for the rest from here; a server may send the whole instead */

    /* Takes each piece of the body of a successful reply. `at` is where it lies in the whole. */
    bool (*receive)(void *user, uint64_t at, const char *data, size_t n_bytes,
                    struct pawl_error *err);
    void *user;
    struct buf *next_page; /* if not NULL, gets the address of the reply's next page, or nothing */
};

/* Borrows `options`. Without libcurl this fails with PAWL_UNAVAILABLE. */
struct client *client_create(const struct hub_options *options, struct pawl_error *err);
void client_destroy(struct client *c);

/* With no slash at its end. */
const char *client_endpoint(const struct client *c);

/* A refusal, or no answer at all, is PAWL_UNAVAILABLE. A transfer that breaks is PAWL_IO, and so is
 * a 429 or 5xx that outlasts a few retries. */
bool client_get(struct client *c, const struct client_request *request, struct pawl_error *err);

/* Whether the last request was answered with 401, 403 or 404. */
bool client_was_refused(const struct client *c);

#endif
