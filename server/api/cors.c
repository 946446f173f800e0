#include "server/api/cors.h"

#include "base/text.h"
#include "server/api/errors.h"

#include <strings.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define SEPARATORS ", \t"

/* ---- The list ---- */

static bool is_origin(const char *text) {
    const size_t n_scheme = strspn(text, LETTERS "+-.");
    if (!n_scheme || !text_starts_with(text + n_scheme, "://")) return false;
    const char *host = text + n_scheme + strlen("://");
    return *host && !host[strspn(host, LETTERS "-._:[]")];
}

/* A browser names an origin without a final slash, and without its scheme's usual port. */
static void drop_implied_ending(struct buf *origins, size_t start) {
    const char *origin = origins->data + start;
    const char *port = strncasecmp(origin, "https:", 6) == 0 ? ":443" : ":80";
    if (text_ends_with(origin, "/")) buf_truncate(origins, origins->n_bytes - 1);
    if (text_ends_with(origin, port)) buf_truncate(origins, origins->n_bytes - strlen(port));
}

bool cors_allow(struct cors *c, const char *list, struct pawl_error *err) {
    while (*(list += strspn(list, SEPARATORS))) {
        const size_t start = c->origins.n_bytes, n_bytes = strcspn(list, SEPARATORS);
        buf_add(&c->origins, list, n_bytes);
        if (!buf_check(&c->origins, err)) return false;
        drop_implied_ending(&c->origins, start);
        const char *origin = c->origins.data + start;
        if (strcmp(origin, "*") != 0 && !is_origin(origin))
            return error_set(err, PAWL_BAD_INPUT,
                             "\"%.*s\" is no origin; give a scheme, a host and perhaps a port, as "
                             "in http://localhost:3000, or * for all",
                             (int)n_bytes, list);
        buf_add_char(&c->origins, '\0');
        list += n_bytes;
    }
    return buf_check(&c->origins, err);
}

void cors_free(struct cors *c) { buf_free(&c->origins); }

static bool is_allowed(const struct cors *c, const char *origin) {
    for (size_t at = 0; at < c->origins.n_bytes; at += strlen(c->origins.data + at) + 1) {
        const char *allowed = c->origins.data + at;
        if (strcmp(allowed, "*") == 0 || strcasecmp(allowed, origin) == 0) return true;
    }
    return false;
}

/* ---- Replies. The parser lets no line end into a header, so one can be echoed as it is. ---- */

void cors_add_headers(const struct cors *c, struct http_exchange *x) {
    const char *origin = http_request_header(http_exchange_request(x), "Origin");
    if (c->origins.n_bytes) http_add_header(x, "Vary", "Origin");
    if (!origin || !is_allowed(c, origin)) return;
    http_add_header(x, "Access-Control-Allow-Origin", origin);
    http_add_header(x, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
}

bool cors_is_preflight(const struct http_request *r) {
    return strcmp(r->method, "OPTIONS") == 0 && http_request_header(r, "Origin") &&
           http_request_header(r, "Access-Control-Request-Method");
}

void cors_answer_preflight(const struct cors *c, struct http_exchange *x) {
    const struct http_request *r = http_exchange_request(x);
    if (!is_allowed(c, http_request_header(r, "Origin"))) {
        api_refuse(x, 403, "this origin is not among the server's --allowed-origins");
        return;
    }
    const char *asked = http_request_header(r, "Access-Control-Request-Headers");
    if (asked) http_add_header(x, "Access-Control-Allow-Headers", asked);
    http_add_header(x, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    http_add_header(x, "Access-Control-Max-Age", "600");
    http_reply(x, 200, "text/plain", &(struct buf){0});
}
