/* connection.c: moves one client's bytes, and keeps its deadline.
 *
 * The next request is not read until the last reply has been sent, so a connection holds one
 * request and one reply at most, however much the client sends ahead. */
#include "server/http/internal.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/util.h"

#include <errno.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_BYTES = 32 << 10, /* for each turn, so that no client holds up the loop */
    SLOWEST_UPLOAD_BYTES_PER_S = 16 << 10,
    CLOSING_TIMEOUT_MS = 5000,
};

/* For when not even an error can be composed. A reply that has begun can only be broken off. */
static void report_no_memory(int fd, bool has_begun_reply) {
    static const char reply[] = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\n"
                                "Content-Length: 14\r\nRetry-After: 1\r\nConnection: close\r\n\r\n"
                                "out of memory\n";
    log_warning("a connection is closed: out of memory");
    if (!has_begun_reply) send(fd, reply, sizeof reply - 1, MSG_NOSIGNAL);
}

void connection_close(struct connection *c) {
    struct http_loop *loop = c->loop;
    if (c->exchange) exchange_abandon(c->exchange);
    *(c->previous ? &c->previous->next : &loop->connections) = c->next;
    if (c->next) c->next->previous = c->previous;
    loop->n_connections--;
    loop->n_surplus -= c->is_surplus;

    if (c->input.failed || c->output.failed) report_no_memory(c->fd, c->has_begun_reply);
    close(c->fd);
    quota_set(&loop->quota, &c->body_share, 0);
    quota_set(&loop->quota, &c->output_share, 0);
    http_parser_reset(&c->parser);
    buf_free(&c->input);
    buf_free(&c->output);
    mem_free(c);
}

static void set_timeout(struct connection *c, double timeout_ms) {
    c->deadline_ms = clock_ms() + timeout_ms;
    c->loop->next_deadline_ms = fmin(c->loop->next_deadline_ms, c->deadline_ms);
}

static void enter(struct connection *c, enum connection_state state) {
    const double timeouts_ms[] = {
        [CONNECTION_IDLE] = c->loop->limits.idle_timeout_ms,
        [CONNECTION_READING] = c->loop->limits.request_timeout_ms,
        [CONNECTION_ANSWERING] = INFINITY, /* until the client stalls */
        [CONNECTION_CLOSING] = CLOSING_TIMEOUT_MS,
    };
    c->state = state;
    set_timeout(c, timeouts_ms[state]);
}

/* The functions that return a bool return false if the connection must be closed. */

static bool answer(struct connection *c, int status, const char *problem) {
    enter(c, CONNECTION_ANSWERING);
    c->is_last_reply = problem != NULL;
    c->is_congested = c->is_screened = false;
    const bool started = exchange_start(c, status, problem);
    c->output.failed |= !started;
    http_parser_reset(&c->parser);
    return started;
}

/* By then the parser has taken no more of the body than came in one read with the head. */
static int screen(struct connection *c, const char **problem) {
    const struct http_handler *handler = &c->loop->handler;
    if (c->is_screened || c->parser.state == HTTP_PARSER_HEAD) return 0;
    c->is_screened = true;
    return handler->screen ? handler->screen(handler->user, &c->parser.request, problem) : 0;
}

static bool parse_input(struct connection *c) {
    struct http_parser *p = &c->parser;
    if (c->state == CONNECTION_IDLE) enter(c, CONNECTION_READING);
    const size_t n_before = p->request.body.n_bytes;
    const size_t n =
        http_parser_feed(p, c->input.data + c->n_parsed, c->input.n_bytes - c->n_parsed);

    /* Only the body earns time: the framing of chunks could go on almost without end. And little
     * can be saved up, or a client that has gone silent would keep its share of the quota. */
    const struct http_limits *limits = &c->loop->limits;
    const size_t n_body_bytes = p->request.body.n_bytes;
    const double earned_ms = 1e3 * (double)(n_body_bytes - n_before) / SLOWEST_UPLOAD_BYTES_PER_S;
    c->deadline_ms = fmin(c->deadline_ms + earned_ms,
                          clock_ms() + fmax(limits->request_timeout_ms, limits->stall_timeout_ms));
    c->n_parsed += n;
    if (c->n_parsed == c->input.n_bytes) {
        buf_free(&c->input);
        c->n_parsed = 0;
    }

    if (p->state == HTTP_PARSER_FAILED) return answer(c, p->status, p->problem);
    const char *problem = NULL;
    const int status = screen(c, &problem);
    if (status) return answer(c, status, problem);
    if (!quota_ask(&c->loop->quota, &c->body_share, n_body_bytes))
        return answer(c, 503, QUOTA_SPENT);
    if (p->state == HTTP_PARSER_DONE) return answer(c, 0, NULL);
    if (p->request.expects_continue) buf_add_string(&c->output, "HTTP/1.1 100 Continue\r\n\r\n");
    p->request.expects_continue = false;
    return true;
}

static bool receive(struct connection *c) {
    char data[READ_BYTES];
    const ssize_t n = recv(c->fd, data, sizeof data, 0);
    if (n <= 0) return n < 0 && errno == EAGAIN;
    if (c->state != CONNECTION_CLOSING) buf_add(&c->input, data, (size_t)n);
    return !c->input.failed;
}

static bool send_output(struct connection *c) {
    struct buf *out = &c->output;
    if (out->failed) return false;
    if (!out->n_bytes) return true;
    quota_set(&c->loop->quota, &c->output_share, max_size(c->output_share, out->n_bytes));
    const ssize_t n = send(c->fd, out->data + c->n_sent, out->n_bytes - c->n_sent, MSG_NOSIGNAL);
    if (n < 0 && errno != EAGAIN) return false;

    if (n > 0) c->n_sent += (size_t)n;
    c->has_begun_reply |= n > 0 && c->state == CONNECTION_ANSWERING;
    if (c->n_sent > out->n_bytes / 2) { /* no sooner, or a long reply would be moved many times */
        buf_consume(out, c->n_sent);
        c->n_sent = 0;
    }
    if (c->state == CONNECTION_ANSWERING && (n > 0 || isinf(c->deadline_ms)))
        set_timeout(c, out->n_bytes ? c->loop->limits.stall_timeout_ms : INFINITY);
    if (c->is_congested && !out->n_bytes) {
        c->is_congested = false;
        if (c->exchange) http_wake(c->exchange);
    }
    return true;
}

/* Closing a socket that has unread input resets the connection, which can cost the client the
 * reply. So we shut our side, and wait for the client's. */
static void end_reply(struct connection *c) {
    c->has_begun_reply = false;
    buf_free(&c->output);
    quota_set(&c->loop->quota, &c->output_share, 0);
    if (c->is_last_reply) shutdown(c->fd, SHUT_WR);
    enter(c, c->is_last_reply ? CONNECTION_CLOSING : CONNECTION_IDLE);
}

static bool watch(struct connection *c) {
    uint32_t events = c->exchange ? EPOLLRDHUP : 0;
    if (c->output.n_bytes)
        events |= EPOLLOUT;
    else if (c->state != CONNECTION_ANSWERING)
        events |= EPOLLIN;
    if (events == c->watched_events) return true;

    const int operation = c->watched_events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    c->watched_events = events;
    struct epoll_event event = {.events = events, .data.ptr = c};
    return epoll_ctl(c->loop->epoll_fd, operation, c->fd, &event) == 0;
}

static bool advance(struct connection *c) {
    while (send_output(c)) {
        if (c->exchange || c->output.n_bytes) return watch(c);
        if (c->state == CONNECTION_ANSWERING) end_reply(c);
        if (c->state == CONNECTION_CLOSING || !c->input.n_bytes) return watch(c);
        if (!parse_input(c)) break;
    }
    return false;
}

void connection_advance(struct connection *c) {
    if (!advance(c)) connection_close(c);
}

static void refuse(struct connection *c, int status, const char *problem) {
    if (!answer(c, status, problem) || !advance(c)) connection_close(c);
}

void connection_on_events(struct connection *c, uint32_t events) {
    const bool is_alive = events & EPOLLIN ? receive(c) : events == EPOLLOUT;
    if (!is_alive || !advance(c)) connection_close(c);
}

void connection_on_deadline(struct connection *c) {
    if (c->state == CONNECTION_READING) {
        refuse(c, 408, "the request took too long to arrive");
        return;
    }
    /* A reset frees the bytes that the kernel holds for a stalled client. */
    const struct linger reset = {.l_onoff = c->state == CONNECTION_ANSWERING};
    setsockopt(c->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    connection_close(c);
}

void connection_open(struct http_loop *loop, int fd) {
    struct pawl_error err;
    struct connection *c = mem_alloc(sizeof *c, &err);
    if (!c) {
        report_no_memory(fd, false);
        close(fd);
        return;
    }
    const struct http_limits *limits = &loop->limits;
    *c = (struct connection){
        .loop = loop,
        .next = loop->connections,
        .fd = fd,
        .is_surplus = loop->n_connections - loop->n_surplus >= limits->max_connections,
        .parser.max_head_bytes = limits->max_head_bytes,
        .parser.max_body_bytes = limits->max_body_bytes,
    };
    if (c->next) c->next->previous = c;
    loop->connections = c;
    loop->n_connections++;
    loop->n_surplus += c->is_surplus;

    /* Left alone, the kernel would delay small pieces, and hide a slow reader behind megabytes. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){(int)limits->max_unsent_bytes},
               sizeof(int));
    enter(c, CONNECTION_IDLE);
    if (c->is_surplus)
        refuse(c, 503, "the server has too many connections; try again soon");
    else
        connection_advance(c);
}
