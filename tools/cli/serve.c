/* serve.c: `pawl serve` answers HTTP requests until it is told to stop. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "bench/record/recording.h"
#include "bench/record/spool.h"
#include "bench/record/timeline.h"
#include "runtime/sched/policies/policies.h"
#include "server/api/api.h"
#include "tools/cli/cli.h"
#include "tools/cli/input.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_MAX_QUEUE = 1024, DEFAULT_QUEUE_TIMEOUT_S = 300 };

struct serve_flags {
    const char *host, *served_model_name, *fallback_model;
    const char *api_key, *api_key_file, *allowed_origins; /* the last of each; see add_access */
    const char *record, *timeline;
    int port;
    float heartbeat;
    bool trace;
};

/* clang-format off */
#define FLAG(member) FIELD_OF(struct serve_flags, member)
static const struct field serve_fields[] = {
    {FLAG(host),              FIELD_STRING, 0,    0, 0,     "where to listen (default 127.0.0.1); 0.0.0.0 or :: is everywhere"},
    {FLAG(port),              FIELD_INT,    8000, 0, 65535, "the TCP port; 0 picks a free one"},
    {FLAG(served_model_name), FIELD_STRING, 0,    0, 0,     "the name in replies and in /v1/models (default: MODEL)"},
    {FLAG(fallback_model),    FIELD_STRING, 0,    0, 0,     "what to serve if the hub refuses MODEL or is out of reach"},
    {FLAG(api_key),           FIELD_STRING, 0,    0, 0,     "a key that requests must send; may be repeated; PAWL_API_KEY adds one"},
    {FLAG(api_key_file),      FIELD_STRING, 0,    0, 0,     "a file of such keys, one on each line"},
    {FLAG(allowed_origins),   FIELD_STRING, 0,    0, 0,     "web origins that may call the server, with commas between; * is all"},
    {FLAG(heartbeat),         FIELD_FLOAT,  10,   0, 3600,  "seconds of silence before a stream gets a heartbeat; 0 for none"},
    {FLAG(trace),             FIELD_BOOL,   0,    0, 1,     "add to each request's log line where its time went, and why"},
    {FLAG(record),            FIELD_STRING, 0,    0, 0,     "a new file for the requests' times, lengths and prefix hashes; no text"},
    {FLAG(timeline),          FIELD_STRING, 0,    0, 0,     "a new file for a Perfetto timeline of steps and requests"},
    {0},
};
/* clang-format on */

/* ---- Recording ---- */

/* Either may be NULL. They are set before the first request, and then the engine thread's. */
struct records {
    struct recording *recording;
    struct timeline *timeline;
};

static void record_news(void *records, const struct pawl_news *news) {
    const struct records *r = records;
    if (r->recording) recording_add_news(r->recording, news);
    if (r->timeline) timeline_add_news(r->timeline, 0, news);
}

static void record_step(void *records, const struct pawl_step *step) {
    const struct records *r = records;
    if (r->timeline) timeline_add_step(r->timeline, 0, step);
}

/* The files are created after the load, so that one that fails or is stopped leaves none. */
static bool check_records(const struct serve_flags *flags, struct pawl_error *err) {
    if (flags->record && !spool_check_path(flags->record, err))
        return error_context(err, "--record");
    if (flags->timeline && !spool_check_path(flags->timeline, err))
        return error_context(err, "--timeline");
    if (flags->record && flags->timeline && file_is_same(flags->record, flags->timeline))
        return error_set(err, PAWL_BAD_INPUT, "--record and --timeline both name %s",
                         flags->record);
    return true;
}

static bool open_records(struct records *r, const struct serve_flags *flags, const char *name,
                         struct pawl_error *err) {
    const double start_ms = clock_ms();
    if (flags->record) {
        r->recording = recording_create(flags->record, start_ms, err);
        if (!r->recording) return error_context(err, "--record");
        log_info("recording requests, without their text, in %s", flags->record);
    }
    if (flags->timeline) {
        r->timeline = timeline_create(flags->timeline, start_ms, true, err);
        if (!r->timeline) return error_context(err, "--timeline");
        timeline_name_engine(r->timeline, 0, name);
        log_info("writing a timeline to %s", flags->timeline);
    }
    return true;
}

/* A loss was warned of when it happened, and is no failure to serve. */
static void close_records(const struct records *r) {
    struct pawl_error ignored;
    recording_close(r->recording, &ignored);
    timeline_close(r->timeline, &ignored);
}

/* ---- Serving ---- */

static atomic_bool is_serving, is_stopping;
static sem_t stop_asked;

/* Loading cannot be interrupted, but leaves nothing to tidy up: a cut download is resumed. */
static void on_stop_signal(int number) {
    (void)number;
    if (!atomic_load(&is_serving)) _exit(0);
    if (atomic_exchange(&is_stopping, true)) _exit(1);
    sem_post(&stop_asked);
}

static void catch_signals(void) {
    sem_init(&stop_asked, 0, 0);
    const struct sigaction stop = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    signal(SIGPIPE, SIG_IGN); /* whoever reads the log may go away */
}

/* Fills in the name of the model that was loaded, and the queue's limit. */
static struct pawl_engine *load(struct api_model *model, const struct cli_call *call,
                                struct records *records, struct pawl_error *err) {
    const struct serve_flags *flags = call->flags;
    const struct pawl_observer observer = {
        .size = sizeof observer, .user = records, .news = record_news, .step = record_step};
    struct pawl_options options = call->options;
    if (flags->record || flags->timeline) options.observer = &observer;
    if (!cli_is_given(call, "max_queue")) options.max_queue = DEFAULT_MAX_QUEUE;
    if (!cli_is_given(call, "queue_timeout")) options.queue_timeout = DEFAULT_QUEUE_TIMEOUT_S;
    model->max_queue = options.max_queue;
    model->name = call->arguments[0];
    struct pawl_engine *engine = cli_load(model->name, &options, err);
    if (engine || err->status != PAWL_UNAVAILABLE || !flags->fallback_model) return engine;
    model->name = flags->fallback_model;
    log_warning("%s", err->message);
    log_warning("serving %s instead", model->name);
    return cli_load(model->name, &options, err);
}

static bool add_key_file(struct auth *auth, const char *path, struct pawl_error *err) {
    struct buf text = {0};
    const bool ok =
        input_read_text(&text, path, err) &&
        (auth_add_lines(auth, buf_text(&text), err) || error_context(err, "%s", input_name(path)));
    buf_free(&text);
    return ok;
}

/* Each of these flags may be repeated. */
static bool add_access(struct api *api, const struct cli_flag *flag, struct pawl_error *err) {
    const char *name = flag->field->name;
    if (strcmp(name, "api_key") == 0)
        return auth_add(&api->auth, flag->value, err) || error_context(err, "--api-key");
    if (strcmp(name, "api_key_file") == 0)
        return add_key_file(&api->auth, flag->value, err) || error_context(err, "--api-key-file");
    if (strcmp(name, "allowed_origins") == 0)
        return cors_allow(&api->cors, flag->value, err) || error_context(err, "--allowed-origins");
    return true;
}

/* A key that is empty is an error: it is likelier a lost secret than a wish for no key. */
static bool set_up_access(struct api *api, const struct cli_call *call, struct pawl_error *err) {
    for (int i = 0; i < call->n_given; i++)
        if (!add_access(api, &call->given[i], err)) return false;
    const char *key = getenv("PAWL_API_KEY");
    return !key || auth_add(&api->auth, key, err) || error_context(err, "PAWL_API_KEY");
}

static void report_access(const struct api *api, const struct http_server *server) {
    if (api->auth.n_keys)
        log_info("requests need an API key; the server has %zu", api->auth.n_keys);
    else if (!http_server_is_local(server))
        log_warning("listening beyond loopback with no API key, so anyone who can reach the port "
                    "can use the model; set --api-key-file or PAWL_API_KEY");
}

static void report_policy(const struct api *api, const struct pawl_options *options) {
    log_info("scheduling by the policy %s, with clients told apart by %s",
             options->policy ? options->policy : policy_builtin(0)->name,
             api->auth.has_several ? "API key" : "user");
}

static bool serve(struct api *api, const struct cli_call *call, struct pawl_error *err) {
    const struct serve_flags *flags = call->flags;
    const char *host = flags->host ? flags->host : "127.0.0.1";
    catch_signals();
    machine_raise_descriptor_limit();

    /* Listen first: a port in use is reported at once, and /health answers during the load. */
    const struct http_handler handler = api_handler(api);
    struct http_server *server =
        http_server_create(host, flags->port, &http_default_limits, &handler, err);
    if (!server) return false;
    char url[300];
    snprintf(url, sizeof url, strchr(host, ':') ? "http://[%s]:%d" : "http://%s:%d", host,
             http_server_port(server));
    log_info("listening on %s", url);
    report_access(api, server);

    struct api_model model = {0};
    struct records records = {0};
    model.engine = load(&model, call, &records, err);
    if (flags->served_model_name) model.name = flags->served_model_name;
    const bool ok = model.engine && open_records(&records, flags, model.name, err);
    if (ok) {
        report_policy(api, &call->options);
        model.loaded_at = time(NULL);
        cli_sampling(&model.defaults, call, model.engine);
        atomic_store(&is_serving, true);
        api_set_model(api, &model);
        log_info("ready: the OpenAI base URL is %s/v1", url);
        while (sem_wait(&stop_asked) != 0) continue;
        api_drain(api);
        log_info("stopping once the open requests are answered; signal again to stop at once");
        http_server_drain(server);
    }
    http_server_destroy(server);
    pawl_engine_destroy(model.engine);
    close_records(&records);
    return ok;
}

static bool run(const struct cli_call *call, struct pawl_error *err) {
    const struct serve_flags *flags = call->flags;
    struct api api = {.heartbeat_ms = 1e3 * flags->heartbeat, .trace = flags->trace};
    const bool ok =
        set_up_access(&api, call, err) && check_records(flags, err) && serve(&api, call, err);
    auth_free(&api.auth);
    cors_free(&api.cors);
    return ok;
}

const struct cli_command cli_serve = {
    .name = "serve",
    .arguments = {"MODEL"},
    .summary = "serve a model over the OpenAI API",
    .description =
        "Serves MODEL over HTTP until SIGINT or SIGTERM, which let open requests finish.\n"
        "/health answers 200 while the server takes requests, and /metrics is for\n"
        "Prometheus. Sampling flags set the defaults for requests, in place of the\n"
        "model's own.\n",
    .flags = serve_fields,
    .flags_bytes = sizeof(struct serve_flags),
    .takes_engine_flags = true,
    .loads_engine = true,
    .takes_sampling_flags = true,
    .run = run,
};
