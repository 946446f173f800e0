/* trace.h: the one line that is logged for a request. docs/cli.md describes it. Of what came with
 * the request it holds only the method, the path and X-Request-Id, cut short and percent-encoded.
 *
 * Threads: any. */
#ifndef SERVER_API_TRACE_H
#define SERVER_API_TRACE_H

#include "server/api/usage.h"
#include "server/http/exchange.h"

enum { TRACE_MAX_TEXT_BYTES = 128 };

/* A phase that the request never reached stays 0. */
struct trace {
    const struct http_exchange *exchange; /* NULL outside the server */
    const char *id;                       /* the reply's; NULL if there was none */

    /* A name from pawl_stop_name, or "busy" or "refused". NULL unless the request was to generate,
     * and then all that follows is left out. */
    const char *end;
    bool is_detailed; /* --trace */

    double wait_ms, parse_ms, tokenize_ms; /* before the engine has it */
    struct usage usage;
    double first_write_ms;          /* from when the engine had something to send */
    double first_byte_ms, total_ms; /* from its arrival */
};

void trace_log(const struct trace *t);

#endif
