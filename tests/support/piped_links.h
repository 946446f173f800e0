/* piped_links.h: links among a few ranks of one process, over pipes.
 *
 * A transfer sends before it receives, and a pipe holds 64 KiB. So ranks can take turns on one
 * thread, unless each waits for the other. */
#ifndef TESTS_SUPPORT_PIPED_LINKS_H
#define TESTS_SUPPORT_PIPED_LINKS_H

#include "kernels/link.h"

enum { PIPED_MAX_RANKS = 6 };

struct piped_links {
    struct piped_link {
        struct link link;
        int to[PIPED_MAX_RANKS], from[PIPED_MAX_RANKS];
    } ranks[PIPED_MAX_RANKS];
};

void piped_links_open(struct piped_links *p, int n_ranks);

/* Returns the bytes that were sent and never received. */
size_t piped_links_close(struct piped_links *p);

#endif
