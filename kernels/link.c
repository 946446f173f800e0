#include "kernels/link.h"

#include "base/clock.h"

#include <assert.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

void link_destroy(struct link *link) {
    if (link) link->destroy(link);
}

void link_transfer(struct link *link, const struct link_message messages[], int n_messages) {
    assert(n_messages <= LINK_MAX_MESSAGES);
    if (link->has_failed || !n_messages) return;
    const double started_ms = clock_ms();
    link->transfer(link, messages, n_messages);
    link->expects_long_wait = false;
    link->waited_ms += clock_ms() - started_ms;
    for (int i = 0; i < n_messages; i++)
        if (messages[i].sent) link->n_sent_bytes += messages[i].n_bytes;
}

void link_all_gather(struct link *link, void *all, const void *own, size_t n_bytes) {
    struct link_message messages[LINK_MAX_MESSAGES];
    int n = 0;
    memmove((char *)all + (size_t)link->rank * n_bytes, own, n_bytes);
    for (int peer = 0; peer < link->n_ranks; peer++) {
        if (peer == link->rank) continue;
        messages[n++] = link_from(peer, (char *)all + (size_t)peer * n_bytes, n_bytes);
        messages[n++] = link_to(peer, own, n_bytes);
    }
    link_transfer(link, messages, n);
}

void link_broadcast(struct link *link, void *bytes, size_t n_bytes) {
    struct link_message messages[LINK_MAX_RANKS] = {link_from(0, bytes, n_bytes)};
    for (int peer = 1; peer < link->n_ranks && link->rank == 0; peer++)
        messages[peer - 1] = link_to(peer, bytes, n_bytes);
    link_transfer(link, messages, link->rank == 0 ? link->n_ranks - 1 : 1);
}

void link_fail(struct link *link, const struct pawl_error *cause) {
    if (atomic_exchange(&link->is_failing, true)) {
        while (!link->has_failed) sched_yield(); /* another thread is writing its own cause */
        return;
    }
    link->error = *cause;
    link->has_failed = true;
    if (link->options.on_failure) link->options.on_failure(link->options.user, cause);
}

void link_time_out(struct link *link, int peer) {
    char who[32] = "the other ranks";
    if (peer >= 0) snprintf(who, sizeof who, "rank %d", peer);
    struct pawl_error cause;
    error_format(&cause, PAWL_IO, "",
                 "rank %d has waited %g s for %s, so a rank has died or hangs; if it is only slow, "
                 "raise --rank-timeout",
                 link->rank, link->options.timeout_ms / 1e3, who);
    link_fail(link, &cause);
}

bool link_status(const struct link *link, struct pawl_error *err) {
    if (!link || !link->has_failed) return true;
    *err = link->error;
    return false;
}
