#include "kernels/cpu/threads.h"

#include "base/clock.h"
#include "base/mem.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define SPIN_MS 2.0
enum { SPINS_PER_YIELD = 256 };

struct member {
    _Atomic uint64_t run; /* unclaimed tasks: the first in the low half, the end in the high */
    struct threads *team;
    pthread_t thread;
    char apart[128]; /* keeps two members' runs out of one pair of cache lines */
};

struct threads {
    task_fn *fn; /* these two may be read by whoever has claimed a task */
    const void *job;
    atomic_int n_unfinished, n_asleep;
    atomic_uint round; /* counts jobs */
    atomic_bool stopping;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    int n_threads, n_started;
    struct member members[];
};

/* Decaying states pass through subnormals, which are very slow. Returns the previous mode. */
static unsigned set_float_mode(bool flush, unsigned otherwise) {
#if defined(__x86_64__)
    const unsigned previous = _mm_getcsr();
    _mm_setcsr(flush ? _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON : otherwise);
    return previous;
#elif defined(__aarch64__)
    const uint64_t flush_to_zero = 1 << 24, mode = flush ? flush_to_zero : otherwise;
    uint64_t previous;
    __asm__ volatile("mrs %0, fpcr" : "=r"(previous));
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
    return (unsigned)previous;
#else
    (void)flush;
    return otherwise;
#endif
}

/* One turn of a spin loop. Now and then it gives the core away, and then returns true. */
static bool spin(unsigned *n_spins) {
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* a short wait, which `yield` is not on most cores */
#endif
    if (++*n_spins % SPINS_PER_YIELD) return false;
    sched_yield();
    return true;
}

/* Takes the first or the last task of a run; -1 if it has none. */
static int claim(struct member *m, bool first) {
    uint64_t run = atomic_load(&m->run);
    while ((uint32_t)run < run >> 32) {
        const uint64_t rest = first ? run + 1 : run - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&m->run, &run, rest))
            return (int)(first ? (uint32_t)run : rest >> 32);
    }
    return -1;
}

static void work(struct threads *t, int self) {
    int n_done = 0;
    for (int i = 0; i < t->n_threads; i++) {
        struct member *m = &t->members[(self + i) % t->n_threads];
        for (int task; (task = claim(m, i == 0)) >= 0; n_done++) t->fn(t->job, task, self);
    }
    if (n_done) atomic_fetch_sub(&t->n_unfinished, n_done);
}

static void await_round(struct threads *t, unsigned seen) {
    double since_ms = 0;
    for (unsigned n_spins = 0; atomic_load(&t->round) == seen;) {
        if (!spin(&n_spins)) continue;
        if (since_ms == 0) since_ms = clock_ms();
        if (clock_ms() - since_ms < SPIN_MS) continue;
        pthread_mutex_lock(&t->lock);
        atomic_fetch_add(&t->n_asleep, 1);
        while (atomic_load(&t->round) == seen) pthread_cond_wait(&t->wake, &t->lock);
        atomic_fetch_sub(&t->n_asleep, 1);
        pthread_mutex_unlock(&t->lock);
    }
}

static void start_round(struct threads *t) {
    atomic_fetch_add(&t->round, 1);
    if (!atomic_load(&t->n_asleep)) return;
    pthread_mutex_lock(&t->lock);
    pthread_cond_broadcast(&t->wake);
    pthread_mutex_unlock(&t->lock);
}

static void *member_main(void *member) {
    struct threads *t = ((struct member *)member)->team;
    set_float_mode(true, 0);
    for (;;) {
        const unsigned round = atomic_load(&t->round);
        if (atomic_load(&t->stopping)) return NULL;
        work(t, (int)((struct member *)member - t->members));
        await_round(t, round);
    }
}

void threads_run(struct threads *t, task_fn *fn, const void *job, int n_tasks) {
    const unsigned mode = set_float_mode(true, 0);
    if (n_tasks <= 1 || t->n_threads == 1) {
        for (int task = 0; task < n_tasks; task++) fn(job, task, 0);
    } else {
        t->fn = fn;
        t->job = job;
        atomic_store(&t->n_unfinished, n_tasks);
        const uint64_t n = (uint64_t)n_tasks, n_runs = (uint64_t)t->n_threads;
        for (uint64_t i = 0; i < n_runs; i++)
            atomic_store_explicit(&t->members[i].run, n * i / n_runs | n * (i + 1) / n_runs << 32,
                                  memory_order_release);
        start_round(t);
        work(t, 0);
        for (unsigned n_spins = 0; atomic_load(&t->n_unfinished);) spin(&n_spins);
    }
    set_float_mode(false, mode);
}

void threads_destroy(struct threads *t) {
    if (!t) return;
    atomic_store(&t->stopping, true);
    start_round(t);
    for (int i = 1; i < t->n_started; i++) pthread_join(t->members[i].thread, NULL);
    pthread_cond_destroy(&t->wake);
    pthread_mutex_destroy(&t->lock);
    mem_free(t);
}

struct threads *threads_create(int n_threads, struct pawl_error *err) {
    struct threads *t = mem_zalloc(sizeof *t + (size_t)n_threads * sizeof t->members[0], err);
    if (!t) return NULL;
    pthread_mutex_init(&t->lock, NULL);
    pthread_cond_init(&t->wake, NULL);
    t->n_threads = n_threads;
    for (t->n_started = 1; t->n_started < n_threads; t->n_started++) {
        struct member *m = &t->members[t->n_started];
        m->team = t;
        const int fault = pthread_create(&m->thread, NULL, member_main, m);
        if (!fault) continue;
        error_set(err, PAWL_NO_MEMORY, "cannot start thread %d of %d: %s; try fewer threads",
                  t->n_started + 1, n_threads, strerror(fault));
        threads_destroy(t);
        return NULL;
    }
    return t;
}
