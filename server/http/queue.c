#include "server/http/queue.h"

#include "base/mem.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct queue *queue_create(struct pawl_error *err) {
    struct queue *q = mem_zalloc(sizeof *q, err);
    if (!q) return NULL;
    q->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (q->fd < 0) {
        error_set(err, PAWL_IO, "cannot create an eventfd: %s", strerror(errno));
        mem_free(q);
        return NULL;
    }
    pthread_mutex_init(&q->lock, NULL);
    return q;
}

void queue_destroy(struct queue *q) {
    if (!q) return;
    close(q->fd);
    pthread_mutex_destroy(&q->lock);
    mem_free(q);
}

void queue_push(struct queue *q, struct queue_job *job) {
    pthread_mutex_lock(&q->lock);
    const bool was_empty = !q->first;
    if (!job->is_queued) {
        job->is_queued = true;
        job->next = NULL;
        *(was_empty ? &q->first : &q->last->next) = job;
        q->last = job;
    }
    pthread_mutex_unlock(&q->lock);
    if (was_empty) eventfd_write(q->fd, 1);
}

bool queue_run_one(struct queue *q) {
    pthread_mutex_lock(&q->lock);
    struct queue_job *job = q->first;
    if (job) {
        q->first = job->next;
        job->is_queued = false;
    } else if (!q->is_closed) { /* cleared under the lock, so that no push can slip in before */
        eventfd_t n_signals;
        eventfd_read(q->fd, &n_signals);
    }
    pthread_mutex_unlock(&q->lock);
    if (job) job->run(job->argument);
    return job != NULL;
}

static bool is_finished(struct queue *q) {
    pthread_mutex_lock(&q->lock);
    const bool finished = q->is_closed && !q->first;
    pthread_mutex_unlock(&q->lock);
    return finished;
}

void queue_serve(struct queue *q) {
    while (!is_finished(q))
        if (!queue_run_one(q)) poll(&(struct pollfd){.fd = q->fd, .events = POLLIN}, 1, -1);
}

void queue_close(struct queue *q) {
    pthread_mutex_lock(&q->lock);
    q->is_closed = true;
    pthread_mutex_unlock(&q->lock);
    eventfd_write(q->fd, 1);
}
