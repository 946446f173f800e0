#include "server/http/server.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "server/http/internal.h"
#include "server/http/listener.h"

#include <errno.h>
#include <math.h>
#include <semaphore.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    EVENTS_PER_TURN = 256,
    JOBS_PER_TURN = 256,
    MAX_SURPLUS = 64,     /* connections being refused at once; more wait in the kernel's backlog */
    ACCEPT_PAUSE_MS = 50, /* after finding no room for a connection */
    MIN_IDLE_MS = 1000,   /* a connection that is idle for less is likely about to be used */
    WARNING_GAP_MS = 60000,
    QUIET_MS = 1000, /* without a task, after which freed memory goes back to the system */
};

const struct http_limits http_default_limits = {
    .max_head_bytes = 64 << 10,
    .max_body_bytes = 32 << 20,
    .max_held_bytes = 1 << 30,
    .max_unsent_bytes = 64 << 10,
    .max_connections = 1024,
    .n_workers = 4,
    .large_body_bytes = 1 << 20,
    .n_large_workers = 2,
    .idle_timeout_ms = 120e3, /* longer than clients' pools keep one, so that they close first */
    .request_timeout_ms = 30e3,
    .stall_timeout_ms = 60e3,
};

struct http_server {
    struct http_loop loop;
    struct listener listener;
    double accept_again_ms; /* INFINITY while we are accepting */
    double warn_again_ms;
    double trim_at_ms; /* INFINITY if no task has run since the last trim */
    struct queue_job drain, stop;
    sem_t drained;
    bool is_drained, is_stopping;

    pthread_t *workers, loop_thread;
    int n_workers;
    bool has_loop_thread;
};

/* ---- Accepting ---- */

/* An epoll event carries its connection, or the listener, or NULL for the loop's queue. */
static bool watch_listener(struct http_server *s, int operation, uint32_t events) {
    struct epoll_event event = {.events = events, .data.ptr = &s->listener};
    for (int i = 0; i < s->listener.n_fds; i++)
        if (epoll_ctl(s->loop.epoll_fd, operation, s->listener.fds[i], &event)) return false;
    return true;
}

static void pause_accepting(struct http_server *s, const char *reason) {
    const double now_ms = clock_ms();
    watch_listener(s, EPOLL_CTL_MOD, 0);
    s->accept_again_ms = now_ms + ACCEPT_PAUSE_MS;
    if (now_ms < s->warn_again_ms) return;
    s->warn_again_ms = now_ms + WARNING_GAP_MS;
    log_warning("new clients must wait, with %d connected: %s", s->loop.n_connections, reason);
}

static bool close_longest_idle(struct http_loop *loop) {
    struct connection *found = NULL;
    double earliest_ms = clock_ms() - MIN_IDLE_MS + loop->limits.idle_timeout_ms;
    for (struct connection *c = loop->connections; c; c = c->next) {
        if (c->state != CONNECTION_IDLE || c->deadline_ms > earliest_ms) continue;
        earliest_ms = c->deadline_ms;
        found = c;
    }
    if (!found) return false;
    connection_close(found);
    return true;
}

static void accept_one(struct http_server *s, int listener_fd) {
    struct http_loop *loop = &s->loop;
    if (loop->n_surplus >= MAX_SURPLUS) {
        pause_accepting(s, "too many connections");
        return;
    }
    const int fd = accept4(listener_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    const int fault = errno;
    if (fd >= 0) {
        if (loop->n_connections - loop->n_surplus >= loop->limits.max_connections)
            close_longest_idle(loop);
        connection_open(loop, fd);
    } else if (fault == EMFILE || fault == ENFILE || fault == ENOBUFS || fault == ENOMEM) {
        /* The client stays in the backlog, so the listener would wake us without end. */
        if (!close_longest_idle(loop)) pause_accepting(s, strerror(fault));
    }
}

/* ---- The loop ---- */

static void check_deadlines(struct http_server *s) {
    struct http_loop *loop = &s->loop;
    const double now_ms = clock_ms();
    if (now_ms >= s->accept_again_ms) {
        watch_listener(s, EPOLL_CTL_MOD, EPOLLIN);
        s->accept_again_ms = INFINITY;
    }
    if (now_ms < loop->next_deadline_ms) return;

    loop->next_deadline_ms = INFINITY;
    for (struct connection *c = loop->connections, *next; c; c = next) {
        next = c->next;
        if (c->exchange) exchange_check_silence(c->exchange, now_ms);
        if (now_ms >= c->deadline_ms)
            connection_on_deadline(c);
        else
            loop->next_deadline_ms = fmin(loop->next_deadline_ms, c->deadline_ms);
    }
}

static void check_drained(struct http_server *s) {
    if (!s->loop.is_draining || s->is_drained || s->loop.n_tasks) return;
    for (const struct connection *c = s->loop.connections; c; c = c->next)
        if (c->is_screened || c->state == CONNECTION_ANSWERING) return;
    s->is_drained = true;
    sem_post(&s->drained);
}

/* The heap would otherwise stay as large as the largest crowd or request has made it. */
static void trim_when_quiet(struct http_server *s) {
    const double now_ms = clock_ms();
    if (s->loop.n_tasks) s->trim_at_ms = now_ms + QUIET_MS;
    if (now_ms < s->trim_at_ms) return;
    mem_trim();
    s->trim_at_ms = INFINITY;
}

static int wait_timeout_ms(const struct http_server *s) {
    const double own_ms = fmin(s->accept_again_ms, s->trim_at_ms);
    const double left_ms = fmin(s->loop.next_deadline_ms, own_ms) - clock_ms();
    return isinf(left_ms) ? -1 : (int)ceil(fmax(left_ms, 0));
}

static void run_turn(struct http_server *s) {
    struct epoll_event events[EVENTS_PER_TURN];
    const int n_events = epoll_wait(s->loop.epoll_fd, events, EVENTS_PER_TURN, wait_timeout_ms(s));

    /* Connections go first: the later steps may free one that `events` points to. */
    bool has_client = false, has_jobs = false;
    for (int i = 0; i < n_events; i++) {
        if (!events[i].data.ptr)
            has_jobs = true;
        else if (events[i].data.ptr == &s->listener)
            has_client = true;
        else
            connection_on_events(events[i].data.ptr, events[i].events);
    }
    for (int i = 0; has_jobs && i < JOBS_PER_TURN; i++) has_jobs = queue_run_one(s->loop.loop_jobs);
    for (int i = 0; has_client && i < s->listener.n_fds; i++) accept_one(s, s->listener.fds[i]);
    check_deadlines(s);
    check_drained(s);
    trim_when_quiet(s);
}

static void drain(void *server) { ((struct http_server *)server)->loop.is_draining = true; }

static void stop(void *server) {
    struct http_server *s = server;
    s->is_stopping = true;
    listener_close(&s->listener);
    while (s->loop.connections) connection_close(s->loop.connections);
}

static void *run_loop(void *server) {
    struct http_server *s = server;
    while (!s->is_stopping || s->loop.n_tasks) run_turn(s);
    return NULL;
}

static void *run_worker(void *jobs) {
    queue_serve(jobs);
    return NULL;
}

/* ---- Starting and stopping ---- */

static bool create_epoll(struct http_server *s, struct pawl_error *err) {
    struct http_loop *loop = &s->loop;
    struct epoll_event jobs = {.events = EPOLLIN};
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (loop->epoll_fd < 0 ||
        epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, loop->loop_jobs->fd, &jobs) ||
        !watch_listener(s, EPOLL_CTL_ADD, EPOLLIN))
        return error_set(err, PAWL_IO, "cannot set up epoll: %s", strerror(errno));
    return true;
}

static bool start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                         struct pawl_error *err) {
    const int fault = pthread_create(thread, NULL, run, argument);
    if (fault) return error_set(err, PAWL_FAILED, "cannot start a thread: %s", strerror(fault));
    pthread_setname_np(*thread, name);
    return true;
}

static bool start_threads(struct http_server *s, struct pawl_error *err) {
    const int n_usual = s->loop.limits.n_workers, n_all = n_usual + s->loop.limits.n_large_workers;
    s->workers = mem_array((size_t)n_all, sizeof *s->workers, err);
    if (!s->workers) return false;
    for (; s->n_workers < n_all; s->n_workers++) {
        struct queue *jobs = s->n_workers < n_usual ? s->loop.worker_jobs : s->loop.large_jobs;
        if (!start_thread(&s->workers[s->n_workers], "http-worker", run_worker, jobs, err))
            return false;
    }
    s->has_loop_thread = start_thread(&s->loop_thread, "http-loop", run_loop, s, err);
    return s->has_loop_thread;
}

void http_server_destroy(struct http_server *s) {
    if (!s) return;
    if (s->has_loop_thread) {
        queue_push(s->loop.loop_jobs, &s->stop);
        pthread_join(s->loop_thread, NULL);
    }
    if (s->loop.worker_jobs) queue_close(s->loop.worker_jobs);
    if (s->loop.large_jobs) queue_close(s->loop.large_jobs);
    for (int i = 0; i < s->n_workers; i++) pthread_join(s->workers[i], NULL);
    mem_free(s->workers);
    queue_destroy(s->loop.large_jobs);
    queue_destroy(s->loop.worker_jobs);
    queue_destroy(s->loop.loop_jobs);
    if (s->loop.epoll_fd >= 0) close(s->loop.epoll_fd);
    listener_close(&s->listener);
    sem_destroy(&s->drained);
    mem_free(s);
}

struct http_server *http_server_create(const char *host, int port, const struct http_limits *limits,
                                       const struct http_handler *handler, struct pawl_error *err) {
    struct http_server *s = mem_alloc(sizeof *s, err);
    if (!s) return NULL;
    *s = (struct http_server){
        .loop = {.limits = *limits,
                 .handler = *handler,
                 .epoll_fd = -1,
                 .quota.max_bytes = limits->max_held_bytes},
        .accept_again_ms = INFINITY,
        .trim_at_ms = INFINITY,
        .drain = {.run = drain, .argument = s},
        .stop = {.run = stop, .argument = s},
    };
    sem_init(&s->drained, 0, 0);
    if (!listener_open(&s->listener, host, port, err)) goto fail;
    s->loop.loop_jobs = queue_create(err);
    if (!s->loop.loop_jobs) goto fail;
    s->loop.worker_jobs = queue_create(err);
    if (!s->loop.worker_jobs) goto fail;
    s->loop.large_jobs = queue_create(err);
    if (!s->loop.large_jobs || !create_epoll(s, err) || !start_threads(s, err)) goto fail;
    return s;
fail:
    http_server_destroy(s);
    return NULL;
}

int http_server_port(const struct http_server *s) { return s->listener.port; }

bool http_server_is_local(const struct http_server *s) { return !s->listener.is_exposed; }

void http_server_drain(struct http_server *s) {
    queue_push(s->loop.loop_jobs, &s->drain);
    while (sem_wait(&s->drained) != 0) continue;
}
