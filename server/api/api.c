#include "server/api/api.h"

#include "base/util.h"
#include "server/api/call.h"
#include "server/api/errors.h"
#include "server/api/routes.h"
#include "server/api/trace.h"

#include <stdatomic.h>
#include <string.h>

/* clang-format off */
static const struct api_route routes[] = {
    {"/health",              .get = api_get_health},
    {"/v1/models",           .get = api_get_models},
    {"/v1/models/*",         .get = api_get_model},
    {"/v1/chat/completions", .read = api_read_chat},
    {"/v1/completions",      .read = api_read_completion},
    {"/tokenize",            .post = api_post_tokenize},
    {"/detokenize",          .post = api_post_detokenize},
};
/* clang-format on */

/* A final * stands for any text. A slash at the end of `path` is forgiven. */
static bool matches(const char *pattern, const char *path) {
    const size_t n_bytes = strcspn(pattern, "*");
    if (strncmp(pattern, path, n_bytes) != 0) return false;
    return pattern[n_bytes] || !path[n_bytes] || strcmp(path + n_bytes, "/") == 0;
}

static const struct api_route *find_route(const char *path) {
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (matches(routes[i].path, path)) return &routes[i];
    return NULL;
}

static bool takes_method(const struct api_route *route, const char *method) {
    if (route->get) return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    return strcmp(method, "POST") == 0;
}

static bool is_traced(const struct api *api, const struct api_route *route) {
    return api->trace && route && route->read;
}

static void trace_refusal(const struct api *api, const struct api_route *route, int status) {
    if (is_traced(api, route))
        trace_log(&(struct trace){.route = route->path, .status = status, .end = "refused"});
}

static void on_request(void *user, struct http_exchange *x) {
    struct api *api = user;
    const struct api_model *model = atomic_load(&api->model);
    const struct http_request *r = http_exchange_request(x);
    const struct api_route *route = find_route(r->path);
    struct pawl_error failure;
    if (!route) {
        api_refuse(x, 404, "there is no route %.200s; an OpenAI client's base URL ends in /v1",
                   r->path);
    } else if (!takes_method(route, r->method)) {
        const char *allowed = route->get ? "GET, HEAD" : "POST";
        http_add_header(x, "Allow", allowed);
        api_refuse(x, 405, "%.200s takes %s, not %.20s", r->path, allowed, r->method);
        trace_refusal(api, route, 405);
    } else if (!model) {
        api_refuse(x, 503, "the model is still loading");
        trace_refusal(api, route, 503);
    } else if (!pawl_engine_check(model->engine, &failure)) {
        api_refuse(x, 503, "the server must be restarted: %s", failure.message);
        trace_refusal(api, route, 503);
    } else if (route->get) {
        struct buf body = {0};
        route->get(&body, model);
        http_reply(x, 200, API_JSON, &body);
        buf_free(&body);
    } else {
        api_call_start(x, route, model, is_traced(api, route));
    }
}

static void on_refusal(void *user, struct http_exchange *x, int status, const char *problem) {
    const char *path = http_exchange_request(x)->path;
    api_refuse(x, status, "%s", problem);
    trace_refusal(user, path ? find_route(path) : NULL, status);
}

struct http_handler api_handler(struct api *api) {
    return (struct http_handler){.request = on_request, .refuse = on_refusal, .user = api};
}

void api_set_model(struct api *api, const struct api_model *model) {
    atomic_store(&api->model, model);
}
