#include "server/api/relay.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/util.h"

#include <pthread.h>
#include <string.h>

/* Nobody waits for the tokens of a reply that is not streamed. They are handed over in batches, so
 * that the loop does not take a core from the model at every step. */
enum { BATCH_BYTES = 16 << 10 };

struct lane {
    struct relay *relay;
    struct pawl_request *request;
};

/* In the inbox, each record is followed by its event's `top`, its `parts`, and their texts. */
struct record {
    int choice;
    struct pawl_event event;
};

struct relay {
    const struct api_request *request;
    struct http_exchange *exchange;
    int n_submitted;
    bool is_paused, is_cancelled;

    pthread_mutex_t lock; /* for the next five */
    struct buf inbox;
    int most_parts; /* of any event so far */
    int n_ended;
    struct pawl_error error;
    struct relay_outcome outcome;

    struct buf fetched;
    size_t n_read;
    struct record current;
    struct pawl_logprob current_top[PAWL_MAX_TOP_LOGPROBS];
    struct pawl_part *current_parts;
    size_t parts_capacity;

    struct pawl_stats *stats; /* of each choice, from its end */
    struct lane lanes[];
};

struct relay *relay_create(const struct api_request *request, struct http_exchange *exchange,
                           struct pawl_error *err) {
    const size_t n_lanes = (size_t)api_request_n_choices(request);
    struct relay *r = mem_zalloc(sizeof *r + n_lanes * sizeof *r->lanes, err);
    if (!r) return NULL;
    r->request = request;
    r->exchange = exchange;
    pthread_mutex_init(&r->lock, NULL);
    r->stats = mem_array(n_lanes, sizeof *r->stats, err);
    if (r->stats) return r;
    relay_destroy(r);
    return NULL;
}

void relay_destroy(struct relay *r) {
    if (!r) return;
    for (int i = 0; i < r->n_submitted; i++) pawl_request_destroy(r->lanes[i].request);
    pthread_mutex_destroy(&r->lock);
    buf_free(&r->inbox);
    buf_free(&r->fetched);
    mem_free(r->current_parts);
    mem_free(r->stats);
    mem_free(r);
}

static void note_outcome(struct relay *r, const struct pawl_event *event) {
    struct relay_outcome *o = &r->outcome;
    const bool is_end = event->kind == PAWL_EVENT_END;
    if (r->request->stream ? !o->sendable_ms && event->kind != PAWL_EVENT_PROMPT_TOKEN : is_end)
        o->sendable_ms = clock_ms();
    if (!is_end) return;
    r->n_ended++;
    o->stop = event->stats->stop;
    if (!event->error) return;
    r->error = *event->error;
    o->retry_after_ms = event->stats->retry_after_ms;
}

static void on_event(void *user, const struct pawl_event *event) {
    struct lane *lane = user;
    struct relay *r = lane->relay;
    const struct record record = {.choice = (int)(lane - r->lanes), .event = *event};
    const bool is_end = event->kind == PAWL_EVENT_END;
    if (is_end) r->stats[record.choice] = *event->stats;

    pthread_mutex_lock(&r->lock);
    buf_add(&r->inbox, &record, sizeof record);
    buf_add(&r->inbox, event->top, (size_t)event->n_top * sizeof *event->top);
    buf_add(&r->inbox, event->parts, (size_t)event->n_parts * sizeof *event->parts);
    for (int i = 0; i < event->n_parts; i++)
        buf_add(&r->inbox, event->parts[i].text, event->parts[i].n_bytes);
    r->most_parts = max_int(r->most_parts, event->n_parts);
    note_outcome(r, event);
    const bool is_due =
        is_end || r->request->stream || r->inbox.n_bytes >= BATCH_BYTES || r->inbox.failed;
    pthread_mutex_unlock(&r->lock);
    if (is_due) http_wake(r->exchange);
}

bool relay_submit(struct relay *r, double arrived_ms, struct pawl_error *err) {
    const double age_ms = clock_ms() - arrived_ms; /* one for all, so that they queue in order */
    for (; r->n_submitted < api_request_n_choices(r->request); r->n_submitted++) {
        struct lane *lane = &r->lanes[r->n_submitted];
        lane->relay = r;
        struct pawl_request_options options = api_request_choice(r->request, r->n_submitted);
        options.callback = on_event;
        options.user = lane;
        options.age_ms = age_ms;
        lane->request = pawl_submit(r->request->model->engine, &options, err);
        if (!lane->request) return false;
    }
    return true;
}

/* The two buffers change places, so that the engine's thread seldom has to allocate. */
bool relay_fetch(struct relay *r, struct pawl_error *err) {
    struct buf spent = r->fetched;
    buf_truncate(&spent, 0);
    r->n_read = 0;

    pthread_mutex_lock(&r->lock);
    r->fetched = r->inbox;
    r->inbox = spent;
    const bool has_failed = r->error.status != PAWL_OK;
    if (has_failed) *err = r->error;
    const size_t n_parts = (size_t)max_int(r->most_parts, 1);
    pthread_mutex_unlock(&r->lock);
    return !has_failed && buf_check(&r->fetched, err) &&
           mem_grow(&r->current_parts, &r->parts_capacity, n_parts, sizeof *r->current_parts, err);
}

static const char *take(struct relay *r, size_t n_bytes) {
    r->n_read += n_bytes;
    return r->fetched.data + r->n_read - n_bytes;
}

const struct pawl_event *relay_next(struct relay *r, int *choice) {
    if (r->n_read == r->fetched.n_bytes) return NULL;
    memcpy(&r->current, take(r, sizeof r->current), sizeof r->current);
    *choice = r->current.choice;

    struct pawl_event *event = &r->current.event;
    const size_t n_top_bytes = (size_t)event->n_top * sizeof *event->top;
    event->top = memcpy(r->current_top, take(r, n_top_bytes), n_top_bytes);
    const size_t n_part_bytes = (size_t)event->n_parts * sizeof *event->parts;
    event->parts = memcpy(r->current_parts, take(r, n_part_bytes), n_part_bytes);
    for (int i = 0; i < event->n_parts; i++)
        r->current_parts[i].text = take(r, r->current_parts[i].n_bytes);
    event->text = NULL;
    event->n_text_bytes = 0;
    event->stats = event->kind == PAWL_EVENT_END ? &r->stats[*choice] : NULL;
    return event;
}

void relay_pause(struct relay *r, bool paused) {
    if (paused == r->is_paused) return;
    r->is_paused = paused;
    for (int i = 0; i < r->n_submitted; i++) pawl_request_pause(r->lanes[i].request, paused);
}

void relay_cancel(struct relay *r) {
    if (r->is_cancelled) return;
    r->is_cancelled = true;
    for (int i = 0; i < r->n_submitted; i++) pawl_request_cancel(r->lanes[i].request);
}

bool relay_is_over(struct relay *r) {
    pthread_mutex_lock(&r->lock);
    const bool is_over = r->n_ended == r->n_submitted;
    pthread_mutex_unlock(&r->lock);
    return is_over;
}

struct relay_outcome relay_outcome(struct relay *r) {
    pthread_mutex_lock(&r->lock);
    const struct relay_outcome outcome = r->outcome;
    pthread_mutex_unlock(&r->lock);
    return outcome;
}

struct usage relay_usage(const struct relay *r) {
    return usage_sum(r->stats, r->n_submitted, r->request->n);
}
