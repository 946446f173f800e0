/* ranks MODEL DEVICE [TIMEOUT]   is two ranks, as a program would be that has only pawl.h. Unless
 * mpirun has started it, it forks, and the two come to a meeting.
 *
 * Rank 0 prints the tokens of a greedy reply from three engines in turn: two stages, two shards,
 * and itself alone. With TIMEOUT it keeps the first engine until a rank is lost, and prints what
 * the engine then says. */
#include "runtime/pawl.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static struct pawl_error err;
static sem_t loss;
static int meeting_fds[2] = {-1, -1};

static void on_loss(void *user, const struct pawl_error *cause) {
    printf("lost: %s\n", cause->message);
    sem_post(user);
}

static void print_token(void *out, const struct pawl_event *event) {
    if (event->kind == PAWL_EVENT_TOKEN) fprintf(out, "%d ", event->token);
}

static bool reply(struct pawl_engine *engine) {
    struct pawl_sampling sampling;
    pawl_sampling_init(&sampling, sizeof sampling, engine);
    sampling.temperature = 0;
    sampling.max_tokens = 4;
    struct pawl_request_options options;
    pawl_request_options_init(&options, sizeof options);
    options.prompt = &(struct pawl_tokens){.ids = (int32_t[]){40, 41, 42}, .n_ids = 3};
    options.sampling = &sampling;
    options.callback = print_token;
    options.user = stdout;

    struct pawl_request *request = pawl_submit(engine, &options, &err);
    const bool ok = request && pawl_request_wait(request, &err);
    pawl_request_destroy(request);
    if (ok) printf("from %d\n", pawl_engine_info(engine)->n_ranks);
    return ok;
}

static void outlive_loss(struct pawl_engine *engine) {
    while (sem_wait(&loss) != 0) continue;
    if (!pawl_engine_check(engine, &err)) printf("check: %s\n", err.message);
    if (!reply(engine)) printf("submit: %s\n", err.message);
}

static bool lead(struct pawl_options options, bool awaits_loss) {
    struct pawl_meeting meeting;
    if (meeting_fds[1] >= 0 && options.tensor_parallel * options.pipeline_parallel > 1) {
        if (!pawl_meeting_call(&meeting, 2, &err)) return false;
        struct pawl_meeting theirs = meeting;
        theirs.rank = 1;
        if (write(meeting_fds[1], &theirs, sizeof theirs) < 0) return false;
        options.meeting = &meeting;
    }
    struct pawl_engine *engine = pawl_engine_create(&options, &err);
    const bool ok = engine && reply(engine) && pawl_engine_check(engine, &err);
    if (ok && awaits_loss) outlive_loss(engine);
    pawl_engine_destroy(engine);
    return ok && !awaits_loss;
}

static bool assist(const char *device) {
    struct pawl_options options;
    pawl_options_init(&options, sizeof options);
    options.device = device;
    struct pawl_meeting meeting;
    if (meeting_fds[0] >= 0) {
        if (read(meeting_fds[0], &meeting, sizeof meeting) != sizeof meeting) return false;
        options.meeting = &meeting;
    }
    return pawl_assist(&options, &err) == PAWL_ASSIST_DONE;
}

static bool lead_all(const char *model, const char *device, const char *timeout) {
    struct pawl_observer observer;
    pawl_observer_init(&observer, sizeof observer);
    observer.lost = on_loss;
    observer.user = &loss;
    sem_init(&loss, 0, 0);

    struct pawl_options alone;
    pawl_options_init(&alone, sizeof alone);
    alone.model = model;
    alone.device = device;
    alone.threads = alone.max_batch = 1;
    alone.chunk = 8;
    alone.observer = &observer;
    if (timeout) alone.rank_timeout = strtof(timeout, NULL);
    struct pawl_options stages = alone, shards = alone;
    stages.pipeline_parallel = shards.tensor_parallel = 2;
    return lead(stages, timeout != NULL) && lead(shards, false) && lead(alone, false);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!rank && pipe(meeting_fds) != 0) return 1;
    const bool is_first = rank ? *rank == '0' : fork() != 0;
    if (!rank) close(meeting_fds[!is_first]);

    bool ok = !is_first || lead_all(argv[1], argv[2], argv[3]);
    for (int i = 0; i < 2 && !is_first && ok; i++) ok = assist(argv[2]);
    if (!ok) fprintf(stderr, "ranks: %s\n", err.message);
    int status = 0;
    if (ok && is_first && !rank) wait(&status);
    return !ok || status;
}
