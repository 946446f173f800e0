#include "loader/template/run.h"

#include <string.h>

enum { LEAST_SPARE_BYTES = 96 };

struct room {
    char *start, *used_start, *used_end, *end;
    bool grows_in_front;
};

static bool at_back(struct run run, size_t item_bytes) {
    return run.room && (const char *)run.items + run.n * item_bytes == run.room->used_end;
}

static bool at_front(struct run run) { return run.room && run.items == run.room->used_start; }

/* Copies a run to a new room, with at least the given space before and after it. A run that has
 * outgrown a room is likely to go on growing, so it gets spare space in proportion. */
static struct run move(struct tpl *t, struct run run, size_t item_bytes, size_t n_front_bytes,
                       size_t n_back_bytes) {
    const size_t n_bytes = run.n * item_bytes;
    const bool growing = n_front_bytes ? at_front(run) : at_back(run, item_bytes);
    const bool in_front = growing && (n_front_bytes || run.room->grows_in_front);
    const size_t n_spare = LEAST_SPARE_BYTES + (growing ? n_bytes : 0);
    const size_t n_before = n_front_bytes + (in_front ? n_spare : 0);
    const size_t n_total = n_before + n_bytes + n_back_bytes + n_spare;

    struct room *room = tpl_alloc(t, sizeof *room + n_total, 1);
    char *start = (char *)(room + 1);
    *room = (struct room){start, start + n_before, start + n_before + n_bytes, start + n_total,
                          in_front};
    if (n_bytes) memcpy(room->used_start, run.items, n_bytes);
    return (struct run){room->used_start, run.n, room};
}

void *run_extend(struct tpl *t, struct run *run, size_t n_more, size_t item_bytes) {
    const size_t n_bytes = tpl_affordable(t, n_more, item_bytes);
    if (!at_back(*run, item_bytes) || n_bytes > (size_t)(run->room->end - run->room->used_end))
        *run = move(t, *run, item_bytes, 0, n_bytes);
    run->n += n_more;
    run->room->used_end += n_bytes;
    return run->room->used_end - n_bytes;
}

struct run run_join(struct tpl *t, struct run a, struct run b, size_t item_bytes) {
    if (!a.n) return b;
    if (!b.n) return a;
    if (a.n >= b.n || !at_front(b)) {
        memcpy(run_extend(t, &a, b.n, item_bytes), b.items, b.n * item_bytes);
        return a;
    }
    const size_t n_bytes = a.n * item_bytes;
    if (n_bytes > (size_t)(b.room->used_start - b.room->start))
        b = move(t, b, item_bytes, n_bytes, 0);
    b.room->used_start -= n_bytes;
    memcpy(b.room->used_start, a.items, n_bytes);
    return (struct run){b.room->used_start, a.n + b.n, b.room};
}
