#include "server/api/errors.h"

#include "base/json.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void write_member(struct buf *out, const char *before, const char *text) {
    buf_add_string(out, before);
    if (*text)
        json_write_string(out, text, strlen(text));
    else
        buf_add_string(out, "null");
}

static const char *openai_type(int status) {
    if (status == 429) return "rate_limit_error";
    return status < 500 ? "invalid_request_error" : "server_error";
}

static const char *openai_code(int status, enum pawl_status cause) {
    if (status == 401) return "invalid_api_key";
    if (cause == PAWL_BUSY) return "rate_limit_exceeded";
    return cause == PAWL_CONTEXT_EXCEEDED ? "context_length_exceeded" : "";
}

void api_write_openai_error(struct buf *out, int status, const struct pawl_error *error) {
    write_member(out, "{\"error\":{\"message\":", error->message);
    write_member(out, ",\"type\":", openai_type(status));
    write_member(out, ",\"param\":", error->field);
    write_member(out, ",\"code\":", openai_code(status, error->status));
    buf_add_string(out, "}}");
}

static const char *anthropic_type(int status) {
    switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status < 500 ? "invalid_request_error" : "api_error";
    }
}

void api_write_anthropic_error(struct buf *out, int status, const struct pawl_error *error) {
    write_member(out, "{\"type\":\"error\",\"error\":{\"type\":", anthropic_type(status));
    write_member(out, ",\"message\":", error->message);
    buf_add_string(out, "}}");
}

void api_reply_error(struct http_exchange *x, int status, const struct pawl_error *error) {
    const char *path = http_exchange_request(x)->path;
    struct buf body = {0};
    if (path && text_starts_with(path, "/v1/messages"))
        api_write_anthropic_error(&body, status, error);
    else
        api_write_openai_error(&body, status, error);
    if (status == 503) http_add_header(x, "Retry-After", "1");
    http_reply(x, status, API_JSON, &body);
    buf_free(&body);
}

void api_refuse(struct http_exchange *x, int status, const char *format, ...) {
    struct pawl_error error = {.status = PAWL_FAILED};
    va_list args;
    va_start(args, format);
    vsnprintf(error.message, sizeof error.message, format, args);
    va_end(args);
    api_reply_error(x, status, &error);
}
