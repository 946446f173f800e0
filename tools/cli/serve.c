/* serve.c: `pawl serve` answers HTTP requests until it is told to stop. */
#include "base/log.h"
#include "server/api/api.h"
#include "tools/cli/cli.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { DEFAULT_MAX_QUEUE = 1024, DEFAULT_QUEUE_TIMEOUT_S = 300 };

struct serve_flags {
    const char *host, *served_model_name, *fallback_model;
    int port;
    bool trace;
};

/* clang-format off */
#define FLAG(member) FIELD_OF(struct serve_flags, member)
static const struct field serve_fields[] = {
    {FLAG(host),              FIELD_STRING, 0,    0, 0,     "where to listen (default 127.0.0.1); 0.0.0.0 or :: is everywhere"},
    {FLAG(port),              FIELD_INT,    8000, 0, 65535, "the TCP port; 0 picks a free one"},
    {FLAG(served_model_name), FIELD_STRING, 0,    0, 0,     "the name in replies and in /v1/models (default: MODEL)"},
    {FLAG(fallback_model),    FIELD_STRING, 0,    0, 0,     "what to serve if the hub refuses MODEL or is out of reach"},
    {FLAG(trace),             FIELD_BOOL,   0,    0, 1,     CLI_TRACE_HELP},
    {0},
};
/* clang-format on */

static atomic_bool is_serving;
static sem_t stop_asked;

/* Loading cannot be interrupted, but leaves nothing to tidy up: a cut download is resumed. */
static void on_stop_signal(int number) {
    (void)number;
    if (!atomic_load(&is_serving)) _exit(0);
    sem_post(&stop_asked);
}

/* The handler is used up by its first call, so the same signal again ends the process at once. */
static void catch_signals(void) {
    sem_init(&stop_asked, 0, 0);
    const struct sigaction stop = {.sa_handler = on_stop_signal,
                                   .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    signal(SIGPIPE, SIG_IGN); /* whoever reads the log may go away */
}

/* The usual soft limit of 1,024 would be reached before the server's own on connections. */
static void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static bool is_given(const struct cli_call *call, const char *name) {
    for (int i = 0; i < call->n_given; i++)
        if (strcmp(call->given[i].field->name, name) == 0) return true;
    return false;
}

/* Fills in the name of the model that was loaded, and the queue's limit. */
static struct pawl_engine *load(struct api_model *model, const struct cli_call *call,
                                struct pawl_error *err) {
    const struct serve_flags *flags = call->flags;
    struct pawl_options options = call->options;
    if (!is_given(call, "max_queue")) options.max_queue = DEFAULT_MAX_QUEUE;
    if (!is_given(call, "queue_timeout")) options.queue_timeout = DEFAULT_QUEUE_TIMEOUT_S;
    model->max_queue = options.max_queue;
    model->name = call->arguments[0];
    struct pawl_engine *engine = cli_load(model->name, &options, err);
    if (engine || err->status != PAWL_UNAVAILABLE || !flags->fallback_model) return engine;
    model->name = flags->fallback_model;
    log_warning("%s", err->message);
    log_warning("serving %s instead", model->name);
    return cli_load(model->name, &options, err);
}

static bool run(const struct cli_call *call, struct pawl_error *err) {
    const struct serve_flags *flags = call->flags;
    const char *host = flags->host ? flags->host : "127.0.0.1";
    catch_signals();
    raise_descriptor_limit();

    /* Listen first: a port in use is reported at once, and /health answers during the load. */
    struct api api = {.model = NULL, .trace = flags->trace};
    const struct http_handler handler = api_handler(&api);
    struct http_server *server =
        http_server_create(host, flags->port, &http_default_limits, &handler, err);
    if (!server) return false;
    char url[300];
    snprintf(url, sizeof url, strchr(host, ':') ? "http://[%s]:%d" : "http://%s:%d", host,
             http_server_port(server));
    log_info("listening on %s", url);

    struct api_model model = {0};
    model.engine = load(&model, call, err);
    if (model.engine) {
        if (flags->served_model_name) model.name = flags->served_model_name;
        model.loaded_at = time(NULL);
        cli_sampling(&model.defaults, call, model.engine);
        atomic_store(&is_serving, true);
        api_set_model(&api, &model);
        log_info("ready: the OpenAI base URL is %s/v1", url);
        while (sem_wait(&stop_asked) != 0) continue;
        log_info("stopping");
    }
    http_server_destroy(server);
    pawl_engine_destroy(model.engine);
    return model.engine != NULL;
}

const struct cli_command cli_serve = {
    .name = "serve",
    .arguments = {"MODEL"},
    .summary = "serve a model over the OpenAI API",
    .description = "Serves MODEL over HTTP until SIGINT or SIGTERM. /health answers 503 while the\n"
                   "model loads, then 200, and 503 again if the GPU fails. Sampling flags set\n"
                   "the defaults for requests, in place of the model's own.\n",
    .flags = serve_fields,
    .flags_bytes = sizeof(struct serve_flags),
    .takes_engine_flags = true,
    .takes_sampling_flags = true,
    .run = run,
};
