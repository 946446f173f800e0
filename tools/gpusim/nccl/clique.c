/* How ranks meet and part. A clique is a System V segment that is marked for removal from the
 * start. Linux lets others attach it all the same, and frees it with its last process. */
#include "base/clock.h"
#include "base/mem.h"
#include "tools/gpusim/nccl/comm.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/shm.h>
#include <unistd.h>

#define ID_MAGIC 0x6d6973757067U
#define ATTEND_EVERY_MS 20

struct id {
    uint64_t magic, name;
    int segment;
};

ncclComm_t comms;
pthread_mutex_t comms_lock = PTHREAD_MUTEX_INITIALIZER;

uint64_t unique_name(void) {
    uint64_t name = 0;
    while (getrandom(&name, sizeof name, 0) < 0 && errno == EINTR) continue;
    return name | 1;
}

static void init_shared_mutex(pthread_mutex_t *mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

static struct clique *attach(int segment) {
    void *address = shmat(segment, NULL, 0);
    return (intptr_t)address == -1 ? NULL : address;
}

bool clique_create(ncclUniqueId *id, struct pawl_error *err) {
    const int segment = shmget(IPC_PRIVATE, sizeof(struct clique), SHM_NORESERVE | 0600);
    struct clique *q = segment < 0 ? NULL : attach(segment);
    if (!q) error_set(err, PAWL_IO, "no shared memory: %s", strerror(errno));
    if (segment >= 0) shmctl(segment, IPC_RMID, NULL);
    if (!q) return false;
    q->name = unique_name();
    q->creator = getpid();
    q->creator_address = q;
    init_shared_mutex(&q->lock);
    for (int i = 0; i < MAX_RANKS; i++) init_shared_mutex(&q->members[i].alive);
    memset(id, 0, sizeof *id);
    memcpy(id, &(struct id){ID_MAGIC, q->name, segment}, sizeof(struct id));
    return true;
}

void clique_lock(struct clique *q) {
    if (pthread_mutex_lock(&q->lock) == EOWNERDEAD) pthread_mutex_consistent(&q->lock);
}

void clique_unlock(struct clique *q) { pthread_mutex_unlock(&q->lock); }

void clique_fail(struct clique *q, ncclResult_t result, const char *format, ...) {
    if (q->failure) return;
    va_list args;
    va_start(args, format);
    vsnprintf(q->why.message, sizeof q->why.message, format, args);
    va_end(args);
    q->why.status = PAWL_FAILED;
    q->failure = result;
}

const char *clique_departure(struct clique *q, int rank) {
    struct member *m = &q->members[rank];
    if (m->presence == RANK_PRESENT && pthread_mutex_trylock(&m->alive) != EBUSY) {
        m->presence = RANK_EXITED;
        pthread_mutex_unlock(&m->alive);
    }
    switch (m->presence) {
    case RANK_DESTROYED: return "has destroyed the communicator";
    case RANK_ABORTED: return "has aborted";
    case RANK_EXITED: return "has exited";
    default: return NULL;
    }
}

/* A peer that waits for this rank, or -1. */
static int find_waiting(ncclComm_t comm, struct signature *signature) {
    int waiting = -1;
    clique_lock(comm->clique);
    for (enum line line = 0; line < N_LINES; line++)
        for (enum side side = 0; side < N_SIDES; side++)
            for (int peer = 0; peer < comm->n_ranks; peer++) {
                const struct mailbox *box = mailbox_of(comm, line, side, peer);
                if (box->ends[!side].n_posted <= box->n_delivered) continue;
                waiting = peer;
                *signature = box->ends[!side].signature;
            }
    if (comm->clique->failure) waiting = -1;
    clique_unlock(comm->clique);
    return waiting;
}

static bool is_dismissed_within(ncclComm_t comm, double ms) {
    const struct timespec until = clock_timespec(clock_ms() + ms);
    return !sem_clockwait(&comm->is_dismissed, CLOCK_MONOTONIC, &until);
}

/* A rank's own thread. It shows that the process lives. And since queued work runs only when
 * something waits for it, it runs what a peer waits for while the program is busy elsewhere. */
static void *attend(void *argument) {
    ncclComm_t comm = argument;
    struct clique *q = comm->clique;
    pthread_mutex_lock(&q->members[comm->rank].alive);
    sem_post(&comm->is_attended);
    for (int peer = -1; !is_dismissed_within(comm, peer < 0 ? ATTEND_EVERY_MS : 1);) {
        struct signature theirs;
        peer = find_waiting(comm, &theirs);
        if (peer < 0 || !gpusim_step_exchange(comm->context)) continue;
        clique_lock(q);
        clique_fail(q, ncclRemoteError, "rank %d waits in %s for rank %d, whose context has failed",
                    peer, signature_text(&theirs).chars, comm->rank);
        clique_unlock(q);
    }
    pthread_mutex_unlock(&q->members[comm->rank].alive);
    return NULL;
}

/* The thread takes none of the program's signals. */
static bool start_attendant(ncclComm_t comm) {
    sigset_t all, before;
    sigfillset(&all);
    sem_init(&comm->is_attended, 0, 0);
    sem_init(&comm->is_dismissed, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = !pthread_create(&comm->attendant, NULL, attend, comm);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (has_started && sem_wait(&comm->is_attended)) continue;
    return has_started;
}

static struct clique *find_clique(const ncclUniqueId *unique_id) {
    struct id id;
    struct shmid_ds status;
    memcpy(&id, unique_id, sizeof id);
    if (id.magic != ID_MAGIC || shmctl(id.segment, IPC_STAT, &status) ||
        status.shm_segsz != sizeof(struct clique))
        return NULL;
    struct clique *q = attach(id.segment);
    if (!q || q->name == id.name) return q;
    shmdt(q);
    return NULL;
}

static bool take_place(ncclComm_t comm) {
    struct clique *q = comm->clique;
    struct member *me = &q->members[comm->rank];
    if (q->failure) return false; /* so that no rank succeeds after another has given up */
    if (me->presence != RANK_ABSENT)
        clique_fail(q, ncclInvalidUsage, "rank %d has joined twice", comm->rank);
    else if (!start_attendant(comm))
        clique_fail(q, ncclSystemError, "rank %d cannot start a thread", comm->rank);
    else {
        comm->presence = RANK_PRESENT;
        me->presence = RANK_PRESENT;
        me->device = comm->device;
        me->n_ranks = comm->n_ranks;
    }
    return comm->presence == RANK_PRESENT;
}

/* Whether all have come, and fit together. One that has come may have left again. */
static bool is_complete(ncclComm_t comm, bool is_late) {
    struct clique *q = comm->clique;
    int absent = -1, gone = -1;
    bool fits = true;
    for (int i = MAX_RANKS - 1; i >= 0; i--) {
        const struct member *m = &q->members[i];
        if (m->presence == RANK_ABSENT) {
            if (i < comm->n_ranks) absent = i;
            continue;
        }
        if (clique_departure(q, i)) gone = i;
        if (m->n_ranks != comm->n_ranks) {
            fits = false;
            clique_fail(q, ncclInvalidUsage, "rank %d counts %d ranks, but rank %d counts %d", i,
                        m->n_ranks, comm->rank, comm->n_ranks);
        }
        for (int j = 0; j < i; j++) {
            if (q->members[j].presence == RANK_ABSENT || q->members[j].device != m->device)
                continue;
            fits = false;
            clique_fail(q, ncclInvalidUsage, "ranks %d and %d are both on device %d", j, i,
                        m->device);
        }
    }
    if (absent >= 0 && gone >= 0)
        clique_fail(q, ncclRemoteError, "rank %d %s before rank %d has joined", gone,
                    clique_departure(q, gone), absent);
    if (absent >= 0 && is_late)
        clique_fail(q, ncclRemoteError, "rank %d has waited %d ms for rank %d to join", comm->rank,
                    comm->timeout_ms, absent);
    return fits && absent < 0;
}

ncclResult_t clique_join(ncclComm_t comm, const ncclUniqueId *id, struct pawl_error *err) {
    struct clique *q = comm->clique = find_clique(id);
    if (!q) {
        error_set(err, PAWL_IO, "the id is not from ncclGetUniqueId, or its process has exited");
        mem_free(comm);
        return ncclSystemError;
    }
    clique_lock(q);
    const double deadline_ms = clock_ms() + comm->timeout_ms;
    const bool has_place = take_place(comm);
    bool has_met = false;
    while (has_place && !(has_met = is_complete(comm, clock_ms() > deadline_ms)) && !q->failure) {
        clique_unlock(q);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        clique_lock(q);
    }
    const ncclResult_t result = has_met ? ncclSuccess : q->failure;
    *err = q->why;
    if (has_met && q->creator == getpid()) {
        q->creator = 0;
        shmdt(q->creator_address);
    }
    clique_unlock(q);

    pthread_mutex_lock(&comms_lock);
    comm->next = comms;
    comms = comm;
    if (!has_place) comm->clique = NULL;
    pthread_mutex_unlock(&comms_lock);
    if (!has_place) shmdt(q);
    if (result) clique_leave(comm, RANK_ABORTED);
    return result;
}

void clique_leave(ncclComm_t comm, enum presence presence) {
    enum presence expected = RANK_PRESENT;
    if (!atomic_compare_exchange_strong(&comm->presence, &expected, presence)) return;
    struct clique *q = comm->clique;
    clique_lock(q);
    q->members[comm->rank].presence = presence;
    clique_unlock(q);
    sem_post(&comm->is_dismissed);
    pthread_join(comm->attendant, NULL);
    pthread_mutex_lock(&comms_lock);
    comm->clique = NULL;
    pthread_mutex_unlock(&comms_lock);
    shmdt(q);
}
