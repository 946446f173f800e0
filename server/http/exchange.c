#include "server/http/exchange.h"

#include "base/clock.h"
#include "base/field.h"
#include "base/mem.h"
#include "server/http/internal.h"

#include <assert.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

enum task_phase { TASK_ON_WORKER, TASK_ON_LOOP, TASK_DESTROYED };

struct http_exchange {
    struct http_loop *loop;
    struct connection *connection;
    struct http_request request;
    size_t shares[HTTP_N_HOLDINGS]; /* of the quota */
    struct buf extra_headers;
    int status;
    double written_ms;   /* when a piece was last written, or else when the request arrived */
    double heartbeat_ms; /* 0 for none */
    atomic_bool is_abandoned;

    const struct http_task *task;
    void *user;
    enum task_phase phase;
    struct queue_job errand; /* goes to a worker and comes back */
    struct queue_job wake;
};

const struct http_request *http_exchange_request(const struct http_exchange *x) {
    return &x->request;
}

bool http_is_open(const struct http_exchange *x) { return x->connection != NULL; }

int http_status(const struct http_exchange *x) { return x->status; }

bool http_is_congested(const struct http_exchange *x) {
    return x->connection && x->connection->is_congested;
}

static void detach(struct http_exchange *x) {
    x->connection->exchange = NULL;
    x->connection = NULL;
}

bool http_hold(struct http_exchange *x, enum http_holding what, size_t n_bytes,
               struct pawl_error *err) {
    struct quota *quota = &x->loop->quota;
    const size_t n_both =
        n_bytes + x->shares[what == HTTP_FOR_REPLY ? HTTP_FOR_REQUEST : HTTP_FOR_REPLY];
    if (n_bytes > QUOTA_SMALL_BYTES && n_both > quota->max_bytes)
        return error_set(err, PAWL_BAD_INPUT,
                         "the request would hold %s of memory, and the limit is %s; ask for fewer "
                         "choices, or send less",
                         format_size(n_both).text, format_size(quota->max_bytes).text);
    return quota_ask(quota, &x->shares[what], n_bytes) ||
           error_set(err, PAWL_NO_MEMORY, QUOTA_SPENT);
}

static void exchange_free(struct http_exchange *x) {
    for (int i = 0; i < HTTP_N_HOLDINGS; i++) quota_set(&x->loop->quota, &x->shares[i], 0);
    http_request_free(&x->request);
    buf_free(&x->extra_headers);
    mem_free(x);
}

/* ---- Replies ---- */

static const char *reason_phrase(int status) {
    switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 403: return "Forbidden";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 413: return "Content Too Large";
    case 415: return "Unsupported Media Type";
    case 417: return "Expectation Failed";
    case 429: return "Too Many Requests";
    case 431: return "Request Header Fields Too Large";
    case 500: return "Internal Server Error";
    case 503: return "Service Unavailable";
    default: return "";
    }
}

static bool wants_body(const struct http_exchange *x) {
    return !x->request.method || strcmp(x->request.method, "HEAD") != 0;
}

static void add_buffer(struct buf *out, const struct buf *more) {
    buf_add(out, more->data, more->n_bytes);
    out->failed |= more->failed;
}

void http_add_header(struct http_exchange *x, const char *name, const char *value) {
    buf_printf(&x->extra_headers, "%s: %s\r\n", name, value);
}

static void write_head(struct http_exchange *x, int status, const char *content_type) {
    struct connection *c = x->connection;
    x->status = status;
    c->is_last_reply |= !x->request.keep_alive || x->loop->is_draining;
    if (c->is_last_reply || x->request.is_1_0)
        http_add_header(x, "Connection", c->is_last_reply ? "close" : "keep-alive");

    char date[40];
    struct tm now;
    strftime(date, sizeof date, "%a, %d %b %Y %T GMT", gmtime_r(&(time_t){time(NULL)}, &now));
    buf_printf(&c->output, "HTTP/1.1 %d %s\r\nDate: %s\r\nContent-Type: %s\r\n", status,
               reason_phrase(status), date, content_type);
    add_buffer(&c->output, &x->extra_headers);
    buf_add_string(&c->output, "\r\n");
}

void http_reply(struct http_exchange *x, int status, const char *content_type,
                const struct buf *body) {
    if (!x->connection) return;
    buf_printf(&x->extra_headers, "Content-Length: %zu\r\n", body->n_bytes);
    write_head(x, status, content_type);
    if (wants_body(x)) add_buffer(&x->connection->output, body);
    detach(x);
}

void http_stream_begin(struct http_exchange *x, const char *content_type) {
    if (!x->connection) return;
    if (x->request.is_1_0)
        x->connection->is_last_reply = true; /* only the end of the connection can end it */
    else
        http_add_header(x, "Transfer-Encoding", "chunked");
    http_add_header(x, "Cache-Control", "no-cache");
    http_add_header(x, "X-Accel-Buffering", "no");
    write_head(x, 200, content_type);
}

void http_stream_write(struct http_exchange *x, const struct buf *piece) {
    struct connection *c = x->connection;
    if (piece->n_bytes) x->written_ms = clock_ms();
    if (!c || !wants_body(x)) return;
    const bool is_chunk = !x->request.is_1_0 && piece->n_bytes; /* an empty one means the end */
    if (is_chunk) buf_printf(&c->output, "%zx\r\n", piece->n_bytes);
    add_buffer(&c->output, piece);
    if (is_chunk) buf_add_string(&c->output, "\r\n");
    c->is_congested |= c->output.n_bytes - c->n_sent > x->loop->limits.max_unsent_bytes;
}

void http_stream_end(struct http_exchange *x) {
    if (!x->connection) return;
    if (!x->request.is_1_0 && wants_body(x)) buf_add_string(&x->connection->output, "0\r\n\r\n");
    detach(x);
}

/* ---- Heartbeats ---- */

/* Once one is due, the time for the next is set as if it had been written. */
static bool is_silent(struct http_exchange *x, double now_ms) {
    const bool is_due = now_ms >= x->written_ms + x->heartbeat_ms;
    const double next_ms = (is_due ? now_ms : x->written_ms) + x->heartbeat_ms;
    x->loop->next_deadline_ms = fmin(x->loop->next_deadline_ms, next_ms);
    return is_due;
}

bool http_needs_heartbeat(struct http_exchange *x, double interval_ms) {
    x->heartbeat_ms = interval_ms;
    return is_silent(x, clock_ms());
}

void exchange_check_silence(struct http_exchange *x, double now_ms) {
    if (x->heartbeat_ms > 0 && is_silent(x, now_ms)) http_wake(x);
}

/* ---- A task's life, from its end back to its start ---- */

void http_wake(struct http_exchange *x) { queue_push(x->loop->loop_jobs, &x->wake); }

static void send_errand(struct http_exchange *x, struct queue *to, void (*run)(void *)) {
    x->errand.run = run;
    queue_push(to, &x->errand);
}

/* A late wake may still be in the queue, so it is the wake that frees the exchange. */
static void after_destroy(void *exchange) {
    struct http_exchange *x = exchange;
    x->phase = TASK_DESTROYED;
    http_wake(x);
}

static void run_destroy(void *exchange) {
    struct http_exchange *x = exchange;
    x->task->destroy(x->user);
    send_errand(x, x->loop->loop_jobs, after_destroy);
}

static void on_wake(void *exchange) {
    struct http_exchange *x = exchange;
    if (x->phase == TASK_DESTROYED) {
        x->loop->n_tasks--;
        x->loop->n_abandoned -= atomic_load(&x->is_abandoned);
        exchange_free(x);
    } else if (x->phase == TASK_ON_LOOP) {
        struct connection *c = x->connection;
        const bool is_over = x->task->step(x->user);
        assert(!is_over || !x->connection);
        if (c) connection_advance(c);
        if (!is_over) return;
        x->phase = TASK_ON_WORKER;
        send_errand(x, x->loop->worker_jobs, run_destroy);
    }
}

static void after_work(void *exchange) {
    struct http_exchange *x = exchange;
    x->phase = TASK_ON_LOOP;
    on_wake(x);
}

static void run_work(void *exchange) {
    struct http_exchange *x = exchange;
    if (!atomic_load(&x->is_abandoned)) x->task->work(x->user);
    buf_free(&x->request.body);
    send_errand(x, x->loop->loop_jobs, after_work);
}

bool http_defer(struct http_exchange *x, const struct http_task *task, void *user,
                struct pawl_error *err) {
    if (x->loop->n_abandoned > x->loop->limits.max_connections)
        return error_set(
            err, PAWL_BUSY,
            "the server is behind with requests whose clients have gone; try again soon");
    x->task = task;
    x->user = user;
    x->phase = TASK_ON_WORKER;
    x->errand.argument = x;
    x->wake = (struct queue_job){.run = on_wake, .argument = x};
    x->loop->n_tasks++;
    const bool is_large = x->request.body.n_bytes > x->loop->limits.large_body_bytes;
    send_errand(x, is_large ? x->loop->large_jobs : x->loop->worker_jobs, run_work);
    return true;
}

void exchange_abandon(struct http_exchange *x) {
    detach(x);
    atomic_store(&x->is_abandoned, true);
    x->loop->n_abandoned++;
    http_wake(x);
}

bool exchange_start(struct connection *c, int status, const char *problem) {
    struct pawl_error err;
    struct http_exchange *x = mem_zalloc(sizeof *x, &err);
    if (!x) return false;
    x->loop = c->loop;
    x->connection = c;
    x->written_ms = clock_ms();
    c->exchange = x;
    x->request = c->parser.request;
    c->parser.request = (struct http_request){0};
    x->shares[HTTP_FOR_REQUEST] = c->body_share;
    c->body_share = 0;

    const struct http_handler *handler = &c->loop->handler;
    if (problem)
        handler->refuse(handler->user, x, status, problem);
    else
        handler->request(handler->user, x);
    assert(x->task || !x->connection);
    if (!x->task) exchange_free(x);
    return true;
}
