/* The loop, over real sockets on loopback, with a toy handler. */
#include "server/http/server.h"

#include "base/mem.h"
#include "base/util.h"
#include "server/http/quota.h"

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define GET(path) "GET " path " HTTP/1.1\r\n\r\n"
#define WAIT_UNTIL(condition)                                                                      \
    for (int n_tries = 0; !(condition); usleep(1000))                                              \
        if (++n_tries == 10000) cr_assert_fail("never happened: %s", #condition)

/* ---- The toy handler ----
 * /now      replies on the loop
 * /echo     replies with the body, through a worker
 * /hold     the same, but the worker first waits for `gate`
 * /keep/N   as /echo, but its task asks to hold N bytes, and answers 400 or 503 if it may not
 * /two      streams two pieces
 * /silent   never replies
 * /endless  streams for as long as the client keeps up */

static sem_t gate;
static atomic_int n_started, n_worked, n_destroyed, n_pauses;

struct toy {
    struct http_exchange *x;
    struct buf body;
    bool has_begun;
    int status;
};

static bool is_path(const struct http_exchange *x, const char *path) {
    return strcmp(http_exchange_request(x)->path, path) == 0;
}

static struct buf text_of(const char *text) {
    return (struct buf){.data = (char *)text, .n_bytes = strlen(text)};
}

static void toy_work(void *user) {
    struct toy *t = user;
    const struct buf *body = &http_exchange_request(t->x)->body;
    const char *path = http_exchange_request(t->x)->path;
    struct pawl_error err;
    t->status = 200;
    if (strncmp(path, "/keep/", 6) == 0) { /* bytes for the request, then perhaps for the reply */
        char *rest;
        const size_t n_request_bytes = strtoul(path + 6, &rest, 10);
        if (!http_hold(t->x, HTTP_FOR_REQUEST, n_request_bytes, &err) ||
            !http_hold(t->x, HTTP_FOR_REPLY, strtoul(rest, NULL, 10), &err))
            t->status = err.status == PAWL_NO_MEMORY ? 503 : 400;
    }
    n_worked++;
    if (is_path(t->x, "/hold")) sem_wait(&gate);
    buf_add(&t->body, body->data, body->n_bytes);
    if (is_path(t->x, "/endless")) buf_printf(&t->body, "%4096s", "");
}

static bool toy_step(void *user) {
    struct toy *t = user;
    if (!http_is_open(t->x)) return true;
    if (is_path(t->x, "/endless")) {
        if (!t->has_begun) http_stream_begin(t->x, "text/plain");
        t->has_begun = true;
        http_stream_write(t->x, &t->body);
        if (http_is_congested(t->x))
            n_pauses++;
        else
            http_wake(t->x);
    } else if (is_path(t->x, "/two")) {
        const struct buf pieces[] = {text_of("one"), text_of(""), text_of("0123456789")};
        http_stream_begin(t->x, "text/plain");
        for (size_t i = 0; i < COUNT_OF(pieces); i++) http_stream_write(t->x, &pieces[i]);
        http_stream_end(t->x);
    } else if (!is_path(t->x, "/silent")) {
        http_reply(t->x, t->status, "text/plain", &t->body);
    }
    return !http_is_open(t->x);
}

static void toy_destroy(void *user) {
    struct toy *t = user;
    http_wake(t->x); /* the latest moment at which one is allowed */
    buf_free(&t->body);
    mem_free(t);
    n_destroyed++;
}

static void toy_refuse(void *user, struct http_exchange *x, int status, const char *problem) {
    (void)user;
    const struct buf body = text_of(problem);
    http_reply(x, status, "text/plain", &body);
}

static void toy_request(void *user, struct http_exchange *x) {
    static const struct http_task task = {toy_work, toy_step, toy_destroy};
    if (is_path(x, "/now")) {
        toy_refuse(user, x, 200, "now");
        return;
    }
    struct pawl_error err;
    struct toy *t = mem_zalloc(sizeof *t, &err);
    t->x = x;
    if (http_defer(x, &task, t, &err)) {
        n_started++;
        return;
    }
    mem_free(t);
    toy_refuse(user, x, 503, err.message);
}

static const struct http_handler toy_handler = {.request = toy_request, .refuse = toy_refuse};

/* ---- The server and its clients ---- */

static struct http_limits limits;
static struct http_server *server;

static void set_up(void) {
    sem_init(&gate, 0, 0);
    limits = http_default_limits;
    limits.n_workers = 2;
}

static void tear_down(void) { http_server_destroy(server); }

TestSuite(http_server, .init = set_up, .fini = tear_down);

static void start(void) {
    struct pawl_error err;
    server = http_server_create("127.0.0.1", 0, &limits, &toy_handler, &err);
    cr_assert_not_null(server, "%s", err.message);
}

static int new_socket(int family) {
    const int fd = socket(family, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 10},
               sizeof(struct timeval));
    return fd;
}

static void say(int fd, const char *text) {
    cr_assert_eq(send(fd, text, strlen(text), MSG_NOSIGNAL), (ssize_t)strlen(text));
}

static int connect_and_say(int fd, const char *text) {
    const struct sockaddr_in to = {.sin_family = AF_INET,
                                   .sin_port = htons((in_port_t)http_server_port(server)),
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    cr_assert_eq(connect(fd, (const struct sockaddr *)&to, sizeof to), 0);
    say(fd, text);
    return fd;
}

static int ask(const char *text) { return connect_and_say(new_socket(AF_INET), text); }

/* Reads up to and including `end`. The result lasts until the next call. */
static const char *read_through(int fd, const char *end) {
    static char text[1000];
    size_t n = 0;
    do {
        if (recv(fd, text + n, 1, 0) != 1) cr_assert_fail("no '%s' in '%.*s'", end, (int)n, text);
        text[++n] = '\0';
    } while (!strstr(text, end) && n < sizeof text - 1);
    return text;
}

/* Returns the length of the body, or -1 if the head gives none. */
static long expect_head(int fd, int status, const char *header) {
    const char *head = read_through(fd, "\r\n\r\n"), *length = strstr(head, "Content-Length: ");
    cr_assert(strncmp(head, "HTTP/1.1 ", 9) == 0 && strtol(head + 9, NULL, 10) == status, "%s",
              head);
    cr_assert_not_null(strstr(head, header), "no %s in %s", header, head);
    return length ? strtol(strchr(length, ' '), NULL, 10) : -1;
}

/* Closes the connection. */
static long status_of(int fd) {
    const long status = strtol(read_through(fd, "\r\n") + strlen("HTTP/1.1 "), NULL, 10);
    close(fd);
    return status;
}

static void expect_reply(int fd, const char *body) {
    cr_assert_eq(expect_head(fd, 200, "Date: "), (long)strlen(body));
    cr_assert_str_eq(read_through(fd, body), body);
}

static void expect_end(int fd) { cr_assert_eq(recv(fd, &(char){0}, 1, 0), 0); }

static void expect_refusal(int fd, int status) {
    char problem[200];
    const long n_bytes = expect_head(fd, status, "Connection: close");
    cr_assert_eq(recv(fd, problem, sizeof problem, MSG_WAITALL), n_bytes);
    expect_end(fd);
}

static int post(const char *path, size_t n_bytes) {
    struct buf text = {0};
    buf_printf(&text, "POST %s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%*s", path, n_bytes,
               (int)n_bytes, "");
    const int fd = ask(buf_text(&text));
    buf_free(&text);
    return fd;
}

/* ---- The protocol ---- */

Test(http_server, pipelined_requests_are_answered_in_order_on_one_connection) {
    start();
    const int fd = ask("POST /hold HTTP/1.1\r\nContent-Length: 4\r\n\r\nslow" GET("/now") "GET /n");
    WAIT_UNTIL(n_worked == 1);
    sem_post(&gate);

    expect_reply(fd, "slow");
    expect_reply(fd, "now");
    say(fd, "ow HTTP/1.1\r\nConnection: close\r\n\r\n" GET("/now"));
    expect_reply(fd, "now");
    expect_end(fd);
}

Test(http_server, a_body_larger_than_any_buffer_comes_back_whole) {
    enum { N_BYTES = 8 << 20 };
    static char sent[N_BYTES + 1], received[N_BYTES];
    for (size_t i = 0; i < N_BYTES; i++) sent[i] = (char)('a' + mix64(i) % 26);
    start();

    const int fd = ask("POST /echo HTTP/1.1\r\nContent-Length: 8388608\r\n\r\n");
    say(fd, sent);

    cr_assert_eq(expect_head(fd, 200, ""), N_BYTES);
    cr_assert_eq(recv(fd, received, N_BYTES, MSG_WAITALL), N_BYTES);
    cr_expect_eq(memcmp(sent, received, N_BYTES), 0);
}

Test(http_server, expect_is_answered_once_before_the_body_or_refused) {
    start();
    const int fd = ask("POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    expect_head(fd, 100, "");
    say(fd, "a");
    expect_reply(ask(GET("/now")), "now"); /* so that the two bytes are read apart */
    say(fd, "b");
    expect_reply(fd, "ab");

    say(fd, "POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 999999999\r\n\r\n");
    expect_refusal(fd, 413);
}

Test(http_server, head_gets_the_headers_alone) {
    start();
    const int fd = ask("HEAD /now HTTP/1.1\r\n\r\nHEAD /two HTTP/1.1\r\n\r\n" GET("/now"));

    cr_expect_eq(expect_head(fd, 200, ""), 3);
    expect_head(fd, 200, "Transfer-Encoding: chunked");
    expect_reply(fd, "now");
}

Test(http_server, a_stream_is_chunked_and_keeps_the_connection) {
    start();
    const int fd = ask(GET("/two") GET("/now"));

    cr_expect_eq(expect_head(fd, 200, "Transfer-Encoding: chunked"), -1);
    cr_expect_str_eq(read_through(fd, "\r\n\r\n"), "3\r\none\r\na\r\n0123456789\r\n0\r\n\r\n");
    expect_reply(fd, "now");
}

Test(http_server, http_1_0_keeps_alive_if_asked_and_ends_a_stream_by_closing) {
    start();
    const int fd = ask("HEAD /now HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    expect_head(fd, 200, "Connection: keep-alive");

    say(fd, "GET /two HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    expect_head(fd, 200, "Connection: close");
    cr_expect_str_eq(read_through(fd, "9"), "one0123456789");
    expect_end(fd);
}

Test(http_server, a_client_that_is_still_sending_gets_its_refusal) {
    static char body[8 << 20];
    memset(body, 'x', sizeof body - 1);
    limits.max_body_bytes = 100;
    start();

    const int fd = ask("POST /echo HTTP/1.1\r\nContent-Length: 8388607\r\n\r\n");
    say(fd, body);

    expect_refusal(fd, 413);
}

/* ---- Slow work and slow clients ---- */

Test(http_server, the_loop_answers_while_every_worker_is_busy) {
    start();
    for (int i = 0; i < limits.n_workers; i++) ask(GET("/hold"));
    WAIT_UNTIL(n_worked == limits.n_workers);

    expect_reply(ask(GET("/now")), "now");

    for (int i = 0; i < limits.n_workers; i++) sem_post(&gate);
}

Test(http_server, large_bodies_do_not_delay_a_small_one) {
    limits.large_body_bytes = 100;
    start();
    const int n_large = limits.n_workers + limits.n_large_workers;
    for (int i = 0; i < n_large; i++) post("/hold", 101);
    WAIT_UNTIL(n_started == n_large && n_worked >= limits.n_large_workers);

    cr_expect_eq(expect_head(post("/echo", 100), 200, ""), 100);

    cr_expect_eq(n_worked, limits.n_large_workers + 1);
    for (int i = 0; i < n_large; i++) sem_post(&gate);
}

Test(http_server, a_disconnect_ends_a_task_that_is_writing_nothing) {
    start();
    const int fd = ask(GET("/silent"));
    WAIT_UNTIL(n_worked == 1);

    close(fd);

    WAIT_UNTIL(n_destroyed == 1);
}

Test(http_server, work_is_skipped_for_a_client_that_went_while_it_waited) {
    limits.n_workers = 1;
    start();
    const int working = ask(GET("/hold"));
    WAIT_UNTIL(n_worked == 1);
    const int waiting = ask(GET("/echo"));
    WAIT_UNTIL(n_started == 2);

    close(working);
    shutdown(waiting, SHUT_WR);
    expect_end(waiting);
    sem_post(&gate);

    WAIT_UNTIL(n_destroyed == 2);
    cr_expect_eq(n_worked, 1);
}

Test(http_server, a_stream_pauses_for_a_slow_reader_and_resumes) {
    static char text[16 << 20]; /* more than the kernel's buffers hold */
    start();
    const int fd = ask(GET("/endless"));

    WAIT_UNTIL(n_pauses > 0);

    cr_expect_eq(recv(fd, text, sizeof text, MSG_WAITALL), (ssize_t)sizeof text);
    cr_expect_eq(n_destroyed, 0);
}

Test(http_server, a_stalled_reader_is_dropped) {
    limits.stall_timeout_ms = 50;
    start();
    const int fd = ask(GET("/endless"));

    WAIT_UNTIL(n_destroyed == 1);

    char text[4096];
    ssize_t n;
    while ((n = recv(fd, text, sizeof text, 0)) > 0) continue;
    cr_expect(n < 0 && errno == ECONNRESET, "a cut stream must not look complete");
}

Test(http_server, idle_and_unfinished_requests_time_out_but_a_slow_reply_does_not) {
    /* Each client must connect and speak within this time, on a busy machine too. */
    limits.idle_timeout_ms = limits.request_timeout_ms = limits.stall_timeout_ms = 1000;
    start();
    const int slow = ask("POST /hold HTTP/1.1\r\nContent-Length: 4\r\n\r\nlate");
    WAIT_UNTIL(n_worked == 1);
    const int mute = ask(""), in_head = ask("GET /now HT"), rested = ask(GET("/now"));
    const int in_body = ask("POST /echo HTTP/1.1\r\nContent-Length: 4\r\n\r\nab");

    expect_end(mute);
    expect_refusal(in_head, 408);
    expect_refusal(in_body, 408);
    expect_reply(rested, "now");
    expect_end(rested);
    sem_post(&gate);
    expect_reply(slow, "late");
}

Test(http_server, the_framing_of_chunks_earns_no_time) {
    limits.request_timeout_ms = 200;
    start();
    const int fd = ask("POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
    struct buf chunk = {0};
    buf_printf(&chunk, "1;%60000s\r\na\r\n", "");

    for (int i = 0; i < 8; i++) say(fd, buf_text(&chunk));

    expect_refusal(fd, 408);
    buf_free(&chunk);
}

Test(http_server, a_fast_start_does_not_pay_for_a_long_silence) {
    static char part[900000]; /* which earns 55 s, longer than the client waits */
    memset(part, 'x', sizeof part - 1);
    limits.request_timeout_ms = limits.stall_timeout_ms = 300;
    start();
    const int fd = ask("POST /echo HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n");

    say(fd, part);

    expect_refusal(fd, 408);
}

/* ---- Room ---- */

Test(http_server, requests_whose_clients_have_gone_do_not_pile_up) {
    limits.max_connections = 4;
    limits.n_workers = 1;
    start();
    for (int i = 1; i <= limits.max_connections + 1; i++) {
        const int fd = post("/hold", 1);
        WAIT_UNTIL(n_started == i && n_worked == 1);
        shutdown(fd, SHUT_WR);
        expect_end(fd);
    }

    cr_expect_eq(status_of(post("/echo", 1)), 503);
    cr_expect_eq(status_of(ask(GET("/now"))), 200, "what needs no worker is still answered");

    sem_post(&gate);
    WAIT_UNTIL(status_of(post("/echo", 1)) == 200);
}

Test(http_server, bodies_together_may_fill_the_quota_and_then_only_small_ones_pass) {
    limits.max_held_bytes = 1000000;
    start();
    const int first = post("/silent", 600000);
    WAIT_UNTIL(n_started == 1);

    expect_refusal(post("/silent", 400001), 503);
    post("/silent", 400000);
    WAIT_UNTIL(n_started == 2);
    expect_refusal(post("/now", QUOTA_SMALL_BYTES + 1), 503);
    expect_reply(post("/now", QUOTA_SMALL_BYTES), "now");

    close(first);
    WAIT_UNTIL(status_of(post("/now", 600000)) == 200);
}

Test(http_server, a_body_that_is_given_up_returns_its_share) {
    static char part[900000];
    memset(part, 'x', sizeof part - 1);
    limits.max_held_bytes = 1000000;
    start();
    const int fd = ask("POST /echo HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n");
    say(fd, part);

    shutdown(fd, SHUT_WR);
    expect_end(fd);

    expect_head(ask(GET("/keep/1000000")), 200, "");
}

Test(http_server, a_task_is_told_whether_its_memory_is_short_for_now_or_for_ever) {
    limits.max_held_bytes = 1000000;
    start();
    post("/silent", 1);
    WAIT_UNTIL(n_started == 1);

    expect_head(ask(GET("/keep/1000001")), 400, "");
    expect_head(ask(GET("/keep/1000000")), 503, "");
    expect_head(ask(GET("/keep/999999")), 200, "");
}

Test(http_server, a_request_that_fills_the_quota_is_given_up_only_for_a_large_reply) {
    limits.max_held_bytes = 2000000;
    start();
    post("/silent", 1000000);
    WAIT_UNTIL(n_started == 1);

    expect_head(ask(GET("/keep/1000000+1000001")), 400, "");
    expect_head(ask(GET("/keep/1000000+262145")), 503, "");
    WAIT_UNTIL(status_of(ask(GET("/keep/1000000+262144"))) == 200); /* once those have gone */
}

Test(http_server, a_small_reply_passes_though_its_request_holds_all_of_the_quota) {
    limits.max_held_bytes = 1000000;
    start();

    expect_head(ask(GET("/keep/1000000+262144")), 200, "");
}

Test(http_server, a_reply_counts_until_it_has_been_read) {
    enum { N_BYTES = 8 << 20 }; /* more than the kernel's buffers hold */
    static char received[N_BYTES];
    limits.max_held_bytes = 10000000;
    start();
    const int fd = post("/echo", N_BYTES);
    WAIT_UNTIL(n_destroyed == 1);
    expect_head(fd, 200, "");
    expect_reply(ask(GET("/now")), "now");

    expect_head(ask(GET("/keep/2000000")), 503, "");

    cr_assert_eq(recv(fd, received, N_BYTES, MSG_WAITALL), N_BYTES);
    WAIT_UNTIL(status_of(ask(GET("/keep/10000000"))) == 200);
}

Test(http_server, a_connection_beyond_the_limit_is_told_so_until_another_closes) {
    limits.max_connections = 2;
    start();
    const int first = ask(GET("/silent"));
    ask(GET("/silent"));
    WAIT_UNTIL(n_started == 2);

    expect_refusal(ask(GET("/now")), 503);

    close(first);
    WAIT_UNTIL(n_destroyed == 1);
    expect_reply(ask(GET("/now")), "now");
}

Test(http_server, an_idle_connection_gives_way_to_a_new_one) {
    limits.max_connections = 1;
    start();
    const int idle = ask(GET("/now"));
    expect_reply(idle, "now");
    usleep(1100 * 1000); /* a connection must have been idle for a second, as the loop counts */

    WAIT_UNTIL(status_of(ask(GET("/now"))) == 200);

    expect_end(idle);
}

Test(http_server, a_client_waits_while_descriptors_are_short_and_is_then_served,
     .init = cr_redirect_stderr) {
    start();
    const int first = ask(GET("/silent")), second = new_socket(AF_INET);
    WAIT_UNTIL(n_started == 1);
    const int lowest_free = dup(first);
    close(lowest_free);
    struct rlimit old;
    getrlimit(RLIMIT_NOFILE, &old);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, old.rlim_max});

    connect_and_say(second, GET("/now"));
    cr_expect_eq(poll(&(struct pollfd){.fd = second, .events = POLLIN}, 1, 120), 0);
    close(first);

    expect_reply(second, "now");
    setrlimit(RLIMIT_NOFILE, &old);
}

/* ---- Starting and stopping ---- */

Test(http_server, stopping_ends_every_connection_and_task) {
    start();
    const int idle = ask(""), silent = ask(GET("/silent"));
    ask(GET("/endless"));
    WAIT_UNTIL(n_started == 2);

    http_server_destroy(server);
    server = NULL;

    cr_expect_eq(n_destroyed, 2);
    expect_end(idle);
    expect_end(silent);
}

Test(http_server, a_port_in_use_is_named) {
    start();
    struct pawl_error err;
    char expected[60];
    snprintf(expected, sizeof expected, "port %d: Address already in use",
             http_server_port(server));

    cr_assert_null(
        http_server_create("127.0.0.1", http_server_port(server), &limits, &toy_handler, &err));

    cr_expect_not_null(strstr(err.message, expected), "%s", err.message);
}

Test(http_server, it_listens_on_ipv6) {
    struct sockaddr_in6 to = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    const int fd = new_socket(AF_INET6);
    if (bind(fd, (struct sockaddr *)&to, sizeof to) != 0) cr_skip_test("this machine has no ::1");
    struct pawl_error err;
    server = http_server_create("::1", 0, &limits, &toy_handler, &err);
    cr_assert_not_null(server, "%s", err.message);

    to.sin6_port = htons((in_port_t)http_server_port(server));
    cr_assert_eq(connect(fd, (struct sockaddr *)&to, sizeof to), 0);
    say(fd, GET("/now"));

    expect_reply(fd, "now");
}
