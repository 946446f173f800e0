#include "server/api/call.h"

#include "base/clock.h"
#include "base/json_tally.h"
#include "base/log.h"
#include "base/mem.h"
#include "server/api/errors.h"
#include "server/api/relay.h"
#include "server/api/reply.h"
#include "server/api/trace.h"

#include <math.h>
#include <stdio.h>

struct call {
    struct http_exchange *exchange;
    const struct api *api;
    const struct api_route *route;
    struct buf out; /* written, and not yet handed to the exchange */
    bool has_failed;
    struct pawl_error error;

    /* For a route that generates. */
    struct api_request request;
    size_t key_number;
    struct reply *reply;
    struct relay *relay;
    bool is_streaming; /* the status line has gone out */

    /* When it arrived, reached a worker, had been read, and began to be answered; or 0. */
    double arrived_ms, taken_ms, read_ms, answered_ms;
    bool is_finished; /* the whole of an answer has been written */
};

/* ---- On a worker ---- */

/* Among several keys a client is its key alone, so that it gains nothing by inventing users. The
 * engine is told the key's number, which gives nothing of it away. */
static void name_client_by_key(struct call *c) {
    if (!c->api->auth.has_several) return;
    c->key_number = auth_key_number(&c->api->auth, http_exchange_request(c->exchange));
    c->request.options.client =
        (struct pawl_text){(const char *)&c->key_number, sizeof c->key_number};
}

static bool start_generating(struct call *c, struct pawl_error *err) {
    name_client_by_key(c);
    if (!api_request_check(&c->request, err) ||
        !http_hold(c->exchange, HTTP_FOR_REQUEST, api_request_bytes(&c->request), err))
        return false;
    c->reply = reply_create(&c->request, err);
    c->relay = c->reply ? relay_create(&c->request, c->exchange, err) : NULL;
    c->read_ms = clock_ms();
    return c->relay && relay_submit(c->relay, c->arrived_ms, err);
}

static bool run_route(struct call *c, const json_t *body, struct pawl_error *err) {
    if (!body) return error_context(err, "the request's body");
    if (!json_is_object(body))
        return error_set(err, PAWL_BAD_INPUT, "the request's body must be a JSON object");
    if (c->route->post)
        return c->route->post(&c->out, c->request.model, body, err) && buf_check(&c->out, err) &&
               http_hold(c->exchange, HTTP_FOR_REPLY, c->out.n_bytes, err);
    return c->route->read(&c->request, body, err) && start_generating(c, err);
}

static void work(void *call) {
    struct call *c = call;
    c->taken_ms = clock_ms();
    const struct buf *text = &http_exchange_request(c->exchange)->body;
    struct json_tally tally = {0};
    json_tally_add(&tally, text->data, text->n_bytes);
    json_t *body = json_tally_check(&tally, &c->error)
                       ? json_parse(buf_text(text), text->n_bytes, &c->error)
                       : NULL;
    c->has_failed = !run_route(c, body, &c->error);
    json_decref(body);
    if (!c->read_ms) c->read_ms = clock_ms();
}

static const char *name_end(const struct call *c, enum pawl_stop stop) {
    if (!c->is_finished) return pawl_stop_name(PAWL_STOP_CANCELLED);
    if (!c->has_failed) return pawl_stop_name(stop);
    if (c->error.status == PAWL_BUSY) return "busy";
    return c->relay ? pawl_stop_name(PAWL_STOP_ERROR) : "refused";
}

static void log_trace(const struct call *c) {
    const struct relay_outcome outcome =
        c->relay ? relay_outcome(c->relay) : (struct relay_outcome){0};
    const double now_ms = clock_ms();
    struct trace t = {.exchange = c->exchange,
                      .id = c->reply ? reply_id(c->reply) : NULL,
                      .end = c->route->read ? name_end(c, outcome.stop) : NULL,
                      .is_detailed = c->api->trace,
                      .wait_ms = (c->taken_ms ? c->taken_ms : now_ms) - c->arrived_ms,
                      .total_ms = now_ms - c->arrived_ms};
    for (int i = 0; i < c->request.n_prompts; i++)
        t.tokenize_ms += c->request.prompts[i].tokens.tokenize_ms;
    t.parse_ms = c->read_ms - c->taken_ms - t.tokenize_ms;
    if (c->relay) t.usage = relay_usage(c->relay);
    if (c->answered_ms) {
        t.first_byte_ms = c->answered_ms - c->arrived_ms;
        t.first_write_ms = fmax(c->answered_ms - fmax(outcome.sendable_ms, c->read_ms), 0);
    }
    trace_log(&t);
}

static void destroy(void *call) {
    struct call *c = call;
    log_trace(c);
    relay_destroy(c->relay);
    reply_destroy(c->reply);
    api_request_free(&c->request);
    buf_free(&c->out);
    mem_free(c);
}

/* ---- On the loop ---- */

/* Clients send a request again after a 5xx, so that is kept for faults that the request did not
 * cause. A chat with a model that has no template, say, is a 400. */
static int failure_status(const struct call *c) {
    if (c->error.status == PAWL_NO_MEMORY) return 503;
    if (c->error.status == PAWL_BUSY) return 429;
    return c->relay && c->error.status != PAWL_BAD_INPUT ? 500 : 400;
}

static void note_answer(struct call *c) {
    if (!c->answered_ms) c->answered_ms = clock_ms();
}

static void add_retry_after(struct call *c) {
    char seconds[32];
    const double wait_s = ceil(relay_outcome(c->relay).retry_after_ms / 1000);
    snprintf(seconds, sizeof seconds, "%.0f", fmax(wait_s, 1));
    http_add_header(c->exchange, "Retry-After", seconds);
}

static void send_failure(struct call *c) {
    const int status = failure_status(c);
    if (status >= 500) log_warning("a request failed: %s", c->error.message);
    if (!c->is_streaming) {
        if (status == 429) add_retry_after(c);
        api_reply_error(c->exchange, status, &c->error);
        note_answer(c);
        return;
    }
    if (c->out.failed) buf_free(&c->out); /* it may end within an event */
    reply_write_failure(c->reply, &c->out, status, &c->error);
    http_stream_write(c->exchange, &c->out);
    http_stream_end(c->exchange);
}

/* The head waits for the first chunk or heartbeat, so that an early failure can still have its own
 * status. */
static void send_chunks(struct call *c) {
    const double heartbeat_ms = c->api->heartbeat_ms;
    const bool is_silent = heartbeat_ms > 0 && http_needs_heartbeat(c->exchange, heartbeat_ms);
    if (c->out.n_bytes)
        note_answer(c);
    else if (is_silent)
        reply_write_heartbeat(c->reply, &c->out);
    if (c->out.n_bytes) {
        if (!c->is_streaming) http_stream_begin(c->exchange, "text/event-stream");
        c->is_streaming = true;
        http_stream_write(c->exchange, &c->out);
        buf_truncate(&c->out, 0);
    }
    if (reply_is_complete(c->reply)) http_stream_end(c->exchange);
    relay_pause(c->relay, http_is_congested(c->exchange));
}

static bool take_events(struct call *c, struct pawl_error *err) {
    if (!relay_fetch(c->relay, err)) return false;
    int choice;
    for (const struct pawl_event *event; (event = relay_next(c->relay, &choice));)
        if (!reply_add(c->reply, &c->out, choice, event, err)) return false;

    /* A reply that is done is not given up. */
    return reply_is_complete(c->reply) ||
           http_hold(c->exchange, HTTP_FOR_REPLY, reply_bytes(c->reply), err);
}

static void send_more(struct call *c) {
    if (!c->has_failed && c->relay) c->has_failed = !take_events(c, &c->error);
    if (c->has_failed) {
        send_failure(c);
    } else if (c->request.stream) {
        send_chunks(c);
    } else if (!c->reply || reply_is_complete(c->reply)) {
        http_reply(c->exchange, 200, API_JSON, &c->out);
        note_answer(c);
    }
    c->is_finished = !http_is_open(c->exchange);
}

static bool step(void *call) {
    struct call *c = call;
    if (http_is_open(c->exchange)) send_more(c);
    if (http_is_open(c->exchange)) return false;
    if (!c->relay || relay_is_over(c->relay)) return true;
    relay_cancel(c->relay); /* each choice's end will bring us back here */
    return false;
}

void api_call_start(struct http_exchange *x, const struct api_route *route, const struct api *api) {
    static const struct http_task task = {.work = work, .step = step, .destroy = destroy};
    struct pawl_error err;
    struct call *c = mem_zalloc(sizeof *c, &err);
    if (!c) {
        api_reply_error(x, 503, &err);
        return;
    }
    c->exchange = x;
    c->route = route;
    c->arrived_ms = clock_ms();
    c->api = api;
    api_request_init(&c->request, atomic_load(&api->model));
    if (http_defer(x, &task, c, &err)) return;
    api_reply_error(x, 503, &err);
    api_request_free(&c->request);
    mem_free(c);
}
