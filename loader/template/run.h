/* run.h: an immutable array, which is the body of a string or a list.
 *
 * Many runs may share one allocation, `room`, and the run that touches either end of its used part
 * can grow there without a copy. So building by `x = x + piece` or `x = piece + x` takes linear
 * time.
 *
 * Threads: growing writes to the room, so a run that threads share must have none. */
#ifndef LOADER_TEMPLATE_RUN_H
#define LOADER_TEMPLATE_RUN_H

#include "loader/template/context.h"

struct run {
    const void *items;
    size_t n;
    struct room *room;
};

/* Lengthens the run, and returns its new items for the caller to fill. */
void *run_extend(struct tpl *t, struct run *run, size_t n_more, size_t item_bytes);

struct run run_join(struct tpl *t, struct run a, struct run b, size_t item_bytes);

#endif
