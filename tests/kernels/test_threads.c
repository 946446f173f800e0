#include "kernels/cpu/threads.h"

#include <criterion/criterion.h>
#include <unistd.h>

enum { MOST_TASKS = 37, N_THREADS = 4 };

struct tally {
    int runs[MOST_TASKS], by_thread[N_THREADS];
};

static void count(const void *job, int task, int thread) {
    struct tally *t = *(struct tally *const *)job;
    t->runs[task]++;
    t->by_thread[thread]++;
}

Test(threads, each_task_runs_once_whether_the_team_is_spinning_or_asleep) {
    struct pawl_error err;
    struct threads *team = threads_create(N_THREADS, &err);
    cr_assert(team);
    int n_wrong = 0;
    for (int round = 0; round < 3000; round++) {
        if (round % 500 == 0) usleep(10000);
        struct tally tally = {0}, *job = &tally;
        const int n_tasks = round % (MOST_TASKS + 1);

        threads_run(team, count, &job, n_tasks);

        for (int i = 0; i < MOST_TASKS; i++) n_wrong += tally.runs[i] != (i < n_tasks);
        int n_by_threads = 0;
        for (int i = 0; i < N_THREADS; i++) n_by_threads += tally.by_thread[i];
        n_wrong += n_by_threads != n_tasks;
    }
    cr_expect_eq(n_wrong, 0);
    threads_destroy(team);
}

static void halve(const void *job, int task, int thread) {
    (void)thread;
    (*(volatile float *const *)job)[task] *= 0.5f;
}

Test(threads, tasks_flush_subnormals_but_the_caller_keeps_its_mode) {
#if !defined(__x86_64__) && !defined(__aarch64__)
    cr_skip_test("the kernels run on x86-64 and 64-bit Arm only");
#endif
    struct pawl_error err;
    struct threads *team = threads_create(2, &err);
    volatile float values[3] = {0x1p-126f, 0x1p-126f, 0x1p-126f}, *job = values;

    threads_run(team, halve, &job, 2);
    halve(&job, 2, 0);

    cr_expect(values[0] == 0 && values[1] == 0 && values[2] == 0x1p-127f);
    threads_destroy(team);
}
