/* api.h: pawl's HTTP routes, as a handler for server/http. docs/http-api.md describes them. */
#ifndef SERVER_API_API_H
#define SERVER_API_API_H

#include "runtime/pawl.h"
#include "server/api/auth.h"
#include "server/api/cors.h"
#include "server/http/server.h"

#include <stdatomic.h>
#include <time.h>

/* What is served. */
struct api_model {
    struct pawl_engine *engine;
    const char *name;
    struct pawl_sampling defaults; /* for what a request leaves out */
    int max_queue;                 /* the engine's; 0 for no limit */
    time_t loaded_at;
};

/* A zeroed struct has no model yet, and answers 503 on the routes that need one. */
struct api {
    struct auth auth;
    struct cors cors;
    double heartbeat_ms; /* the longest silence in a stream; 0 for no limit */
    bool trace;          /* a request's log line gives every phase */

    _Atomic(const struct api_model *) model;
    atomic_bool is_draining;
};

/* `api` must outlive the server that the handler is given to. */
struct http_handler api_handler(struct api *api);

/* Starts to serve. Once, from any thread; `model` must outlive the server too. */
void api_set_model(struct api *api, const struct api_model *model);

/* Refuses new work from now on. Any thread. */
void api_drain(struct api *api);

#endif
