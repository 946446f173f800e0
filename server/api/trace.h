/* trace.h: the line that --trace logs for a request. docs/cli.md describes it. It holds no text
 * that came with the request.
 *
 * Threads: any. */
#ifndef SERVER_API_TRACE_H
#define SERVER_API_TRACE_H

#include "server/api/usage.h"

/* A phase that the request never reached stays 0. */
struct trace {
    const char *route; /* NULL outside the server, and then the next two are left out too */
    const char *id;    /* the reply's; NULL if there was none */
    int status;        /* 0 if none was sent */
    const char *end;   /* a name from pawl_stop_name, or "busy" or "refused" */

    double wait_ms, parse_ms, tokenize_ms; /* before the engine has it */
    struct usage usage;
    double first_write_ms;          /* from when the engine had something to send */
    double first_byte_ms, total_ms; /* from its arrival */
};

void trace_log(const struct trace *t);

#endif
