#include "loader/hub/client.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"

#ifdef PAWL_HAVE_CURL

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <strings.h>

enum { MAX_REDIRECTS = 10, CONNECT_TIMEOUT_S = 10, DEFAULT_STALL_TIMEOUT_S = 30 };
enum { MAX_RETRIES = 3, FIRST_PAUSE_MS = 200, MAX_RETRY_AFTER_S = 10 };

struct client {
    const struct hub_options *options;
    CURL *curl;
    struct curl_slist *authorization; /* NULL with no token */
    char *endpoint;
    size_t n_origin_bytes; /* of the endpoint: scheme://host:port */
    int stall_timeout_s;
    char fault[CURL_ERROR_SIZE];
};

/* One request and its reply. */
struct exchange {
    const struct client *client;
    const struct client_request *request;
    uint64_t n_received;
    double heard_ms; /* when the reply last advanced */
    bool receiver_failed;
    struct pawl_error *err;
};

static long reply_status(const struct client *c) {
    long status = 0;
    curl_easy_getinfo(c->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* Looks for `Link: <address>; rel="next"`, where other links may share the line. */
static size_t on_header(char *line, size_t one, size_t n_bytes, void *user) {
    (void)one;
    struct exchange *x = user;
    if (!x->request->next_page || n_bytes < 5 || strncasecmp(line, "link:", 5) != 0) return n_bytes;
    const char *relation = memmem(line, n_bytes, "rel=\"next\"", strlen("rel=\"next\""));
    const char *end = relation ? memrchr(line, '>', (size_t)(relation - line)) : NULL;
    const char *start = end ? memrchr(line, '<', (size_t)(end - line)) : NULL;
    if (start) {
        buf_truncate(x->request->next_page, 0);
        buf_add(x->request->next_page, start + 1, (size_t)(end - start - 1));
    }
    return n_bytes;
}

static size_t on_body(char *data, size_t one, size_t n_bytes, void *user) {
    (void)one;
    struct exchange *x = user;
    const struct client_request *r = x->request;
    const long status = reply_status(x->client);
    if (n_bytes == 0 || (status != 200 && status != 206)) return n_bytes;
    const uint64_t at = (status == 206 ? r->first_byte : 0) + x->n_received;
    x->receiver_failed = !r->receive(r->user, at, data, n_bytes, x->err);
    x->n_received += n_bytes;
    x->heard_ms = clock_ms();
    return x->receiver_failed ? 0 : n_bytes;
}

/* libcurl calls this at least once a second, and stops if it returns 1. */
static int has_stalled(void *user, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    const struct exchange *x = user;
    return clock_ms() - x->heard_ms > 1e3 * x->client->stall_timeout_s;
}

static bool exchange(struct client *c, const char *url, const struct client_request *request,
                     struct pawl_error *err) {
    if (!text_starts_with(url, "https://") &&
        !(text_starts_with(url, "http://") && text_starts_with(c->endpoint, "http://")))
        return error_set(err, PAWL_IO, "the hub points to an insecure address: %s", url);
    const bool is_hub =
        strncmp(url, c->endpoint, c->n_origin_bytes) == 0 && url[c->n_origin_bytes] == '/';
    char range[24];
    snprintf(range, sizeof range, "%" PRIu64 "-", request->first_byte);

    struct exchange x = {.client = c, .request = request, .heard_ms = clock_ms(), .err = err};
    curl_easy_setopt(c->curl, CURLOPT_HTTPHEADER, is_hub ? c->authorization : NULL);
    curl_easy_setopt(c->curl, CURLOPT_RANGE, request->first_byte ? range : NULL);
    curl_easy_setopt(c->curl, CURLOPT_HEADERDATA, &x);
    curl_easy_setopt(c->curl, CURLOPT_WRITEDATA, &x);
    curl_easy_setopt(c->curl, CURLOPT_XFERINFODATA, &x);
    CURLcode code = curl_easy_setopt(c->curl, CURLOPT_URL, url);
    if (code == CURLE_OK) code = curl_easy_perform(c->curl);
    if (code == CURLE_OK) return true;
    if (x.receiver_failed) return false;

    if (code == CURLE_ABORTED_BY_CALLBACK)
        snprintf(c->fault, sizeof c->fault, "no data for %d s", c->stall_timeout_s);
    const char *fault = c->fault[0] ? c->fault : curl_easy_strerror(code);
    if (reply_status(c) != 0) return error_set(err, PAWL_IO, "the transfer broke off: %s", fault);
    return error_set(err, PAWL_UNAVAILABLE,
                     "cannot reach the hub at %s (%s); check the network and HF_ENDPOINT",
                     c->endpoint, fault);
}

/* Waits and returns true if the last reply was a fault that may soon pass. */
static bool pause_for_retry(const struct client *c, int n_retries) {
    const long status = reply_status(c);
    if (n_retries == MAX_RETRIES || (status != 429 && status / 100 != 5)) return false;
    curl_off_t asked_s = 0;
    curl_easy_getinfo(c->curl, CURLINFO_RETRY_AFTER, &asked_s);
    if (asked_s > MAX_RETRY_AFTER_S) return false;
    const long pause_ms = asked_s > 0 ? 1000 * (long)asked_s : (long)FIRST_PAUSE_MS << n_retries;
    nanosleep(&(struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000}, NULL);
    return true;
}

static bool exchange_with_retries(struct client *c, const char *url,
                                  const struct client_request *request, struct pawl_error *err) {
    for (int n_retries = 0; exchange(c, url, request, err); n_retries++)
        if (!pause_for_retry(c, n_retries)) return true;
    return false;
}

bool client_was_refused(const struct client *c) {
    const long status = reply_status(c);
    return status == 401 || status == 403 || status == 404;
}

static bool check_status(const struct client *c, struct pawl_error *err) {
    const long status = reply_status(c);
    if (status == 200 || status == 206) return true;
    if (!client_was_refused(c))
        return error_set(err, PAWL_IO, "the hub answered with HTTP %ld; try again later", status);
    return error_set(err, PAWL_UNAVAILABLE,
                     "the hub %s (HTTP %ld); check the name, and for a gated or private model, "
                     "accept its terms and %s",
                     status == 404 ? "does not have it" : "refuses it", status,
                     c->authorization ? "check that HF_TOKEN gives access" : "set HF_TOKEN");
}

/* Redirects are followed here: which of them keep a header depends on libcurl's version. */
bool client_get(struct client *c, const struct client_request *request, struct pawl_error *err) {
    const char *url = request->url;
    for (int i = 0; i <= MAX_REDIRECTS; i++) {
        char *copy = mem_string(url, err); /* libcurl's own does not outlive the next request */
        const bool ok = copy && exchange_with_retries(c, copy, request, err);
        mem_free(copy);
        if (!ok) return false;
        char *target = NULL;
        curl_easy_getinfo(c->curl, CURLINFO_REDIRECT_URL, &target);
        if (!target) return check_status(c, err);
        url = target;
    }
    return error_set(err, PAWL_IO, "the hub redirects more than %d times", MAX_REDIRECTS);
}

const char *client_endpoint(const struct client *c) { return c->endpoint; }

static bool set_endpoint(struct client *c, const char *given, struct pawl_error *err) {
    if (!text_starts_with(given, "https://") && !text_starts_with(given, "http://"))
        return error_set(err, PAWL_BAD_INPUT,
                         "HF_ENDPOINT must start with https:// or http://, but is %s", given);
    const size_t host_at = (size_t)(strstr(given, "//") + 2 - given);
    size_t n_bytes = strlen(given);
    while (n_bytes > host_at && given[n_bytes - 1] == '/') n_bytes--;
    c->n_origin_bytes = host_at + strcspn(given + host_at, "/");
    c->endpoint = mem_copy(given, n_bytes, err);
    return c->endpoint != NULL;
}

static bool set_token(struct client *c, const char *token, struct pawl_error *err) {
    if (!token || !*token) return true;
    for (const char *s = token; *s; s++)
        if (*s <= ' ' || *s > '~')
            return error_set(err, PAWL_BAD_INPUT,
                             "the hub token holds a space or a character "
                             "that is not plain ASCII; check HF_TOKEN and the token file");
    char *header = mem_printf(err, "Authorization: Bearer %s", token);
    if (header) c->authorization = curl_slist_append(NULL, header);
    mem_free(header);
    return c->authorization || error_no_memory(err);
}

static void start_libcurl(void) { curl_global_init(CURL_GLOBAL_DEFAULT); }

static bool open_handle(struct client *c, struct pawl_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    c->curl = curl_easy_init();
    if (!c->curl) return error_set(err, PAWL_IO, "libcurl failed to start");
    curl_easy_setopt(c->curl, CURLOPT_USERAGENT, "pawl");
    curl_easy_setopt(c->curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(c->curl, CURLOPT_ERRORBUFFER, c->fault);
    curl_easy_setopt(c->curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(c->curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(c->curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(c->curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(c->curl, CURLOPT_XFERINFOFUNCTION, has_stalled);
    curl_easy_setopt(c->curl, CURLOPT_NOPROGRESS, 0L);
    if (c->options->ca_file) curl_easy_setopt(c->curl, CURLOPT_CAINFO, c->options->ca_file);
    return true;
}

void client_destroy(struct client *c) {
    if (!c) return;
    curl_easy_cleanup(c->curl);
    curl_slist_free_all(c->authorization);
    mem_free(c->endpoint);
    mem_free(c);
}

struct client *client_create(const struct hub_options *options, struct pawl_error *err) {
    struct client *c = mem_zalloc(sizeof *c, err);
    if (!c) return NULL;
    c->options = options;
    c->stall_timeout_s =
        options->stall_timeout_s > 0 ? options->stall_timeout_s : DEFAULT_STALL_TIMEOUT_S;
    if (set_endpoint(c, options->endpoint ? options->endpoint : "https://huggingface.co", err) &&
        open_handle(c, err) && set_token(c, options->token, err))
        return c;
    client_destroy(c);
    return NULL;
}

const char *hub_libcurl_version(void) { return curl_version_info(CURLVERSION_NOW)->version; }

#else /* No client can be made, so the other functions never meet one. */

const char *hub_libcurl_version(void) { return NULL; }

struct client *client_create(const struct hub_options *options, struct pawl_error *err) {
    (void)options;
    error_set(err, PAWL_UNAVAILABLE,
              "this build of pawl cannot download; install libcurl's "
              "development package and build again, or fetch the model with `hf download`");
    return NULL;
}

void client_destroy(struct client *c) { (void)c; }

const char *client_endpoint(const struct client *c) { return (void)c, ""; }

bool client_was_refused(const struct client *c) { return (void)c, false; }

bool client_get(struct client *c, const struct client_request *request, struct pawl_error *err) {
    return (void)c, (void)request, (void)err, false;
}

#endif
