/* Running a group: its messages go through the mailboxes, a piece at a time. A message is sent only
 * once all of it is received. */
#include "base/clock.h"
#include "base/util.h"
#include "tools/gpusim/nccl/comm.h"

#include <string.h>

/* A longer gap between steps is this process's own, and does not count against its peers. */
#define MAX_STEP_MS 100

static bool has_message(const struct signature *s, enum side side, int peer) {
    if (s->op == OP_SEND) return side == SIDE_SEND && peer == s->other;
    if (s->op == OP_RECV) return side == SIDE_RECEIVE && peer == s->other;
    return true;
}

static size_t message_bytes(const struct signature *s, int sender) {
    return s->op == OP_BROADCAST && sender != s->other ? 0 : signature_bytes(s);
}

/* Returns whether a piece has moved. */
static bool move(struct call *c, enum line line, enum side side, int peer) {
    struct clique *q = c->comm->clique;
    struct message *m = &c->messages[side][peer];
    struct mailbox *box = mailbox_of(c->comm, line, side, peer);
    if (!m->number) {
        m->number = ++box->ends[side].n_posted;
        box->ends[side].signature = c->signature;
    }
    m->is_done = box->n_delivered >= m->number;
    if (m->is_done || box->is_full == (side == SIDE_SEND)) return false;

    const int rank = c->comm->rank;
    const size_t total = message_bytes(&c->signature, side == SIDE_SEND ? rank : peer);
    const size_t n = min_size(total - m->n_moved, MAILBOX_BYTES);
    if (side == SIDE_SEND) {
        if (n) memcpy(q->pieces[line][rank][peer], c->transfer.source.data + m->n_moved, n);
    } else {
        const struct signature *sent = &box->ends[SIDE_SEND].signature;
        if (!signature_matches(sent, &c->signature)) {
            clique_fail(q, ncclInvalidUsage, "mismatch: rank %d calls %s, but rank %d calls %s",
                        peer, signature_text(sent).chars, rank,
                        signature_text(&c->signature).chars);
            return false;
        }
        const size_t at = (c->signature.op == OP_ALL_GATHER ? peer * total : 0) + m->n_moved;
        if (n) memcpy(c->transfer.target.data + at, q->pieces[line][peer][rank], n);
        m->is_done = m->n_moved + n == total;
        box->n_delivered += m->is_done;
    }
    m->n_moved += n;
    box->is_full = !box->is_full;
    return true;
}

static void check_peer(const struct group *g, const struct call *c, int peer) {
    ncclComm_t comm = c->comm;
    const char *departure = clique_departure(comm->clique, peer);
    if (departure)
        clique_fail(comm->clique, ncclRemoteError, "rank %d waits in %s for rank %d, which %s",
                    comm->rank, signature_text(&c->signature).chars, peer, departure);
    else if (g->idle_ms > comm->timeout_ms)
        clique_fail(comm->clique, ncclRemoteError, "rank %d has waited %d ms in %s for rank %d",
                    comm->rank, comm->timeout_ms, signature_text(&c->signature).chars, peer);
}

/* Returns whether the call is done. */
static bool step_call(struct group *g, struct call *c) {
    ncclComm_t comm = c->comm;
    const enum line line = c->signature.op >= OP_SEND ? LINE_PAIR : LINE_COLLECTIVE;
    struct member *me = &comm->clique->members[comm->rank];
    me->group = g->name;
    me->trail = g->trail;
    bool is_done = true;
    for (enum side side = 0; side < N_SIDES; side++)
        for (int peer = 0; peer < comm->n_ranks; peer++) {
            const struct message *m = &c->messages[side][peer];
            if (!has_message(&c->signature, side, peer) || m->is_done) continue;
            bool *is_busy = &comm->is_busy[line][side][peer];
            if (!*is_busy && move(c, line, side, peer)) g->idle_ms = 0;
            if (m->is_done) continue;
            *is_busy = true;
            is_done = false;
        }
    for (int peer = 0; peer < comm->n_ranks; peer++) {
        const bool is_awaited =
            comm->is_busy[line][SIDE_SEND][peer] || comm->is_busy[line][SIDE_RECEIVE][peer];
        if (!is_done && is_awaited && peer != comm->rank &&
            (line == LINE_COLLECTIVE || peer == c->signature.other))
            check_peer(g, c, peer);
    }
    return is_done;
}

/* Sets *result and `err` if it is aborted or has failed. */
static enum exchange_state step_calls(struct group *g, ncclResult_t *result,
                                      struct pawl_error *err) {
    enum exchange_state state = EXCHANGE_DONE;
    for (struct call *c = g->calls; c < g->calls + g->exchange.n_transfers; c++) {
        const enum presence presence = c->comm->presence;
        if (presence != RANK_PRESENT) {
            const bool is_aborted = presence == RANK_ABORTED;
            error_set(err, PAWL_FAILED, "rank %d runs %s on a communicator that it has %s",
                      c->comm->rank, signature_text(&c->signature).chars,
                      is_aborted ? "aborted" : "destroyed");
            *result = is_aborted ? ncclRemoteError : ncclInvalidUsage;
            return is_aborted ? EXCHANGE_ABORTED : EXCHANGE_FAILED;
        }
        struct clique *q = c->comm->clique;
        clique_lock(q);
        if (!step_call(g, c)) {
            state = EXCHANGE_WAITING;
            *result = q->failure;
            if (*result) *err = q->why;
        }
        clique_unlock(q);
        if (*result) return EXCHANGE_FAILED;
    }
    if (state == EXCHANGE_DONE || deadlock_check(g, err)) return state;
    *result = ncclInvalidUsage;
    return EXCHANGE_FAILED;
}

static bool uses(const struct group *g, ncclComm_t comm) {
    for (size_t i = 0; i < g->exchange.n_transfers; i++)
        if (g->calls[i].comm == comm) return true;
    return false;
}

enum exchange_state group_step(struct exchange *exchange, struct pawl_error *err) {
    struct group *g = (struct group *)exchange;
    const double now_ms = clock_ms(), gap_ms = now_ms - g->last_step_ms;
    if (g->name)
        g->idle_ms += gap_ms < MAX_STEP_MS ? gap_ms : MAX_STEP_MS;
    else
        g->name = unique_name();
    g->last_step_ms = now_ms;

    pthread_mutex_lock(&comms_lock);
    for (ncclComm_t c = comms; c; c = c->next) memset(c->is_busy, 0, sizeof c->is_busy);
    ncclResult_t result = ncclSuccess;
    const enum exchange_state state = step_calls(g, &result, err);

    /* A failure ends the context, and so all its communicators. An abort ends only the group. */
    for (ncclComm_t c = comms; c && result; c = c->next) {
        if (c->presence != RANK_PRESENT || c->context != g->calls[0].comm->context) continue;
        clique_lock(c->clique);
        if (state == EXCHANGE_FAILED || uses(g, c))
            clique_fail(c->clique, result, "%s", err->message);
        clique_unlock(c->clique);
    }
    pthread_mutex_unlock(&comms_lock);
    return state;
}
