/* rank.c: `pawl rank`, and what any command that loads an engine becomes on a further rank. */
#include "tools/cli/rank.h"

#include "base/log.h"
#include "base/text.h"
#include "kernels/mpi.h"
#include "runtime/ranks/options.h"
#include "runtime/ranks/ranks.h"
#include "tools/cli/launch.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static int number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

int rank_count_started(void) { return number_in("OMPI_COMM_WORLD_SIZE"); }
bool rank_is_further(void) { return number_in("OMPI_COMM_WORLD_RANK") > 0; }

static pid_t parent; /* rank 0, if that has started this process */
static int own_rank;

/* If the rank that hangs is the one that started this, nobody else will end it. If it only waits
 * for the one that hangs, it ends by itself first, and so ends this process. */
static void on_loss(void *unused, const struct pawl_error *cause) {
    (void)unused;
    if (cause->status == PAWL_IO) /* the link's own errors name the ranks */
        log_info("error: %s", cause->message);
    else
        log_info("error: rank %d: %s", own_rank, cause->message);
    if (cause->status == PAWL_IO && parent > 1) {
        sleep(2 * LAUNCH_GRACE_S);
        kill(parent, SIGKILL);
    }
    _exit(EXIT_FAILED);
}

static const struct pawl_observer observer = {sizeof observer, .lost = on_loss};

/* Rank 0 needs the others for as long as it takes over its own stop. */
static void leave_signals_to_first(void) {
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
}

static void become_further(void) {
    leave_signals_to_first();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    parent = number_in(LAUNCH_PARENT);
    own_rank = number_in("OMPI_COMM_WORLD_RANK");
}

/* Rank 0 reports the error. If it has started this process, it would take a failure for a loss. */
static int status_of_refusal(const struct pawl_error *err) {
    return parent ? 0 : cli_status_of(err);
}

static bool is_awaited(void) { return rank_count_started() > 1 && !mpi_was_tried(); }

static void decline(const struct cli_call *call, const struct pawl_error *err) {
    const struct link_options options = {ranks_loading_timeout_ms(&call->options), on_loss, NULL};
    if (is_awaited() && ranks_decline(&options, err)) exit(status_of_refusal(err));
}

bool rank_decline(const struct cli_call *call, struct pawl_error *err) {
    become_further();
    decline(call, err);
    return false;
}

static void stop_waiting(void *err, const struct pawl_error *cause) {
    (void)cause;
    _exit(cli_status_of(err));
}

/* Left to itself, mpirun would kill them as they start MPI, and now and then dies of that. */
void rank_dismiss_others(struct pawl_error *err) {
    enum { PATIENCE_MS = 10000 }; /* one of them may be in a long download */
    if (is_awaited()) ranks_decline(&(struct link_options){PATIENCE_MS, stop_waiting, err}, err);
}

static bool read_meeting(struct pawl_meeting *meeting, const char *text, struct pawl_error *err) {
    if (strlen(text) != 2 * sizeof *meeting)
        return error_set(err, PAWL_BAD_INPUT, LAUNCH_MEETING " is not as pawl writes it");
    for (size_t i = 0; i < sizeof *meeting; i++) {
        const char digits[] = {text[2 * i], text[2 * i + 1], '\0'};
        ((unsigned char *)meeting)[i] = (unsigned char)strtol(digits, NULL, 16);
    }
    return true;
}

/* As `pawl serve` does on rank 0. */
static const char *fallback_of(const struct cli_call *call) {
    const char *model = NULL;
    for (const struct cli_flag *flag = call->given; flag < call->given + call->n_given; flag++)
        if (strcmp(flag->field->name, "fallback_model") == 0) model = flag->value;
    return model;
}

static bool find_paths(struct cli_paths *paths, const struct cli_call *call,
                       struct pawl_error *err) {
    *paths = (struct cli_paths){.options = call->options};
    if (!call->arguments[0] || cli_find_paths(paths, call->arguments[0], &call->options, err))
        return true;
    if (err->status != PAWL_UNAVAILABLE || !fallback_of(call)) return false;
    cli_free_paths(paths);
    return cli_find_paths(paths, fallback_of(call), &call->options, err);
}

bool rank_assist(const struct cli_call *call, struct pawl_error *err) {
    become_further();
    const char *meeting_text = getenv(LAUNCH_MEETING);
    struct pawl_meeting meeting;
    if (meeting_text && !read_meeting(&meeting, meeting_text, err)) return false;
    if (meeting_text) own_rank = meeting.rank;

    struct cli_paths paths;
    const bool found = find_paths(&paths, call, err);
    paths.options.observer = &observer;
    if (meeting_text) paths.options.meeting = &meeting;
    const enum pawl_assist_end end = found ? pawl_assist(&paths.options, err) : PAWL_ASSIST_FAILED;
    cli_free_paths(&paths);
    if (end == PAWL_ASSIST_REFUSED) exit(status_of_refusal(err));
    if (end == PAWL_ASSIST_DONE) return true;
    decline(call, err);
    return error_context(err, "rank %d", own_rank);
}

/* See launch.c. Each variable ends with a NUL, and so does the list. */
static bool hold_seat(void) {
    leave_signals_to_first();
    for (char **variable = environ; *variable; variable++)
        if (text_starts_with(*variable, "OMPI_") || text_starts_with(*variable, "PMIX_"))
            fwrite(*variable, 1, strlen(*variable) + 1, stdout);
    putchar('\0');
    fflush(stdout);
    while (getchar() != EOF) continue;
    return true;
}

static bool run(const struct cli_call *call, struct pawl_error *err) {
    if (rank_is_further() || getenv(LAUNCH_MEETING)) return rank_assist(call, err);
    if (rank_count_started() && getenv(LAUNCH_PARENT)) return hold_seat();
    return error_set(err, PAWL_BAD_INPUT,
                     "pawl rank is for mpirun to start, as any rank but the first; on one host, "
                     "--tensor-parallel and --pipeline-parallel start the ranks themselves");
}

const struct cli_command cli_rank = {
    .name = "rank",
    .arguments = {"[MODEL]"},
    .summary = "be a further rank of a model that runs on several devices",
    .description =
        "What every rank but the first runs. pawl starts it itself on one host, and under mpirun\n"
        "any command becomes it. Name it to give some hosts a MODEL, --device, --threads,\n"
        "--memory, --tuning or --draft file of their own. All else is as rank 0 has it.\n",
    .takes_engine_flags = true,
    .run = run,
};
