/* history.h: writes the messages of a chat, for routes whose conversations have another form.
 *
 * A message stays open, so that its parts can come in any order, until the next one begins. A lack
 * of memory shows in `out`. */
#ifndef SERVER_API_HISTORY_H
#define SERVER_API_HISTORY_H

#include "base/json.h"

/* Set `out`, and zero the rest. */
struct history {
    struct buf *out;
    const char *role;      /* of the open message; NULL before the first */
    const json_t *call_id; /* that it answers, or NULL */
    struct buf content, reasoning, calls;
};

void history_begin(struct history *h, const char *role);

/* The same, unless the open message has that role. */
void history_resume(struct history *h, const char *role);

bool history_is_open(const struct history *h, const char *role);

/* Adds to the open message's content or reasoning. `between` parts it from any text before it. */
void history_add_text(struct buf *to, const char *between, const json_t *text);

/* `id` may be NULL, and so may `arguments`: an object, or its text. */
void history_add_call(struct history *h, const json_t *id, const json_t *name,
                      const json_t *arguments);

/* Completes the array, and frees the rest. Due after a failure too. */
void history_end(struct history *h);

/* Reports that a part of that type cannot be read. Returns false. */
bool history_refuse_part(const json_t *type, struct pawl_error *err);

#endif
