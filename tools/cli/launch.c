#include "tools/cli/launch.h"

#include "base/buf.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "kernels/cuda/cuda.h"
#include "kernels/mpi.h"
#include "tools/cli/cli.h"
#include "tools/cli/rank.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Ending after a loss ---- */

static pthread_mutex_t report_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_reported; /* some error is; what follows from it is no news */
static atomic_bool is_lost;

/* A command that notices the loss by itself ends sooner. */
static void *end_after_grace(void *unused) {
    (void)unused;
    sleep(LAUNCH_GRACE_S);
    _exit(EXIT_FAILED);
}

/* Reports at once, since MPI may end this process too, without a word. */
static void on_loss(void *user, const struct pawl_error *cause) {
    (void)user;
    mpi_abandon();
    pthread_mutex_lock(&report_lock);
    if (!is_reported) log_info("error: %s", cause->message);
    is_reported = true;
    const bool is_first = !atomic_exchange(&is_lost, true);
    pthread_mutex_unlock(&report_lock);
    if (!is_first) return;
    pthread_t thread;
    struct pawl_error err;
    if (thread_start_without_signals(&thread, end_after_grace, NULL, &err))
        pthread_detach(thread);
    else
        end_after_grace(NULL);
}

bool launch_conclude(bool ok) {
    pthread_mutex_lock(&report_lock);
    const bool has_lost = is_lost;
    is_reported |= !ok;
    pthread_mutex_unlock(&report_lock);
    return !has_lost;
}

/* ---- Children ---- */

static struct child {
    pid_t pid;
    char name[48];
    atomic_bool has_ended;
} children[PAWL_MAX_RANKS];
static int n_children;
static int seat_fd = -1; /* closing it ends the process that holds rank 0's seat */
static int patience_s = 10;

static void *watch(void *child) {
    struct child *c = child;
    int status = 0;
    waitpid(c->pid, &status, 0);
    struct pawl_error cause;
    if (WIFSIGNALED(status))
        error_format(&cause, PAWL_FAILED, "", "%s was ended by signal %d (%s)", c->name,
                     WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        error_format(&cause, PAWL_FAILED, "", "%s has ended with status %d", c->name,
                     WEXITSTATUS(status));
    if (WIFSIGNALED(status) && is_lost) log_warning("%s", cause.message); /* nobody else knows */
    if (status) on_loss(NULL, &cause);
    c->has_ended = true;
    return NULL;
}

/* Those that do not end in time are killed as this process ends. */
static void await_children(void) {
    enum { NAP_US = 5000 };
    const double until_ms = clock_ms() + 1e3 * patience_s;
    if (seat_fd >= 0) close(seat_fd);
    for (int i = 0; i < n_children; i++)
        while (!children[i].has_ended && !is_lost && clock_ms() < until_ms) usleep(NAP_US);
}

struct program {
    char *const *words;
    int input_fd, output_fd; /* -1 to keep ours */
    int parting_signal;      /* which it gets when this process ends */
};

/* In a session of its own, so that a terminal's Ctrl-C reaches rank 0 alone. */
static void become(const struct program *p, pid_t parent, int report_fd) {
    setsid();
    prctl(PR_SET_PDEATHSIG, p->parting_signal);
    if (getppid() != parent) _exit(EXIT_FAILED);
    if (p->input_fd >= 0) dup2(p->input_fd, STDIN_FILENO);
    if (p->output_fd >= 0) dup2(p->output_fd, STDOUT_FILENO);
    execvp(p->words[0], p->words);
    const int fault = errno;
    _exit(write(report_fd, &fault, sizeof fault) < 0 ? EXIT_FAILED : 0);
}

/* Returns 0, or the reason as an errno. */
static int spawn(pid_t *pid, const struct program *p) {
    int report[2], fault = 0;
    if (pipe2(report, O_CLOEXEC) != 0) return errno;
    const pid_t parent = getpid();
    if ((*pid = fork()) == 0) become(p, parent, report[1]);
    if (*pid < 0) fault = errno;
    close(report[1]);
    if (!fault && read(report[0], &fault, sizeof fault) > 0) waitpid(*pid, NULL, 0);
    close(report[0]);
    return fault;
}

static bool start_child(const struct program *p, const char *name, struct pawl_error *err) {
    struct child *c = &children[n_children];
    snprintf(c->name, sizeof c->name, "%s", name);
    const int fault = spawn(&c->pid, p);
    if (fault)
        return error_set(err, PAWL_FAILED, "cannot start %s: %s", p->words[0], strerror(fault));
    pthread_t watcher;
    if (!thread_start_without_signals(&watcher, watch, c, err)) return false;
    pthread_detach(watcher);
    if (!n_children++)
        atexit(await_children); /* which runs after MPI's ending, as that comes later */
    return true;
}

/* ---- On GPUs ---- */

static bool check_gpus(const char *device, int n_ranks, struct pawl_error *err) {
    const struct cuda_survey *survey = cuda_survey();
    const char *number = strchr(device, ':');
    const int first = number ? (int)strtol(number + 1, NULL, 10) : survey->first_usable;
    if (first + n_ranks <= survey->n_devices) return true;
    return error_set(
        err, PAWL_FAILED,
        "%d ranks need a GPU each, from cuda:%d on, but the driver finds %d; mpirun can "
        "start ranks on other hosts",
        n_ranks, first, survey->n_devices);
}

static bool start_on_gpus(struct pawl_meeting *meeting, char *const *words, int n_ranks,
                          struct pawl_error *err) {
    if (!pawl_meeting_call(meeting, n_ranks, err)) return false;
    for (struct pawl_meeting theirs = *meeting; ++theirs.rank < n_ranks;) {
        char text[2 * sizeof theirs + 1], name[32];
        for (size_t i = 0; i < sizeof theirs; i++)
            snprintf(text + 2 * i, 3, "%02x", ((const unsigned char *)&theirs)[i]);
        setenv(LAUNCH_MEETING, text, 1);
        snprintf(name, sizeof name, "rank %d", theirs.rank);
        if (!start_child(&(struct program){words, -1, -1, SIGKILL}, name, err)) return false;
    }
    return true;
}

/* ---- On CPUs ----
 *
 * Only processes of one mpirun share memory. So mpirun starts them all, and its rank 0 only holds a
 * seat: it writes out the variables by which MPI knows a process, and this one takes them on. */

static bool take_seat(int fd, struct pawl_error *err) {
    struct buf text = {0};
    char piece[4096];
    bool is_whole = false;
    for (ssize_t n; !is_whole && !text.failed && (n = read(fd, piece, sizeof piece)) > 0;) {
        buf_add(&text, piece, (size_t)n);
        is_whole = text.n_bytes > 1 && !text.data[text.n_bytes - 1] && !text.data[text.n_bytes - 2];
    }
    for (char *name = text.data; is_whole && *name;) {
        char *next = name + strlen(name) + 1, *equals = strchr(name, '=');
        if (equals) *equals = '\0', setenv(name, equals + 1, 1);
        name = next;
    }
    buf_free(&text);
    return is_whole || error_set(err, PAWL_FAILED, "mpirun did not start the ranks");
}

static bool start_on_cpus(char *const *words, int n_ranks, struct pawl_error *err) {
    if (!mpi_load(err)) return false; /* or each rank would say so */

    /* All on this host, and so with no need of a network, nor of waiting for a rank to tidy up. */
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self,vader", 0);
    setenv("OMPI_MCA_plm", "isolated", 0);
    setenv("OMPI_MCA_oob_tcp_if_include", "lo", 0);
    setenv("OMPI_MCA_odls_base_sigkill_timeout", "0", 0);
    char count[16];
    snprintf(count, sizeof count, "%d", n_ranks);
    char *all[16] = {
        "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--quiet", "-n",
        count};
    char **end = all;
    while (*end) end++;
    while (*words) *end++ = *words++;
    int in[2], out[2];
    if (pipe2(in, O_CLOEXEC) != 0 || pipe2(out, O_CLOEXEC) != 0)
        return error_set(err, PAWL_IO, "cannot make a pipe: %s", strerror(errno));
    seat_fd = in[1];
    const bool ok =
        start_child(&(struct program){all, in[0], out[1], SIGTERM}, "a rank under mpirun", err) ||
        error_context(err, "ranks on CPUs need Open MPI (Debian's package is openmpi-bin)");
    close(in[0]);
    close(out[1]);
    return ok && take_seat(out[0], err);
}

/* ---- Either ---- */

static bool start_ranks(struct pawl_options *options, struct pawl_meeting *meeting, int n_ranks,
                        struct pawl_error *err) {
    char program[PATH_MAX] = "", device[64], parent[24], timeout[24];
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return error_set(err, PAWL_IO, "cannot find this program's file: %s", strerror(errno));
    const char *reason;
    const bool is_auto = !options->device || strcmp(options->device, "auto") == 0;
    snprintf(device, sizeof device, "%s", is_auto ? backend_auto_device(&reason) : options->device);
    snprintf(parent, sizeof parent, "%d", (int)getpid());
    setenv(LAUNCH_PARENT, parent, 1);
    snprintf(timeout, sizeof timeout, "%g", options->rank_timeout); /* for until they have met */

    char *const words[] = {program, "rank", "--device", device, "--rank-timeout", timeout, NULL};
    if (!text_starts_with(device, "cuda")) return start_on_cpus(words, n_ranks, err);
    options->meeting = meeting;
    return check_gpus(device, n_ranks, err) && start_on_gpus(meeting, words, n_ranks, err);
}

int launch_count_ranks(const struct pawl_options *options) {
    return max_int(options->tensor_parallel, 1) * max_int(options->pipeline_parallel, 1);
}

struct pawl_engine *launch_engine(const struct pawl_options *given, struct pawl_error *err) {
    const int n_ranks = launch_count_ranks(given);
    const int n_started = rank_count_started();
    if (n_started > 1 && n_ranks != n_started) {
        error_format(err, PAWL_BAD_INPUT, "",
                     "mpirun has started %d processes, but --tensor-parallel times "
                     "--pipeline-parallel is %d",
                     n_started, n_ranks);
        return NULL;
    }
    if (n_ranks == 1) return pawl_engine_create(given, err);

    struct pawl_options options = *given;
    struct pawl_meeting meeting;
    struct pawl_observer observer = {.size = sizeof observer};
    if (given->observer) observer = *given->observer;
    observer.lost = on_loss;
    options.observer = &observer;
    struct pawl_engine *engine = n_started || start_ranks(&options, &meeting, n_ranks, err)
                                     ? pawl_engine_create(&options, err)
                                     : NULL;
    if (!engine && options.meeting) patience_s = LAUNCH_GRACE_S; /* they may be waiting to meet */

    /* The other ranks have left, so no other model can be tried instead. */
    if (!engine && err->status == PAWL_UNAVAILABLE) err->status = PAWL_FAILED;
    return engine;
}
