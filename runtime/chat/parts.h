/* parts.h: the list of parts that an event carries. A zeroed struct is an empty one. */
#ifndef RUNTIME_CHAT_PARTS_H
#define RUNTIME_CHAT_PARTS_H

#include "base/buf.h"
#include "runtime/pawl.h"

struct parts {
    struct pawl_part *items; /* their texts are set by parts_finish */
    size_t n_items, capacity;
    struct buf answer, rest; /* the texts of the answer's parts, joined; and of the others */
};

/* Takes the memory that a usual token needs. */
bool parts_reserve(struct parts *p, struct pawl_error *err);
void parts_free(struct parts *p);
void parts_clear(struct parts *p);

/* Extends the last part if that is of the same kind. A lack of memory shows in parts_finish. */
void parts_add(struct parts *p, enum pawl_part_kind kind, const char *text, size_t n_bytes);

/* Makes the items valid until the next change. On failure the list is empty. */
bool parts_finish(struct parts *p, struct pawl_error *err);

#endif
