/* api.h: pawl's HTTP routes, as a handler for server/http. docs/http-api.md describes them. */
#ifndef SERVER_API_API_H
#define SERVER_API_API_H

#include "runtime/pawl.h"
#include "server/http/server.h"

#include <time.h>

/* What is served. */
struct api_model {
    struct pawl_engine *engine;
    const char *name;
    struct pawl_sampling defaults; /* for what a request leaves out */
    int max_queue;                 /* the engine's; 0 for no limit */
    time_t loaded_at;
};

/* A zeroed struct has no model yet, and answers every route with 503. */
struct api {
    _Atomic(const struct api_model *) model;
    bool trace; /* log a line for each request to generate */
};

/* `api` must outlive the server that the handler is given to. */
struct http_handler api_handler(struct api *api);

/* Starts to serve. Once, from any thread; `model` must outlive the server too. */
void api_set_model(struct api *api, const struct api_model *model);

#endif
