/* Finding ranks that wait for each other, across any communicators.
 *
 * A device runs one group at a time. So if a peer has posted a message for which the running group
 * has no counterpart, the peer's group cannot end before this one. Each waiting group publishes the
 * longest such trail that leads to it. Around a cycle the trails grow until a group finds itself in
 * its own. No clock is involved, so a slow rank is never taken for a deadlock. */
#include "tools/gpusim/nccl/comm.h"

#include <stdio.h>
#include <string.h>

static void follow(struct group *g, ncclComm_t comm, int peer, const struct signature *theirs) {
    const struct member *m = &comm->clique->members[peer];
    if (m->trail.n_hops < g->trail.n_hops || m->trail.n_hops == MAX_TRAIL) return;
    g->trail = m->trail;
    struct hop *hop = &g->trail.hops[g->trail.n_hops++];
    hop->group = m->group;
    snprintf(hop->text, sizeof hop->text, "rank %d waits in %s for rank %d on communicator %08x",
             peer, signature_text(theirs).chars, comm->rank, (unsigned)(comm->clique->name >> 32));
}

static void follow_waiting_peers(struct group *g, ncclComm_t comm) {
    clique_lock(comm->clique);
    for (int peer = 0; peer < comm->n_ranks; peer++)
        for (enum line line = 0; line < N_LINES; line++)
            for (enum side side = 0; side < N_SIDES; side++) {
                const struct mailbox_end *ends = mailbox_of(comm, line, side, peer)->ends;
                if (ends[!side].n_posted > ends[side].n_posted &&
                    !comm->is_busy[line][side][peer] && !comm->clique->failure &&
                    !clique_departure(comm->clique, peer))
                    follow(g, comm, peer, &ends[!side].signature);
            }
    clique_unlock(comm->clique);
}

bool deadlock_check(struct group *g, struct pawl_error *err) {
    for (ncclComm_t c = comms; c; c = c->next)
        if (c->presence == RANK_PRESENT && c->context == g->calls[0].comm->context)
            follow_waiting_peers(g, c);
    int first = g->trail.n_hops - 1;
    while (first >= 0 && g->trail.hops[first].group != g->name) first--;
    if (first < 0) return true;
    error_set(err, PAWL_FAILED, "deadlock");
    for (int i = first; i < g->trail.n_hops; i++) {
        const size_t n = strlen(err->message);
        snprintf(err->message + n, sizeof err->message - n, "%s %s", i == first ? ":" : ";",
                 g->trail.hops[i].text);
    }
    return false;
}
