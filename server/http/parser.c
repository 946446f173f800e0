#include "server/http/parser.h"

#include "base/text.h"
#include "base/util.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t"
#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define NAME_CHARS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!#$%&'*+-.^_`|~"

const char *http_request_header(const struct http_request *r, const char *name) {
    for (int i = 0; i < r->n_headers; i++)
        if (strcasecmp(r->headers[i].name, name) == 0) return r->headers[i].value;
    return NULL;
}

void http_request_free(struct http_request *r) {
    buf_free(&r->head);
    buf_free(&r->body);
    *r = (struct http_request){0};
}

PRINTF_LIKE(3) static bool fail(struct http_parser *p, int status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(p->problem, sizeof p->problem, format, args);
    va_end(args);
    p->status = status;
    p->state = HTTP_PARSER_FAILED;
    return false;
}

static bool append(struct http_parser *p, struct buf *to, const char *data, size_t n_bytes) {
    buf_add(to, data, n_bytes);
    return !to->failed || fail(p, 503, "the server is out of memory");
}

/* ---- The head ---- */

static bool parse_target(struct http_parser *p, char *target) {
    if (strncasecmp(target, "http://", 7) == 0 || strncasecmp(target, "https://", 8) == 0) {
        target = strchr(target, '/') + 2;
        target += strcspn(target, "/?");
    } else if (*target != '/' && strcmp(target, "*") != 0) {
        return fail(p, 400, "the request's path must start with /");
    }

    char *to = target;
    for (const char *from = target; *from && *from != '?'; from++) {
        char c = *from;
        if (c == '%') {
            const int escaped = text_hex(from + 1, 2);
            if (escaped <= 0) return fail(p, 400, "the request's path has a bad %% escape");
            c = (char)escaped;
            from += 2;
        }
        *to++ = c;
    }
    *to = '\0';
    p->request.path = *target ? target : "/";
    return true;
}

static bool parse_request_line(struct http_parser *p, char *line) {
    char *method_end = line + strspn(line, NAME_CHARS);
    char *target_end = *method_end == ' ' ? strchr(method_end + 1, ' ') : NULL;
    if (method_end == line || !target_end)
        return fail(p, 400, "the first line must have the form METHOD /path HTTP/1.1");
    *method_end = *target_end = '\0';
    p->request.method = line;

    const char *version = target_end + 1;
    p->request.is_1_0 = strcmp(version, "HTTP/1.0") == 0;
    if (!p->request.is_1_0 && strcmp(version, "HTTP/1.1") != 0)
        return fail(p, 400, "the protocol must be HTTP/1.1 or HTTP/1.0");
    return parse_target(p, method_end + 1);
}

static bool parse_header(struct http_parser *p, char *line) {
    struct http_request *r = &p->request;
    char *colon = line + strspn(line, NAME_CHARS);
    if (colon == line || *colon != ':')
        return fail(p, 400, "a header must have the form Name: value, on one line");
    if (r->n_headers == HTTP_MAX_HEADERS)
        return fail(p, 431, "the request has more than %d headers", HTTP_MAX_HEADERS);

    *colon = '\0';
    char *value = colon + 1 + strspn(colon + 1, BLANKS), *end = value + strlen(value);
    while (end > value && strchr(BLANKS, end[-1])) *--end = '\0';
    r->headers[r->n_headers++] = (struct http_header){line, value};
    return true;
}

static bool has_connection_option(const struct http_request *r, const char *option) {
    for (int i = 0; i < r->n_headers; i++) {
        if (strcasecmp(r->headers[i].name, "Connection") != 0) continue;
        for (const char *s = r->headers[i].value; *s; s += strspn(s, "," BLANKS)) {
            const size_t n_bytes = strcspn(s, "," BLANKS);
            if (n_bytes == strlen(option) && strncasecmp(s, option, n_bytes) == 0) return true;
            s += n_bytes;
        }
    }
    return false;
}

static bool read_options(struct http_parser *p) {
    struct http_request *r = &p->request;
    r->keep_alive = !has_connection_option(r, "close") &&
                    (!r->is_1_0 || has_connection_option(r, "keep-alive"));

    const char *expect = r->is_1_0 ? NULL : http_request_header(r, "Expect");
    if (expect && strcasecmp(expect, "100-continue") != 0)
        return fail(p, 417, "Expect must be 100-continue");
    r->expects_continue = expect != NULL;

    const char *encoding = http_request_header(r, "Content-Encoding");
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return fail(p, 415, "Content-Encoding is not supported; send the body uncompressed");
    return true;
}

/* A number too large for strtoull arrives as its maximum, and is refused like any other. */
static bool expect_data(struct http_parser *p, unsigned long long n_bytes) {
    if (n_bytes > p->max_body_bytes - p->request.body.n_bytes)
        return fail(p, 413, "the request's body is over the limit of %zu bytes", p->max_body_bytes);
    p->n_left = (size_t)n_bytes;
    return true;
}

/* A proxy could read a doubtful length in another way than we do, and so pass on a second request
 * that it has not seen. Hence the length must be given once, in one way. */
static bool choose_framing(struct http_parser *p) {
    const struct http_request *r = &p->request;
    const char *length = NULL, *coding = NULL;
    for (int i = 0; i < r->n_headers; i++) {
        const bool is_length = strcasecmp(r->headers[i].name, "Content-Length") == 0;
        if (!is_length && strcasecmp(r->headers[i].name, "Transfer-Encoding") != 0) continue;
        if (length || coding)
            return fail(p, 400, "send one Content-Length or one Transfer-Encoding header");
        *(is_length ? &length : &coding) = r->headers[i].value;
    }

    if (coding) {
        if (r->is_1_0 || strcasecmp(coding, "chunked") != 0)
            return fail(p, 400, "Transfer-Encoding must be chunked, and needs HTTP/1.1");
        p->n_framing_bytes = 0;
        p->state = HTTP_PARSER_CHUNK_SIZE;
        return true;
    }
    if (length && (!*length || length[strspn(length, DIGITS)]))
        return fail(p, 400, "Content-Length must be a number of bytes");
    if (length && !expect_data(p, strtoull(length, NULL, 10))) return false;
    p->state = p->n_left ? HTTP_PARSER_BODY : HTTP_PARSER_DONE;
    return true;
}

/* The head holds its lines, each ended by a NUL. */
static bool parse_head(struct http_parser *p) {
    char *line = p->request.head.data, *next = line + strlen(line) + 1;
    const char *end = line + p->request.head.n_bytes;
    if (!parse_request_line(p, line)) return false;
    for (line = next; line < end; line = next) {
        next = line + strlen(line) + 1;
        if (!parse_header(p, line)) return false;
    }
    if (!read_options(p) || !choose_framing(p)) return false;
    p->request.has_body = p->state != HTTP_PARSER_DONE;
    return true;
}

/* ---- Lines and data ---- */

static void parse_chunk_size(struct http_parser *p, const char *line) {
    const char *after = line + strspn(line, HEX_DIGITS);
    const char next = after[strspn(after, BLANKS)];
    if (after == line || (next && next != ';'))
        fail(p, 400, "a chunk must start with its size in hexadecimal");
    else if (expect_data(p, strtoull(line, NULL, 16)))
        p->state = p->n_left ? HTTP_PARSER_CHUNK_DATA : HTTP_PARSER_TRAILER;
}

static void end_line(struct http_parser *p) {
    struct buf *line = &p->line;
    const bool has_cr = line->n_bytes > 1 && line->data[line->n_bytes - 2] == '\r';
    buf_truncate(line, line->n_bytes - 1 - has_cr);

    if (memchr(line->data, '\r', line->n_bytes)) {
        fail(p, 400, "the request has a CR in the middle of a line");
    } else if (p->state == HTTP_PARSER_HEAD) { /* empty lines before the first are passed over */
        if (line->n_bytes)
            append(p, &p->request.head, line->data, line->n_bytes + 1);
        else if (p->request.head.n_bytes)
            parse_head(p);
    } else if (!has_cr) {
        fail(p, 400, "the lines of a chunked body must end in CRLF");
    } else if (p->state == HTTP_PARSER_CHUNK_SIZE) {
        parse_chunk_size(p, line->data);
    } else if (!line->n_bytes) {
        p->state = p->state == HTTP_PARSER_TRAILER ? HTTP_PARSER_DONE : HTTP_PARSER_CHUNK_SIZE;
    } else if (p->state == HTTP_PARSER_CHUNK_END) {
        fail(p, 400, "a chunk is longer than its size says");
    }
    buf_truncate(line, 0);
}

/* Checks each byte as it comes, so that a client that speaks TLS, say, is told at once. */
static size_t feed_line(struct http_parser *p, const char *data, size_t n_bytes) {
    size_t n = 0;
    bool is_whole = false;
    while (n < n_bytes && !is_whole) {
        const char c = data[n++];
        is_whole = c == '\n';
        if (++p->n_framing_bytes > p->max_head_bytes)
            fail(p, 431, "the request's headers are over the limit of %zu bytes",
                 p->max_head_bytes);
        else if (iscntrl((unsigned char)c) && !is_whole && c != '\r' && c != '\t')
            fail(p, 400, "the request has a control character; this server speaks plain HTTP");
        if (p->state == HTTP_PARSER_FAILED) return n;
    }
    if (append(p, &p->line, data, n) && is_whole) end_line(p);
    return n;
}

static size_t feed_data(struct http_parser *p, const char *data, size_t n_bytes) {
    const size_t n = min_size(n_bytes, p->n_left);
    p->n_left -= n;
    p->n_framing_bytes = 0;
    if (append(p, &p->request.body, data, n) && !p->n_left)
        p->state = p->state == HTTP_PARSER_BODY ? HTTP_PARSER_DONE : HTTP_PARSER_CHUNK_END;
    return n;
}

size_t http_parser_feed(struct http_parser *p, const char *data, size_t n_bytes) {
    size_t n = 0;
    while (n < n_bytes && p->state != HTTP_PARSER_DONE && p->state != HTTP_PARSER_FAILED) {
        const bool in_data = p->state == HTTP_PARSER_BODY || p->state == HTTP_PARSER_CHUNK_DATA;
        n += (in_data ? feed_data : feed_line)(p, data + n, n_bytes - n);
    }
    return n;
}

void http_parser_reset(struct http_parser *p) {
    http_request_free(&p->request);
    buf_free(&p->line);
    *p = (struct http_parser){.max_head_bytes = p->max_head_bytes,
                              .max_body_bytes = p->max_body_bytes};
}
