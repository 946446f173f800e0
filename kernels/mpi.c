#include "kernels/mpi.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/thread.h"

#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* Open MPI leaks as it starts and ends, much of it from plug-ins that it then unloads, so that no
 * suppression can name them. So its start is not watched, and the check comes before its end. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define LEAKS(action) __lsan_##action()
#else
#define LEAKS(action) (void)0
#endif

/* The interface of Open MPI 3 to 5, whose library has this name. Its handles are all pointers. */
#define LIBRARY "libmpi.so.40"
enum { THREAD_SERIALIZED = 2, ERROR_TEXT_BYTES = 256 };

static struct {
    int (*Get_library_version)(char *text, int *n_bytes);
    int (*Initialized)(int *is_started);
    int (*Init_thread)(int *argc, char ***argv, int wanted, int *level);
    int (*Query_thread)(int *level);
    int (*Finalize)(void);
    int (*Error_string)(int code, char *text, int *n_bytes);
    int (*Comm_dup)(void *comm, void **copy);
    int (*Comm_free)(void **comm);
    int (*Comm_rank)(void *comm, int *rank);
    int (*Comm_size)(void *comm, int *n_ranks);
    int (*Comm_set_errhandler)(void *comm, void *handler);
    int (*Isend)(const void *bytes, int n, void *type, int to, int tag, void *comm, void **request);
    int (*Irecv)(void *bytes, int n, void *type, int from, int tag, void *comm, void **request);
    int (*Test)(void **request, int *is_done, void *status);
    void *comm_world, *byte, *errors_return;
} mpi;

/* clang-format off */
#define FUNCTIONS(X) \
    X(Initialized) X(Init_thread) X(Query_thread) X(Finalize) X(Error_string) X(Comm_dup) \
    X(Comm_free) X(Comm_rank) X(Comm_size) X(Comm_set_errhandler) X(Isend) X(Irecv) X(Test) \
    X(Get_library_version)
#define HANDLES(X) X(comm_world) X(byte) X(errors_return)
/* clang-format on */

/* ---- Starting and ending MPI ---- */

static struct pawl_error load_problem, start_problem;
static atomic_bool is_abandoned, was_tried;

bool mpi_was_tried(void) { return was_tried; }
void mpi_abandon(void) { is_abandoned = true; }

static void end_mpi(void) {
    LEAKS(do_leak_check);
    if (!is_abandoned) mpi.Finalize();
}

static bool find_names(struct pawl_error *err) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL); /* its plug-ins need its names */
    if (!library)
        return error_set(err, PAWL_UNAVAILABLE,
                         "ranks on CPUs or on several hosts need Open MPI, which was not found "
                         "(%s); Debian's package is openmpi-bin",
                         dlerror());
#define FIND(member, name)                                                                         \
    if (!(*(void **)&mpi.member = dlsym(library, name)))                                           \
        return error_set(err, PAWL_UNAVAILABLE, LIBRARY " has no " name);
#define FIND_FUNCTION(member) FIND(member, "MPI_" #member)
#define FIND_HANDLE(member) FIND(member, "ompi_mpi_" #member)
    FUNCTIONS(FIND_FUNCTION)
    HANDLES(FIND_HANDLE)
    return true;
}

static void load_library(void) { find_names(&load_problem); }

bool mpi_load(struct pawl_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (load_problem.status) *err = load_problem;
    return !load_problem.status;
}

bool mpi_find_version(struct mpi_version *version, struct pawl_error *err) {
    if (!mpi_load(err)) return false;
    int n_bytes;
    *version = (struct mpi_version){""};
    mpi.Get_library_version(version->text, &n_bytes);
    version->text[strcspn(version->text, ",\n")] = '\0';
    return true;
}

static void start_mpi(void) {
    int is_started = 0, level = 0;
    mpi.Initialized(&is_started);
    LEAKS(disable);
    const int code = is_started ? 0 : mpi.Init_thread(NULL, NULL, THREAD_SERIALIZED, &level);
    LEAKS(enable);
    if (code) {
        error_format(&start_problem, PAWL_FAILED, "", "MPI does not start");
        return;
    }
    if (!is_started) atexit(end_mpi);
    mpi.Query_thread(&level);
    if (level < THREAD_SERIALIZED)
        error_format(&start_problem, PAWL_BAD_INPUT, "",
                     "MPI must be started with MPI_THREAD_SERIALIZED or more");
}

/* ---- Transfers ---- */

struct mpi_link {
    struct link link;
    void *comm;
};

static bool note(struct link *link, int code, int peer) {
    if (!code) return true;
    char text[ERROR_TEXT_BYTES] = "";
    int n_bytes;
    struct pawl_error cause;
    mpi.Error_string(code, text, &n_bytes);
    error_format(&cause, PAWL_IO, "", "MPI failed between ranks %d and %d: %s", link->rank, peer,
                 text);
    link_fail(link, &cause);
    return false;
}

/* MPI's own waits spin for as long as they last. This one spins through the gaps within a step, and
 * then naps for a small share of the time so far. Yielding lets ranks share a core. */
static void pause_after(double waited_ms) {
    const double spin_ms = 2, longest_nap_ms = 1;
    if (waited_ms < spin_ms) {
        sched_yield();
        return;
    }
    const struct timespec nap = clock_timespec(fmin(waited_ms / 100, longest_nap_ms));
    nanosleep(&nap, NULL);
}

static void await(struct link *link, void **request, int peer, double started_ms) {
    for (int is_done = 0; !link->has_failed;) {
        if (!note(link, mpi.Test(request, &is_done, NULL), peer) || is_done) return;
        const double waited_ms = clock_ms() - started_ms;
        if (waited_ms > link->options.timeout_ms) link_time_out(link, peer);
        pause_after(waited_ms);
    }
}

static void post(struct link *link, void **request, const struct link_message *m) {
    void *comm = ((struct mpi_link *)link)->comm;
    struct pawl_error cause;
    if (m->n_bytes > INT_MAX) {
        error_format(&cause, PAWL_FAILED, "",
                     "a message of %zu bytes is too long for MPI; try a smaller --chunk",
                     m->n_bytes);
        link_fail(link, &cause);
    } else if (m->sent) {
        note(link, mpi.Isend(m->sent, (int)m->n_bytes, mpi.byte, m->peer, 0, comm, request),
             m->peer);
    } else {
        note(link, mpi.Irecv(m->received, (int)m->n_bytes, mpi.byte, m->peer, 0, comm, request),
             m->peer);
    }
}

/* After a failure, requests stay open. MPI is never called again, so they never touch memory. */
static void transfer(struct link *link, const struct link_message messages[], int n_messages) {
    void *requests[LINK_MAX_MESSAGES];
    const double started_ms = clock_ms();
    for (int i = 0; i < n_messages && !link->has_failed; i++)
        post(link, &requests[i], &messages[i]);
    for (int i = 0; i < n_messages; i++) await(link, &requests[i], messages[i].peer, started_ms);
    if (link->has_failed) mpi_abandon();
}

/* ---- Links ---- */

static void destroy(struct link *link) {
    if (link->has_failed) mpi_abandon();
    if (!is_abandoned) mpi.Comm_free(&((struct mpi_link *)link)->comm);
    mem_free(link);
}

static bool join(struct mpi_link *l, struct pawl_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_mpi);
    if (start_problem.status) *err = start_problem;
    if (start_problem.status) return false;
    if (is_abandoned) return error_set(err, PAWL_FAILED, "one of MPI's processes has been lost");

    mpi.Comm_rank(mpi.comm_world, &l->link.rank);
    mpi.Comm_size(mpi.comm_world, &l->link.n_ranks);
    if (l->link.n_ranks > LINK_MAX_RANKS)
        return error_set(err, PAWL_BAD_INPUT, "MPI has %d processes, but pawl runs on at most %d",
                         l->link.n_ranks, LINK_MAX_RANKS);
    if (mpi.Comm_dup(mpi.comm_world, &l->comm) != 0)
        return error_set(err, PAWL_FAILED, "MPI gives no communicator");
    mpi.Comm_set_errhandler(l->comm, mpi.errors_return);
    return true;
}

struct vigil {
    struct link *link;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool is_over;
};

static void *keep_vigil(void *vigil) {
    struct vigil *v = vigil;
    const double timeout_ms = v->link->options.timeout_ms;
    const struct timespec until = clock_timespec(clock_ms() + timeout_ms);
    pthread_mutex_lock(&v->lock);
    while (!v->is_over && pthread_cond_timedwait(&v->wake, &v->lock, &until) == 0) continue;
    const bool is_late = !v->is_over;
    pthread_mutex_unlock(&v->lock);
    if (!is_late) return NULL;
    struct pawl_error cause;
    error_format(&cause, PAWL_IO, "",
                 "the ranks have not all come within %g s; if one is only slow to start, raise "
                 "--rank-timeout",
                 timeout_ms / 1e3);
    link_fail(v->link, &cause);
    return NULL;
}

/* MPI's calls for joining have no time limit, so another thread keeps it. */
static bool join_in_time(struct mpi_link *l, struct pawl_error *err) {
    struct vigil v = {&l->link, .lock = PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&v.wake);
    pthread_t thread;
    const bool has_thread = thread_start_without_signals(&thread, keep_vigil, &v, err);
    const bool ok = has_thread && join(l, err);
    pthread_mutex_lock(&v.lock);
    v.is_over = true;
    pthread_cond_signal(&v.wake);
    pthread_mutex_unlock(&v.lock);
    if (has_thread) pthread_join(thread, NULL);
    pthread_cond_destroy(&v.wake);
    return ok;
}

struct link *mpi_link_create(const struct link_options *options, struct pawl_error *err) {
    was_tried = true;
    struct mpi_link *l = mem_alloc(sizeof *l, err);
    if (!l) return NULL;
    *l = (struct mpi_link){.link = {transfer, destroy, .options = *options}};
    if (mpi_load(err) && join_in_time(l, err)) return &l->link;
    mem_free(l);
    return NULL;
}
