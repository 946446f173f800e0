#include "server/api/api.h"

#include "base/text.h"
#include "base/util.h"
#include "server/api/call.h"
#include "server/api/errors.h"
#include "server/api/routes.h"
#include "server/api/trace.h"
#include "server/web/web.h"

#include <string.h>

#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

/* clang-format off */
static const struct api_route routes[] = {
    {"/health",              .get = api_get_health,   .is_public = true},
    {"/readyz",              .get = api_get_health,   .is_public = true},
    {"/livez",               .get = api_get_liveness, .is_public = true, .also_when = API_LOADING | API_DRAINING},
    {"/metrics",             .get = api_get_metrics,  .is_public = true, .also_when = API_DRAINING | API_FAILED, .content_type = PROMETHEUS_TEXT},
    {"/v1/models",           .get = api_get_models},
    {"/v1/models/*",         .get = api_get_model},
    {"/v1/chat/completions", .read = api_read_chat},
    {"/v1/completions",      .read = api_read_completion},
    {"/v1/responses",        .read = api_read_response},
    {"/v1/messages",         .read = api_read_message},
    {"/v1/messages/count_tokens", .post = api_post_count_tokens},
    {"/tokenizer_info",      .get = api_get_tokenizer_info},
    {"/tokenize",            .post = api_post_tokenize},
    {"/detokenize",          .post = api_post_detokenize},
};
/* clang-format on */

/* Stands for each file of the page, which itself says why the server cannot serve. */
static const struct api_route page = {"/", .is_public = true, .also_when = API_ALWAYS};

/* A final * stands for any text. A slash at the end of `path` is forgiven. */
static bool matches(const char *pattern, const char *path) {
    const size_t n_bytes = strcspn(pattern, "*");
    if (strncmp(pattern, path, n_bytes) != 0) return false;
    return pattern[n_bytes] || !path[n_bytes] || strcmp(path + n_bytes, "/") == 0;
}

static const struct api_route *find_route(const char *path) {
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (matches(routes[i].path, path)) return &routes[i];
    return web_has_file(path) ? &page : NULL;
}

static bool is_for_get(const struct api_route *route) { return route->get || route == &page; }

static bool takes_method(const struct api_route *route, const char *method) {
    if (is_for_get(route)) return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    return strcmp(method, "POST") == 0;
}

/* Before the body is read. A request that passes is served even if a drain then begins. */
static int screen(void *user, const struct http_request *head, const char **problem) {
    const struct api *api = user;
    const struct api_route *route = find_route(head->path);
    if (cors_is_preflight(head) && !head->has_body) return 0;
    *problem = route && route->is_public && !head->has_body ? NULL : auth_check(&api->auth, head);
    if (*problem) return 401;
    if (!atomic_load(&api->is_draining) || (route && route->also_when & API_DRAINING)) return 0;
    *problem = "the server is shutting down";
    return 503;
}

static bool is_fit_to_echo(const char *id) {
    size_t n_bytes = 0;
    while (id[n_bytes] >= ' ' && id[n_bytes] <= '~') n_bytes++;
    return !id[n_bytes] && n_bytes <= TRACE_MAX_TEXT_BYTES;
}

static void add_common_headers(const struct api *api, struct http_exchange *x) {
    const char *id = http_request_header(http_exchange_request(x), "X-Request-Id");
    if (id && is_fit_to_echo(id)) http_add_header(x, "X-Request-Id", id);
    cors_add_headers(&api->cors, x);
}

/* For a request that was answered at once. A call logs its own line. */
static void log_answer(const struct api *api, const struct http_exchange *x,
                       const struct api_route *route) {
    if (route && route->is_public) return;
    const bool is_refused = route && route->read && http_status(x) != 200;
    trace_log(&(struct trace){
        .exchange = x, .end = is_refused ? "refused" : NULL, .is_detailed = api->trace});
}

static void refuse_path(struct http_exchange *x, const char *path) {
    const bool has_right_base =
        text_starts_with(path, "/v1/") && !text_starts_with(path, "/v1/v1/");
    api_refuse(
        x, 404, "there is no route %.200s%s", path,
        has_right_base
            ? ""
            : "; an OpenAI client's base URL ends in /v1, and an Anthropic client's does not");
}

static void answer_get(struct http_exchange *x, const struct api_route *route,
                       const struct api_model *model) {
    struct buf body = {0};
    route->get(&body, model);
    http_reply(x, 200, route->content_type ? route->content_type : API_JSON, &body);
    buf_free(&body);
}

static void on_request(void *user, struct http_exchange *x) {
    const struct api *api = user;
    const struct api_model *model = atomic_load(&api->model);
    const struct http_request *r = http_exchange_request(x);
    const struct api_route *route = find_route(r->path);
    struct pawl_error failure;
    add_common_headers(api, x);
    if (cors_is_preflight(r)) {
        cors_answer_preflight(&api->cors, x);
    } else if (!route) {
        refuse_path(x, r->path);
    } else if (!takes_method(route, r->method)) {
        const char *allowed = is_for_get(route) ? "GET, HEAD" : "POST";
        http_add_header(x, "Allow", allowed);
        api_refuse(x, 405, "%.200s takes %s, not %.20s", r->path, allowed, r->method);
    } else if (!model && !(route->also_when & API_LOADING)) {
        api_refuse(x, 503, "the model is still loading");
    } else if (model && !(route->also_when & API_FAILED) &&
               !pawl_engine_check(model->engine, &failure)) {
        api_refuse(x, 503, "the server must be restarted: %s", failure.message);
    } else if (route == &page) {
        web_reply(x);
    } else if (route->get) {
        answer_get(x, route, model);
    } else {
        api_call_start(x, route, api);
    }
    if (!http_is_open(x)) log_answer(api, x, route);
}

static void on_refusal(void *user, struct http_exchange *x, int status, const char *problem) {
    const char *path = http_exchange_request(x)->path;
    add_common_headers(user, x);
    if (status == 401) http_add_header(x, "WWW-Authenticate", "Bearer");
    api_refuse(x, status, "%s", problem);
    log_answer(user, x, path ? find_route(path) : NULL);
}

struct http_handler api_handler(struct api *api) {
    return (struct http_handler){
        .screen = screen, .request = on_request, .refuse = on_refusal, .user = api};
}

void api_set_model(struct api *api, const struct api_model *model) {
    atomic_store(&api->model, model);
}

void api_drain(struct api *api) { atomic_store(&api->is_draining, true); }
