/* failure.h: why one request of a load test came to nothing. The test itself goes on. */
#ifndef BENCH_SERVE_FAILURE_H
#define BENCH_SERVE_FAILURE_H

#include "base/error.h"

#include <stddef.h>

/* A zeroed one is no failure. */
struct failure {
    char cause[16];    /* such as "timeout" or "http_429"; docs/load-testing.md lists them */
    char message[240]; /* one line with no control character, though a server may have written it */
};

static inline bool failure_is_set(const struct failure *f) { return f->cause[0] != '\0'; }

/* These three keep a failure that is already there, since the first explains the rest. */
void failure_set(struct failure *f, const char *cause, const char *format, ...) PRINTF_LIKE(3);

/* With the message of a server's error object; or all of `text`, if that holds none. */
void failure_quote(struct failure *f, const char *cause, const char *text, size_t n_bytes);

void failure_take(struct failure *f, const struct failure *other);

#endif
