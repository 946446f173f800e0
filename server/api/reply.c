#include "server/api/reply.h"

#include "base/mem.h"
#include "base/util.h"
#include "server/api/errors.h"
#include "server/api/usage.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define EVENT_START "data: "
#define EVENT_END "\n\n"
#define LAST_EVENT EVENT_START "[DONE]" EVENT_END

enum { MAX_GATHERED_BYTES = 128 << 20 };

struct reply {
    const struct api_request *request;
    char id[32];
    struct buf opening; /* of the object or of every chunk, up to its first choice */
    struct api_choice *choices;
    struct pawl_stats *stats; /* of each choice that has ended */
    int n_choices, n_ended;
    size_t n_gathered_bytes;
    struct usage usage; /* once all have */
};

struct mark {
    size_t n_logprob_bytes[API_LOGPROB_LISTS], n_chars;
};

struct buf *reply_next_item(struct buf *list) {
    if (list->n_bytes) buf_add_char(list, ',');
    return list;
}

/* JSON has no infinity; -9999 is what OpenAI sends in its place. */
void reply_write_logprob(struct buf *out, float logprob) {
    buf_printf(out, "%.9g", isfinite(logprob) ? (double)logprob : -9999.0);
}

/* Unique within a process, and very likely beyond it. It need not be hard to guess. */
static uint64_t new_id(const struct api_model *model) {
    static atomic_ullong n_ids;
    const uint64_t key = mix64((uint64_t)model->loaded_at << 32 ^ (uint64_t)getpid());
    return random_at(key ^ (uintptr_t)model, atomic_fetch_add(&n_ids, 1));
}

static void choice_clear(struct api_choice *c) {
    buf_free(&c->text);
    buf_free(&c->marks);
    for (int i = 0; i < API_LOGPROB_LISTS; i++) buf_free(&c->logprobs[i]);
}

void reply_destroy(struct reply *r) {
    if (!r) return;
    for (int i = 0; r->choices && i < r->n_choices; i++) choice_clear(&r->choices[i]);
    mem_free(r->choices);
    mem_free(r->stats);
    buf_free(&r->opening);
    mem_free(r);
}

struct reply *reply_create(const struct api_request *request, struct pawl_error *err) {
    struct reply *r = mem_alloc(sizeof *r, err);
    if (!r) return NULL;
    *r = (struct reply){.request = request, .n_choices = api_request_n_choices(request)};

    const struct api_format *format = request->format;
    snprintf(r->id, sizeof r->id, "%s%016" PRIx64, format->id_prefix, new_id(request->model));
    buf_printf(&r->opening, "{\"id\":\"%s\",\"object\":\"%s\",\"created\":%lld", r->id,
               request->stream ? format->chunk_object : format->object, (long long)time(NULL));
    buf_add_string(&r->opening, ",\"model\":");
    json_write_string(&r->opening, request->model->name, strlen(request->model->name));
    buf_add_string(&r->opening, ",\"choices\":[");

    r->choices = mem_array((size_t)r->n_choices, sizeof *r->choices, err);
    r->stats = mem_array((size_t)r->n_choices, sizeof *r->stats, err);
    if (r->choices && r->stats && buf_check(&r->opening, err)) return r;
    reply_destroy(r);
    return NULL;
}

const char *reply_id(const struct reply *r) { return r->id; }

bool reply_is_complete(const struct reply *r) { return r->n_ended == r->n_choices; }

/* ---- Gathering ---- */

static size_t choice_bytes(const struct api_choice *c) {
    size_t n_bytes = c->text.n_bytes;
    for (int i = 0; i < API_LOGPROB_LISTS; i++) n_bytes += c->logprobs[i].n_bytes;
    return n_bytes;
}

static void begin_choice(const struct api_request *request, struct api_choice *c, int index) {
    c->has_event = true;
    c->prompt = &request->prompts[index / request->n];
    buf_add(&c->text, c->prompt->echo.data, c->prompt->echo.n_bytes);
    if (request->options.prompt_logprobs < 0) return;
    const struct pawl_event first = {.kind = PAWL_EVENT_PROMPT_TOKEN,
                                     .token = c->prompt->tokens.ids[0]};
    request->format->add_logprobs(c, request->model->engine, &first);
}

static void add_mark(struct api_choice *c) {
    struct mark mark = {.n_chars = c->n_chars};
    for (int i = 0; i < API_LOGPROB_LISTS; i++) mark.n_logprob_bytes[i] = c->logprobs[i].n_bytes;
    buf_add(&c->marks, &mark, sizeof mark);
}

/* Only a reply that is not streamed rewinds, so all that it has gathered is still here. */
static void rewind_choice(struct api_choice *c, const struct pawl_event *event) {
    buf_truncate(&c->text, c->prompt->echo.n_bytes + event->n_kept_bytes);
    struct mark mark;
    const size_t at = ((size_t)event->position - c->prompt->tokens.n_ids) * sizeof mark;
    if (at >= c->marks.n_bytes) return;
    memcpy(&mark, c->marks.data + at, sizeof mark);
    buf_truncate(&c->marks, at);
    for (int i = 0; i < API_LOGPROB_LISTS; i++)
        buf_truncate(&c->logprobs[i], mark.n_logprob_bytes[i]);
    c->n_chars = mark.n_chars;
}

static bool gather(struct reply *r, int index, const struct pawl_event *event,
                   struct pawl_error *err) {
    const struct api_request *request = r->request;
    struct api_choice *c = &r->choices[index];
    const size_t n_before = choice_bytes(c);
    if (!c->has_event) begin_choice(request, c, index);
    buf_add(&c->text, event->text, event->n_text_bytes);
    const bool is_token = event->kind == PAWL_EVENT_TOKEN || event->kind == PAWL_EVENT_PROMPT_TOKEN;
    if (is_token && request->options.logprobs >= 0) {
        if (event->kind == PAWL_EVENT_TOKEN && request->sampling.repetition_rewinds) add_mark(c);
        request->format->add_logprobs(c, request->model->engine, event);
    }
    if (event->kind == PAWL_EVENT_REWIND) rewind_choice(c, event);

    r->n_gathered_bytes += choice_bytes(c) - n_before;
    if (r->n_gathered_bytes > MAX_GATHERED_BYTES)
        return error_set(err, PAWL_BAD_INPUT,
                         "the reply is over the limit of %d bytes; stream it, or ask for fewer "
                         "choices or logprobs",
                         MAX_GATHERED_BYTES);
    for (int i = 0; i < API_LOGPROB_LISTS; i++)
        if (!buf_check(&c->logprobs[i], err)) return false;
    return buf_check(&c->text, err) && buf_check(&c->marks, err);
}

/* ---- Writing ---- */

static void write_choice(struct reply *r, struct buf *out, int index) {
    const struct api_request *request = r->request;
    struct api_choice *c = &r->choices[index];
    buf_printf(out, "{\"index\":%d,", index);
    request->format->write_text(out, c, request->stream);
    buf_add_string(out, ",\"logprobs\":");
    if (request->stream ? c->logprobs[0].n_bytes > 0 : request->options.logprobs >= 0)
        request->format->write_logprobs(out, c);
    else
        buf_add_string(out, "null");
    if (c->stop_reason) buf_printf(out, ",\"stop_reason\":\"%s\"", c->stop_reason);
    if (c->finish_reason)
        buf_printf(out, ",\"finish_reason\":\"%s\"}", c->finish_reason);
    else
        buf_add_string(out, ",\"finish_reason\":null}");

    r->n_gathered_bytes -= choice_bytes(c);
    choice_clear(c);
    c->has_chunk = true;
}

/* The whole of a plain reply, which holds every choice, or a stream's usage, which holds none. */
static void write_totals(struct reply *r, struct buf *out, int n_choices) {
    buf_add(out, r->opening.data, r->opening.n_bytes);
    for (int i = 0; i < n_choices; i++) {
        if (i) buf_add_char(out, ',');
        write_choice(r, out, i);
    }
    buf_add_char(out, ']');
    usage_write(out, &r->usage);
    usage_write_timings(out, &r->usage);
    buf_add_char(out, '}');
}

/* The timings go in a stream's last chunk, whichever that is. */
static void write_chunk(struct reply *r, struct buf *out, int index) {
    buf_add_string(out, EVENT_START);
    buf_add(out, r->opening.data, r->opening.n_bytes);
    write_choice(r, out, index);
    buf_add_char(out, ']');
    if (r->request->include_usage)
        buf_add_string(out, ",\"usage\":null");
    else if (reply_is_complete(r))
        usage_write_timings(out, &r->usage);
    buf_add_string(out, "}" EVENT_END);
}

/* Clients' types allow only OpenAI's finish reasons, so any other cause goes in vLLM's field. */
static void name_stop(struct api_choice *c, enum pawl_stop stop) {
    if (stop == PAWL_STOP_REPETITION) c->stop_reason = "repetition_detected";
    if (stop == PAWL_STOP_MAX_TIME) c->stop_reason = "max_time";
    c->finish_reason = stop == PAWL_STOP_LENGTH || c->stop_reason ? "length" : "stop";
}

static void end_choice(struct reply *r, struct buf *out, int index,
                       const struct pawl_stats *stats) {
    name_stop(&r->choices[index], stats->stop);
    r->stats[index] = *stats;
    if (++r->n_ended == r->n_choices) r->usage = usage_sum(r->stats, r->n_choices, r->request->n);
    if (r->request->stream) write_chunk(r, out, index);
    if (!reply_is_complete(r)) return;

    if (!r->request->stream) {
        write_totals(r, out, r->n_choices);
        return;
    }
    if (r->request->include_usage) {
        buf_add_string(out, EVENT_START);
        write_totals(r, out, 0);
        buf_add_string(out, EVENT_END);
    }
    buf_add_string(out, LAST_EVENT);
}

bool reply_add(struct reply *r, struct buf *out, int index, const struct pawl_event *event,
               struct pawl_error *err) {
    const struct api_request *request = r->request;
    const struct api_choice *c = &r->choices[index];
    const bool may_send =
        request->stream && (event->kind == PAWL_EVENT_TOKEN || event->kind == PAWL_EVENT_END);

    if (may_send && !c->has_chunk && request->format->opens_in_order)
        for (int earlier = 0; earlier < index; earlier++)
            if (!r->choices[earlier].has_chunk) write_chunk(r, out, earlier);

    /* Load tools time the first chunk, so it goes out with the first token: never before it, and
     * even if that token has no text. */
    if (may_send && !c->has_chunk && request->options.logprobs >= 0 &&
        request->format->opens_without_logprobs)
        write_chunk(r, out, index);
    if (!gather(r, index, event, err)) return false;
    if (may_send && (!c->has_chunk || choice_bytes(c))) write_chunk(r, out, index);
    if (event->kind == PAWL_EVENT_END) end_choice(r, out, index, event->stats);
    return buf_check(out, err);
}

void reply_write_heartbeat(struct reply *r, struct buf *out) {
    (void)r;
    buf_add_string(out, ": waiting" EVENT_END);
}

void reply_write_failure(struct reply *r, struct buf *out, int status,
                         const struct pawl_error *error) {
    (void)r;
    buf_add_string(out, EVENT_START);
    api_write_openai_error(out, status, error);
    buf_add_string(out, EVENT_END LAST_EVENT);
}
