/* error.h: filling a pawl_error. Each function returns false, for `return error_set(...)`. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "base/pawl_error.h"

#include <stdbool.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

void error_format(struct pawl_error *err, enum pawl_status status, const char *field,
                  const char *format, ...) PRINTF_LIKE(4);
void error_prepend(struct pawl_error *err, const char *format, ...) PRINTF_LIKE(2);

static inline bool error_false(void) { return false; }

/* These are macros so that the compiler and the analyser see the constant result. */
#define error_set(err, status, ...) (error_format(err, status, "", __VA_ARGS__), error_false())

/* Reports PAWL_BAD_INPUT, and blames the option or request field `field`. */
#define error_field(err, field, ...)                                                               \
    (error_format(err, PAWL_BAD_INPUT, field, __VA_ARGS__), error_false())

/* For a library, such as jansson, that returns no reason when it cannot allocate. */
#define error_no_memory(err) error_set(err, PAWL_NO_MEMORY, "out of memory")

/* Puts "CONTEXT: " before the message that `err` already holds. */
#define error_context(err, ...) (error_prepend(err, __VA_ARGS__), error_false())

#endif
