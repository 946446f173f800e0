/* threads.h: a team of threads that runs the tasks of one op at a time.
 *
 * Each thread starts on its own run of neighbouring tasks, so that it streams through memory, and
 * then takes tasks off the ends of the others' runs. An op is done when its tasks are, so a thread
 * that the system has put aside delays nobody unless it is within a task. Idle threads spin for a
 * moment, which covers the gaps within and between steps, and then sleep.
 *
 * Which thread runs a task varies from run to run: a task's result must not depend on it.
 *
 * Threads: one caller at a time, which works as thread 0. */
#ifndef KERNELS_CPU_THREADS_H
#define KERNELS_CPU_THREADS_H

#include "base/error.h"

struct threads;

typedef void task_fn(const void *job, int task, int thread);

struct threads *threads_create(int n_threads, struct pawl_error *err);
void threads_destroy(struct threads *t);

/* Runs tasks 0 .. n_tasks - 1, with subnormal floats flushed to zero, and waits for them. */
void threads_run(struct threads *t, task_fn *fn, const void *job, int n_tasks);

#endif
