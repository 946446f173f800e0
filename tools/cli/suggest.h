/* suggest.h: which known name a mistyped one was meant to be. */
#ifndef TOOLS_CLI_SUGGEST_H
#define TOOLS_CLI_SUGGEST_H

#include <stddef.h>

/* Set the first two members and zero the rest, then offer each known name. */
struct suggestion {
    const char *typed;
    size_t n_typed;
    const char *best; /* the nearest name so far, or NULL while none is near */
    int best_distance;
};

/* A name is near if a few edits give it, or if either starts the other. Case does not count, and
 * - is the same as _. Of equally near names the first stays. */
void suggest_offer(struct suggestion *s, const char *name);

#endif
