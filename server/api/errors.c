#include "server/api/errors.h"

#include "base/json.h"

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

static const char *error_type(int status) {
    if (status == 429) return "rate_limit_error";
    return status < 500 ? "invalid_request_error" : "server_error";
}

static const char *error_code(enum pawl_status status) {
    if (status == PAWL_BUSY) return "rate_limit_exceeded";
    return status == PAWL_CONTEXT_EXCEEDED ? "context_length_exceeded" : "";
}

void api_write_error(struct buf *out, int status, const struct pawl_error *error) {
    write_member(out, "{\"error\":{\"message\":", error->message);
    write_member(out, ",\"type\":", error_type(status));
    write_member(out, ",\"param\":", error->field);
    write_member(out, ",\"code\":", error_code(error->status));
    buf_add_string(out, "}}");
}

void api_reply_error(struct http_exchange *x, int status, const struct pawl_error *error) {
    struct buf body = {0};
    api_write_error(&body, status, error);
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
