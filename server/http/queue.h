/* queue.h: hands jobs to other threads, in order. `fd` is an eventfd that is readable whenever a
 * job waits, so a queue can be watched with sockets. Pushing allocates nothing and cannot fail.
 *
 * Threads: any. */
#ifndef SERVER_HTTP_QUEUE_H
#define SERVER_HTTP_QUEUE_H

#include "base/error.h"

#include <pthread.h>

/* Owned by the caller, and in one queue at a time. `run` may free its job or push it again. */
struct queue_job {
    void (*run)(void *argument);
    void *argument;
    struct queue_job *next;
    bool is_queued;
};

struct queue {
    int fd;
    pthread_mutex_t lock;
    struct queue_job *first, *last;
    bool is_closed;
};

struct queue *queue_create(struct pawl_error *err);
void queue_destroy(struct queue *q);

/* Does nothing if the job is still waiting from an earlier push. */
void queue_push(struct queue *q, struct queue_job *job);

/* Runs the oldest job. Returns false at once if there is none. */
bool queue_run_one(struct queue *q);

/* Runs jobs as they come, and returns once the queue is closed and empty. */
void queue_serve(struct queue *q);
void queue_close(struct queue *q);

#endif
