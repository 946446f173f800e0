#include "tests/support/piped_links.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

static void receive(struct piped_link *own, const struct link_message *m) {
    struct pollfd from = {own->from[m->peer], POLLIN, 0};
    for (size_t at = 0; at < m->n_bytes;) {
        if (poll(&from, 1, (int)own->link.options.timeout_ms) != 1) {
            link_time_out(&own->link, m->peer);
            return;
        }
        const ssize_t n = read(from.fd, (char *)m->received + at, m->n_bytes - at);
        if (n <= 0) abort();
        at += (size_t)n;
    }
}

static void transfer(struct link *link, const struct link_message messages[], int n_messages) {
    struct piped_link *own = (struct piped_link *)link;
    for (const struct link_message *m = messages; m < messages + n_messages; m++)
        if (m->sent && write(own->to[m->peer], m->sent, m->n_bytes) != (ssize_t)m->n_bytes) abort();
    for (const struct link_message *m = messages; m < messages + n_messages; m++)
        if (m->received) receive(own, m);
}

void piped_links_open(struct piped_links *p, int n_ranks) {
    for (int rank = 0; rank < n_ranks; rank++) {
        p->ranks[rank].link = (struct link){
            .transfer = transfer, .rank = rank, .n_ranks = n_ranks, .options.timeout_ms = 30e3};
        for (int peer = 0; peer < n_ranks; peer++) {
            int ends[2];
            if (pipe(ends) != 0) abort();
            p->ranks[peer].from[rank] = ends[0], p->ranks[rank].to[peer] = ends[1];
        }
    }
}

size_t piped_links_close(struct piped_links *p) {
    const int n_ranks = p->ranks[0].link.n_ranks;
    size_t n_left = 0;
    for (const struct piped_link *own = p->ranks; own < p->ranks + n_ranks; own++) {
        for (int peer = 0; peer < n_ranks; peer++) {
            int n_bytes;
            if (ioctl(own->from[peer], FIONREAD, &n_bytes) != 0) abort();
            n_left += (size_t)n_bytes;
            close(own->from[peer]);
            close(own->to[peer]);
        }
    }
    return n_left;
}
