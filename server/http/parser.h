/* parser.h: reads one HTTP/1.x request from bytes that arrive in pieces. It touches no socket and
 * no clock, and its result does not depend on where the pieces are cut.
 *
 * Threads: one at a time. */
#ifndef SERVER_HTTP_PARSER_H
#define SERVER_HTTP_PARSER_H

#include "base/buf.h"

enum { HTTP_MAX_HEADERS = 128 };

struct http_header {
    const char *name, *value;
};

/* The strings point into `head`, and are NULL until all of it has arrived. */
struct http_request {
    const char *method;
    const char *path; /* percent-decoded, without the query */
    struct http_header headers[HTTP_MAX_HEADERS];
    int n_headers;
    bool is_1_0;           /* the client cannot read a chunked reply */
    bool has_body;         /* one is announced */
    bool keep_alive;       /* it may send another request */
    bool expects_continue; /* it waits for "100 Continue" before it sends the body */
    struct buf head, body;
};

/* The value of the first header of that name, in any case. NULL if there is none. */
const char *http_request_header(const struct http_request *r, const char *name);

/* Frees the contents, and leaves the request zeroed. */
void http_request_free(struct http_request *r);

enum http_parser_state {
    HTTP_PARSER_HEAD,
    HTTP_PARSER_BODY,
    HTTP_PARSER_CHUNK_SIZE,
    HTTP_PARSER_CHUNK_DATA,
    HTTP_PARSER_CHUNK_END,
    HTTP_PARSER_TRAILER,
    HTTP_PARSER_DONE,   /* `request` is whole */
    HTTP_PARSER_FAILED, /* see `status` and `problem`; no further request can be read */
};

/* To start, set the two limits and zero the rest. */
struct http_parser {
    size_t max_head_bytes, max_body_bytes;
    enum http_parser_state state;
    struct http_request request;
    int status;
    char problem[120];

    struct buf line;        /* the line being read */
    size_t n_framing_bytes; /* read since the start, or since the last chunk's data */
    size_t n_left;          /* of the body or the chunk */
};

/* Returns how many bytes it took: all of them, unless it reached DONE or FAILED. */
size_t http_parser_feed(struct http_parser *p, const char *data, size_t n_bytes);

/* Frees what the parser holds, and readies it for the next request. */
void http_parser_reset(struct http_parser *p);

#endif
