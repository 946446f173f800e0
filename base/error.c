#include "base/error.h"

#include "base/c_locale.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>

/* Messages quote files and requests, may be cut in mid-character, and end up in terminals and in
 * JSON. */
void error_format(struct pawl_error *err, enum pawl_status status, const char *field,
                  const char *format, ...) {
    struct pawl_error fresh = {.status = status}; /* the arguments may point into `err` */
    va_list args;
    va_start(args, format);
    c_vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    snprintf(fresh.field, sizeof fresh.field, "%s", field);
    utf8_make_printable(fresh.message);
    utf8_make_printable(fresh.field);
    *err = fresh;
}

void error_prepend(struct pawl_error *err, const char *format, ...) {
    char context[sizeof err->message];
    va_list args;
    va_start(args, format);
    c_vsnprintf(context, sizeof context, format, args);
    va_end(args);
    error_format(err, err->status, err->field, "%s: %s", context, err->message);
}
