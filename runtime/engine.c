/* The engine thread, and the calls through which other threads reach it. */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "runtime/emit.h"
#include "runtime/ranks/device.h"
#include "runtime/settings.h"
#include "runtime/stand_in.h"

#include <math.h>
#include <string.h>

/* ---- The engine thread ---- */

static double deadline_ms(const struct pawl_request *r) {
    return r->sampling.max_time > 0 ? request_arrived_ms(r) + 1e3 * r->sampling.max_time : INFINITY;
}

static double limit_ms(const struct pawl_request *r) {
    if (r->sampling.max_time <= 0) return admission_deadline_ms(r);
    return fmin(deadline_ms(r), admission_deadline_ms(r));
}

/* A paused request's time runs out too. */
double engine_due_ms(const struct pawl_engine *e) {
    double due_ms = e->step->plan.wake_ms;
    for (const struct pawl_request *r = e->live.oldest; r; r = r->next)
        due_ms = fmin(due_ms, limit_ms(r));
    return due_ms;
}

/* Waits for news if `idle`. Returns false when it is time to go. */
static bool await_news(struct pawl_engine *e, bool idle) {
    const double until_ms = idle ? engine_due_ms(e) : 0;
    pthread_mutex_lock(&e->lock);
    while (!e->has_news && !e->stopping && clock_ms() < until_ms) {
        if (isinf(until_ms)) {
            pthread_cond_wait(&e->wake, &e->lock);
        } else {
            const struct timespec until = clock_timespec(until_ms);
            pthread_cond_timedwait(&e->wake, &e->lock, &until);
        }
    }
    const bool stopping = e->stopping;
    pthread_mutex_unlock(&e->lock);
    return !stopping;
}

/* Returns whether there was any news. */
static bool take_arrivals(struct pawl_engine *e) {
    pthread_mutex_lock(&e->lock);
    const bool had_news = e->has_news;
    e->has_news = false;
    const struct request_queue arrived = e->arrived;
    e->arrived = (struct request_queue){.end = &e->arrived.oldest};
    pthread_mutex_unlock(&e->lock);
    if (!arrived.oldest) return had_news;
    *e->live.end = arrived.oldest;
    e->live.end = arrived.end;
    for (struct pawl_request *r = arrived.oldest; r; r = r->next) news_arrived(&e->step->plan, r);
    return true;
}

static void publish(struct pawl_engine *e, int n_ended) {
    meter_note_pool(&e->metrics, &e->step->plan);
    pthread_mutex_lock(&e->lock);
    e->n_unfinished -= n_ended;
    e->published = e->metrics;
    pthread_mutex_unlock(&e->lock);
}

static void retire(struct pawl_engine *e, struct pawl_request *r) {
    e->metrics.n_running -= r->table.n_blocks > 0;
    scheduler_release(&e->step->plan, r);
    meter_note_end(&e->metrics, r);
    publish(e, 1); /* whoever hears of the end must find the counts right */
    emit_end(r);
    news_ended(&e->step->plan, r);

    pthread_mutex_lock(&e->lock);
    r->ended = true; /* from here on its owner may free it */
    pthread_cond_broadcast(&e->request_ended);
    pthread_mutex_unlock(&e->lock);
}

static void retire_finished(struct pawl_engine *e) {
    const double now_ms = setup_now_ms(&e->setup);
    struct pawl_request **link = &e->live.oldest;
    e->limit_ms = INFINITY;
    while (*link) {
        struct pawl_request *r = *link;
        if (e->failure.status != PAWL_OK) {
            r->stats.stop = PAWL_STOP_ERROR;
            r->error = e->failure;
        }
        if (!r->stats.stop && atomic_load(&r->cancelled)) r->stats.stop = PAWL_STOP_CANCELLED;
        if (!r->stats.stop && !request_pending(r)) r->stats.stop = PAWL_STOP_LENGTH;
        if (!r->stats.stop && now_ms >= deadline_ms(r)) r->stats.stop = PAWL_STOP_MAX_TIME;
        if (r->stats.stop) {
            *link = r->next;
            retire(e, r);
        } else {
            link = &r->next;
            if (limit_ms(r) < e->limit_ms) e->limit_ms = limit_ms(r);
        }
    }
    e->live.end = link;
}

/* A device that has failed once is not trusted again: its memory may hold anything. */
static void run_step(struct pawl_engine *e) {
    struct pawl_error err;
    const double started_ms = setup_now_ms(&e->setup);
    meter_note_plan(&e->step->plan);
    if (step_run(e->step, &err)) {
        meter_note_step(&e->metrics, &e->step->plan, setup_now_ms(&e->setup) - started_ms);
        publish(e, 0);
        return;
    }
    log_warning("the engine takes no more requests, and must be restarted: %s", err.message);
    pthread_mutex_lock(&e->lock);
    e->failure = err;
    pthread_mutex_unlock(&e->lock);
}

bool engine_turn(struct pawl_engine *e) {
    struct scheduler *s = &e->step->plan;
    const bool is_calm = !take_arrivals(e) && e->failure.status == PAWL_OK &&
                         setup_now_ms(&e->setup) < e->limit_ms && scheduler_is_calm(s);
    if (!is_calm) retire_finished(e);
    bool busy = (is_calm ? scheduler_plan_again : scheduler_plan)(s, e->live.oldest);
    e->metrics.n_running = e->step->plan.n_running;
    publish(e, 0);
    if (busy) run_step(e);
    if (e->failure.status == PAWL_OK) busy |= step_pump(e->step);
    return busy;
}

static void *engine_main(void *engine) {
    for (bool busy = false; await_news(engine, !busy);) busy = engine_turn(engine);
    return NULL;
}

/* ---- Engines ---- */

/* Call with the lock held. */
static void announce(struct pawl_engine *e) {
    e->has_news = true;
    pthread_cond_signal(&e->wake);
}

static void wake(void *engine) {
    struct pawl_engine *e = engine;
    pthread_mutex_lock(&e->lock);
    announce(e);
    pthread_mutex_unlock(&e->lock);
}

void pawl_engine_destroy(struct pawl_engine *e) {
    if (!e) return;
    if (e->has_thread) {
        pthread_mutex_lock(&e->lock);
        e->stopping = true;
        announce(e);
        pthread_mutex_unlock(&e->lock);
        pthread_join(e->thread, NULL);
    }
    step_destroy(e->step);
    setup_close(&e->setup);
    pthread_cond_destroy(&e->request_ended);
    pthread_cond_destroy(&e->wake);
    pthread_mutex_destroy(&e->lock);
    mem_free(e);
}

static struct pawl_engine *allocate(struct pawl_error *err) {
    struct pawl_engine *e = mem_zalloc(sizeof *e, err);
    if (!e) return NULL;
    e->live.end = &e->live.oldest;
    e->arrived.end = &e->arrived.oldest;
    pthread_mutex_init(&e->lock, NULL);
    clock_cond_init(&e->wake);
    pthread_cond_init(&e->request_ended, NULL);
    return e;
}

static bool prepare_steps(struct pawl_engine *e, struct pawl_error *err) {
    e->step = step_create(&e->setup, (struct tiers_wake){wake, e}, err);
    if (!e->step) return false;
    meter_init(&e->metrics);
    publish(e, 0);
    return true;
}

static bool start_thread(struct pawl_engine *e, struct pawl_error *err) {
    const int fault = pthread_create(&e->thread, NULL, engine_main, e);
    e->has_thread = !fault;
    return !fault || error_set(err, PAWL_NO_MEMORY, "cannot start a thread: %s", strerror(fault));
}

struct pawl_engine *pawl_engine_create(const struct pawl_options *options, struct pawl_error *err) {
    struct pawl_engine *e = allocate(err);
    if (e && setup_open(&e->setup, options, err) && setup_load(&e->setup, err) &&
        prepare_steps(e, err) && start_thread(e, err))
        return e;
    pawl_engine_destroy(e);
    return NULL;
}

struct pawl_engine *engine_create_stand_in(const struct pawl_options *options,
                                           const struct stand_in *stand_in,
                                           struct pawl_error *err) {
    struct pawl_engine *e = allocate(err);
    if (!e) backend_destroy(stand_in->backend);
    if (e && setup_stand_in(&e->setup, options, stand_in, err) && prepare_steps(e, err)) return e;
    pawl_engine_destroy(e);
    return NULL;
}

const struct pawl_info *pawl_engine_info(const struct pawl_engine *e) { return &e->setup.info; }

void pawl_engine_metrics(struct pawl_engine *e, struct pawl_metrics *metrics, size_t size) {
    pthread_mutex_lock(&e->lock);
    struct pawl_metrics now = e->published;
    now.n_waiting = e->n_unfinished - now.n_running;
    pthread_mutex_unlock(&e->lock);
    settings_export(metrics, size, &now);
}

void pawl_engine_count(struct pawl_engine *e, int *n_running, int *n_waiting) {
    struct pawl_metrics now;
    pawl_engine_metrics(e, &now, sizeof now);
    *n_running = now.n_running;
    *n_waiting = now.n_waiting;
}

bool pawl_engine_check(struct pawl_engine *e, struct pawl_error *err) {
    pthread_mutex_lock(&e->lock);
    const bool is_sound = e->failure.status == PAWL_OK;
    if (!is_sound) *err = e->failure;
    pthread_mutex_unlock(&e->lock);
    return is_sound && device_check(&e->setup, err);
}

void pawl_sampling_init(struct pawl_sampling *sampling, size_t size, const struct pawl_engine *e) {
    struct pawl_sampling ours = {.size = sizeof ours};
    field_init(&ours, settings_sampling);
    settings_export(sampling, size, e ? &e->setup.sampling : &ours);
}

/* ---- Requests ---- */

bool pawl_request_check(const struct pawl_engine *e, const struct pawl_request_options *options,
                        struct pawl_error *err) {
    return request_check(&e->setup, options, err);
}

struct pawl_request *pawl_submit(struct pawl_engine *e, const struct pawl_request_options *options,
                                 struct pawl_error *err) {
    if (!pawl_engine_check(e, err)) return NULL; /* a failure just after this ends the request */
    struct pawl_request *r = request_create(&e->setup, options, err);
    if (!r) return NULL;
    r->engine = e;
    pthread_mutex_lock(&e->lock);
    *e->arrived.end = r;
    e->arrived.end = &r->next;
    e->n_unfinished++;
    announce(e);
    pthread_mutex_unlock(&e->lock);
    return r;
}

static void set_flag(struct pawl_request *r, atomic_bool *flag, bool value) {
    pthread_mutex_lock(&r->engine->lock);
    atomic_store(flag, value);
    if (!r->ended) announce(r->engine);
    pthread_mutex_unlock(&r->engine->lock);
}

void pawl_request_cancel(struct pawl_request *r) { set_flag(r, &r->cancelled, true); }

void pawl_request_pause(struct pawl_request *r, bool paused) { set_flag(r, &r->paused, paused); }

bool pawl_request_rewind(struct pawl_request *r, int n_reply_tokens, int32_t banned_token,
                         struct pawl_error *err) {
    const int n_emitted = atomic_load(&r->n_emitted);
    if (n_reply_tokens < 0 || n_reply_tokens > n_emitted)
        return error_field(err, "n_reply_tokens",
                           "n_reply_tokens must be from 0 to the reply's %d, not %d", n_emitted,
                           n_reply_tokens);
    if (banned_token != -1 && !setup_check_tokens(r->setup, &banned_token, 1, "banned_token", err))
        return false;
    request_ask_rewind(r, (struct rewind){n_reply_tokens, banned_token});
    wake(r->engine);
    return true;
}

const struct pawl_stats *pawl_request_wait(struct pawl_request *r, struct pawl_error *err) {
    pthread_mutex_lock(&r->engine->lock);
    while (!r->ended) pthread_cond_wait(&r->engine->request_ended, &r->engine->lock);
    pthread_mutex_unlock(&r->engine->lock);
    if (r->stats.stop != PAWL_STOP_ERROR) return &r->stats;
    *err = r->error;
    return NULL;
}

void pawl_request_destroy(struct pawl_request *r) {
    if (!r) return;
    struct pawl_error ignored;
    pawl_request_cancel(r);
    pawl_request_wait(r, &ignored);
    request_free(r);
}
