#include "bench/serve/failure.h"

#include "base/json.h"
#include "base/utf8.h"
#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>

void failure_set(struct failure *f, const char *cause, const char *format, ...) {
    if (failure_is_set(f)) return;
    snprintf(f->cause, sizeof f->cause, "%s", cause);
    va_list args;
    va_start(args, format);
    vsnprintf(f->message, sizeof f->message, format, args);
    va_end(args);
    utf8_make_printable(f->message);
}

/* Servers write {"error": {"message": TEXT}}, {"error": TEXT} or {"message": TEXT}. */
void failure_quote(struct failure *f, const char *cause, const char *text, size_t n_bytes) {
    struct pawl_error not_json;
    json_t *body = json_parse(text, n_bytes, &not_json);
    const json_t *error = json_object_get(body, "error");
    const char *message = json_string_value(
        json_is_string(error) ? error : json_object_get(error ? error : body, "message"));
    if (message)
        failure_set(f, cause, "%s", message);
    else
        failure_set(f, cause, "%.*s", (int)min_size(n_bytes, sizeof f->message), text);
    json_decref(body);
}

void failure_take(struct failure *f, const struct failure *other) {
    if (!failure_is_set(f)) *f = *other;
}
