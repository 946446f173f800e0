/* comm.h: what the parts of libnccl.so.2 share.
 *
 * The ranks of a communicator share a clique, which has a mailbox for each sender and receiver. A
 * collective is a message from every rank to every rank, empty where no data goes, so every rank
 * checks every other's call. Communicators are never freed, only marked, so that the use of a
 * destroyed one can be refused.
 *
 * Threads: any. Locks are taken in this order: the driver's, comms_lock, one clique's. */
#ifndef TOOLS_GPUSIM_NCCL_COMM_H
#define TOOLS_GPUSIM_NCCL_COMM_H

#include "tools/gpusim/driver/exports.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#pragma GCC visibility push(default)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#include <nccl.h>
#pragma GCC diagnostic pop

/* nccl.h gives these no prototypes. NOLINTBEGIN(readability-redundant-declaration) */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
/* NOLINTEND(readability-redundant-declaration) */
#pragma GCC visibility pop

enum { MAX_RANKS = 16, MAILBOX_BYTES = 256 << 10, MAX_TRAIL = 32 };

enum op { OP_ALL_GATHER, OP_BROADCAST, OP_SEND, OP_RECV };

/* Collectives are matched in their order, and a pair's sends and receives in theirs. */
enum line { LINE_COLLECTIVE, LINE_PAIR, N_LINES };
enum side { SIDE_SEND, SIDE_RECEIVE, N_SIDES };

/* What the ranks must agree on. */
struct signature {
    enum op op;
    size_t count;
    ncclDataType_t type;
    int other;         /* the root or the peer */
    uint64_t captured; /* 0, or its number among the captured calls that are matched with it */
};

struct mailbox {
    struct mailbox_end {
        uint64_t n_posted;
        struct signature signature; /* of the last */
    } ends[N_SIDES];
    uint64_t n_delivered;
    bool is_full; /* with the next piece of a message */
};

/* Groups of which each cannot end before the next has. */
struct trail {
    int n_hops;
    struct hop {
        uint64_t group;
        char text[196];
    } hops[MAX_TRAIL];
};

enum presence { RANK_ABSENT, RANK_PRESENT, RANK_DESTROYED, RANK_ABORTED, RANK_EXITED };

struct member {
    enum presence presence;
    int device, n_ranks;
    pthread_mutex_t alive; /* robust, and held while it is present */
    uint64_t group;        /* names the one that it runs */
    struct trail trail;    /* the longest known that waits for that group */
};

/* In shared memory. */
struct clique {
    uint64_t name;
    pid_t creator; /* until it has let go of `creator_address` */
    void *creator_address;
    pthread_mutex_t lock;
    ncclResult_t failure; /* the first, which every rank then reports */
    struct pawl_error why;
    struct member members[MAX_RANKS];
    struct mailbox mailboxes[N_LINES][MAX_RANKS][MAX_RANKS]; /* by sender, then receiver */
    char pieces[N_LINES][MAX_RANKS][MAX_RANKS][MAILBOX_BYTES];
};

struct ncclComm {
    struct ncclComm *next;
    struct clique *clique; /* NULL once it has left */
    _Atomic enum presence presence;
    int rank, n_ranks, device, timeout_ms;
    CUcontext context;
    pthread_t attendant;
    sem_t is_attended, is_dismissed;
    uint64_t n_captured_collectives, n_captured[N_SIDES][MAX_RANKS];
    bool is_busy[N_LINES][N_SIDES][MAX_RANKS]; /* the running group has a message there */
};

struct call {
    struct transfer transfer;
    ncclComm_t comm;
    struct signature signature;
    struct message {
        uint64_t number; /* in its mailbox; 0 until it is posted */
        size_t n_moved;
        bool is_done;
    } messages[N_SIDES][MAX_RANKS];
};

/* The calls between ncclGroupStart and ncclGroupEnd, or a call on its own. */
struct group {
    struct exchange exchange;
    uint64_t name; /* 0 until it runs */
    double last_step_ms, idle_ms;
    struct trail trail;
    struct call calls[];
};

static inline struct mailbox *mailbox_of(ncclComm_t comm, enum line line, enum side side,
                                         int peer) {
    const bool sends = side == SIDE_SEND;
    return &comm->clique->mailboxes[line][sends ? comm->rank : peer][sends ? peer : comm->rank];
}

/* ---- clique.c ---- */

/* Those that have joined, even if they have left. The lock also guards their `clique`. */
extern ncclComm_t comms;
extern pthread_mutex_t comms_lock;

/* A number that no other process draws. */
uint64_t unique_name(void);

bool clique_create(ncclUniqueId *id, struct pawl_error *err);

/* Waits for all ranks. It takes over `comm`, whose numbers and context the caller has set. */
ncclResult_t clique_join(ncclComm_t comm, const ncclUniqueId *id, struct pawl_error *err);
void clique_leave(ncclComm_t comm, enum presence presence);

void clique_lock(struct clique *q);
void clique_unlock(struct clique *q);

/* These need the clique's lock. The first says what a rank did to be gone, or else is NULL. */
const char *clique_departure(struct clique *q, int rank);
void clique_fail(struct clique *q, ncclResult_t result, const char *format, ...) PRINTF_LIKE(3);

/* ---- signature.c ---- */

struct text {
    char chars[120];
};

const char *signature_function(const struct signature *s);

/* Of one rank's share. The type is valid. */
size_t signature_bytes(const struct signature *s);
struct text signature_text(const struct signature *s);
bool signature_matches(const struct signature *sent, const struct signature *received);

/* ---- deadlock.c ---- */

/* Extends the trail of a group that cannot go on. False if that leads back to the group. The caller
 * holds comms_lock. */
bool deadlock_check(struct group *g, struct pawl_error *err);

/* ---- group.c ---- */

enum exchange_state group_step(struct exchange *exchange, struct pawl_error *err);

#endif
